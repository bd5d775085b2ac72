//! What peers say of a replicated subscription. Acks of one generation are united, so their order and
//! their repeats do not matter. A higher generation replaces a lower one.

use std::sync::Arc;

use geminga_proto::v1::SubscriptionUpdate;
use geminga_proto::v1::subscription_update::{self, Generation};
use geminga_proto::{Error, Result, check_label};
use roaring::RoaringTreemap;

use super::replicated::{FlagWrite, Replicated, has_ended, next_life, require_replicable};
use super::{AckSet, OriginAcks};
use crate::model::links::IMPORTED;
use crate::model::records;
use crate::model::records::state_record::Record;
use crate::segment::context::Context;
use crate::segment::offsets::from_runs;
use crate::segment::pending::{AfterState, AfterWrite};
use crate::segment::subscriptions::{Change, Cursor, Subscription, Subscriptions};
use crate::segment::{Answer, MetadataWrite, Ticket};

/// What one peer says of one subscription. It is answered with whether it had no effect for lack of the
/// subscription's start.
#[derive(Debug)]
pub struct Update {
    from: Arc<str>,
    generation: Generation,
    acks: OriginAcks,
    start: Option<Start>,
    sought: Start,
    /// The same, to be passed on.
    sought_as_sent: subscription_update::Start,
    is_kept: bool,
    ended_at: u64,
}

#[derive(Debug)]
struct Start {
    acks: OriginAcks,
    /// By stream. The sender no longer has the messages below these, and its cursor is past them.
    floors: Vec<(u64, u64)>,
}

impl Start {
    fn from_wire(start: subscription_update::Start) -> Result<Self> {
        let floors = start.acks.iter().filter(|it| it.below > 0 && it.stream != IMPORTED);
        let floors = floors.map(|it| (it.stream, it.below)).collect();
        OriginAcks::from_wire(start.acks).map(|acks| Self { acks, floors })
    }
}

fn rank(Generation { life, seeks, by }: Generation) -> [u64; 3] {
    [life, seeks, by]
}

impl Update {
    /// With its subscription's name.
    pub fn new(from: &str, update: SubscriptionUpdate) -> Result<(Arc<str>, Self)> {
        let SubscriptionUpdate { name, generation, acks, start, sought, is_kept, ended_at } =
            update;
        check_label("subscription name", &name)?;
        let generation = generation.unwrap_or_default();
        if generation.life.max(generation.seeks) > u64::MAX / 2 {
            return Err(Error::invalid("a subscription's generation is out of range"));
        }
        let acks = OriginAcks::from_wire(acks)?;
        let start = start.map(Start::from_wire).transpose()?;
        let sought_as_sent = sought.unwrap_or_default();
        let sought = Start::from_wire(sought_as_sent.clone())?;
        let from = from.into();
        let update =
            Self { from, generation, acks, start, sought, sought_as_sent, is_kept, ended_at };
        Ok((name.into(), update))
    }
}

enum Step {
    Done,
    WantStart,
    /// Each of the rest writes to the metadata, and is then followed by another look at the update.
    Wait,
    Create(Cursor),
    Flag(bool),
    Delete,
}

impl Subscriptions {
    pub(in crate::segment::subscriptions) fn merge(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: &Arc<str>,
        mut update: Box<Update>,
    ) -> Result<()> {
        let step = self.merge_unless_key_changes(cx, name, &mut update)?;
        let then = |update, changes_key| FlagWrite {
            name: name.clone(),
            ticket,
            update: Some(update),
            changes_key,
        };
        match step {
            Step::Done | Step::WantStart => {
                self.follow_flag(cx, name);
                let answer = Answer::Whether(matches!(step, Step::WantStart));
                cx.after_state(AfterState::Answer(ticket, Box::new(answer)));
            }
            Step::Wait => {
                cx.write_metadata(MetadataWrite::Barrier, AfterWrite::Flag(then(update, false)))
            }
            Step::Create(cursor) => {
                let record = records::Subscription {
                    is_replicated: true,
                    is_from_peer: true,
                    ..Default::default()
                };
                self.add_durable(cx, name.clone(), cursor, record);
                self.change(cx, ticket, name, Change::Merge(update));
            }
            Step::Flag(is_on) => self.write_flag(cx, is_on, then(update, true))?,
            Step::Delete => self.remove(cx, name, AfterWrite::Flag(then(update, true))),
        }
        Ok(())
    }

