//! Everything that moves a cursor or counts against an entry: acks, redeliveries, seeks and skips.

use std::sync::Arc;

use geminga_proto::unacked::Unacked;
use geminga_proto::{Error, Position, Result};

use super::cursor::Cursor;
use super::dispatcher::Token;
use super::handle::Reply;
use super::subscription::{Subscription, no_such_subscription};
use super::{Ack, Segment, SegmentHandle, Target, search};
use crate::records::Redeliveries;
use crate::records::state_record::Record;

const COUNTS_PER_RECORD: usize = 50_000;

impl Subscription {
    /// Records that hold all of its state.
    pub fn to_records(&self) -> Vec<Record> {
        let mut records = self.records_of(&self.cursor);
        records.extend(self.count_records(self.redeliveries.keys().copied().collect()));
        records
    }

    fn records_of(&self, acks: &Cursor) -> Vec<Record> {
        let records = self.id().into_iter().flat_map(|id| acks.to_records(id, self.generation));
        records.map(Record::Acks).collect()
    }

    fn count_records(&self, offsets: Vec<u64>) -> Vec<Record> {
        let Some(subscription) = self.id() else { return Vec::new() };
        let record = |offsets: &[u64]| {
            let counts =
                offsets.iter().map(|offset| (*offset, self.redeliveries[offset])).collect();
            Record::Redeliveries(Redeliveries { subscription, generation: self.generation, counts })
        };
        offsets.chunks(COUNTS_PER_RECORD).map(record).collect()
    }

    /// Adopts the generation of a stored record. A later one voids all that came before it.
    pub fn enter_generation(&mut self, generation: u64) {
        if generation > self.generation {
            (self.generation, self.cursor, self.redeliveries) =
                (generation, Cursor::default(), Default::default());
        }
    }

    fn has_consumer(&self, token: Token) -> bool {
        self.session.as_ref().is_some_and(|session| session.consumers.contains_key(&token))
    }
}

impl SegmentHandle {
    /// Moves a subscription and disconnects its consumers. Returns once that is durable.
    pub async fn seek(&self, name: &str, target: Target) -> Result<()> {
        let (name, target) = (name.to_owned(), self.resolve(target).await?);
        self.ask(move |segment, reply| {
            segment.when_created(&name.clone(), move |segment| segment.seek(&name, target, reply))
        })
        .await
    }

    /// Acks the oldest `count` unacked messages or, with `None`, all.
    pub async fn skip(&self, name: &str, count: Option<u64>) -> Result<()> {
        let (log, early, cursor, generation) = self.cursor_of(name).await?;
        let mut skipped = Cursor::starting_at(log.end());
        if let Some(count) = count
            && let Some(found) = search::nth_unacked(&log, &cursor, &early, count).await?
        {
            let mut unacked = Unacked::all(found.batch_size);
            unacked.ack(0..found.batch_index);
            skipped = Cursor::starting_at(found.offset);
            if found.batch_index > 0 {
                skipped.ack(found.offset, unacked);
            }
        }
        let name = Arc::<str>::from(name);
        self.ask(move |segment, reply| {
            segment.when_created(&name.clone(), move |segment| {
                match segment.subscriptions.get(&name) {
                    Some(subscription) if subscription.generation == generation => {
                        segment.apply_acks(&name, skipped);
                        segment.state.when_confirmed(|_| _ = reply.send(Ok(())));
                    }
                    _ => {
                        _ = reply.send(Err(Error::busy(format!(
                            "subscription {name:?} was moved meanwhile"
                        ))))
                    }
                }
            });
        })
        .await
    }
}

impl Segment {
    pub(super) fn ack(&mut self, name: &Arc<str>, token: Token, ack: Ack, reply: Reply<()>) {
        match self.to_offsets(name, token, ack) {
            Ok((acks, outcome)) => {
                self.apply_acks(name, acks);
                self.state.when_confirmed(|_| _ = reply.send(outcome));
            }
            Err(error) => _ = reply.send(Err(error)),
        }
    }

    /// Entries that have been trimmed were acked already, and are left out. The inner error says
    /// that one ack did not count.
    fn to_offsets(&self, name: &str, token: Token, ack: Ack) -> Result<(Cursor, Result<()>)> {
        // A seek detaches every consumer, so this also keeps earlier acks from undoing it.
        let subscription = self.subscriptions.get(name).filter(|it| it.has_consumer(token));
        let found = subscription.and_then(|it| Some((&it.cursor, it.session.as_ref()?)));
        let (cursor, session) =
            found.ok_or_else(|| Error::unavailable("the consumer is no longer attached"))?;
        if ack.all_before.is_some() && session.dispatcher.is_shared() {
            return Err(Error::invalid(
                "a cumulative ack needs an Exclusive or Failover subscription",
            ));
        }
        let floor = ack.all_before.map_or(Ok(None), |position| self.offset_of(position))?;
        let mut acks = Cursor::starting_at(floor.unwrap_or(0));
        let mut outcome = Ok(());
        for (position, mut unacked) in ack.entries {
            let Some(offset) =
                self.offset_of(position)?.filter(|&it| !self.chunks.early.contains(it))
            else {
                continue;
            };
            // Early chunks of such a message travel under this id, and a client acks those that it gives up on.
            let is_shared_id =
                !session.dispatcher.is_shared() && self.chunks.is_interleaved(offset);
            let is_unsent = offset >= session.dispatcher.next_offset()
                || ack.half_sent == Some(position)
                || session.dispatcher.active() != Some(token);
            if ack.may_be_partial && is_shared_id && is_unsent && !cursor.is_acked(offset) {
                outcome =
                    Err(Error::invalid("the consumer has not been sent all of that message yet"));
                continue;
            }
            // The consumer never saw the rest of a compacted batch.
            if let Some(kept) =
                self.compaction.seen_by(session).as_ref().and_then(|it| it.kept_of(offset))
            {
                unacked.intersect(kept);
            }
            acks.ack(offset, unacked);
        }
        Ok((acks, outcome))
    }

