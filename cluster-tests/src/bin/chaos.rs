//! Chaos runs over a range of seeds.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use geminga_cluster_tests::ClusterBuilder;
use geminga_cluster_tests::chaos::{self, Fault, History, Plan, upgrade};

#[derive(Parser)]
struct Options {
    /// The `geminga` to run
    #[arg(required_unless_present = "check")]
    binary: Option<String>,
    /// Of faults, shared among the seeds. Each goes on until it has used every fault
    #[arg(long, default_value_t = 45.0)]
    minutes: f64,
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    seeds: u32,
    #[arg(long, default_value_t = 1)]
    first_seed: u64,
    /// Only these, separated by commas
    #[arg(long, value_delimiter = ',', value_parser = fault_named)]
    faults: Vec<Fault>,
    /// Keeps the history, logs and data of seeds that pass too
    #[arg(long)]
    keep: bool,
    /// Starts with this earlier release, and upgrades the nodes one by one
    #[arg(long, value_name = "BINARY", conflicts_with_all = ["minutes", "faults"])]
    upgrade_from: Option<PathBuf>,
    /// Runs two clusters that replicate to each other, with faults of their own
    #[arg(long, conflicts_with_all = ["upgrade_from", "faults", "keep"])]
    regions: bool,
    /// Checks a kept history.jsonl, and runs nothing
    #[arg(long, value_name = "HISTORY")]
    check: Option<PathBuf>,
}

fn fault_named(name: &str) -> Result<Fault, String> {
    (Fault::ALL.into_iter().find(|fault| format!("{fault:?}").eq_ignore_ascii_case(name)))
        .ok_or_else(|| format!("the faults are {:?}", Fault::ALL))
}

fn main() -> std::io::Result<ExitCode> {
    let options = Options::parse();
    let has_passed = match &options.check {
        Some(path) => {
            let violations = chaos::check(&History::load(path)?);
            print!("{violations}");
            violations.0.is_empty()
        }
        None => run_seeds(&options),
    };
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run_seeds(options: &Options) -> bool {
    let Options { binary, minutes, seeds, first_seed, faults, keep, upgrade_from, .. } = options;
    let binary = binary.as_deref().unwrap();
    let duration = Duration::from_secs_f64(minutes * 60.0) / *seeds;
    let faults = if faults.is_empty() { &Fault::ALL[..] } else { faults };
    let passes = |seed| {
        let plan =
            Plan { seed, duration, faults: faults.to_vec(), all_nodes_are_new: true, keep: *keep };
        // A runtime for each, so that no task outlives its run.
        let runtime = tokio::runtime::Runtime::new().unwrap();
        if options.regions {
            let nodes = || ClusterBuilder::new(binary, 3);
            let outcome = runtime.block_on(chaos::regions::run(nodes, seed, duration));
            println!("seed {seed}: {outcome:?}");
            return outcome.is_ok_and(|(faults, tallies)| {
                faults > 0 && tallies.iter().all(|it| it.copies > 0)
            });
        }
        let report = match upgrade_from.clone() {
            Some(released) => runtime.block_on(upgrade::run(released, binary.into(), seed, *keep)),
            None => runtime.block_on(chaos::run(ClusterBuilder::new(binary, 3), &plan)),
        };
        print!("{report}");
        report.has_passed()
    };

    let start = Instant::now();
    let failed: Vec<_> = (*first_seed..)
        .take(*seeds as usize)
        .filter(|&seed| !std::panic::catch_unwind(|| passes(seed)).unwrap_or(false))
        .collect();
    let minutes = start.elapsed().as_secs_f64() / 60.0;
    println!("{} of {seeds} seeds passed, in {minutes:.1} minutes", *seeds as usize - failed.len());
    for seed in &failed {
        let minutes = duration.as_secs_f64() / 60.0;
        let rerun = match upgrade_from {
            Some(_) => "upgrade-test".to_owned(),
            None if options.regions => format!("chaos-regions SEEDS=1 MINUTES={minutes}"),
            None => format!("chaos SEEDS=1 MINUTES={minutes}"),
        };
        println!("seed {seed} failed: make {rerun} FIRST_SEED={seed}");
    }
    failed.is_empty()
}
