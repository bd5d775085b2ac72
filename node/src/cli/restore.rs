//! `geminga restore`.

use std::path::PathBuf;

use clap::Args;
use geminga_raft::blocking;
use geminga_storage::Address;
use indicatif::{ProgressBar, ProgressFinish};

use super::node_flags::NodeFlags;
use super::output;
use crate::model::time::rfc3339;
use crate::restore::{Restored, restore};

#[derive(Args)]
pub struct Restore {
    /// A backup's URL, as `backup list` shows it, or a store's for the newest there
    #[arg(long, value_name = "URL")]
    from: String,
    /// The node's TOML file of settings, which has the store's keys
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten, next_help_heading = "As for `serve`")]
    flags: NodeFlags,
}

impl Restore {
    pub async fn run(self) -> anyhow::Result<()> {
        let (store, named) = Address::split_backup(&self.from);
        let named = named.map(|(cluster, id)| (cluster.to_owned(), id.to_owned()));
        let given = Some(("--from", "object_store.url".to_owned(), store.to_owned()));
        let (_, settings, topology) =
            blocking(move || self.flags.resolve_with(self.config, given)).await?;
        let dir = settings.data_dir.clone();
        let node = topology.node.unwrap_or(1);
        let rows = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
        let on_row = move |count| {
            rows.set_length(count);
            rows.inc(1);
        };
        let Restored { url, time } = restore(settings, node, named, on_row).await?;
        let report = format!(
            "Restored {url}, which holds all that was confirmed before {}.\n\
             Start node {node} on {} with the same object store. Start any other nodes on empty directories.\n",
            rfc3339(time),
            dir.display(),
        );
        output::write(report.as_bytes()).await
    }
}
