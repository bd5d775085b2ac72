//! Holds `commands.proto` to the Java client, so that no field which it may send goes unseen.

use std::path::Path;
use std::process::Stdio;

use geminga_cluster_tests::programs;
use protox::prost_reflect::MessageDescriptor;

use crate::{run, succeeded};

const SENT_ONLY_BY_BROKERS: [u32; 33] = [
    3, 7, 8, 9, 13, 14, 17, 22, 24, 26, 27, 30, 31, 33, 35, 36, 38, 40, 51, 53, 55, 57, 59, 61, 63,
    65, 66, 68, 71, 74, 75, 77, 80,
];
/// These name the next owner, when a broker sends them.
const FIELDS_SENT_ONLY_BY_BROKERS: [&str; 4] = ["15.3", "15.4", "16.3", "16.4"];

fn is_declared(message: &MessageDescriptor, path: &[u32]) -> bool {
    // What has one of these types is refused whole.
    if matches!(message.name(), "Nothing" | "Request") {
        return true;
    }
    let Some(field) = message.get_field(path[0]) else { return false };
    path.len() == 1 || field.kind().as_message().is_some_and(|inner| is_declared(inner, &path[1..]))
}

#[tokio::test]
async fn every_field_that_the_java_client_can_send_is_declared() {
    let mut compiler =
        protox::Compiler::new([Path::new(env!("CARGO_MANIFEST_DIR")).join("../proto")]).unwrap();
    let pool = compiler.open_file("pulsar/commands.proto").unwrap().descriptor_pool();
    let envelope = pool.get_message_by_name("pulsar.Envelope").unwrap();
    let mut program = programs::java("v5", "geminga.CommandFields");
    let listed =
        String::from_utf8(succeeded(run(program.stdout(Stdio::piped()), b"").await)).unwrap();
    assert!(listed.contains("4.17.3.1 IntRange.START"), "{listed}");

    let is_missing = |line: &&str| {
        let path = line.split(' ').next().unwrap();
        let numbers = Vec::from_iter(path.split('.').map(|it| it.parse().unwrap()));
        !SENT_ONLY_BY_BROKERS.contains(&numbers[0])
            && !FIELDS_SENT_ONLY_BY_BROKERS.contains(&path)
            && !is_declared(&envelope, &numbers)
    };
    assert_eq!(Vec::from_iter(listed.lines().filter(is_missing)), [""; 0]);
}
