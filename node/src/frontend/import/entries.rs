//! Takes a consumer's entries from the source, and stores each once.

use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt, TryFutureExt};
use geminga_proto::entry::{Entry, with_checksum};
use geminga_proto::pulsar::{self, Command, Frame, MessageIdData};
use geminga_proto::v1::Mark;
use geminga_proto::{Error, Position, Result};
use tokio::time::timeout;

use super::connection::{Connection, unexpected};
use super::follower::Follower;
use crate::broker::ENTRY_OVERHEAD;
use crate::model::links::imported_offset;
use crate::quota::Payer;
use crate::runtime::Sink;

const CONSUMER_ID: u64 = 1;
/// In messages. The connection itself holds the source back while this node is busy.
const PERMITS: u32 = 20_000;
const STORES_IN_FLIGHT: usize = 256;
const COMPACTED_SILENCE: Duration = Duration::from_secs(10);
const CUMULATIVE: i32 = 1;
const EARLIEST: i32 = 1;

/// The entries of one read.
#[derive(Default)]
struct Bunch {
    copies: Vec<(Mark, Entry)>,
    last: Option<MessageIdData>,
    entries: u64,
    permits: u32,
    withheld: u64,
    /// An entry at or after the limit has come.
    is_past_limit: bool,
}

pub struct Pump<'a> {
    pub follower: &'a Follower,
    pub sink: Sink,
    /// Whatever comes from below it has been stored.
    pub next: u64,
}

/// With no `subscription`, as a reader of the compacted copy. Nothing comes until it is pumped.
pub async fn subscribe<'a>(
    follower: &'a Follower,
    subscription: Option<&str>,
) -> Result<Connection<'a>> {
    let mut connection = Connection::to_owner_of(&follower.source, follower.key.name()).await?;
    let first = MessageIdData { ledger: u64::MAX, entry: u64::MAX, ..Default::default() };
    let request = pulsar::Subscribe {
        topic: follower.key.name().to_string(),
        subscription: subscription.map_or_else(
            || format!("{}-{:x}", follower.subscription, rand::random::<u32>()),
            str::to_owned,
        ),
        consumer_id: CONSUMER_ID,
        consumer_name: Some("geminga".to_owned()),
        durable: Some(subscription.is_some()),
        read_compacted: Some(subscription.is_none()),
        start_message_id: subscription.is_none().then_some(first),
        initial_position: Some(EARLIEST),
        create_topic: Some(false),
        ..Default::default()
    };
    match connection.ask(Command::Subscribe(request)).await? {
        Command::Success(_) => Ok(connection),
        other => Err(unexpected(other)),
    }
}

fn flow(permits: u32) -> Command {
    Command::Flow(pulsar::Flow { consumer_id: CONSUMER_ID, permits })
}

