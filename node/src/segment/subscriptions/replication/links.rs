//! The segment's side of its links. The runtime reads and sends the entries, and reports what the peer
//! has stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_proto::transport::FRAME_TARGET_BYTES;
use geminga_proto::v1::{SubscriptionUpdate, TopicStats};
use geminga_proto::{Error, Result};
use prost::Message;

use super::outbox::{Outbox, Unsent};
use crate::model::links::{cursor_of, peer_of};
use crate::model::records::state_record::Record;
use crate::model::records::{self, summary};
use crate::model::time::rfc3339;
use crate::segment::context::Context;
use crate::segment::pending::{AfterState, AfterWrite};
use crate::segment::subscriptions::{Cursor, Subscription, Subscriptions};
use crate::segment::traffic::Meter;
use crate::segment::{Answer, Effect, MetadataWrite, Ticket, View};

#[derive(Default)]
pub(super) struct Link {
    pub record: records::Link,
    pub outbox: Outbox,
    pub messages: Meter,
    pub bytes: Meter,
    /// The peer's address, and since when.
    connection: Option<(String, u64)>,
    error: String,
    /// The last subscription that the peer would not take, and why.
    refusal: Option<(Arc<str>, String)>,
}

/// What a link's task goes by.
#[derive(Clone)]
pub struct LinkNews {
    pub view: View<'static>,
    /// Its cursor, which a TTL may move too.
    pub from: u64,
    pub stream: u64,
    pub has_updates: bool,
    pub record: records::Link,
}

/// What a link's task reports.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinkProgress {
    /// The peer has stored all that it is to get below this offset.
    pub below: u64,
    /// These four are as in its record.
    pub stream: u64,
    pub incarnation: u64,
    pub confirmed: u64,
    pub told: u64,
    /// Since the task began.
    pub messages: u64,
    pub bytes: u64,
    /// The peer's address, and since when.
    pub connection: Option<(String, u64)>,
    pub error: String,
}

#[derive(Debug)]
pub enum UpdateOutcome {
    Stored,
    WantsStart,
    Refused(String),
}

#[derive(Debug)]
pub enum LinkRequest {
    Advance(LinkProgress),
    /// The peer has lost what it had stored. `lost` of those messages are no longer here either.
    Rewind {
        progress: LinkProgress,
        lost: u64,
    },
    /// The peer has other messages at this stream's offsets, so the log needs a new name.
    Diverged {
        stream: u64,
    },
    /// Asks for the outbox's next updates. It is answered once all that they say is durable here.
    TakeUpdates,
    UpdatesAnswered(Vec<(Arc<str>, UpdateOutcome)>),
}

impl Link {
    pub fn to_records(&self) -> impl Iterator<Item = Record> {
        self.outbox.to_records(self.record.subscription).chain([Record::Link(self.record)])
    }

    fn note_progress(&mut self, cx: &mut Context, progress: LinkProgress) {
        let LinkProgress { stream, incarnation, confirmed, told, .. } = progress;
        let record = records::Link { stream, incarnation, confirmed, told, ..self.record };
        if std::mem::replace(&mut self.record, record) != record {
            cx.save(vec![Record::Link(record)]);
        }
        self.messages.total = self.messages.total.max(progress.messages);
        self.bytes.total = self.bytes.total.max(progress.bytes);
        (self.connection, self.error) = (progress.connection, progress.error);
    }

    fn last_error(&self) -> String {
        let refusal = self.refusal.as_ref().filter(|_| self.error.is_empty());
        refusal.map_or_else(
            || self.error.clone(),
            |(name, cause)| format!("subscription {name:?}: {cause}"),
        )
    }
}

impl Subscriptions {
    fn link_cursors(&self) -> impl Iterator<Item = (&str, &Subscription)> {
        self.by_name.range(cursor_of("")..).map_while(|(name, it)| Some((peer_of(name)?, it)))
    }

