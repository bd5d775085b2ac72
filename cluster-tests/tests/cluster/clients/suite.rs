//! Runs a program of scenarios, which finds the cluster in `SERVICE_URL` and `ADMIN_URL`.
//!
//! Each line of its output is a request, and is answered with an empty line. `kill TOPIC` is a
//! kill -9 of that topic's owner, which is then started again. `wait` returns once all nodes are up.

use std::process::Stdio;

use geminga_cluster_tests::{Cluster, programs};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

/// The scenarios for chunks and refusals go by it.
pub const MESSAGE_LIMIT: &str = "broker.max_message_size=1048576";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Java,
    /// Java's client for scalable topics.
    Java5,
    Go,
    Python,
    /// The `pulsar` crate, not the SDK.
    Rust,
}

impl Language {
    /// The first argument names a group.
    pub fn scenarios(self, args: &[&str]) -> Command {
        let mut command = match self {
            Self::Java => programs::java("clients", "geminga.Scenarios"),
            Self::Java5 => programs::java("v5", "geminga.v5.Scenarios"),
            Self::Go => programs::built("go/scenarios"),
            Self::Python => crate::python("crossing.py"),
            Self::Rust => programs::built("rust/debug/scenarios"),
        };
        command.args(args);
        command
    }
}

pub fn point_at(cluster: &Cluster, program: &mut Command) {
    program.env("SERVICE_URL", cluster.pulsar_url()).env("ADMIN_URL", cluster.http_url(1));
}

pub async fn pass(cluster: &mut Cluster, mut program: Command) {
    point_at(cluster, &mut program);
    pass_as_it_is(cluster, program).await
}

/// For a program that has been told where the cluster is.
pub async fn pass_as_it_is(cluster: &mut Cluster, mut program: Command) {
    program.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::inherit());
    let mut child = program.spawn().unwrap();
    let mut answers = child.stdin.take().unwrap();
    let mut requests = BufReader::new(child.stdout.take().unwrap()).lines();
    while let Some(request) = requests.next_line().await.unwrap() {
        let victim = match request.split_once(' ') {
            Some(("kill", topic)) => Some(cluster.owner(topic).await),
            None if request == "wait" => None,
            _ => panic!("{request:?} is no request"),
        };
        victim.inspect(|&node| cluster.kill(node));
        answers.write_all(b"\n").await.unwrap();
        if let Some(node) = victim {
            cluster.start(node).await;
        }
    }
    assert!(child.wait().await.unwrap().success(), "{:?} has failed", program.as_std());
}
