//! Measures a release build on three nodes of this machine. Usage: `bench PATH_TO_GEMINGA`.

use geminga_cluster_tests::{Cluster, ClusterBuilder};
use serde_json::Value;

const RUNS: usize = 3;
const SECONDS: &str = "10";

#[tokio::main]
async fn main() {
    let binary = std::env::args().nth(1).expect("usage: bench PATH_TO_GEMINGA");
    println!(
        "| workload | messages/s | MiB/s | p50 ms | p99 ms | peak MiB per node |\n|---|---|---|---|---|---|"
    );
    for (name, flags) in [
        ("publish 1 KiB", "--size 1024"),
        ("publish 1 KiB, no batching", "--size 1024 --no-batching"),
        ("publish 100 B", "--size 100"),
        ("publish 64 KiB", "--size 65536"),
        ("publish 1 KiB, one in flight", "--size 1024 --in-flight 1"),
    ] {
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            let cluster = ClusterBuilder::new(&binary, 3).start().await;
            runs.push(perf(&cluster, &format!("produce t {flags}")).await);
        }
        print_row(name, runs);
    }

    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let cluster = ClusterBuilder::new(&binary, 3).start().await;
        let (backlog, _) = perf(&cluster, "produce t --size 1024").await;
        let (mut report, memory) =
            perf(&cluster, &format!("consume t --count {}", backlog["messages"])).await;
        // The age of a backlog says nothing about the broker.
        report["latency_ms"] = Value::Null;
        runs.push((report, memory));
    }
    print_row("drain 1 KiB, acking each", runs);
}

/// `geminga perf`'s report, and the most memory that any node has used.
async fn perf(cluster: &Cluster, args: &str) -> (Value, u64) {
    let mut command = cluster.command(&["perf"]);
    command.args(args.split(' ')).args(["--seconds", SECONDS, "--format", "json"]);
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let memory = cluster.nodes().map(|node| cluster.peak_memory(node)).max().unwrap_or(0);
    (serde_json::from_slice(&output.stdout).unwrap(), memory)
}

fn print_row(name: &str, runs: Vec<(Value, u64)>) {
    let column = |pointer: &str, digits| {
        spread(
            runs.iter().filter_map(|(report, _)| report.pointer(pointer)?.as_f64()).collect(),
            digits,
        )
    };
    println!(
        "| {name} | {} | {} | {} | {} | {} |",
        column("/messages_per_second", 0),
        column("/mib_per_second", 0),
        column("/latency_ms/p50", 1),
        column("/latency_ms/p99", 1),
        runs.iter().map(|(_, memory)| *memory).max().unwrap_or(0),
    );
}

/// The median, then the range.
fn spread(mut values: Vec<f64>, digits: usize) -> String {
    values.sort_by(f64::total_cmp);
    match (values.first(), values.get(values.len() / 2), values.last()) {
        (Some(least), Some(median), Some(most)) => {
            format!("{median:.digits$} ({least:.digits$}-{most:.digits$})")
        }
        _ => "-".to_owned(),
    }
}
