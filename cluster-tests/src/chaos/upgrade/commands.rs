//! A tour of the command line, by two builds of it in turn.

use std::path::Path;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::chaos::GaveUp;
use crate::{Cluster, PATIENCE};

/// Takes a new topic through its whole life. `reader` must see what `writer` does.
pub async fn tour(
    cluster: &Cluster,
    topic: &str,
    writer: &Path,
    reader: &Path,
) -> Result<(), GaveUp> {
    let lines =
        |numbers: std::ops::Range<u32>| String::from_iter(numbers.map(|n| format!("{n}\n")));
    let write = async |command: &str, input: &str| {
        run(cluster, writer, &command.replace("TOPIC", topic), input).await.map(drop)
    };
    let read = async |command: &str, expected: &str| {
        let command = command.replace("TOPIC", topic);
        match run(cluster, reader, &command, "").await? {
            output if output.contains(expected) => Ok(()),
            output => Err(GaveUp(format!("`{command}` gave {output:?}, without {expected:?}"))),
        }
    };
    write("topics create TOPIC --partitions 2", "").await?;
    write("topics set-policies TOPIC --retention-seconds 4321", "").await?;
    read("topics policies TOPIC --format json", "4321").await?;
    write("subscriptions create TOPIC audit --from earliest", "").await?;
    write("produce TOPIC --key k --compression zstd", &lines(0..100)).await?;
    read("topics stats TOPIC", "audit").await?;
    read("consume TOPIC --subscription audit --count 50", &lines(0..50)).await?;
    write("topics compact TOPIC", "").await?;
    write("topics unload TOPIC", "").await?;
    write("scalable-topics migrate-to-scalable TOPIC", "").await?;
    write("produce TOPIC --key k", &lines(100..200)).await?;
    write("scalable-topics split TOPIC 2", "").await?;
    write("produce TOPIC --key k", &lines(200..300)).await?;
    read("scalable-topics list", topic).await?;
    read("consume TOPIC --subscription audit --count 250", &lines(50..300)).await?;
    read("cluster status", "leader").await?;
    write("scalable-topics delete TOPIC --force", "").await
}

async fn run(
    cluster: &Cluster,
    binary: &Path,
    command: &str,
    input: &str,
) -> Result<String, GaveUp> {
    let what = format!("`{} {command}`", binary.display());
    let args: Vec<_> = command.split(' ').collect();
    let mut child = cluster.command_of(binary, &args).stdin(Stdio::piped()).spawn().unwrap();
    // A command that fails may not read it.
    _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
    let output = timeout(PATIENCE, child.wait_with_output()).await;
    let output = output.map_err(|_| GaveUp::on(&what))?.unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(GaveUp(format!("{what} failed: {}", String::from_utf8_lossy(&output.stderr)))),
    }
}
