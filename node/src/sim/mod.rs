//! The simulator: a whole cluster and its clients on one thread, with everything drawn from a seed.
//!
//! The brokers, both front ends, the logs, the bookies and the SDK are the real ones, and talk real
//! gRPC. Raft, the network, the disks and the clocks are simulated. `docs/testing.md` has the rest.

#![cfg(target_os = "linux")]

mod faults;
mod host;
mod network;
mod node;
mod plan;
mod pulsar_client;
mod rare_paths;
mod run;
mod runner;
mod trace;
mod workloads;
mod world;

use runner::{Summary, run_seeds, setting};

/// One for each workload.
const FIXED_SEEDS: u64 = workloads::Workload::ALL.len() as u64;
/// They reach what those do not. If the test has had to search, it prints the seeds to put here.
const SEEDS_WITH_THE_RAREST_PATHS: &[u64] = &[21, 96];
/// A change to the code can change every run, and so which seed reaches a rare path.
const SEEDS_TO_REACH_RARE_PATHS: u64 = 150;
/// Each failed until its bug was fixed. As runs change with the code, cluster tests hold the fixes too.
const SEEDS_THAT_FOUND_BUGS: &[u64] = &[
    // Deletions that a compacted subscription was spared held it up after a reload.
    26,
    // An owner that had been replaced sent a new consumer what was acked at its successor.
    1785,
    // A stream consumer's join committed after it had been given up on, and kept its name for good.
    3611,
    // A replaced owner woke from a long pause, and took an outcome that had been forgotten for an abort.
    7147,
    // After a merge, the SDK sent past an id that had failed, whose resend was then taken for a duplicate.
    7771,
    // The checker took the rest of a batch, received after a nack of it, for a repeat.
    13087,
    // A node restarted between two looks at its health, and idle ledgers never regained its copy.
    18648,
];

#[test]
fn fixed_seeds_keep_every_promise_and_reach_every_rare_path() {
    let kept = SEEDS_WITH_THE_RAREST_PATHS.iter().chain(SEEDS_THAT_FOUND_BUGS).copied();
    let mut summary = run_seeds((1..=FIXED_SEEDS).chain(kept), None).require_success();
    for first in (FIXED_SEEDS + 1..SEEDS_TO_REACH_RARE_PATHS).step_by(4) {
        let (missed, seeds) = (summary.missed_paths().len(), first..first + 4);
        if missed > 0 {
            summary.add(run_seeds(seeds.clone(), None).require_success());
        }
        if summary.missed_paths().len() < missed {
            println!("A seed in {seeds:?} reaches a rare path that the fixed ones miss.");
        }
    }
    summary.require_rare_paths();
}

#[test]
fn the_bank_catches_each_planted_bug() {
    let kinds = workloads::Workload::ALL.iter().cycle().zip(0..);
    let seeds =
        kinds.filter(|(it, _)| matches!(it, workloads::Workload::Bank)).map(|(_, seed)| seed);
    for (bug, fault) in geminga_bank::PLANTED_BUGS {
        let mut failures =
            seeds.clone().take(12).filter_map(|seed| runner::failure_with(bug, seed));
        assert!(failures.any(|it| it.contains(&format!("{fault:?}"))), "no seed showed {bug}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let digest = |seed| run_seeds([seed].into_iter(), None).require_success().digest;
    let [first, again, other] = [2, 2, 3].map(digest);
    assert_eq!(first, again);
    assert_ne!(first, other);
}

#[test]
#[ignore = "`make simulate` runs it"]
fn many_seeds() {
    let (first, count) = (setting("FIRST_SEED").unwrap_or(1), setting("SEEDS").unwrap_or(1000));
    let limit = setting("MINUTES").map(|minutes| std::time::Duration::from_secs(60 * minutes));
    let summary: Summary = run_seeds(first..first + count, limit).require_success();
    // So few cannot be expected to.
    if summary.seeds >= 100 {
        summary.require_rare_paths();
    }
}

#[test]
#[ignore = "the other tests run it, in a process for each seed"]
fn one_seed() {
    runner::serve_one_seed();
}