    fn merge_unless_key_changes(
        &mut self,
        cx: &mut Context,
        name: &Arc<str>,
        update: &mut Update,
    ) -> Result<Step> {
        if cx.is_writing_flag_of(name) {
            return Ok(Step::Wait);
        }
        let known = self.replication.replicated.get(name).map(|it| rank(it.generation));
        if known.is_some_and(|known| known > rank(update.generation)) {
            self.tell_state(cx, &update.from, name);
            return Ok(Step::Done);
        }
        let is_newer = known.is_none_or(|known| known < rank(update.generation));
        match has_ended(update.generation) {
            true if is_newer => Ok(self.merge_end(cx, name, update)),
            true => Ok(Step::Done),
            false => self.merge_life(cx, name, update, is_newer),
        }
    }

    /// The peer says that the subscription is deleted or no longer replicated, which is news here.
    fn merge_end(&mut self, cx: &mut Context, name: &Arc<str>, update: &Update) -> Step {
        // The peer remembers an earlier namesake, which this cluster has forgotten.
        if let Some(live) = self.live(name).filter(|it| it.since > update.ended_at) {
            let new = Replicated::new(next_life(update.generation), live.subscription, live.since);
            self.enter(cx, name, new, true);
            return Step::Done;
        }
        let is_live = self.live(name).is_some();
        let follows = |it: &&Subscription| it.is_replicated() && (is_live || it.is_from_peer());
        if let Some(subscription) = self.get(name).filter(follows) {
            // Consumers that are here have not asked for it to go.
            let stays = update.is_kept || subscription.consumers.is_some();
            return if stays { Step::Flag(false) } else { Step::Delete };
        }
        let id = self.replication.replicated.get(name).map_or(0, |it| it.subscription);
        let ended = Replicated {
            is_kept: update.is_kept,
            ..Replicated::new(update.generation, id, update.ended_at)
        };
        self.enter(cx, name, ended, false);
        Step::Done
    }

    /// The peer has the subscription, in this cluster's generation or in one that `is_newer`.
    fn merge_life(
        &mut self,
        cx: &mut Context,
        name: &Arc<str>,
        update: &mut Update,
        is_newer: bool,
    ) -> Result<Step> {
        require_replicable(true, cx.topic.lineage.is_scalable, cx.topic.level)?;
        let Some(subscription) = self.get(name) else {
            let Some(start) = &update.start else { return Ok(Step::WantStart) };
            self.check_room(cx)?;
            return Ok(Step::Create(self.cursor_from(cx, start, None).0));
        };
        let id = subscription.id().ok_or_else(|| Error::busy("a reader has that name"))?;
        if !subscription.is_replicated() {
            return Ok(Step::Flag(true));
        }
        let live = self.live(name);
        let is_live = live.is_some();
        if is_newer || !is_live {
            // A newer generation of the same life is a seek.
            let began =
                live.filter(|it| it.generation.life == update.generation.life).map(|it| it.since);
            let mut new = Replicated::new(update.generation, id, began.unwrap_or(cx.now.wall));
            let is_new_here = !is_live && subscription.is_from_peer();
            match &update.start {
                None if is_new_here || update.generation.seeks > 0 => return Ok(Step::WantStart),
                Some(_) if began.is_some() => {
                    let (cursor, waiting) =
                        self.cursor_from(cx, &update.sought, Some(&subscription.cursor));
                    new.waiting = waiting;
                    self.move_cursor(cx, name, cursor);
                }
                Some(start) if is_new_here => {
                    let (cursor, waiting) = self.cursor_from(cx, start, None);
                    new.waiting = waiting;
                    self.apply_acks(cx, name, cursor);
                }
                // One that clients made here keeps its place, and so does one whose end was overtaken by a new life.
                _ => {}
            }
            new.sought = std::mem::take(&mut update.sought_as_sent);
            self.enter(cx, name, new, false);
        }
        self.take_acks(cx, name, std::mem::take(&mut update.acks));
        Ok(Step::Done)
    }

