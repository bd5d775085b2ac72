//! The command line.

mod admin;
mod audit;
mod config;
mod connection;
mod consume;
mod dev;
mod examples;
mod input;
mod node_flags;
mod output;
mod perf;
mod produce;
mod progress;
mod restore;
mod serve;
mod tokens;
mod values;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use geminga_proto::{Error, ErrorKind};

use connection::Connection;

/// A durable message broker with Apache Pulsar's model.
#[derive(Parser)]
#[command(name = "geminga", version)]
#[command(after_help = "Exit status: 0 done, 1 failed, 2 wrong usage or settings.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node
    Serve(serve::Serve),
    /// Run three nodes on this machine, to try things out
    Dev(dev::Dev),
    /// Send each line of standard input, or one file, as a message
    Produce(produce::Produce),
    /// Write a subscription's messages to standard output, and ack them
    Consume(consume::Consume),
    /// Create, list and delete tenants
    Tenants(admin::Scoped<admin::Tenants>),
    /// Manage namespaces and their policies
    Namespaces(admin::Scoped<admin::Namespaces>),
    /// Manage subscriptions and their backlogs
    Subscriptions(admin::Scoped<admin::Subscriptions>),
    /// Manage topics and their policies
    Topics(admin::Scoped<admin::Topics>),
    /// Manage topics' schemas
    Schemas(admin::Scoped<admin::Schemas>),
    /// Manage scalable topics, and migrate to them
    ScalableTopics(admin::Scoped<admin::ScalableTopics>),
    /// List, show and abort transactions
    Transactions(admin::Scoped<admin::Transactions>),
    /// Inspect the cluster, and remove nodes
    Cluster(admin::Scoped<admin::Cluster>),
    /// Add the other clusters that topics are replicated to, and show their links
    Clusters(admin::Scoped<admin::Clusters>),
    /// Move in from a running Pulsar
    Import(admin::Scoped<admin::Import>),
    /// Create, list, verify and delete backups, while the cluster serves
    #[command(alias = "backups")]
    Backup(admin::Scoped<admin::Backups>),
    /// Found a new cluster from a backup, in an empty data directory
    Restore(restore::Restore),
    /// Show who changed what, who attached or peeked, and who was refused
    Audit(audit::Audit),
    /// Check a settings file, or convert Pulsar's broker.conf
    #[command(subcommand)]
    Config(config::Config),
    /// Issue tokens
    #[command(subcommand)]
    Tokens(tokens::Tokens),
    /// Measure throughput and latency
    #[command(subcommand)]
    Perf(perf::Perf),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the `geminga` command with the process's arguments, and exits.
pub fn main() -> ! {
    let matches = examples::added_to(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let status = run(cli.command).map_or_else(report, |()| 0);
    // An ordinary exit would destroy RocksDB's globals under threads that are still closing it.
    // Nothing rests on a clean close, and all output has been flushed.
    signal_hook::low_level::exit(status)
}

fn report(error: anyhow::Error) -> i32 {
    // The reader of our output has had enough, as `head` does.
    if error.is::<output::ReaderGone>() {
        return 0;
    }
    eprintln!("error: {error:#}");
    match error.downcast_ref::<Error>().map(Error::kind) {
        Some(ErrorKind::InvalidArgument) => 2,
        _ => 1,
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    let mut runtime = match command {
        Command::Serve(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let outcome = match command {
        Command::Serve(serve) => runtime.block_on(serve.run()),
        Command::Dev(dev) => runtime.block_on(dev.run()),
        Command::Produce(produce) => runtime.block_on(produce.run()),
        Command::Consume(consume) => runtime.block_on(consume.run()),
        Command::Tenants(tenants) => runtime.block_on(tenants.run()),
        Command::Namespaces(namespaces) => runtime.block_on(namespaces.run()),
        Command::Subscriptions(subscriptions) => runtime.block_on(subscriptions.run()),
        Command::Topics(topics) => runtime.block_on(topics.run()),
        Command::Schemas(schemas) => runtime.block_on(schemas.run()),
        Command::ScalableTopics(topics) => runtime.block_on(topics.run()),
        Command::Transactions(transactions) => runtime.block_on(transactions.run()),
        Command::Cluster(cluster) => runtime.block_on(cluster.run()),
        Command::Clusters(clusters) => runtime.block_on(clusters.run()),
        Command::Import(import) => runtime.block_on(import.run()),
        Command::Backup(backup) => runtime.block_on(backup.run()),
        Command::Restore(restore) => runtime.block_on(restore.run()),
        Command::Audit(audit) => runtime.block_on(audit.run()),
        Command::Config(config) => runtime.block_on(config.run()),
        Command::Tokens(tokens) => runtime.block_on(tokens.run()),
        Command::Perf(perf) => runtime.block_on(perf.run()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "geminga", &mut script);
            runtime.block_on(output::write(&script))
        }
    };
    // A thread may be blocked for good on standard input or on a failing disk.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_arguments_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