    fn offset_of(&self, position: Position) -> Result<Option<u64>> {
        match self.compaction.current.as_ref().and_then(|compacted| compacted.offset(position)) {
            Some(offset) => Ok(Some(offset)),
            None if self.is_volatile => Ok(self.data.log.view().offset(position).ok().flatten()),
            None => self.data.log.view().offset(position),
        }
    }

    pub(super) fn apply_acks(&mut self, name: &Arc<str>, acks: Cursor) {
        let Some(subscription) = self.subscriptions.get_mut(name) else { return };
        let records = subscription.records_of(&acks);
        let (floor, named): (_, Vec<_>) = (acks.floor(), acks.offsets().collect());
        let before = subscription.cursor.floor();
        subscription.cursor.merge(acks);
        self.chunks.early.advance(&mut subscription.cursor, self.data.log.view().end());

        let Subscription { cursor, redeliveries, session, .. } = subscription;
        let mut dispatcher = session.as_mut().map(|session| &mut session.dispatcher);
        for offset in named.into_iter().filter(|&offset| cursor.is_acked(offset)) {
            redeliveries.remove(&offset);
            dispatcher.iter_mut().for_each(|dispatcher| dispatcher.on_ack(offset));
        }
        if floor > before {
            *redeliveries = redeliveries.split_off(&floor);
            dispatcher.into_iter().for_each(|dispatcher| dispatcher.on_ack_below(floor));
        }
        self.save(records);
        self.note_drained(name);
        self.dispatch(name);
    }

    pub(super) fn redeliver(
        &mut self,
        name: &Arc<str>,
        token: Token,
        entries: Option<Vec<Position>>,
        reply: Reply<()>,
    ) {
        let known = |entries: Vec<_>| {
            self.chunks.messages_named(
                entries.into_iter().filter_map(|it| self.offset_of(it).ok()?).collect(),
            )
        };
        let offsets: Option<Vec<u64>> = entries.map(known);
        let Some(subscription) =
            self.subscriptions.get_mut(name).filter(|it| it.has_consumer(token))
        else {
            return drop(reply.send(Err(Error::unavailable("the consumer is no longer attached"))));
        };
        let Some(session) = &mut subscription.session else { return };
        let is_paused = offsets.is_none();
        if is_paused {
            session.dispatcher.redeliver_all(token);
            session.dispatcher.pause(token);
        }
        let mut offsets = session.dispatcher.redeliverable(token, offsets);
        offsets.retain(|&offset| !subscription.cursor.is_acked(offset));
        for &offset in &offsets {
            let count = subscription.redeliveries.entry(offset).or_default();
            *count = count.saturating_add(1);
        }
        let records = subscription.count_records(offsets.clone());
        self.save(records);

        // Sent again only then, so that no consumer sees a count that a failover would take back.
        let name = name.clone();
        self.state.when_confirmed(move |segment| {
            if let Some(session) =
                segment.subscriptions.get_mut(&name).and_then(|it| it.session.as_mut())
            {
                session.dispatcher.redeliver(token, offsets);
                if is_paused {
                    session.dispatcher.resume(token);
                }
            }
            segment.dispatch(&name);
            _ = reply.send(Ok(()));
        });
    }

    fn seek(&mut self, name: &str, target: Target, reply: Reply<()>) {
        let cursor = self.cursor_at(target);
        let Some(subscription) = self.subscriptions.get_mut(name) else {
            return drop(reply.send(Err(no_such_subscription(name))));
        };
        subscription.enter_generation(subscription.generation + 1);
        subscription.cursor = cursor;
        subscription.evict_all(&Error::unavailable("the subscription was moved"));
        let records = subscription.to_records();
        self.save(records);
        self.note_drained(name);
        self.state.when_confirmed(|segment| match segment.lineage.is_sealed {
            // An empty write, which follows the one that says whether it is drained.
            true => segment.write_metadata(segment.guard.clone(), |_, _| _ = reply.send(Ok(()))),
            false => _ = reply.send(Ok(())),
        });
    }
}
