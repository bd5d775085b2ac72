//! `geminga consume`.

use std::time::Duration;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::{Args, ValueEnum};
use futures::FutureExt;
use geminga_client::{Consumer, ErrorKind, Place, Received, SubscriptionType};
use geminga_proto::TopicName;
use serde_json::{Map, json};
use tokio::signal::unix::{SignalKind, signal};

use super::produce::CRLF_PROPERTY;
use super::progress::with_bar;
use super::values::{parse_place, parse_seconds};
use super::{Connection, output};

const WRITE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Default, ValueEnum)]
enum Type {
    #[default]
    Exclusive,
    Failover,
    Shared,
    #[value(alias = "key_shared")]
    KeyShared,
    Stream,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    /// Each payload, then a line ending
    #[default]
    Lines,
    /// Payloads with nothing between them
    Raw,
    /// An object per line, with the id, key, properties and times
    Json,
}

#[derive(Args)]
pub struct Consume {
    topic: TopicName,
    /// Created if it does not exist
    #[arg(long, value_name = "NAME")]
    subscription: String,
    /// Where a new subscription starts: earliest, latest, an age such as 1h, a time such as 2030-01-31T12:00:00+01:00, or a message id
    #[arg(long, value_name = "PLACE", default_value = "latest", value_parser = parse_place)]
    from: Place,
    /// The subscription's type
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    r#type: Type,
    /// Skip the messages that compaction has found superseded
    #[arg(long)]
    read_compacted: bool,
    /// End after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// End after this long without a message, such as 0.5, 30 or 5m
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Consume {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.connect().await?;
        let builder = client.consumer(&self.topic.to_string(), &self.subscription);
        let kind = match self.r#type {
            Type::Exclusive => SubscriptionType::Exclusive,
            Type::Failover => SubscriptionType::Failover,
            Type::Shared => SubscriptionType::Shared,
            Type::KeyShared => SubscriptionType::KeyShared,
            Type::Stream => SubscriptionType::Stream,
        };
        let builder = builder.subscription_type(kind).read_compacted(self.read_compacted);
        let mut consumer = builder.start_at(self.from).subscribe().await?;
        let mut terminate = signal(SignalKind::terminate())?;
        let outcome = tokio::select! {
            outcome = with_bar(consumer.chunk_progress(), self.copy_out(&mut consumer)) => outcome,
            _ = terminate.recv() => Ok(()),
            _ = tokio::signal::ctrl_c() => Ok(()),
        };
        // Whatever went wrong, the acks for what has been written must still be confirmed.
        let closed = consumer.close().await;
        outcome.and(closed.map_err(Into::into))
    }

    async fn copy_out(&self, consumer: &mut Consumer) -> Result<()> {
        let mut left = self.count.unwrap_or(u64::MAX);
        let mut text = Vec::new();
        let mut to_ack = Vec::new();
        let mut undecodable = 0;
        while left > 0 {
            let patience = self.timeout.unwrap_or(Duration::MAX);
            let progress = consumer.chunk_progress();
            let Ok(first) = tokio::time::timeout(patience, consumer.receive()).await else {
                // Silence from a cluster that is out of reach does not mean that nothing is left.
                consumer.connection_fault().map_or(Ok(()), Err)?;
                // A chunked message is on its way.
                if progress.get().is_some() {
                    continue;
                }
                break;
            };
            // Whatever else has arrived goes out in the same write, and is acked only after it.
            let mut next = Some(first);
            while let Some(Ok(received)) = next.take_if(|next| next.is_ok()) {
                match self.format {
                    // A large payload is written from where it is, which spares a copy.
                    Format::Raw if received.message.payload.len() > WRITE_BYTES => {
                        output::write(&std::mem::take(&mut text)).await?;
                        output::write(&received.message.payload).await?;
                    }
                    format => format.append(&received, &mut text)?,
                }
                to_ack.push(received.id);
                left -= 1;
                let has_room = left > 0 && text.len() < WRITE_BYTES;
                next = has_room.then(|| consumer.receive().now_or_never()).flatten();
            }
            output::write(&text).await?;
            text.clear();
            to_ack.drain(..).for_each(|id| _ = consumer.ack(id));
            match next {
                Some(Err(error)) if error.kind() == ErrorKind::Terminated => break,
                Some(Err(error)) if consumer.has_ended() => return Err(error.into()),
                Some(Err(error)) => {
                    eprintln!("warning: {error}");
                    undecodable += 1;
                }
                _ => {}
            }
        }
        ensure!(undecodable == 0, "{undecodable} entries could not be decoded, and stay unacked");
        Ok(())
    }
}

impl Format {
    pub fn append(self, received: &Received, out: &mut Vec<u8>) -> Result<()> {
        let message = &received.message;
        match self {
            Self::Raw => out.extend_from_slice(&message.payload),
            Self::Lines => {
                let is_crlf =
                    message.properties.get(CRLF_PROPERTY.0).is_some_and(|it| it == CRLF_PROPERTY.1);
                out.extend_from_slice(&message.payload);
                out.extend_from_slice(if is_crlf { b"\r\n" } else { b"\n" });
            }
            Self::Json => {
                let mut object = Map::new();
                let mut insert = |name: &str, value| _ = object.insert(name.to_owned(), value);
                insert("id", json!(received.id.to_string()));
                insert("producer_name", json!(*received.producer_name));
                insert("sequence_id", json!(message.sequence_id));
                insert("publish_time", json!(received.publish_time));
                insert("event_time", json!(message.event_time));
                insert("properties", json!(message.properties));
                for (name, bytes) in
                    [("key", message.key.as_deref()), ("payload", Some(&*message.payload))]
                {
                    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
                        Ok(text) => insert(name, json!(text)),
                        Err(bytes) => {
                            insert(&format!("{name}_base64"), json!(BASE64_STANDARD.encode(bytes)))
                        }
                    }
                }
                serde_json::to_writer(&mut *out, &object)?;
                out.push(b'\n');
            }
        }
        Ok(())
    }
}
