//! Gathers a classic Shared or Key_Shared consumer's messages from the owners of its segments.
//!
//! The owners keep each key in order, as they do for any consumer. If one attachment breaks, the
//! consumer ends, so that its client drops what it has prefetched, as after any failover.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use futures::{FutureExt, TryFutureExt};
use geminga_client::Place;
use geminga_proto::transport::CLIENT_FRAME_TARGET_BYTES;
use geminga_proto::v1::consume_request::{Attach, EntryAck, Flow, Redeliver};
use geminga_proto::v1::topic_stats::Subscription as SubscriptionStats;
use geminga_proto::{Error, Position, Result, TransactionId, build, v1};
use geminga_raft::FeatureLevel;
use geminga_storage::Ledger;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};

use super::feed::{ENTRIES_PER_REQUEST, Feed, Order, Report, Reported};
use super::{Changes, Facade, Links, on_behalf_of, segment_name};
use crate::broker::attached_in_time;
use crate::model::SegmentKey;
use crate::quota::{Account, Charge};
use crate::runtime::Owners;
use crate::segment::{Ack, ConsumerOptions, Delivery, Permits, require_replicable};

/// How often sealed segments are looked at. They are drained, and a seek undoes that.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// What may be on its way from all owners together, and the least for one.
const WINDOW_BYTES: usize = 1 << 20;
const LEAST_WINDOW_BYTES: usize = 32 << 10;
/// A stream, with its buffers and its task.
const FEED_BYTES: usize = 24 << 10;
const CLOSING_TIME: Duration = Duration::from_secs(10);
/// How many ledgers may be learned from deliveries before those that are trimmed are forgotten.
const LEDGERS_BETWEEN_LISTINGS: usize = 1024;

struct Source {
    number: u64,
    orders: mpsc::UnboundedSender<Order>,
    task: JoinHandle<()>,
    is_attached: bool,
    /// Granted to its owner, and not yet passed on to the client.
    allowed: Permits,
    ready: VecDeque<(Delivery, Charge)>,
    _charge: Charge,
}

/// A message id does not name its segment, but no two logs have a ledger of the same id.
#[derive(Default)]
struct Ledgers {
    segments: HashMap<u64, u64>,
    /// The metadata's revision when they were last listed, and how many there were then.
    listed_at: u64,
    listed_count: usize,
}

/// Detaches when dropped.
pub struct Gatherer {
    links: Links,
    facade: Facade,
    options: ConsumerOptions,
    account: Account,
    changes: Changes,
    next_look: Option<Instant>,
    /// By segment.
    sources: BTreeMap<u64, Source>,
    reports: mpsc::UnboundedReceiver<Reported>,
    reporter: mpsc::UnboundedSender<Reported>,
    ledgers: Ledgers,
    permits: i64,
    /// The most that the client has had at once, which is about the size of its queue.
    capacity: i64,
    /// The segments that have entries ready.
    turns: VecDeque<u64>,
    /// Clients join only a few chunked messages at a time, so the first in turn keeps it meanwhile.
    is_within_chunks: bool,
    end: Option<Error>,
}

impl Gatherer {
    /// The subscription must exist.
    pub async fn attach(
        links: Links,
        facade: Facade,
        options: ConsumerOptions,
        account: Account,
    ) -> Result<Self> {
        let (reporter, reports) = mpsc::unbounded_channel();
        let mut this = Self {
            changes: Changes::new(&links.broker, &facade.topic),
            next_look: None,
            sources: BTreeMap::new(),
            ledgers: Ledgers::default(),
            permits: 0,
            capacity: 0,
            turns: VecDeque::new(),
            is_within_chunks: false,
            end: None,
            links,
            facade,
            options,
            account,
            reports,
            reporter,
        };
        this.follow_layout()?;
        let attach = async {
            while this.sources.values().any(|it| !it.is_attached) {
                this.step().await?;
            }
            Ok(())
        };
        match attached_in_time(attach).await {
            Ok(()) => Ok(this),
            Err(error) => Err(this.close().map(|()| error).await),
        }
    }

    pub fn check(options: &ConsumerOptions) -> Result<()> {
        options.check()?;
        if options.is_replicated {
            require_replicable(true, true, FeatureLevel::NEWEST)?;
        }
        match options.kind.is_shared() && options.is_durable {
            true => Ok(()),
            false => Err(Error::unsupported(
                "a classic client's Exclusive and Failover consumers and its readers need message ids that only rise, which a scalable topic lacks; use a durable Shared or Key_Shared subscription",
            )),
        }
    }

