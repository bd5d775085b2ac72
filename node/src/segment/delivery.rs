//! Feeds each subscription's dispatcher from the cache or the bookies, and answers its consumers.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::unacked::Unacked;
use geminga_proto::{Error, Result, unix_millis};
use geminga_storage::LogView;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::chunk_reader::ChunkReader;
use super::chunks::EarlyChunks;
use super::compaction::Compacted;
use super::consumer::{Event, Fetched};
use super::cursor::Cursor;
use super::dispatcher::{Allowance, Item, MAX_WANTED, Source, Token, next_owed};
use super::handle::Reply;
use super::measure::trimmed_meanwhile;
use super::search::Scattered;
use super::subscription::{Session, Subscription};
use super::{Segment, envelope};
use crate::broker::Cache;

/// How often a subscription that waits for earlier segments looks at the local metadata again.
const HELD_BACK_POLL_MS: u64 = 25;

/// The entries of one read, in order: each one's offset, its stored bytes, and what compaction
/// kept of it.
pub type Window = Vec<(u64, Bytes, Unacked)>;

/// A subscription's last read of one kind.
#[derive(Default)]
pub struct Held {
    window: Window,
    /// Without it, the window serves only those who are waiting when it is read.
    room: Option<OwnedSemaphorePermit>,
}

impl Held {
    fn replace(&mut self, window: Window, budget: &Arc<Semaphore>) {
        self.room = None;
        let bytes: usize = window.iter().map(|it| size_of_val(it) + it.1.len()).sum();
        *self = Self { window, room: budget.clone().try_acquire_many_owned(bytes as u32).ok() };
    }

    fn get(&self, offset: u64) -> Option<(Bytes, Unacked)> {
        let index = self.window.binary_search_by_key(&offset, |(offset, ..)| *offset).ok()?;
        Some((self.window[index].1.clone(), self.window[index].2.clone()))
    }
}

/// What a subscription needs read.
struct Read {
    first: u64,
    /// If not all that follows the first is of use: what is, the first included.
    only: Option<Vec<u64>>,
    /// Of entries that have waited, rather than of the log's next.
    is_recall: bool,
    /// Those of them that the last recall has, and that need no reading again.
    known: BTreeMap<u64, Bytes>,
}

impl Read {
    fn plan(
        Session { dispatcher, recalled, .. }: &Session,
        onward: Option<u64>,
        cursor: &Cursor,
        source: &impl Source,
    ) -> Option<Self> {
        let wanted = dispatcher.wanted(cursor, source);
        if let Some(&first) = wanted.first() {
            let known = wanted.iter().filter_map(|&it| Some((it, recalled.get(it)?.0))).collect();
            return Some(Self { first, only: Some(wanted), is_recall: true, known });
        }
        let first = onward?;
        let only = (cursor.last_touched() > Some(first)).then(|| {
            let next = |offset: &u64| {
                Some(next_owed(offset + 1, cursor, source)).filter(|&next| next < source.end())
            };
            std::iter::successors(Some(first), next).take(MAX_WANTED).collect()
        });
        Some(Self { first, only, is_recall: false, known: BTreeMap::new() })
    }

    async fn run(self, log: LogView, compacted: Option<Arc<Compacted>>) -> Result<Window> {
        let is_copied = compacted.as_ref().is_some_and(|it| self.first < it.horizon);
        let Some(offsets) = self.only.filter(|_| !is_copied) else {
            return read_window(log, compacted, self.first).await;
        };
        let unknown = offsets.iter().copied().filter(|it| !self.known.contains_key(it));
        let unknown = Vec::from_iter(unknown);
        let mut scattered = Scattered::new(&log, &unknown);
        let (mut window, mut bytes) = (Vec::new(), 0);
        for offset in offsets {
            let stored = match self.known.get(&offset) {
                Some(stored) => stored.clone(),
                None => match scattered.next().await {
                    // Or it would keep all that was read with it.
                    Ok(Some((_, stored))) => Bytes::copy_from_slice(&stored),
                    Err(error) if window.is_empty() => return Err(error),
                    // An entry that failed is the first of a later read, if still wanted then.
                    Ok(None) | Err(_) => break,
                },
            };
            bytes += stored.len();
            window.push((offset, stored, Unacked::default()));
            if bytes >= FRAME_TARGET_BYTES {
                break;
            }
        }
        Ok(window)
    }
}

struct InMemory<'a> {
    log: &'a LogView,
    cache: &'a Cache,
    segment: u64,
    held: [&'a Held; 2],
    early: &'a EarlyChunks,
    compacted: Option<&'a Compacted>,
    is_volatile: bool,
}

