//! Runs one group of scenarios with the unchanged `pulsar` crate, and exits 0 only if all pass.
//!
//! The cluster is at `SERVICE_URL` and `ADMIN_URL`. The group `secured` also needs `CA_FILE`,
//! `ADMIN_TOKEN` and `APP_TOKEN`, and `failover` needs the harness on its input and output.
//! For a run by hand, `ONLY` picks the scenarios whose names contain it.
//!
//! The client's build script needs `protoc`, on the `PATH` or named by `PROTOC`.

mod admin;
mod check;
mod client_log;
mod crossing;
mod env;
mod failover;
mod messages;
mod messaging;
mod scenario;
mod schemas;
mod secured;

use std::process::ExitCode;

use scenario::{run_in_turn, run_together};

fn main() -> ExitCode {
    client_log::install();

    let args: Vec<String> = std::env::args().skip(1).collect();
    let passed = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["messaging"] => run_together(messaging::GROUP, None),
        ["schemas"] => run_together(schemas::GROUP, None),
        ["secured"] => run_together(secured::GROUP, None),
        ["failover"] => run_in_turn(failover::GROUP),
        ["send", prefix] => run_together(crossing::SEND, Some(prefix)),
        ["receive", prefix] => run_together(crossing::RECEIVE, Some(prefix)),
        _ => {
            eprintln!(
                "usage: scenarios messaging|schemas|secured|failover|send PREFIX|receive PREFIX"
            );
            return ExitCode::from(2);
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