    /// By the local replica.
    fn follow_layout(&mut self) -> Result<()> {
        let broker = self.links.broker.clone();
        self.facade.refresh(&broker)?;
        let (mut wanted, mut has_sealed) = (BTreeMap::new(), false);
        for segment in self.facade.consumed_segments() {
            let key = self.facade.topic.segment_key(segment.id);
            has_sealed |= !segment.is_active();
            if segment.is_active() || !broker.catalog.is_drained(&key, &self.options.subscription) {
                wanted.insert(segment.id, key);
            }
        }
        self.next_look = has_sealed.then(|| Instant::now() + LOOK_INTERVAL);
        self.sources.retain(|id, _| wanted.remove(id).is_some());
        self.is_within_chunks &= self.turns.front().is_some_and(|it| self.sources.contains_key(it));
        self.turns.retain(|id| self.sources.contains_key(id));
        wanted.into_values().for_each(|key| self.start_feed(key));
        Ok(())
    }

    fn start_feed(&mut self, key: SegmentKey) {
        let (options, id) = (&self.options, key.id);
        let number = self.links.broker.unique_number();
        let range = |it: &std::ops::RangeInclusive<i64>| v1::subscription_options::SlotRange {
            first: *it.start() as u32,
            last: *it.end() as u32,
        };
        let subscription = v1::SubscriptionOptions {
            name: options.subscription.to_string(),
            r#type: options.kind.into(),
            start: Some(Place::Earliest.into()),
            consumer_name: options.name.clone(),
            priority: options.priority,
            sticky_ranges: options.sticky_ranges.iter().map(range).collect(),
            ..Default::default()
        };
        let attach = Attach {
            segment: Some(segment_name(&key)),
            subscription: Some(subscription),
            attachment: Some(v1::Attachment {
                instance: options.attachment.instance,
                attempt: number << 24,
            }),
            resume: None,
            on_behalf: Some(v1::OnBehalf {
                has_schema: !options.expects_bytes,
                is_unordered: options.is_unordered,
                ..on_behalf_of(&options.client)
            }),
        };
        let (sender, orders) = mpsc::unbounded_channel();
        let reports = self.reporter.clone();
        let (links, account) = (self.links.clone(), self.account.clone());
        let source = Source {
            number,
            orders: sender,
            task: tokio::spawn(Feed { links, key, attach, account, orders, reports, number }.run()),
            is_attached: false,
            allowed: Permits::default(),
            ready: VecDeque::new(),
            _charge: self.account.charge_standing(FEED_BYTES),
        };
        self.sources.insert(id, source);
    }

    pub fn grant(&mut self, messages: u64) {
        self.permits = self.permits.saturating_add_unsigned(messages);
        self.capacity = self.capacity.max(self.permits.min(u32::MAX.into()));
    }

    /// Waits for entries and the permits to send them. An error ends the attachment. Cancel-safe.
    pub async fn next_entries(&mut self) -> Result<Vec<Delivery>> {
        loop {
            self.end.clone().map_or(Ok(()), Err)?;
            let deliveries = self.take_ready();
            self.top_up();
            if !deliveries.is_empty() {
                return Ok(deliveries);
            }
            self.step().await?;
        }
    }

    /// Cancel-safe.
    async fn step(&mut self) -> Result<()> {
        let look = self.next_look.map(sleep_until);
        let Reported { segment, number, report } = tokio::select! {
            Some(reported) = self.reports.recv() => reported,
            () = self.changes.next() => return self.follow_layout(),
            Some(()) = futures::future::OptionFuture::from(look) => return self.follow_layout(),
        };
        if matches!(report, Report::Failed(_)) {
            // It does not matter if the segment has been pruned.
            self.follow_layout()?;
        }
        let Some(source) = self.sources.get_mut(&segment).filter(|it| it.number == number) else {
            return Ok(());
        };
        match report {
            Report::Attached => source.is_attached = true,
            Report::Failed(error) => return Err(error),
            Report::Entries(entries) => {
                let ledgers = entries.iter().map(|(it, _)| (it.position.ledger, segment));
                self.ledgers.segments.extend(ledgers);
                source.ready.extend(entries);
                if !self.turns.contains(&segment) {
                    self.turns.push_back(segment);
                }
            }
        }
        Ok(())
    }