impl Source for InMemory<'_> {
    fn end(&self) -> u64 {
        self.log.end()
    }

    fn next_present(&self, offset: u64) -> u64 {
        let offset = self
            .compacted
            .filter(|it| offset < it.horizon)
            .map_or(offset, |it| it.next_kept(offset));
        if self.compacted.is_some_and(|compacted| offset < compacted.horizon) {
            offset
        } else if self.is_volatile {
            // What the cache has dropped of a non-persistent topic is gone.
            self.cache.next_held(self.segment, offset).unwrap_or(self.end().max(offset))
        } else {
            self.early.skip(offset.max(self.log.start())..self.end())
        }
    }

    fn get(&self, offset: u64) -> Result<Option<Item>> {
        let compacted = self.compacted.filter(|compacted| offset < compacted.horizon);
        let found = match self.held.iter().find_map(|held| held.get(offset)) {
            None if compacted.is_none() => {
                self.cache.get(self.segment, offset).map(|stored| (stored, Unacked::default()))
            }
            found => found,
        };
        let position = self.log.position(offset).or_else(|| compacted?.position(offset));
        let (Some((stored, kept)), Some(position)) = (found, position) else { return Ok(None) };
        // The read may have been made for other consumers, or of an earlier copy.
        let kept = compacted.map_or(kept, |it| it.kept_of(offset).cloned().unwrap_or_default());
        let (envelope, data) = envelope::unwrap(&stored)?;
        Ok(Some(Item { position, envelope, data, kept }))
    }
}

impl Session {
    fn drop_windows(&mut self) {
        (self.ahead, self.recalled) = Default::default();
    }

    /// Ends the attachment of every consumer that is waiting for entries.
    fn fail_fetches(&mut self, error: &Error) {
        for (&token, consumer) in &mut self.consumers {
            consumer.fetch.take().map(|reply| reply.send(Err(error.clone())));
            self.dispatcher.allow(token, None);
        }
    }
}

impl Segment {
    pub(super) fn fetch(
        &mut self,
        name: &Arc<str>,
        token: Token,
        allowance: Allowance,
        reply: Reply<Fetched>,
    ) {
        let session =
            self.subscriptions.get_mut(name).and_then(|subscription| subscription.session.as_mut());
        // An evicted consumer learns why from its status.
        let Some(Session { consumers, dispatcher, to_tell_of_end, .. }) = session else { return };
        let Some(consumer) = consumers.get_mut(&token) else { return };
        (consumer.fetch, consumer.unfolding) = (Some(reply), None);
        dispatcher.allow(token, Some(allowance));
        if !consumer.knows_end {
            to_tell_of_end.insert(token);
        }
        self.dispatch(name);
    }

    pub(super) fn on_entries_confirmed(&mut self, entries: Vec<Bytes>) {
        if !self.attended.is_empty() {
            let first = self.data.log.view().end() - entries.len() as u64;
            self.broker.cache.insert(self.number, first, entries);
            self.dispatch_all();
        }
    }

    /// So that stalled consumers do not keep the room for reading ahead from all others.
    pub(super) fn give_up_windows_if_scarce(&mut self) {
        if self.broker.read_ahead_bytes.available_permits() < 2 * FRAME_TARGET_BYTES {
            self.subscriptions
                .values_mut()
                .filter_map(|it| it.session.as_mut())
                .for_each(Session::drop_windows);
        }
    }

    pub(super) fn dispatch_all(&mut self) {
        self.next_due = None;
        let names = Vec::from_iter(self.attended.iter().cloned());
        names.iter().for_each(|name| self.dispatch(name));
    }

