//! A node takes its settings as they come on real machines, and signals while it starts.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use geminga_client::admin::{Policies, Scope};
use geminga_cluster_tests::*;
use rustix::process::{Pid, Signal, kill_process};

use crate::{assert_fails, nodes, run};

fn serve(cluster: &Cluster) -> tokio::process::Command {
    let mut command = cluster.command(&["serve", "--bind", &cluster.ip(1).to_string()]);
    command.arg("--data-dir").arg(cluster.data_dir(1));
    command
}

/// A file that keeps its reader waiting.
fn pipe(cluster: &Cluster) -> PathBuf {
    let path = cluster.dir().join("pipe");
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    path
}

/// Returns once the node has opened the pipe.
async fn opened(path: PathBuf) -> std::fs::File {
    let open = tokio::task::spawn_blocking(|| std::fs::File::options().write(true).open(path));
    in_time("the node to read", open).await.unwrap().unwrap()
}

fn send(node: &tokio::process::Child, signal: Signal) {
    kill_process(Pid::from_raw(node.id().unwrap() as i32).unwrap(), signal).unwrap();
}

#[tokio::test]
async fn kubernetes_service_variables_do_not_stop_a_node() {
    let cluster = nodes(1)
        .env("GEMINGA_SERVICE_HOST", "10.0.0.1")
        .env("GEMINGA_SERVICE_PORT_PULSAR", "6650")
        .env("GEMINGA_PORT", "tcp://10.0.0.1:6650")
        .env("GEMINGA_WEB_PORT_8080_TCP_ADDR", "10.0.0.2")
        .start()
        .await;
    let output = run(serve(&cluster).env("GEMINGA_LISTEN_GRCP_PORT", "1"), b"").await;
    assert_fails(output, 2, "did you mean GEMINGA_LISTEN_GRPC_PORT?");
}

#[tokio::test]
async fn no_suggestion_leads_to_deleting_data() {
    let cluster = nodes(1).build();
    for typed in ["brokerDeleteInactivePartitionedTopicMetadataEnabled", "retention.check_seconds"]
    {
        let output = run(serve(&cluster).args(["--set", &format!("{typed}=1")]), b"").await;
        assert_fails(output, 2, &format!("{typed:?}; docs/settings.md lists them all"));
    }
}

#[tokio::test]
async fn pulsars_setting_turns_deduplication_on_unless_a_policy_says_otherwise() {
    let cluster = nodes(1).set("brokerDeduplicationEnabled=true").start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    let _producer = client.producer("t").create().await.unwrap();
    assert_eq!(admin.stats("t").await.unwrap().deduplication_status, "Enabled");
    let off = Policies::default().with_deduplication(false);
    admin.set_policies(Scope::Namespace("public/default"), off).await.unwrap();
    eventually("the policy to count", async || {
        (admin.stats("t").await.unwrap().deduplication_status == "Disabled").then_some(())
    })
    .await;
}

#[tokio::test]
async fn sighup_while_the_settings_are_read_does_not_stop_the_start() {
    let cluster = nodes(1).build();
    let path = pipe(&cluster);
    let mut node = serve(&cluster).arg("--config").arg(&path).spawn().unwrap();
    let mut settings = opened(path).await;
    send(&node, Signal::HUP);
    settings.write_all(b"log.level = 'off'").unwrap();
    drop(settings);
    eventually("the node to be ready", async || {
        assert_eq!(node.try_wait().unwrap(), None);
        cluster.http_get(1, "/ready").await.filter(|(status, _)| *status == 200)
    })
    .await;
}

#[tokio::test]
async fn sigterm_ends_a_start_that_hangs_on_a_file() {
    let cluster = nodes(1).build();
    let path = pipe(&cluster);
    let setting = format!("auth.token_secret_file={}", path.display());
    let mut node = serve(&cluster).args(["--set", &setting]).spawn().unwrap();
    let _never_written = opened(path).await;
    send(&node, Signal::TERM);
    assert!(in_time("the node to exit", node.wait()).await.unwrap().success());
}