    fn take_ready(&mut self) -> Vec<Delivery> {
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        while self.permits > 0
            && bytes < CLIENT_FRAME_TARGET_BYTES
            && let Some(source) = self.turns.front().and_then(|id| self.sources.get_mut(id))
            && let Some((delivery, _)) = source.ready.pop_front()
        {
            source.allowed.spend(&delivery);
            self.permits -= i64::from(delivery.cost);
            bytes += delivery.data.len();
            self.is_within_chunks =
                delivery.chunk_of.is_some_and(|it| it.offset != delivery.offset);
            if !self.is_within_chunks {
                let served = self.turns.pop_front();
                self.turns.extend(served.filter(|_| !source.ready.is_empty()));
            }
            deliveries.push(delivery);
        }
        deliveries
    }

    /// Each owner may send its share of the client's queue, while the client asks for more.
    fn top_up(&mut self) {
        let count = self.sources.len().max(1);
        let messages = (self.capacity as u64).div_ceil(count as u64) as i64;
        let window =
            Permits { messages, bytes: (WINDOW_BYTES / count).max(LEAST_WINDOW_BYTES) as i64 };
        for Source { orders, allowed, .. } in self.sources.values_mut().filter(|_| self.permits > 0)
        {
            if 2 * allowed.messages <= window.messages || 2 * allowed.bytes <= window.bytes {
                let flow = Flow {
                    messages: (window.messages - allowed.messages).max(0) as u64,
                    bytes: (window.bytes - allowed.bytes).max(0) as u64,
                };
                allowed.messages += flow.messages as i64;
                allowed.bytes += flow.bytes as i64;
                _ = orders.send(Order::Flow(flow));
            }
        }
    }

    /// By segment. What names a trimmed ledger or a drained segment is acked already, and left out.
    fn sort_by_segment<T>(
        &mut self,
        items: Vec<(Position, T)>,
    ) -> Result<BTreeMap<u64, Vec<(Position, T)>>> {
        let Ledgers { segments, listed_at, listed_count } = &mut self.ledgers;
        let metadata = &self.links.broker.metadata;
        // An earlier attachment may have delivered it.
        let has_unknown = items.iter().any(|(it, _)| !segments.contains_key(&it.ledger));
        let revision = metadata.revision();
        if (has_unknown && *listed_at != revision)
            || segments.len() > *listed_count + LEDGERS_BETWEEN_LISTINGS
        {
            // A ledger's id is the revision that created it, so the replica cannot know of these yet.
            segments.retain(|&ledger, _| ledger > revision);
            for &id in self.sources.keys() {
                let prefix = self.facade.topic.segment_key(id).data_log_prefix();
                segments.extend(Ledger::list(metadata, &prefix)?.iter().map(|it| (it.id, id)));
            }
            (*listed_at, *listed_count) = (revision, segments.len());
        }
        let mut sorted = BTreeMap::<_, Vec<_>>::new();
        for item in items {
            match segments.get(&item.0.ledger) {
                Some(&segment) => sorted.entry(segment).or_default().push(item),
                None if item.0.ledger <= revision => {}
                None => {
                    return Err(Error::unavailable(format!(
                        "this node knows of no entry {}",
                        item.0
                    )));
                }
            }
        }
        sorted.retain(|segment, _| self.sources.contains_key(segment));
        Ok(sorted)
    }

    /// Queues the ack now. The future resolves once it is synced on a quorum.
    pub fn ack(&mut self, ack: Ack) -> impl Future<Output = Result<()>> + use<> {
        let lost = |_| Err(Error::unavailable("the segment's owner has not confirmed the ack"));
        let confirmations = self.queue(ack);
        async move {
            let each = confirmations?.into_iter().map(|it| it.unwrap_or_else(lost));
            try_join_all(each).await.map(drop)
        }
    }

    fn queue(&mut self, ack: Ack) -> Result<Vec<oneshot::Receiver<Result<()>>>> {
        if ack.all_before.is_some() {
            return Err(Error::invalid(
                "a cumulative ack needs an Exclusive or Failover subscription",
            ));
        }
        let (transaction, count) = (ack.transaction().map(TransactionId::get), ack.entries.len());
        let sizes =
            ack.within.into_iter().flat_map(|it| it.batch_sizes).chain(std::iter::repeat(0));
        let entries =
            ack.entries.into_iter().zip(sizes).map(|((position, unacked), batch_size)| {
                (
                    position,
                    EntryAck {
                        position: Some(position.into()),
                        unacked: unacked.words().to_vec(),
                        batch_size,
                    },
                )
            });
        let sorted = self.sort_by_segment(entries.collect())?;
        if transaction.is_some() && sorted.values().map(Vec::len).sum::<usize>() < count {
            return Err(Error::conflict("a message is acked already"));
        }
        let mut confirmations = Vec::new();
        for (segment, entries) in sorted {
            for part in entries.chunks(ENTRIES_PER_REQUEST) {
                let entries = part.iter().map(|(_, entry)| entry.clone()).collect();
                let ack = v1::consume_request::Ack { entries, transaction, ..Default::default() };
                let (confirm, confirmed) = oneshot::channel();
                _ = self.sources[&segment].orders.send(Order::Ack(ack, confirm));
                confirmations.push(confirmed);
            }
        }
        Ok(confirmations)
    }

