//! The rate of an unchanged Java producer on a plain topic, and on a scalable one of four segments.
//!
//! Usage: bench-classic BINARY

use geminga_client::admin::{Policies, Scope};
use geminga_cluster_tests::{ClusterBuilder, programs};

const RUNS: usize = 3;
const SECONDS: &str = "8";
/// Each is a message's bytes.
const SIZES: [&str; 2] = ["1024", "100"];

#[tokio::main]
async fn main() {
    let binary = std::env::args().nth(1).expect("usage: bench-classic BINARY");
    let cluster = ClusterBuilder::new(&binary, 3).set("retention.seconds=0").start().await;
    let admin = cluster.client().await.admin();
    let policies = Policies::default().with_classic_clients(true);
    admin.set_policies(Scope::Namespace("public/default"), policies).await.unwrap();
    admin.create_topic("plain").await.unwrap();
    admin.create_scalable_topic("scalable", 4).await.unwrap();
    for size in SIZES {
        let mut program = programs::java("clients", "geminga.classic.Rate");
        program.env("_JAVA_OPTIONS", "-XX:TieredStopAtLevel=4").args([
            &cluster.pulsar_url(),
            size,
            SECONDS,
        ]);
        // The first of each only warms up.
        program.args(["plain", "scalable"].repeat(1 + RUNS));
        let output = program.output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8_lossy(&output.stdout);
        let rates = Vec::from_iter(text.lines().skip(2).map(|it| it.parse::<u64>().unwrap()));
        let [plain, scalable] = [0, 1].map(|first| {
            let mut own = Vec::from_iter(rates.iter().copied().skip(first).step_by(2));
            own.sort_unstable();
            own
        });
        let share = 100 * scalable[RUNS / 2] / plain[RUNS / 2];
        println!(
            "{size} bytes, messages a second: plain {plain:?}, four segments {scalable:?}; {share}% by the medians"
        );
    }
}
