//! Feeds each subscription's dispatcher from the cache or the bookies, and answers its consumers.

use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::unacked::Unacked;
use geminga_proto::{Error, Result, unix_millis};
use geminga_storage::LogView;

use super::chunk_reader::ChunkReader;
use super::chunks::EarlyChunks;
use super::compaction::Compacted;
use super::consumer::{Event, Fetched};
use super::dispatcher::{Allowance, Item, Source, Token};
use super::handle::Reply;
use super::subscription::{Session, Subscription};
use super::{Segment, envelope};
use crate::broker::Cache;

/// How often a subscription that waits for earlier segments looks at the local metadata again.
const HELD_BACK_POLL_MS: u64 = 25;

/// The entries of a subscription's last read, in order: each one's offset, its stored bytes, and
/// what compaction kept of it.
pub type Window = Vec<(u64, Bytes, Unacked)>;

struct InMemory<'a> {
    log: &'a LogView,
    cache: &'a Cache,
    segment: u64,
    window: &'a Window,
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
        let found = match self.window.binary_search_by_key(&offset, |(offset, ..)| *offset) {
            Ok(index) => Some((self.window[index].1.clone(), self.window[index].2.clone())),
            Err(_) if compacted.is_some() => None,
            Err(_) => {
                self.cache.get(self.segment, offset).map(|stored| (stored, Unacked::default()))
            }
        };
        let position = self.log.position(offset).or_else(|| compacted?.position(offset));
        let (Some((stored, kept)), Some(position)) = (found, position) else { return Ok(None) };
        let (envelope, data) = envelope::unwrap(&stored)?;
        Ok(Some(Item { position, envelope, data, kept }))
    }
}

impl Session {
    fn drop_window(&mut self) {
        (self.window, self.window_room) = Default::default();
    }

    /// Ends the attachment of every consumer that is waiting for entries.
    fn fail_fetches(&mut self, error: &Error) {
        for (&token, consumer) in &mut self.consumers {
            consumer.fetch.take().map(|reply| reply.send(Err(error.clone())));
            self.dispatcher.member(token).into_iter().for_each(|member| member.allowance = None);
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
        let Some(Session { consumers, dispatcher, .. }) = session else { return };
        let (Some(consumer), Some(member)) = (consumers.get_mut(&token), dispatcher.member(token))
        else {
            return;
        };
        consumer.unfolding = None;
        (consumer.fetch, member.allowance) = (Some(reply), Some(allowance));
        self.dispatch(name);
    }

    pub(super) fn on_entries_confirmed(&mut self, entries: Vec<Bytes>) {
        if self.subscriptions.values().any(|subscription| subscription.session.is_some()) {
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
                .for_each(Session::drop_window);
        }
    }

    pub(super) fn dispatch_all(&mut self) {
        self.next_due = None;
        let attached =
            self.subscriptions.iter().filter(|(_, subscription)| subscription.session.is_some());
        let names: Vec<_> = attached.map(|(name, _)| name.clone()).collect();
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
        let compacted = self.compaction.current.as_ref().filter(|_| session.read_compacted);
        let source = InMemory {
            log,
            cache: &self.broker.cache,
            segment: self.number,
            window: &session.window,
            early: &self.chunks.early,
            compacted: compacted.map(|it| &**it),
            is_volatile: self.is_volatile,
        };
        // Nobody can ack an entry that is gone.
        while source.next_present(cursor.floor()) > cursor.floor() {
            cursor.ack_below(source.next_present(cursor.floor()));
        }
        let outcome = session.dispatcher.dispatch(cursor, &source, unix_millis());
        let is_read =
            source.next_present(cursor.next_unacked(session.dispatcher.next_offset())) >= log.end();

        session
            .dispatcher
            .spent
            .drain(..)
            .for_each(|offset| cursor.ack(offset, Unacked::default()));
        for (token, mut deliveries) in session.dispatcher.take_batches() {
            for delivery in &mut deliveries {
                delivery.redelivery_count =
                    redeliveries.get(&delivery.offset).copied().unwrap_or(0);
                // Or a consumer that stalls would keep all of a read, and be charged for a slice.
                if !session.window.is_empty() {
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
        self.next_due = self.next_due.into_iter().chain(session.dispatcher.next_due()).min();
        let is_idle = is_read && session.dispatcher.waiting() == 0;
        if is_idle || session.window_room.is_none() {
            session.drop_window();
        }
        if self.record.is_sealed && if is_durable { cursor.floor() >= log.end() } else { is_idle } {
            for (&token, consumer) in
                session.consumers.iter_mut().filter(|(_, it)| !it.knows_end && it.fetch.is_some())
            {
                consumer.knows_end =
                    consumer.fetch.take().is_some_and(|reply| reply.send(Ok(end().into())).is_ok());
                session
                    .dispatcher
                    .member(token)
                    .into_iter()
                    .for_each(|member| member.allowance = None);
            }
        }

        match outcome {
            Err(error) => session.fail_fetches(&error),
            Ok(Some(offset)) if !session.is_reading && !self.is_volatile => {
                session.is_reading = true;
                let read = read_window(log.clone(), compacted.cloned(), offset);
                let (name, is_compacted) = (name.clone(), session.read_compacted);
                self.in_background(read, move |segment, window| {
                    segment.on_read(&name, number, is_compacted, offset, window)
                });
            }
            Ok(_) => {}
        }
    }

    fn on_read(
        &mut self,
        name: &Arc<str>,
        number: u64,
        is_compacted: bool,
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
                session.drop_window();
                let bytes: usize = window.iter().map(|it| size_of_val(it) + it.1.len()).sum();
                session.window_room =
                    self.broker.read_ahead_bytes.clone().try_acquire_many_owned(bytes as u32).ok();
                session.window = window;
            }
            // An entry that has been acked since may well have been deleted too, and compaction
            // may have replaced what was being read.
            Err(_)
                if cursor.is_acked(offset)
                    || (offset < self.data.log.view().start() && !is_compacted) => {}
            Err(error) if is_compacted => {
                session.fail_fetches(&Error::unavailable(error.to_string()))
            }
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
