//! The examples that the manual points to.

use std::path::Path;
use std::process::Stdio;

use geminga_cluster_tests::programs;
use tokio::process::Command;

use crate::{nodes, python, run, succeeded};

#[tokio::test(flavor = "multi_thread")]
async fn each_example_receives_what_it_sent() {
    let cluster = nodes(1).start().await;
    let geminga = Path::new(env!("CARGO_BIN_EXE_geminga-under-test"));
    let built = |name: &str| Command::new(geminga.with_file_name(format!("examples/{name}")));
    let java = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/java/HelloPulsar.java");
    for (mut example, address, name) in [
        (built("hello"), cluster.url(1), "Rust"),
        (built("transaction"), cluster.url(1), "a transaction"),
        (python("../../examples/hello_grpc.py"), cluster.url(1), "gRPC"),
        (python("../../examples/hello_pulsar.py"), cluster.pulsar_url(), "Pulsar"),
        (programs::java("clients", java), cluster.pulsar_url(), "Java"),
        (programs::built("go/hello"), cluster.pulsar_url(), "Go"),
    ] {
        let output = succeeded(run(example.arg(address).stdout(Stdio::piped()), b"").await);
        assert_eq!(String::from_utf8_lossy(&output), format!("hello from {name}\n"));
    }
}
