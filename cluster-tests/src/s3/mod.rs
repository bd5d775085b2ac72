//! A real S3 server, SeaweedFS, on a loopback address of its own and with keys of its own.

mod gate;

use std::net::{Ipv4Addr, TcpListener};
use std::process::Stdio;

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tempfile::TempDir;
use tokio::process::Child;

pub use gate::{Gate, Weather};

use crate::{eventually, programs};

const BUCKET: &str = "geminga";
const KEY_ID: &str = "test-key";
const SECRET: &str = "test-secret";

/// Stops the server when dropped.
pub struct S3 {
    /// Nodes reach the server through it.
    pub gate: Gate,
    /// The server's own.
    pub address: String,
    /// Straight to the server.
    pub client: AmazonS3,
    server: Child,
    dir: TempDir,
    _claim: TcpListener,
}

/// The variables by which a child could reach something other than the test's own servers.
pub(crate) fn ambient_variables() -> impl Iterator<Item = String> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(|name| name.starts_with("AWS_") || name.to_lowercase().ends_with("_proxy"))
}

impl S3 {
    pub async fn start() -> Self {
        // It names sockets in /tmp by their ports, so those must differ between servers too.
        let claim = |_| {
            let port = 10_000 + 10 * rand::random_range(0..1000);
            Some((port, TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?))
        };
        let (port, claim) = (0..100).find_map(claim).expect("some port is free");
        let ip = Ipv4Addr::new(127, 255, rand::random(), rand::random_range(1..255));
        let dir = tempfile::Builder::new().prefix("geminga-s3-").tempdir().unwrap();
        std::fs::write(dir.path().join("secret"), format!("{SECRET}\n")).unwrap();
        let log = std::fs::File::create(dir.path().join("server.log")).unwrap();
        let mut command = programs::built("tools/seaweedfs/bin/weed");
        ambient_variables().for_each(|name| _ = command.env_remove(name));
        command.env("AWS_ACCESS_KEY_ID", KEY_ID).env("AWS_SECRET_ACCESS_KEY", SECRET);
        command.args(["server", "-s3", "-master.telemetry=false", "-master.peers=none"]);
        command.args(["-s3.port.iceberg=0", "-volume.preStopSeconds=0", "-volume.minFreeSpace=0"]);
        command.args(["-master.volumeSizeLimitMB=1024", "-volume.max=64"]);
        command.args([format!("-ip={ip}"), format!("-ip.bind={ip}")]);
        for (part, offset) in [("master", 1), ("volume", 2), ("filer", 3), ("s3", 4)] {
            command.arg(format!("-{part}.port={}", port + offset));
        }
        command.arg(format!("-dir={}", dir.path().display())).current_dir(dir.path());
        let mut server =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap();

        let address = format!("{ip}:{}", port + 4);
        let client = AmazonS3Builder::new()
            .with_endpoint(format!("http://{address}"))
            .with_allow_http(true)
            .with_bucket_name(BUCKET)
            .with_access_key_id(KEY_ID)
            .with_secret_access_key(SECRET)
            .with_retry(RetryConfig { max_retries: 0, ..Default::default() })
            .build()
            .unwrap();
        // The first PUT creates the bucket.
        eventually("the S3 server", async || {
            let log = || std::fs::read_to_string(dir.path().join("server.log")).unwrap();
            assert_eq!(server.try_wait().unwrap(), None, "{}", log());
            client.put(&"ready".into(), vec![0; 1 << 20].into()).await.ok()
        })
        .await;
        Self {
            gate: Gate::open(ip, address.clone()).await,
            address,
            client,
            server,
            dir,
            _claim: claim,
        }
    }

    /// Each a `KEY=VALUE` for the nodes.
    pub fn settings(&self) -> [String; 4] {
        [
            format!("object_store.url=s3://{BUCKET}/cold"),
            format!("object_store.endpoint=http://{}", self.gate.address),
            format!("object_store.key_id={KEY_ID}"),
            format!("object_store.secret_file={}", self.dir.path().join("secret").display()),
        ]
    }

    pub fn process(&self) -> crate::Process {
        crate::Process(self.server.id().expect("the server runs"))
    }

    /// The objects in any cluster's folder of that name, such as `data`.
    pub async fn list(&self, folder: &str) -> Vec<ObjectMeta> {
        let mut all: Vec<_> =
            self.client.list(Some(&Path::from("cold"))).try_collect().await.unwrap();
        all.retain(|it| it.location.parts().nth(2).is_some_and(|it| it.as_ref() == folder));
        all
    }

    pub async fn until_empty(&self) {
        eventually("the objects to go", async || self.list("data").await.is_empty().then_some(()))
            .await
    }
}