    /// With the acks that have to wait. Below the start's floors the sender cannot say what is acked, so
    /// there an `old` cursor stays as it was.
    fn cursor_from(
        &self,
        cx: &Context,
        start: &Start,
        old: Option<&Cursor>,
    ) -> (Cursor, OriginAcks) {
        let own = self.replication.own(cx);
        let end = cx.data.index.end();
        let mut passed = RoaringTreemap::new();
        for &(id, below) in &start.floors {
            passed |= match cx.data.copies.get(id) {
                _ if id == own.stream => self.own_offsets_below(cx, below.min(own.copied_below)),
                Some(stream) => from_runs(stream.to_local(0..below.min(stream.origin_end(end)))),
                None => continue,
            };
        }
        if let Some(old) = old {
            passed &= old.beyond(&Cursor::default(), 0).entries;
        }
        let mut cursor = Cursor::default();
        let mut waiting = start.acks.clone();
        cursor.add(AckSet { entries: passed, ..AckSet::default() });
        cursor.add(waiting.take_arrived(&cx.data, own));
        pass_trimmed(cx, &mut cursor);
        cx.data.view().pass_never_sent(&mut cursor);
        (cursor, waiting)
    }

    fn own_offsets_below(&self, cx: &Context, end: u64) -> RoaringTreemap {
        let known_from = cx.data.copies.of_peers().map(|(_, it)| it.local_floor).max().unwrap_or(0);
        let all = from_runs(std::iter::once(known_from..end).filter(|it| !it.is_empty()));
        cx.data.copies.of_peers().fold(all, |own, (_, stream)| own - stream.local_offsets())
    }

    fn take_acks(&mut self, cx: &mut Context, name: &Arc<str>, mut acks: OriginAcks) {
        let arrived = acks.take_arrived(&cx.data, self.replication.own(cx));
        if let Some(replicated) =
            self.replication.replicated.get_mut(name).filter(|_| !acks.is_empty())
        {
            cx.save(vec![Record::Replicated(replicated.record_with(name, &acks))]);
            replicated.waiting.merge(acks);
        }
        self.apply_peers_acks(cx, name, arrived);
    }

    /// Applies the waiting acks whose messages are here now. It must come before those are dispatched.
    pub fn apply_arrived_acks(&mut self, cx: &mut Context) {
        let own = self.replication.own(cx);
        let mut arrived = Vec::new();
        for (name, it) in
            self.replication.replicated.iter_mut().filter(|(_, it)| !it.waiting.is_empty())
        {
            arrived.push((name.clone(), it.waiting.take_arrived(&cx.data, own)));
        }
        arrived.into_iter().for_each(|(name, acks)| self.apply_peers_acks(cx, &name, acks));
    }

    fn apply_peers_acks(&mut self, cx: &mut Context, name: &Arc<str>, arrived: AckSet) {
        let Some(subscription) = self.live_subscription(name).filter(|_| !arrived.is_empty())
        else {
            return;
        };
        let mut acks = Cursor::starting_at(subscription.cursor.first_unacked());
        acks.add(arrived);
        pass_trimmed(cx, &mut acks);
        self.apply_acks(cx, name, acks);
    }
}

/// A standby has no consumer that would pass what is trimmed, and its cursor would hold retention for good.
/// A compacted copy is passed once the log's first message is acked.
fn pass_trimmed(cx: &Context, cursor: &mut Cursor) {
    let start = cx.data.index.start();
    if cx.data.compacted.is_none() || cursor.is_acked(cx.data.view().next_or_end(start)) {
        cursor.ack_below(start);
    }
}
