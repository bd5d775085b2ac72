//! `geminga dev` runs three nodes, starts a killed one again, and leaves none behind.

use std::net::TcpListener;
use std::path::Path;

use geminga_cluster_tests::*;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::{assert_fails, nodes, numbers, publish, run};

fn dev(place: &Cluster) -> Command {
    let mut command = place.command(&["dev", "--bind", &place.ip(1).to_string()]);
    command.args(["--set", "cluster.session_timeout_seconds=3"]).current_dir(place.dir());
    command
}

struct Running {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    async fn start(place: &Cluster) -> Self {
        let mut process = dev(place).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut running = Self { process, lines };
        running.until(&format!("export GEMINGA_URL={}", place.urls())).await;
        running.until(&place.pulsar_url()).await;
        running
    }

    async fn until(&mut self, text: &str) {
        while !in_time(text, self.lines.next_line()).await.unwrap().expect(text).contains(text) {}
    }
}

fn pid(place: &Cluster, node: NodeId) -> u32 {
    let file = place.dir().join(format!("dev-data/{node}.pid"));
    std::fs::read_to_string(file).unwrap().trim().parse().unwrap()
}

fn send(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_node_comes_back_and_the_data_outlasts_a_stop() {
    let place = nodes(3).build();
    let mut running = Running::start(&place).await;
    let client = place.client().await;
    publish(&client, "t", 0..10, false).await;
    send(pid(&place, 1), Signal::KILL);
    running.until("Node 1 has stopped").await;
    publish(&client, "t", 10..20, false).await;
    running.until("Node 1 is back").await;

    let pids = Vec::from_iter(place.nodes().map(|node| pid(&place, node)));
    assert_fails(run(&mut dev(&place), b"").await, 1, "give another --bind");
    // This one gets as far as the locks on the data, and must leave the first one's files alone.
    let mut beside = place.command(&["dev", "--bind", &place.ip(4).to_string()]);
    assert_fails(run(beside.current_dir(place.dir()), b"").await, 1, "could not start");
    assert_eq!(Vec::from_iter(place.nodes().map(|node| pid(&place, node))), pids);
    send(running.process.id().unwrap(), Signal::INT);
    assert!(in_time("its exit", running.process.wait()).await.unwrap().success());
    assert!(pids.iter().all(|pid| !Path::new(&format!("/proc/{pid}")).exists()));
    assert!(!place.dir().join("dev-data/1.pid").exists());

    let mut running = Running::start(&place).await;
    assert_eq!(numbers(&drain(&place.client().await, "t", "s").await), Vec::from_iter(0..20));
    running.process.kill().await.unwrap();
    let are_gone = async || {
        place.nodes().all(|node| TcpListener::bind((place.ip(node), 6670)).is_ok()).then_some(())
    };
    eventually("the nodes to follow it", are_gone).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_stops_it_from_starting_is_named() {
    let place = nodes(3).build();
    assert_fails(
        run(dev(&place).args(["--set", "node.id=2"]), b"").await,
        2,
        "sets node.id itself",
    );
    assert_fails(run(dev(&place).args(["--set", "log.levle=info"]), b"").await, 2, "log.level");
    let elsewhere = run(&mut place.command(&["dev", "--bind", "127.9.9.254"]), b"").await;
    assert_fails(elsewhere, 2, "three loopback addresses");
    let _taken = TcpListener::bind((place.ip(2), 8080)).unwrap();
    assert_fails(run(&mut dev(&place), b"").await, 1, &format!("{}:8080", place.ip(2)));
}
