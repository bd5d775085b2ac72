//! `docker-compose.yml` without a Docker engine. `make compose-test` runs it with one.

use std::path::Path;
use std::process::Output;

use crate::{assert_fails, nodes, python, succeeded};

/// Runs the file with one piece of its text replaced. The script bounds its own time.
async fn run_with(text: &str, replacement: &str) -> Output {
    let place = nodes(0).build();
    let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docker-compose.yml");
    let original = std::fs::read_to_string(original).unwrap();
    assert!(original.contains(text), "{text}");
    let file = place.dir().join("docker-compose.yml");
    std::fs::write(&file, original.replace(text, replacement)).unwrap();
    let mut script = python("../compose/without_engine.py");
    script.arg(place.binary()).arg(place.ip(0).to_string()).arg(file);
    script.output().await.unwrap()
}

#[tokio::test]
async fn the_files_nodes_become_healthy_and_lose_nothing_in_a_failover() {
    succeeded(run_with("", "").await);
}

#[tokio::test]
async fn a_mistake_in_the_file_is_caught() {
    for (text, mistake, cause) in [
        ("read_only:", "read_onyl:", "read_onyl"),
        ("--node-id=2", "--node=2", "unexpected argument '--node'"),
        ("GEMINGA_LISTEN_RELAY", "GEMINGA_RELAY", "unknown setting \"GEMINGA_RELAY\""),
        ("close_when_no_clients", "close", "but expected one of"),
        ("3=geminga-3:", "3=geminga-4:", "geminga-4 is not a node"),
        ("data-2:/var/lib/geminga", "data-2:/data", "/var/lib/geminga is on no volume"),
        ("[CMD, geminga-ready]", "[CMD, ready]", "the image has no program ready"),
    ] {
        assert_fails(run_with(text, mistake).await, 1, cause);
    }
}
