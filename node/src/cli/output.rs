//! Writing results to standard output.

use std::io;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use comfy_table::{Table, presets};
use serde::Serialize;
use tokio::io::AsyncWriteExt;

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct ReaderGone;

/// Returns once the bytes have left the process.
pub async fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = tokio::io::stdout();
    let written = async {
        stdout.write_all(bytes).await?;
        stdout.flush().await
    };
    written.await.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ReaderGone.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
}

impl Format {
    /// Prints `value` as JSON, or else the text that `describe` makes of it.
    pub async fn print<T: Serialize>(
        self,
        value: &T,
        describe: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        let text = match self {
            Self::Json => serde_json::to_string_pretty(value)?,
            Self::Table => describe(value),
        };
        write(format!("{text}\n").as_bytes()).await
    }

    /// Prints a JSON array, or else a table of one column.
    pub async fn print_names(self, header: &str, names: Vec<String>) -> Result<()> {
        self.print(&names, |names| table([header], names.iter().map(|name| [name.clone()]))).await
    }
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn age(seconds: u64) -> String {
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}

pub fn yes_or_no(is_so: bool) -> String {
    if is_so { "yes" } else { "no" }.to_owned()
}
