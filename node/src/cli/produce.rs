//! `geminga produce`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use clap::Args;
use geminga_client::{Compression, Message, PendingReceipt, Producer};
use geminga_proto::entry::{MAX_WHOLE_MESSAGE_BYTES, METADATA_ALLOWANCE, check_whole_size};
use geminga_proto::{Error, ErrorKind, TopicName};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::sync::mpsc;

use super::progress::with_bar;
use super::values::compression_parser;
use super::{Connection, input};
use crate::model::text::Mark;

/// Marks a message whose line ended in CRLF, so that `consume` can give the same bytes back.
pub const CRLF_PROPERTY: (&str, &str) = ("line-ending", "crlf");
const LINES_IN_FLIGHT: usize = 50_000;

#[derive(Args)]
pub struct Produce {
    topic: TopicName,
    /// Send this file as one message, in chunks if need be, rather than a message per line of standard input
    #[arg(long, value_name = "FILE", conflicts_with = "key_separator")]
    file: Option<PathBuf>,
    /// Give every message this key
    #[arg(long, value_name = "KEY", conflicts_with = "key_separator")]
    key: Option<OsString>,
    /// Take what precedes the first SEP of a line as its key; a line without SEP has no key
    #[arg(long, value_name = "SEP", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// Take standard input's bytes as they are, even if they start with a byte-order mark
    #[arg(long, conflicts_with = "file")]
    binary: bool,
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = compression_parser())]
    compression: Compression,
    #[command(flatten)]
    connection: Connection,
}

impl Produce {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.connect().await?;
        let builder = client.producer(&self.topic.to_string()).compression(self.compression);
        let producer = builder.chunking_enabled(self.file.is_some()).create().await?;
        let receipted = match &self.file {
            Some(path) => {
                self.send_file(&producer, path).await.with_context(|| path.display().to_string())?
            }
            None => self.send_lines(&producer).await?,
        };
        eprintln!("{receipted} {} receipted", if receipted == 1 { "message" } else { "messages" });
        // Everything is stored, so a failure to say goodbye is not worth a failing status.
        _ = producer.close().await;
        Ok(())
    }

    async fn send_file(&self, producer: &Producer, path: &Path) -> Result<u64> {
        let payload = read_bounded(tokio::fs::File::open(path).await?).await?;
        with_bar(producer.chunk_progress(), producer.send(self.keyed(Message::new(payload))))
            .await?;
        Ok(1)
    }

    async fn send_lines(&self, producer: &Producer) -> Result<u64> {
        let (pending, mut queued) = mpsc::channel::<Result<PendingReceipt>>(LINES_IN_FLIGHT);
        let read = async move {
            // A byte-order mark is no part of a key. It stays in a payload, for `consume` to give back.
            let mark = if self.key_separator.is_some() { Mark::Drop } else { Mark::Keep };
            let mut input = input::stdin((!self.binary).then_some(mark));
            // Room for a key too. A longer line is refused without being held in memory.
            let limit = producer.max_message_size() + METADATA_ALLOWANCE;
            let mut enqueue_next = async || {
                let mut line = Vec::new();
                (&mut input).take(limit as u64).read_until(b'\n', &mut line).await?;
                if line.is_empty() {
                    return Ok(None);
                }
                let is_cut = line.len() == limit;
                let message = self.parse_line(line.into());
                if is_cut || message.payload.len() > producer.max_message_size() {
                    bail!(over_the_limit(producer.max_message_size()));
                }
                Ok(Some(producer.enqueue(message).await?))
            };
            while let Some(outcome) = enqueue_next().await.transpose() {
                let failed = outcome.is_err();
                if pending.send(outcome).await.is_err() || failed {
                    break;
                }
            }
            Ok(())
        };
        let confirm = async {
            let mut receipted = 0;
            while let Some(outcome) = queued.recv().await {
                let receipt = async { anyhow::Ok(outcome?.await?) }.await;
                receipt.with_context(|| {
                    format!("line {}, after {receipted} receipted", receipted + 1)
                })?;
                receipted += 1;
            }
            anyhow::Ok(receipted)
        };
        Ok(tokio::try_join!(read, confirm)?.1)
    }

    fn parse_line(&self, mut line: Bytes) -> Message {
        let is_crlf = line.ends_with(b"\r\n");
        line.truncate(line.len() - usize::from(line.ends_with(b"\n")) - usize::from(is_crlf));
        let key = self.key_separator.as_ref().and_then(|separator| {
            let at =
                line.windows(separator.len()).position(|window| window == separator.as_bytes())?;
            Some(line.split_to(at + separator.len()).slice(..at))
        });
        let mut message = Message::new(line);
        message.key = key;
        if is_crlf {
            message = message.with_property(CRLF_PROPERTY.0, CRLF_PROPERTY.1);
        }
        self.keyed(message)
    }

    fn keyed(&self, message: Message) -> Message {
        match &self.key {
            Some(key) => message.with_key(key.as_bytes().to_vec()),
            None => message,
        }
    }
}

/// The file may be a pipe, whose size is not known beforehand.
async fn read_bounded(file: tokio::fs::File) -> Result<Vec<u8>> {
    let size = file.metadata().await?.len() as usize;
    check_whole_size(size)?;
    let mut payload = Vec::with_capacity(size + 1);
    file.take(MAX_WHOLE_MESSAGE_BYTES as u64 + 1).read_to_end(&mut payload).await?;
    Ok(payload)
}

fn over_the_limit(limit: usize) -> Error {
    let message = format!(
        "the message is over the limit of {limit} bytes (broker.max_message_size); --file sends one in chunks"
    );
    Error::new(ErrorKind::MessageTooLarge, message)
}