    /// Serves a subscription's waiting consumers from memory, and starts a read for what is not.
    pub(super) fn dispatch(&mut self, name: &Arc<str>) {
        if self.is_held_back(name) {
            return self.next_due =
                self.next_due.into_iter().chain([unix_millis() + HELD_BACK_POLL_MS]).min();
        }
        let end = || if self.lineage.is_sealed { Event::Drained } else { Event::End };
        let Some(subscription) = self.subscriptions.get_mut(name) else { return };
        let (number, is_durable) = (subscription.number, subscription.is_durable());
        let Subscription { session: Some(session), cursor, redeliveries, traffic, .. } =
            subscription
        else {
            return;
        };
        let log = self.data.log.view();
        let compacted = self.compaction.seen_by(session);
        let compacted = compacted.as_ref();
        let source = InMemory {
            log,
            cache: &self.broker.cache,
            segment: self.number,
            held: [&session.ahead, &session.recalled],
            early: &self.chunks.early,
            compacted: compacted.map(|it| &**it),
            is_volatile: self.is_volatile,
        };
        // Nobody can ack an entry that is gone.
        while source.next_present(cursor.floor()) > cursor.floor() {
            cursor.ack_below(source.next_present(cursor.floor()));
            session.dispatcher.stop_waiting_below(cursor.floor());
            *redeliveries = redeliveries.split_off(&cursor.floor());
        }
        if !session.is_reading {
            session.dispatcher.retry_starved();
        }
        let outcome = session.dispatcher.dispatch(cursor, &source, unix_millis());
        let is_read = next_owed(session.dispatcher.next_offset(), cursor, &source) >= log.end();
        let read = outcome.map(|onward| match session.is_reading || self.is_volatile {
            true => None,
            false => Read::plan(session, onward, cursor, &source),
        });
        for (token, mut deliveries) in session.dispatcher.take_batches() {
            for delivery in &mut deliveries {
                delivery.redelivery_count =
                    redeliveries.get(&delivery.offset).copied().unwrap_or(0);
                // Or a consumer that stalls would keep all of a read, and be charged for a slice.
                if !session.ahead.window.is_empty() {
                    delivery.data = Bytes::copy_from_slice(&delivery.data);
                }
            }
            self.traffic.count_out(&self.broker.totals, &deliveries);
            traffic.count(&deliveries);
            let Some(consumer) = session.consumers.get_mut(&token) else { continue };
            consumer.unfolding =
                deliveries.last().filter(|last| last.links.is_some()).map(|last| last.offset);
            let reader = consumer.unfolding.map(|_| ChunkReader {
                broker: self.broker.clone(),
                number: self.number,
                log: log.clone(),
                compacted: compacted.cloned(),
            });
            let bytes = deliveries.iter().map(|it| size_of_val(it) + it.data.len()).sum();
            let _charge = Some(consumer.options.account.charge(bytes));
            let fetched = Fetched { event: Event::Entries(deliveries), reader, _charge };
            consumer.fetch.take().map(|reply| reply.send(Ok(fetched)));
        }
        for offset in session.dispatcher.spent.drain(..) {
            cursor.ack(offset, Unacked::default());
            redeliveries.remove(&offset);
        }
        self.next_due = self.next_due.into_iter().chain(session.dispatcher.next_due()).min();
        let is_idle = is_read && session.dispatcher.waiting() == 0;
        for held in [&mut session.ahead, &mut session.recalled] {
            if is_idle || held.room.is_none() {
                *held = Held::default();
            }
        }
        if self.record.is_sealed && if is_durable { cursor.floor() >= log.end() } else { is_idle } {
            for token in std::mem::take(&mut session.to_tell_of_end) {
                if let Some(consumer) = session.consumers.get_mut(&token)
                    && let Some(reply) = consumer.fetch.take()
                {
                    consumer.knows_end = reply.send(Ok(end().into())).is_ok();
                    session.dispatcher.allow(token, None);
                }
            }
        }

        match read {
            Err(error) => session.fail_fetches(&error),
            Ok(Some(read @ Read { first, is_recall, .. })) => {
                session.is_reading = true;
                let read = read.run(log.clone(), compacted.cloned());
                let (name, is_compacted) = (name.clone(), session.read_compacted);
                self.in_background(read, move |segment, window| {
                    segment.on_read(&name, number, is_compacted, is_recall, first, window)
                });
            }
            Ok(None) => {}
        }
    }

    fn on_read(
        &mut self,
        name: &Arc<str>,
        number: u64,
        is_compacted: bool,
        is_recall: bool,
        offset: u64,
        window: Result<Window>,
    ) {
        let subscription = self.subscriptions.get_mut(name).filter(|it| it.number == number);
        let Some(Subscription { session: Some(session), cursor, .. }) = subscription else {
            return;
        };
        session.is_reading = false;
        match window {
            // The consumers may have been replaced by others since the read began.
            _ if session.read_compacted != is_compacted => {}
            Ok(window) => {
                let held = if is_recall { &mut session.recalled } else { &mut session.ahead };
                held.replace(window, &self.broker.read_ahead_bytes);
            }
            // An entry that has been acked since may well have been deleted too, and compaction
            // may have replaced what was being read.
            Err(_)
                if cursor.is_acked(offset)
                    || (offset < self.data.log.view().start() && !is_compacted) => {}
            Err(error) if is_compacted => session.fail_fetches(&trimmed_meanwhile(error)),
            Err(error) => session.fail_fetches(&error),
        }
        self.dispatch(name);
    }
}

pub(super) async fn read_window(
    log: LogView,
    compacted: Option<Arc<Compacted>>,
    offset: u64,
) -> Result<Window> {
    if let Some(compacted) = compacted.filter(|compacted| offset < compacted.horizon) {
        return compacted.read(offset).await;
    }
    let entries = log.read(offset..log.end()).await?;
    Ok((offset..)
        .zip(entries)
        .map(|(offset, stored)| (offset, stored, Unacked::default()))
        .collect())
}