    /// With `None`, everything that this consumer has not acked. That ends the attachment, as part
    /// of it is on its way here.
    pub fn redeliver(&mut self, entries: Option<Vec<Position>>) {
        let send = |source: &Source, entries, all| {
            _ = source.orders.send(Order::Redeliver(Redeliver { entries, all }));
        };
        let sorted =
            entries.map(|it| self.sort_by_segment(it.into_iter().map(|it| (it, ())).collect()));
        let Some(Ok(sorted)) = sorted else {
            self.sources.values().for_each(|source| send(source, Vec::new(), true));
            self.end = Some(Error::unavailable("all unacked messages are to be sent again"));
            return;
        };
        for (segment, entries) in sorted {
            for part in entries.chunks(ENTRIES_PER_REQUEST) {
                send(&self.sources[&segment], part.iter().map(|it| it.0.into()).collect(), false);
            }
        }
    }

    fn keys(&self) -> Vec<SegmentKey> {
        self.facade.consumed_segments().map(|it| self.facade.topic.segment_key(it.id)).collect()
    }

    /// Ends the attachment, whatever the outcome.
    pub async fn unsubscribe(&mut self, force: bool) -> Result<()> {
        self.close().await;
        self.end = Some(Error::unavailable("the consumer has tried to unsubscribe"));
        let (keys, subscription) = (self.keys(), self.options.subscription.to_string());
        let request = v1::DeleteSubscriptionRequest { subscription, force, ..Default::default() };
        let owners = Owners::new(self.links.broker.runtime.clone());
        // Or it would go from the drained segments, whose successors would then wait for ever.
        let each = owners.stats_of_chosen(&self.facade.topic, |key| keys.contains(key)).await?;
        let mut each = each.iter().filter_map(|it| it.subscriptions.get(&request.subscription));
        if !force && each.any(|it| !it.consumers.is_empty()) {
            return Err(Error::busy(format!(
                "subscription {:?} has other consumers",
                request.subscription
            )));
        }
        owners.delete_subscription(keys, request).await.map(drop)
    }

    /// Its subscription's over its segments, with no other consumer in them.
    pub fn stats(&self) -> impl Future<Output = Result<SubscriptionStats>> + use<> {
        let (owners, keys) = (Owners::new(self.links.broker.runtime.clone()), self.keys());
        let (name, address) = (self.options.name.clone(), self.options.client.address.clone());
        let (subscription, permits) = (self.options.subscription.clone(), self.permits);
        let topic = self.facade.topic.clone();
        async move {
            let mut total = SubscriptionStats::default();
            let mut own = build!(v1::topic_stats::Consumer {
                available_permits: permits,
                consumer_name: name,
                address
            });
            for mut stats in owners.stats_of_chosen(&topic, |key| keys.contains(key)).await? {
                let Some(part) = stats.subscriptions.remove(&*subscription) else { continue };
                total.msg_backlog += part.msg_backlog;
                total.msg_rate_expired += part.msg_rate_expired;
                total.r#type = total.r#type.max(part.r#type);
                for it in part.consumers {
                    if (&it.consumer_name, &it.address) == (&own.consumer_name, &own.address) {
                        own.msg_rate_out += it.msg_rate_out;
                        own.msg_throughput_out += it.msg_throughput_out;
                        own.msg_rate_redeliver += it.msg_rate_redeliver;
                        own.message_ack_rate += it.message_ack_rate;
                        own.unacked_messages += it.unacked_messages;
                        own.blocked_consumer_on_unacked_msgs |= it.blocked_consumer_on_unacked_msgs;
                        own.connected_since = it.connected_since;
                    }
                }
            }
            total.consumers.push(own);
            Ok(total)
        }
    }

    /// Returns once the owners have answered its acks, and let go of it.
    pub async fn close(&mut self) {
        let tasks =
            Vec::from_iter(std::mem::take(&mut self.sources).into_values().map(|it| it.task));
        self.turns.clear();
        _ = timeout(CLOSING_TIME, join_all(tasks)).await;
    }
}