    /// Gives each of the topic's peers a link, and no other cluster.
    pub fn follow_peers(&mut self, cx: &mut Context) {
        let cursors =
            self.link_cursors().filter_map(|(peer, it)| Some((Arc::<str>::from(peer), it.id()?)));
        for (peer, id) in Vec::from_iter(cursors) {
            if !cx.topic.peers.contains(&peer) {
                self.replication.links.remove(&peer);
                self.by_name.remove(&cursor_of(&peer));
                cx.write_metadata(
                    MetadataWrite::DeleteSubscription(cursor_of(&peer)),
                    AfterWrite::Nothing,
                );
                continue;
            }
            let record = &mut self.replication.links.entry(peer.clone()).or_default().record;
            if std::mem::replace(&mut record.subscription, id) != id {
                let record = *record;
                self.tell_all_states(cx, &peer);
                cx.save(vec![Record::Link(record)]);
            }
        }
        for name in Vec::from_iter(cx.topic.peers.iter().map(|peer| cursor_of(peer))) {
            if !self.by_name.contains_key(&name) {
                self.add_durable(
                    cx,
                    name,
                    Cursor::starting_at(cx.data.index.start()),
                    Default::default(),
                );
            }
        }
    }

    fn tell_all_states(&mut self, cx: &mut Context, peer: &str) {
        for name in Vec::from_iter(self.replication.replicated.keys().cloned()) {
            self.tell_state(cx, peer, &name);
        }
    }

    pub(super) fn tell_state(&mut self, cx: &mut Context, peer: &str, name: &Arc<str>) {
        if let Some(link) = self.replication.links.get_mut(peer) {
            cx.save(vec![link.outbox.add(link.record.subscription, name, Unsent::state())]);
        }
    }

    pub fn on_link_request(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        peer: &str,
        request: LinkRequest,
    ) {
        let outcome = self.answer_link(cx, ticket, peer, request);
        outcome.unwrap_or_else(|error| cx.reply(ticket, Err(error)));
    }

    fn answer_link(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        peer: &str,
        request: LinkRequest,
    ) -> Result<()> {
        let name = cursor_of(peer);
        let own = self.replication.own(cx);
        let first_unacked = self.existing(&name)?.cursor.first_unacked();
        let link = self
            .replication
            .links
            .get_mut(peer)
            .ok_or_else(|| Error::unavailable("the link has gone"))?;
        match request {
            LinkRequest::Advance(progress) => {
                let below = progress.below;
                link.note_progress(cx, progress);
                if below > first_unacked {
                    self.apply_acks(cx, &name, Cursor::starting_at(below));
                }
                self.apply_arrived_acks(cx);
                cx.reply(ticket, Ok(Answer::Done));
            }
            LinkRequest::Rewind { progress, lost } => {
                let start = cx.data.index.start();
                let lost = lost.max((progress.below < start).into());
                self.move_cursor(
                    cx,
                    &name,
                    Cursor::starting_at(progress.below.max(start).min(first_unacked)),
                );
                self.count_dropped(cx, &name, lost);
                self.tell_all_states(cx, peer);
                // Last, or a crash could leave the peer's new mark stored and the cursor past it.
                if let Some(link) = self.replication.links.get_mut(peer) {
                    link.note_progress(cx, progress);
                }
                cx.after_state(AfterState::Reply(ticket, Ok(())));
            }
            LinkRequest::Diverged { stream } => {
                // A deposed owner may come here too, and must send nothing under the new name.
                if stream == own.stream {
                    let epoch = self.replication.epoch + 1;
                    cx.save(vec![Record::StreamEpoch(epoch)]);
                    cx.after_state(AfterState::StreamRenamed(epoch));
                }
                cx.after_state(AfterState::Reply(ticket, Ok(())));
            }
            LinkRequest::TakeUpdates => {
                let updates = self.take_updates(cx, peer);
                cx.after_state(AfterState::Answer(ticket, Box::new(Answer::Updates(updates))));
            }
            LinkRequest::UpdatesAnswered(outcomes) => {
                for (name, outcome) in outcomes {
                    let is_done = !matches!(outcome, UpdateOutcome::WantsStart);
                    cx.save(vec![link.outbox.on_answered(
                        link.record.subscription,
                        &name,
                        is_done,
                    )]);
                    match outcome {
                        UpdateOutcome::Refused(cause) => link.refusal = Some((name, cause)),
                        UpdateOutcome::Stored => {
                            _ = link.refusal.take_if(|(refused, _)| *refused == name)
                        }
                        UpdateOutcome::WantsStart => {}
                    }
                }
                cx.reply(ticket, Ok(Answer::Done));
            }
        }
        Ok(())
    }

