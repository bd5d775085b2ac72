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

use std::fmt::Debug;

use plan::{EVERYTHING_PERIOD, has_everything};
use runner::{run_seeds, setting};
use workloads::Workload;

/// This many seeds in a row have every workload between them.
const FIXED_SEEDS: u64 = Workload::ALL.len() as u64;
/// These reach the rare paths that the fixed seeds miss. If the test has had to search, it prints
/// the seeds to put here.
const SEEDS_WITH_THE_RAREST_PATHS: &[u64] = &[21, 96];
/// How far the test searches. A change to the code can change every run, and so which seed reaches
/// a rare path.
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
    // A scalable topic's stats failed as not found, since a segment was pruned during the call.
    17045,
    // A node restarted between two looks at its health, and idle ledgers never regained its copy.
    18648,
    // A search of the audit log read on through many offloaded ledgers until its client gave up.
    24539,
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
fn a_seed_with_everything_keeps_every_promise() {
    run_seeds([EVERYTHING_PERIOD].into_iter(), None).require_success();
}

/// The seeds from `first` on that are sure to have the workload of that name, or `everything`.
fn seeds_of(workload: &str, first: u64) -> impl Iterator<Item = u64> + Send {
    let is_it = move |it: &Workload| format!("{it:?}").to_lowercase().starts_with(workload);
    let (known, wants_everything) = (Workload::each_once(), workload == "everything");
    let is_known = wants_everything || known.iter().any(is_it);
    assert!(is_known, "the workloads are {known:?}, and `everything`");
    (first..).filter(move |&seed| match wants_everything {
        true => has_everything(seed),
        false => Workload::of_seed(seed).any(|it| is_it(&it)),
    })
}

fn assert_caught(workload: &str, variable: &str, bugs: &[(&str, impl Debug)]) {
    for (bug, fault) in bugs {
        let seeds = seeds_of(workload, 0).take(12);
        let mut failures = seeds.filter_map(|seed| runner::failure_with(variable, bug, seed));
        assert!(failures.any(|it| it.contains(&format!("{fault:?}"))), "no seed showed {bug}");
    }
}

#[test]
fn the_bank_catches_each_planted_bug() {
    assert_caught("bank", "PLANT_TRANSACTION_BUG", &geminga_bank::PLANTED_BUGS);
}

#[test]
fn the_regions_catch_each_planted_bug() {
    assert_caught("replication", "PLANT_COPYING_BUG", &geminga_regions::PLANTED_BUGS);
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
    let first = setting("FIRST_SEED").unwrap_or(1);
    let limit = setting("MINUTES").map(|minutes| std::time::Duration::from_secs(60 * minutes));
    let count = setting("SEEDS").unwrap_or(if limit.is_some() { u64::MAX } else { 1000 });
    let workload = std::env::var("WORKLOAD").unwrap_or_default();
    let seeds = seeds_of(&workload, first).take(count as usize);
    let summary = run_seeds(seeds, limit).require_success();
    // A few seeds, or those of one workload, cannot be expected to reach every rare path.
    if summary.seeds >= 100 && workload.is_empty() {
        summary.require_rare_paths();
    }
}

#[test]
#[ignore = "the other tests run it, in a process for each seed"]
fn one_seed() {
    runner::serve_one_seed();
}
