//! `geminga serve`.

use std::path::PathBuf;

use clap::Args;
use geminga_raft::blocking;
use tokio::signal::unix::{SignalKind, signal};

use super::node_flags::NodeFlags;

#[derive(Args)]
pub struct Serve {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: NodeFlags,
    /// Exit as soon as standard input is closed, which is how `geminga dev` ties its nodes to itself
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        // Before anything that takes time, since by default it ends the process.
        let hangups = signal(SignalKind::hangup())?;
        if self.exit_with_stdin {
            std::thread::spawn(|| {
                _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
                signal_hook::low_level::exit(1)
            });
        }
        let (sources, settings, topology) =
            blocking(move || self.flags.resolve(self.config)).await?;
        crate::serve::serve(sources, settings, topology, hangups).await
    }
}