    fn take_updates(&mut self, cx: &mut Context, peer: &str) -> Vec<SubscriptionUpdate> {
        // It is taken out meanwhile, since describing an update borrows all of the subscriptions.
        let Some((peer, mut link)) = self.replication.links.remove_entry(peer) else {
            return Vec::new();
        };
        let Link { outbox, record, .. } = &mut link;
        let mut updates = Vec::new();
        let mut bytes = 0;
        for name in outbox.names_to_send() {
            if bytes >= FRAME_TARGET_BYTES {
                break;
            }
            match self.describe_update(cx, &name, outbox.send(&name)) {
                Some(update) => {
                    bytes += update.encoded_len();
                    updates.push(update);
                }
                None => cx.save(vec![outbox.on_answered(record.subscription, &name, true)]),
            }
        }
        self.replication.links.insert(peer, link);
        updates
    }

    pub fn on_stream_renamed(&mut self, cx: &mut Context, epoch: u64) {
        let old = self.replication.own(cx).stream;
        if epoch > self.replication.epoch {
            self.replication.epoch = epoch;
            for link in self.replication.links.values_mut() {
                link.outbox.forget_stream(old);
                cx.save(link.to_records().collect());
            }
        }
    }

    /// `name` has lost that many messages to a TTL or a quota.
    pub(in crate::segment::subscriptions) fn count_dropped(
        &mut self,
        cx: &mut Context,
        name: &str,
        messages: u64,
    ) {
        let Some(peer) = peer_of(name).filter(|_| messages > 0) else { return };
        if let Some(link) = self.replication.links.get_mut(peer) {
            link.record.dropped += messages;
            cx.save(vec![Record::Link(link.record)]);
            cx.emit(Effect::Dropped(peer.into(), messages));
        }
    }

    pub fn link_news(&self, cx: &Context) -> impl Iterator<Item = (&Arc<str>, LinkNews)> {
        self.replication.links.iter().filter_map(|(peer, link)| {
            let (_, subscription) = self.link_cursors().find(|(own, _)| *own == &**peer)?;
            let news = LinkNews {
                view: cx.data.view(),
                from: subscription.cursor.first_unacked(),
                stream: self.replication.own(cx).stream,
                has_updates: !link.outbox.is_empty(),
                record: link.record,
            };
            Some((peer, news))
        })
    }

    fn has_work(&self, cx: &Context, peer: &str, cursor: &Cursor) -> bool {
        let has_news = |it: &Link| !it.outbox.is_empty() || it.record.dropped > it.record.told;
        self.replication.links.get(peer).is_none_or(has_news)
            || cx.data.view().next_unacked(cursor, 0).is_some()
    }

    /// Whether a link has something to send, and is not failing.
    pub fn is_copying(&self, cx: &Context) -> bool {
        let fails =
            |peer: &str| self.replication.links.get(peer).is_some_and(|it| !it.error.is_empty());
        self.link_cursors().any(|(peer, it)| !fails(peer) && self.has_work(cx, peer, &it.cursor))
    }

    pub fn has_working_link(&self) -> bool {
        self.replication.links.values().any(|it| it.error.is_empty())
    }

    pub fn is_a_link_furthest_behind(&self) -> bool {
        let oldest = self.link_cursors().map(|(_, it)| it.cursor.first_unacked()).min();
        oldest.is_some() && oldest == self.durable_acked_below()
    }

    pub fn link_summaries(&self, cx: &Context) -> BTreeMap<String, summary::Link> {
        let describe = |(peer, it): (&str, &Subscription)| {
            let link = self.replication.links.get(peer)?;
            let summary = summary::Link {
                subscription: link.record.subscription,
                has_work: self.has_work(cx, peer, &it.cursor),
                dropped: link.record.dropped,
                last_error: link.last_error(),
            };
            Some((peer.to_owned(), summary))
        };
        self.link_cursors().filter_map(describe).collect()
    }

    /// Their backlogs are still those of subscriptions, which take reading.
    pub fn add_links_to(&self, stats: &mut TopicStats) {
        for (peer, link) in &self.replication.links {
            let it = stats.replicators.entry(peer.to_string()).or_default();
            (it.msg_rate_out, it.msg_throughput_out) =
                (link.messages.per_second, link.bytes.per_second);
            (it.connected, it.last_error) = (link.error.is_empty(), link.last_error());
            it.msg_dropped_out = link.record.dropped;
            it.outbound_connection = link.connection.as_ref().map(|(address, _)| address.clone());
            it.outbound_connected_since =
                link.connection.as_ref().map(|&(_, since)| rfc3339(since));
        }
    }
}
