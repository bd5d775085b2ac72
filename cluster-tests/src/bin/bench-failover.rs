//! Measures how long publishing stops when a topic's owner fails, on three nodes of this machine.
//! Usage: `bench-failover PATH_TO_GEMINGA [quiet|loaded|attached|saturated]...`.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::StreamExt;
use geminga_client::{Client, Message, Producer};
use geminga_cluster_tests::{Cluster, ClusterBuilder, Network, NodeId, eventually};

const RUNS: usize = 10;
const MANY_TOPICS: usize = 10_000;
const TOPICS_AT_ONCE: usize = 512;
/// Publishing goes on this long before the fault, and after the node is gone.
const MARGIN: Duration = Duration::from_millis(500);
const SATURATED_SECONDS: &str = "30";

#[derive(Clone, Copy, Debug)]
enum Fault {
    Terminate,
    Kill,
    Pause,
    /// From the other nodes, while clients still reach it.
    Partition,
}

#[tokio::main]
async fn main() {
    let mut args = std::env::args().skip(1);
    let binary = args.next().expect("usage: bench-failover PATH_TO_GEMINGA [PART]...");
    let parts: Vec<_> = args.collect();
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|it| it == part);
    println!(
        "| other topics | fault | worst gap as follower, ms | as leader, ms |\n|---|---|---|---|"
    );
    for (part, title, topics, stay_attached) in [
        ("quiet", "none", 0, false),
        ("loaded", "10,000 loaded", MANY_TOPICS, false),
        ("attached", "10,000, each with a producer", MANY_TOPICS, true),
    ] {
        if !is_wanted(part) {
            continue;
        }
        for fault in [Fault::Terminate, Fault::Kill, Fault::Pause, Fault::Partition] {
            let worst = measure(&binary, fault, topics, stay_attached).await;
            let [as_follower, as_leader] = worst.map(|gap| gap.as_millis());
            println!("| {title} | {fault:?} | {as_follower} | {as_leader} |");
        }
    }
    if is_wanted("saturated") {
        saturate(&binary).await;
    }
}

/// The worst gap with the owner as a Raft follower, and as the leader.
async fn measure(binary: &str, fault: Fault, topics: usize, stay_attached: bool) -> [Duration; 2] {
    // The probe is on a topic that is where it belongs, so rebalancing does not move it.
    let builder = ClusterBuilder::new(binary, 3).set("cluster.rebalance_delay_seconds=0");
    let (mut cluster, network) = match fault {
        Fault::Partition => builder.start_with_network().await,
        // The network's proxies would only slow these.
        _ => (builder.start().await, Network::default()),
    };
    let (client, mut names) =
        (cluster.client().await, (0..).map(|number| format!("probe-{number}")));
    let attached = if stay_attached { load(&client, topics).await } else { Vec::new() };
    let mut worst = [Duration::ZERO; 2];
    for run in 0..RUNS {
        if stay_attached {
            let sends = futures::stream::iter(&attached);
            sends
                .for_each_concurrent(TOPICS_AT_ONCE, async |it| {
                    _ = it.send(Message::new("")).await.unwrap()
                })
                .await;
        } else {
            drop(load(&client, topics).await);
        }
        evenly_loaded(&cluster, topics).await;
        let (leads, leader) = (run % 2 == 1, cluster.leader().await);
        let (producer, owner) = loop {
            let topic = names.next().unwrap_or_default();
            let producer = client.producer(&topic).create().await.unwrap();
            let owner = cluster.owner(&topic).await;
            if (owner == leader) == leads {
                break (producer, owner);
            }
        };
        let gap = gap(&mut cluster, &network, &producer, owner, fault).await;
        eprintln!("{fault:?}, leader {leads}: {gap:?}");
        worst[usize::from(leads)] = gap.max(worst[usize::from(leads)]);
        cluster.start(owner).await;
    }
    worst
}

/// Leaves each topic loaded, with an open ledger.
async fn load(client: &Client, topics: usize) -> Vec<Producer> {
    let open = async |number| {
        let producer = client.producer(&format!("t{number}")).create().await.unwrap();
        producer.send(Message::new("")).await.unwrap();
        producer
    };
    futures::stream::iter(0..topics).map(open).buffer_unordered(TOPICS_AT_ONCE).collect().await
}

async fn evenly_loaded(cluster: &Cluster, topics: usize) {
    eventually("an even load", async || {
        let nodes = cluster.healed().await.nodes;
        let least =
            nodes.iter().filter_map(|node| node.load).map(|load| load.loaded_segments).min()?;
        (least as usize >= topics * 3 / 10).then_some(())
    })
    .await;
}

/// The longest wait for a receipt, with one message in flight. It leaves the owner stopped.
async fn gap(
    cluster: &mut Cluster,
    network: &Network,
    producer: &Producer,
    owner: NodeId,
    fault: Fault,
) -> Duration {
    let is_over = Cell::new(false);
    let publish = async {
        let mut longest = Duration::ZERO;
        while !is_over.get() {
            let sent = Instant::now();
            producer.send(Message::new(vec![0; 1024])).await.unwrap();
            longest = longest.max(sent.elapsed());
        }
        longest
    };
    let strike = async {
        tokio::time::sleep(MARGIN).await;
        match fault {
            Fault::Terminate => assert!(cluster.terminate(owner).await.success()),
            Fault::Kill => cluster.kill(owner),
            Fault::Pause => cluster.pause(owner),
            Fault::Partition => network.isolate(owner, cluster.others(owner)),
        }
        tokio::time::sleep(MARGIN).await;
        is_over.set(true);
    };
    let longest = tokio::join!(publish, strike).0;
    if matches!(fault, Fault::Pause | Fault::Partition) {
        cluster.kill(owner);
        network.heal();
    }
    longest
}

/// Six producers at full speed must cause no election, and no change of owner.
async fn saturate(binary: &str) {
    let cluster = ClusterBuilder::new(binary, 3).start().await;
    let term = cluster.metric(1, "geminga_raft_term").await;
    let produce = async |(number, size): (usize, &str)| {
        let args = [
            "perf",
            "produce",
            &format!("t{number}"),
            "--size",
            size,
            "--seconds",
            SATURATED_SECONDS,
        ];
        assert!(cluster.command(&args).output().await.unwrap().status.success());
    };
    futures::future::join_all(
        ["100", "1024", "65536"].repeat(2).into_iter().enumerate().map(produce),
    )
    .await;
    println!(
        "\nSaturated for {SATURATED_SECONDS} s, {:.0} MiB stored: {} elections, {} expired sessions, {} takeovers, {} moves.",
        cluster.total("geminga_bytes_in_total").await / f64::from(1 << 20),
        cluster.metric(1, "geminga_raft_term").await - term,
        cluster.total("geminga_sessions_expired_total").await,
        cluster.total("geminga_takeovers_total").await,
        cluster.total("geminga_rebalanced_total").await,
    );
}
