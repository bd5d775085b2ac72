mod bad_input;
mod cli;
mod disks;
mod failover;
mod grpc;
mod messaging;
mod metadata;

use std::process::{Output, Stdio};

use futures::future::try_join_all;
use geminga_client::{PendingReceipt, Receipt, Received};
use geminga_cluster_tests::{ClusterBuilder, in_time};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

fn nodes(count: u64) -> ClusterBuilder {
    ClusterBuilder::new(env!("CARGO_BIN_EXE_geminga-under-test"), count)
}

async fn receipts(pending: Vec<PendingReceipt>) -> Vec<Receipt> {
    in_time("receipts", try_join_all(pending)).await.unwrap()
}

fn numbers(messages: &[Received]) -> Vec<usize> {
    messages
        .iter()
        .map(|it| str::from_utf8(&it.message.payload).unwrap().parse().unwrap())
        .collect()
}

async fn run(command: &mut Command, input: &[u8]) -> Output {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // A command that fails may stop reading.
    let feed = async move { _ = stdin.write_all(input).await };
    in_time("the command", async { tokio::join!(feed, child.wait_with_output()).1.unwrap() }).await
}

#[track_caller]
fn succeeded(output: Output) -> Vec<u8> {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[track_caller]
fn assert_fails(output: Output, status: i32, cause: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(status) && stderr.contains(cause),
        "{}: {stderr}",
        output.status
    );
}

/// The Python of `make setup`, which has the stock clients.
fn python(script: &str) -> Command {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let python = root.join("../target/venv/bin/python");
    assert!(python.exists(), "{} is missing; run `make setup`", python.display());
    let mut command = Command::new(python);
    command.arg(root.join("python").join(script)).kill_on_drop(true);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}
