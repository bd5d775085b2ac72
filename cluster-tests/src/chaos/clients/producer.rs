//! A producer of either library.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_client::Message;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;

use super::stock::{self, Line, Stock};
use super::{Clients, Library};
use crate::chaos::history::{Answer, Call, Event, Failure, History, Id, Index, Tag};
use crate::chaos::payload;

const MAX_UNANSWERED: u32 = 100;
const DELAY_MILLIS: Range<u64> = 200..3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    Batched,
    Chunked,
    /// Only the SDK has this one.
    Delayed,
}

type Awaited = Arc<Mutex<HashMap<Index, oneshot::Sender<Line>>>>;

enum Inner {
    Sdk(geminga_client::Producer),
    Stock(Stock, Awaited),
}

pub struct Producer {
    inner: Inner,
    history: History,
    topic: String,
    style: Style,
    /// The event that began its creation.
    name: Index,
    sent: u64,
    room: Arc<Semaphore>,
}

impl Producer {
    /// Only the SDK's sends time out.
    pub async fn create(
        clients: &Clients,
        topic: &str,
        library: Library,
        style: Style,
        send_timeout: Duration,
    ) -> Result<Self, Failure> {
        let history = clients.history.clone();
        let name = history.begin(Call::CreateProducer {
            topic: topic.to_owned(),
            library,
            style: format!("{style:?}"),
        });
        let inner = match library {
            Library::Sdk => (clients.app.producer(topic))
                .batching(matches!(style, Style::Batched | Style::Chunked))
                .chunking_enabled(style == Style::Chunked)
                .send_timeout(Some(send_timeout))
                .create()
                .await
                .map(Inner::Sdk)
                .map_err(Failure::from),
            _ => start_stock(clients, library, name, topic, style).await,
        };
        Self::begun(history, topic, style, name, inner)
    }

    /// Of the SDK, under the same name each time, for [`Self::send_with_id`].
    pub async fn create_named(
        clients: &Clients,
        topic: &str,
        send_timeout: Duration,
    ) -> Result<Self, Failure> {
        let history = clients.history.clone();
        let name = history.begin(Call::Other(format!("create a named Sdk producer of {topic}")));
        let builder = clients.app.producer(topic).name("named").send_timeout(Some(send_timeout));
        let inner = builder.create().await.map(Inner::Sdk).map_err(Failure::from);
        Self::begun(history, topic, Style::Batched, name, inner)
    }

    fn begun(
        history: History,
        topic: &str,
        style: Style,
        name: Index,
        inner: Result<Inner, Failure>,
    ) -> Result<Self, Failure> {
        history.end_done(name, &inner);
        let room = Arc::new(Semaphore::new(MAX_UNANSWERED as usize));
        Ok(Self { inner: inner?, history, topic: topic.to_owned(), style, name, sent: 0, room })
    }

    /// Queues a message. The task says whether it was receipted.
    pub async fn send(&mut self, key: u8, size: usize) -> JoinHandle<bool> {
        self.send_as(key, size, None).await
    }

    /// The message goes where its sequence id does. Only the history gives it a key, its own.
    pub async fn send_with_id(&mut self, sequence_id: u64) -> JoinHandle<bool> {
        self.send_as(sequence_id as u8, 0, Some(sequence_id)).await
    }

    async fn send_as(
        &mut self,
        key: u8,
        size: usize,
        sequence_id: Option<u64>,
    ) -> JoinHandle<bool> {
        let room = self.room.clone().acquire_owned().await.unwrap();
        let tag = Tag { producer: self.name, key, number: self.sent };
        self.sent += 1;
        let call = self.history.begin(Call::Send { topic: self.topic.clone(), tag });
        let receipt = self.enqueue(call, tag, sequence_id, payload::make(tag, size)).await;
        let history = self.history.clone();
        tokio::spawn(async move {
            let outcome = async { receipt?.await.map(Answer::Receipt) }.await;
            let is_receipted = outcome.is_ok();
            history.end(call, outcome);
            drop(room);
            is_receipted
        })
    }

    async fn enqueue(
        &mut self,
        call: Index,
        tag: Tag,
        sequence_id: Option<u64>,
        payload: String,
    ) -> Result<BoxFuture<'static, Result<Option<Id>, Failure>>, Failure> {
        let key = tag.key;
        match &mut self.inner {
            Inner::Sdk(producer) => {
                let mut message = match sequence_id {
                    Some(id) => Message::new(payload).with_sequence_id(id),
                    None => Message::new(payload).with_key(format!("key-{key}")),
                };
                if self.style == Style::Delayed {
                    let until = geminga_proto::unix_millis() + rand::random_range(DELAY_MILLIS);
                    self.history.record(Event::Delayed { tag, until });
                    message = message.with_deliver_at(until);
                }
                let receipt = producer.enqueue(message).await?;
                Ok(async { Ok(receipt.await?.id.map(Id::from)) }.boxed())
            }
            Inner::Stock(stock, awaited) => {
                let (sender, line) = oneshot::channel();
                awaited.lock().insert(call, sender);
                stock.tell(format!("{call} key-{key} {payload}")).await?;
                Ok(async { Ok(line.await.map_err(|_| stock::exited())?.into_result()?.id) }.boxed())
            }
        }
    }

    /// Waits for the outcome of every send.
    pub async fn close(self) {
        drop(self.room.acquire_many(MAX_UNANSWERED).await);
        match self.inner {
            Inner::Sdk(producer) => {
                _ = self
                    .history
                    .call(format!("close producer {}", self.name), producer.close())
                    .await
            }
            Inner::Stock(stock, _) => stock.close().await,
        }
    }
}

async fn start_stock(
    clients: &Clients,
    library: Library,
    name: Index,
    topic: &str,
    style: Style,
) -> Result<Inner, Failure> {
    let (stock, mut lines) =
        Stock::start(clients, library, name, &[topic, "produce", &format!("{style:?}")]).await?;
    let awaited = Awaited::default();
    let inner = Inner::Stock(stock, awaited.clone());
    tokio::spawn(async move {
        while let Some(line) = lines.recv().await {
            let sender = awaited.lock().remove(&line.token);
            sender.map(|sender| sender.send(line));
        }
        awaited.lock().clear();
    });
    Ok(inner)
}
