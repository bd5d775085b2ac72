//! Fuzzes the target that `FUZZ_TARGET` names, from a corpus in the directory of that name.
#![no_main]

use std::sync::LazyLock;

use geminga::fuzz as node;
use geminga_proto::fuzz::{entry, frames, name, seeds};
use geminga_raft::fuzz as raft;
use geminga_storage::backup::fuzz as backup;
use geminga_storage::{fuzz as bookie, fuzz_object, object_seeds};

type Check = fn(&[u8]);

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let target = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let (check, seeds): (Check, _) = match &*target {
        "frames" => (frames, seeds::frames()),
        "entry" => (entry, seeds::entry()),
        "name" => (name, seeds::name()),
        "journal" => (bookie::journal, bookie::seeds()),
        "object" => (fuzz_object, object_seeds()),
        "backup" => (backup::backup, backup::seeds()),
        "metadata" => (raft::metadata, raft::seeds()),
        "credentials" => (node::credentials, node::seeds::credentials()),
        "schemas" => (node::schemas, node::seeds::schemas()),
        "requests" => (node::requests, node::seeds::requests()),
        "settings" => (node::settings, node::seeds::settings()),
        "records" => (node::records, node::seeds::records()),
        _ => panic!("FUZZ_TARGET must be one of the Makefile's FUZZ_TARGETS"),
    };
    std::fs::create_dir_all(&target).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(format!("{target}/seed-{number}"), seed).unwrap();
    }
    check
});

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&CHECK); }, |input: &[u8]| CHECK(input));
