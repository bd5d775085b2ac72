//! Fuzzes the target that `FUZZ_TARGET` names, from a corpus in the directory of that name.
#![no_main]

use std::sync::LazyLock;

use geminga_proto::fuzz::{entry, frames, name, seeds};
use geminga_storage::fuzz::journal;
use geminga_storage::fuzz_object;

type Check = fn(&[u8]);

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let target = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let (check, seeds): (Check, _) = match &*target {
        "frames" => (frames, seeds::frames()),
        "entry" => (entry, seeds::entry()),
        "name" => (name, seeds::name()),
        "journal" => (journal, Vec::new()),
        "object" => (fuzz_object, Vec::new()),
        _ => panic!("FUZZ_TARGET must be frames, entry, name, journal or object"),
    };
    std::fs::create_dir_all(&target).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(format!("{target}/seed-{number}"), seed).unwrap();
    }
    check
});

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&CHECK); }, |input: &[u8]| CHECK(input));