impl Pump<'_> {
    /// The keys that only the source's compacted copy still has. It has `entries`, and its log has all
    /// from `limit` on.
    pub async fn copy_compacted(&mut self, mut entries: u64, limit: u64) -> Result<()> {
        let mut connection = subscribe(self.follower, None).await?;
        connection.send(flow(PERMITS));
        loop {
            let first = timeout(COMPACTED_SILENCE, connection.next()).await;
            let first = first.map_err(|_| {
                Error::unavailable("the source's compacted copy has ended too soon")
            })??;
            let mut bunch = self.gather(first, &mut connection, Some(limit)).await?;
            self.store(&mut bunch).await?.await?;
            entries = entries.saturating_sub(bunch.entries);
            if bunch.is_past_limit || entries == 0 {
                return Ok(());
            }
            connection.send(flow(bunch.permits));
        }
    }

    /// Acks each entry at the source once it is durable here.
    pub async fn follow(
        &mut self,
        mut connection: Connection<'_>,
    ) -> Result<std::convert::Infallible> {
        let mut stores = FuturesOrdered::new();
        connection.send(flow(PERMITS));
        loop {
            tokio::select! {
                biased;
                Some((stored, Bunch { last, permits, .. })) = stores.next() => {
                    stored?;
                    let ack = pulsar::Ack { consumer_id: CONSUMER_ID, r#type: CUMULATIVE, message_ids: Vec::from_iter(last), ..Default::default() };
                    connection.send(Command::Ack(ack));
                    connection.send(flow(permits));
                }
                first = connection.next(), if stores.len() < STORES_IN_FLIGHT => {
                    let mut bunch = self.gather(first?, &mut connection, None).await?;
                    stores.push_back(self.store(&mut bunch).await?.map(|stored| (stored, bunch)));
                }
            }
        }
    }

    /// With a `limit`, the entries are of the compacted copy.
    async fn gather(
        &mut self,
        first: Frame,
        connection: &mut Connection<'_>,
        limit: Option<u64>,
    ) -> Result<Bunch> {
        let mut bunch = Bunch::default();
        let mut next = Some(first);
        while let Some(Frame { command, entry }) = next {
            let Command::Delivery(pulsar::Delivery { message_id: id, .. }) = command else {
                return Err(unexpected(command));
            };
            let position = Position { ledger: id.ledger, entry: id.entry };
            self.take(&mut bunch, position, entry, limit)
                .await
                .map_err(|error| error.context(format_args!("entry {position}")))?;
            bunch.last =
                Some(MessageIdData { ledger: id.ledger, entry: id.entry, ..Default::default() });
            next = connection.buffered()?;
        }
        Ok(bunch)
    }

    async fn take(
        &mut self,
        bunch: &mut Bunch,
        position: Position,
        bytes: bytes::Bytes,
        limit: Option<u64>,
    ) -> Result<()> {
        let offset = imported_offset(position)
            .ok_or_else(|| Error::unsupported("its position is too large"))?;
        let entry = Entry::parse_foreign(with_checksum(bytes))?;
        bunch.entries += 1;
        bunch.permits = bunch.permits.saturating_add(entry.message_count());
        bunch.is_past_limit |= limit.is_some_and(|limit| offset >= limit);
        if offset < self.next || bunch.is_past_limit {
            return Ok(());
        }
        // Between two ledgers a gap cannot be seen.
        let gap = (offset - std::mem::replace(&mut self.next, offset + 1)).min(position.entry);
        bunch.withheld += if limit.is_none() { gap } else { 0 } + u64::from(entry.is_marker());
        if entry.is_marker() {
            return Ok(());
        }
        let version = match entry.schema_version() {
            Some(version) => self.follower.own_schema_version(version).await?,
            None => None,
        };
        let mut copies = vec![Entry::parse(entry.as_copy(None, version)?)?];
        if limit.is_some() && entry.is_batch() && !entry.is_encrypted() {
            let Follower { broker, key, .. } = self.follower;
            let batch = copies.remove(0);
            let payer = Payer::from(key.name());
            let unpack = broker
                .workers
                .run(&payer, batch.unpacking_bytes(), move || batch.divide(|_| Some(())));
            copies = unpack
                .await?
                .into_iter()
                .map(|((), kept)| Entry::parse(kept))
                .collect::<Result<_>>()?;
        }
        let mark = Mark { next: offset + 1, ..Mark::default() };
        bunch.copies.extend(copies.into_iter().map(|it| (mark, it.without_properties())));
        Ok(())
    }

    /// Queues them, once there is room. The future ends when they are durable.
    async fn store(&self, bunch: &mut Bunch) -> Result<BoxFuture<'static, Result<()>>> {
        let copies = std::mem::take(&mut bunch.copies);
        let withheld = bunch.withheld;
        let whole = copies.iter().map(|(_, it)| it).filter(|it| it.completes_message());
        let (messages, published) = whole.fold((0, 0), |(count, _), it| {
            (count + u64::from(it.message_count()), it.publish_time())
        });
        let weight = copies.iter().map(|(_, it)| ENTRY_OVERHEAD + it.bytes().len()).sum();
        let taken =
            self.follower.broker.unconfirmed_share(self.follower.key.topic_id).take(weight).await;
        let stored = self.sink.store(0, copies, 0, taken)?;
        let reporter = self.follower.reporter.clone();
        Ok(stored
            .map_ok(move |broken_chunks| {
                reporter.count(messages, withheld + broken_chunks, published)
            })
            .boxed())
    }
}
