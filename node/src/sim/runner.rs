//! Runs seeds on every core. Each gets a process of its own, since libraries keep counters and
//! caches for a whole process, and a seed must not depend on those before it.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{rare_paths, run};

const SEED: &str = "GEMINGA_SIMULATED_SEED";
const OUTCOME_PREFIX: &str = "outcome: ";
/// A seed that is still running by then is spinning.
const REAL_TIME_LIMIT: Duration = Duration::from_secs(300);
/// Later failures are most often the same.
const MAX_FAILURES: usize = 5;
/// Debug builds keep large futures on the stack.
const STACK_BYTES: usize = 64 << 20;

/// Of one seed, or of many.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub seeds: u64,
    /// Of the whole trace.
    pub digest: u64,
    /// Calls by clients and admins, and messages sent and received.
    pub operations: u64,
    /// Inputs that segments took.
    pub steps: u64,
    pub simulated: Duration,
    /// In how many seeds each rare path was reached.
    pub reached: BTreeMap<String, u64>,
    pub failed: Vec<u64>,
}

pub fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty())?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

/// Starts no seed after `limit`.
pub fn run_seeds(seeds: impl Iterator<Item = u64> + Send, limit: Option<Duration>) -> Summary {
    let (seeds, total, started) =
        (Mutex::new(seeds), Mutex::new(Summary::default()), Instant::now());
    let next = || {
        let has_time = limit.is_none_or(|limit| started.elapsed() < limit);
        seeds.lock().next().filter(|_| has_time && total.lock().failed.len() < MAX_FAILURES)
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                std::iter::from_fn(next).map(in_own_process).for_each(|it| total.lock().add(it))
            });
        }
    });
    let total = total.into_inner();
    total.print(started.elapsed());
    total
}

/// What the seed's failure says, if it fails with that bug in its nodes.
pub fn failure_with(variable: &str, bug: &str, seed: u64) -> Option<String> {
    let output = process_for(seed).env(variable, bug).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

fn process_for(seed: u64) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", "sim::one_seed", "--ignored", "--nocapture"])
        .env(SEED, seed.to_string());
    command.stdin(Stdio::null());
    command
}

fn in_own_process(seed: u64) -> Summary {
    let output = process_for(seed).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    match printed.split_once(OUTCOME_PREFIX).and_then(|(_, rest)| rest.lines().next()) {
        Some(outcome) if output.status.success() => serde_json::from_str(outcome).unwrap(),
        _ => {
            let report = String::from_utf8_lossy(&output.stderr);
            println!(
                "{report}\nSeed {seed} failed. Again: make simulate FIRST_SEED={seed} SEEDS=1\n"
            );
            Summary { seeds: 1, failed: vec![seed], ..Summary::default() }
        }
    }
}

pub fn serve_one_seed() {
    let Some(seed) = setting(SEED) else { return };
    std::thread::spawn(|| {
        std::thread::sleep(REAL_TIME_LIMIT);
        eprintln!("it has run for {REAL_TIME_LIMIT:?} of real time");
        std::process::exit(1);
    });
    let simulate = move || {
        println!("{OUTCOME_PREFIX}{}", serde_json::to_string(&run::simulate(seed)).unwrap());
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(simulate).unwrap().join().unwrap();
}

impl Summary {
    pub fn add(&mut self, other: Self) {
        self.seeds += other.seeds;
        self.digest ^= other.digest;
        self.operations += other.operations;
        self.steps += other.steps;
        self.simulated += other.simulated;
        self.failed.extend(other.failed);
        for (path, seeds) in other.reached {
            *self.reached.entry(path).or_default() += seeds;
        }
    }

    fn print(&self, took: Duration) {
        for (path, _) in rare_paths::ALL {
            println!("{:>7}  {path}", self.reached.get(*path).unwrap_or(&0));
        }
        let Self { seeds, operations, steps, .. } = *self;
        let [operation_rate, step_rate] =
            [operations, steps].map(|it| it as f64 / took.as_secs_f64());
        println!(
            "{seeds} seeds in {:.0} s, and {:.1} simulated hours: {operations} operations \
             ({operation_rate:.0} a second) and {steps} steps of segments ({step_rate:.0} a second)",
            took.as_secs_f64(),
            self.simulated.as_secs_f64() / 3600.0,
        );
    }

    pub fn require_success(self) -> Self {
        assert!(self.failed.is_empty(), "these seeds failed: {:?}", self.failed);
        self
    }

    pub fn missed_paths(&self) -> Vec<&'static str> {
        let paths = rare_paths::ALL.iter().map(|(path, _)| *path);
        paths.filter(|path| !self.reached.contains_key(*path)).collect()
    }

    pub fn require_rare_paths(self) {
        let missed = self.missed_paths();
        assert!(missed.is_empty(), "no seed reached these: {missed:#?}");
    }
}
