//! Sending and receiving, mostly of text.

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, future::try_join_all};
use pulsar::{SerializeMessage, producer, proto::MessageIdData};

use crate::{check::PATIENCE, env::Producer};

pub type Message = pulsar::consumer::Message<Vec<u8>>;

/// A consumer, a reader, or several merged.
pub trait Source: Stream<Item = Result<Message, pulsar::Error>> + Unpin {}
impl<T: Stream<Item = Result<Message, pulsar::Error>> + Unpin> Source for T {}

/// Sends them all at once, and waits for their receipts.
pub async fn send(
    producer: &mut Producer,
    messages: impl IntoIterator<Item: SerializeMessage>,
) -> Result<Vec<MessageIdData>> {
    let receipts = try_join_all(producer.send_all(messages).await?).await?;
    receipts.into_iter().map(|it| it.message_id.context("a receipt has no id")).collect()
}

pub fn keyed(key: impl ToString, text: impl ToString) -> producer::Message {
    let payload = text.to_string().into_bytes();
    producer::Message { payload, partition_key: Some(key.to_string()), ..Default::default() }
}

pub async fn next(source: &mut impl Source) -> Result<Message> {
    let next = tokio::time::timeout(PATIENCE, source.next()).await.context("no message came")?;
    Ok(next.context("the client gave the consumer up")??)
}

pub async fn take(source: &mut impl Source, count: usize) -> Result<Vec<Message>> {
    let mut taken = Vec::new();
    for n in 0..count {
        taken.push(next(source).await.with_context(|| format!("after {n} of {count}"))?);
    }
    Ok(taken)
}

/// Checks what comes next, and hands it over for acking.
pub async fn expect(source: &mut impl Source, wanted: &[&str]) -> Result<Vec<Message>> {
    let taken = take(source, wanted.len()).await.with_context(|| format!("wanted {wanted:?}"))?;
    assert_eq!(taken.iter().map(text).collect::<Vec<_>>(), wanted);
    Ok(taken)
}

pub fn text(message: &Message) -> String {
    String::from_utf8_lossy(&message.payload.data).into_owned()
}

pub fn number(message: &Message) -> usize {
    text(message).parse().expect("a numbered message")
}

/// The messages' numbers, sorted.
pub fn numbers<'a>(messages: impl IntoIterator<Item = &'a Message>) -> Vec<usize> {
    let mut numbers: Vec<_> = messages.into_iter().map(number).collect();
    numbers.sort_unstable();
    numbers
}
