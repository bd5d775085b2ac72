//! What each subscription was given, against the final log and its own acks.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Facts, Violation, Violations};
use crate::chaos::history::{Answer, Call, Event, Index, Kind, Sighting, Tag};

/// One producer's messages of one key.
type Strand = (Index, u8);

fn strand(tag: Tag) -> Strand {
    (tag.producer, tag.key)
}

struct Subscription<'a> {
    topic: &'a str,
    name: &'a str,
    kind: Kind,
    /// What is stored, in the order sent.
    strands: HashMap<Strand, Vec<Sighting>>,
    delivered: HashSet<Tag>,
    /// Those whose ack has begun, and so may have taken effect.
    acked: HashSet<Tag>,
    confirmed_at: HashMap<Tag, Index>,
    first_unacked: HashMap<Strand, usize>,
    sessions: HashMap<Index, Session>,
}

#[derive(Default)]
struct Session {
    delivered: HashSet<Tag>,
    /// The first message that is neither acked nor delivered to this session.
    first_owed: HashMap<Strand, usize>,
}

pub fn check(facts: &Facts, found: &mut Violations) {
    let mut subscriptions = BTreeMap::new();
    let subscription_of = |session| facts.subscription_of(session);
    for (index, event) in facts.events.iter().enumerate() {
        match event {
            Event::Subscribed { topic, name, kind } => {
                subscriptions.insert(index, Subscription::new(facts, topic, name, *kind));
            }
            Event::Began(Call::Ack { session, tags }) => {
                subscriptions.get_mut(&subscription_of(*session)).unwrap().acked.extend(tags);
            }
            Event::Ended { call, outcome: Ok(Answer::Done) } => {
                if let Call::Ack { session, tags } = facts.requests[call].call {
                    let subscription = subscriptions.get_mut(&subscription_of(*session)).unwrap();
                    for &tag in tags {
                        subscription.confirmed_at.entry(tag).or_insert(index);
                    }
                }
            }
            &Event::Delivered { session, sighting, .. } => {
                let sighting = Sighting { id: facts.with_segment(sighting.id), ..sighting };
                let subscription = subscriptions.get_mut(&subscription_of(session)).unwrap();
                if sighting.is_whole {
                    if facts.repeats.contains(&(subscription.topic, sighting.tag, sighting.id)) {
                        continue;
                    }
                    facts.check_kept(
                        subscription.topic,
                        sighting.tag,
                        Some(sighting.id),
                        index,
                        found,
                    );
                }
                subscription.on_delivery(index, session, sighting, found);
            }
            _ => {}
        }
    }
    for Subscription { topic, name, delivered, .. } in subscriptions.values() {
        let log = facts.logs.get(topic).into_iter().flatten();
        for Sighting { tag, id, .. } in log.filter(|it| !delivered.contains(&it.tag)) {
            found.add(
                Violation::Undelivered,
                format!("{name} of {topic} never got {tag:?} at {id:?}"),
            );
        }
    }
}

impl<'a> Subscription<'a> {
    fn new(facts: &Facts, topic: &'a str, name: &'a str, kind: Kind) -> Self {
        let mut strands = HashMap::<_, Vec<Sighting>>::new();
        for &sighting in facts.logs.get(topic).into_iter().flatten() {
            strands.entry(strand(sighting.tag)).or_default().push(sighting);
        }
        strands.values_mut().for_each(|strand| strand.sort_by_key(|it| it.tag.number));
        Self {
            topic,
            name,
            kind,
            strands,
            delivered: HashSet::new(),
            acked: HashSet::new(),
            confirmed_at: HashMap::new(),
            first_unacked: HashMap::new(),
            sessions: HashMap::new(),
        }
    }

    fn on_delivery(
        &mut self,
        index: Index,
        session: Index,
        sighting: Sighting,
        found: &mut Violations,
    ) {
        let Sighting { tag, id, is_whole } = sighting;
        let topic = self.topic;
        let name = self.name;
        let mut report = |violation, why: String| {
            found.add(
                violation,
                format!("event {index}: {name} of {topic} got {tag:?} at {id:?} {why}"),
            );
        };
        if !is_whole {
            return report(Violation::NotWhole, "damaged".into());
        }
        self.delivered.insert(tag);
        // An older session may have fetched the message before the ack.
        if let Some(confirmed) = self.confirmed_at.get(&tag).filter(|&&it| it < session) {
            report(Violation::AckForgotten, format!("after event {confirmed} confirmed its ack"));
        }
        let Some(stored) = self.strands.get(&strand(tag)).filter(|_| self.kind != Kind::Shared)
        else {
            return;
        };

        let session = self.sessions.entry(session).or_default();
        session.delivered.insert(tag);
        let is_had = |tag| self.acked.contains(&tag) || session.delivered.contains(&tag);
        let owed = first_not(stored, session.first_owed.entry(strand(tag)).or_default(), is_had);
        if let Some(owed) = owed.filter(|it| it.tag.number < tag.number) {
            report(
                Violation::DeliveredOutOfOrder,
                format!("ahead of number {} at {:?}", owed.tag.number, owed.id),
            );
        }

        let is_acked = |tag| self.acked.contains(&tag);
        let unacked =
            first_not(stored, self.first_unacked.entry(strand(tag)).or_default(), is_acked);
        let is_in_ancestor =
            |it: &Sighting| it.tag.number < tag.number && it.id.segment() != id.segment();
        if let Some(unacked) = unacked.filter(is_in_ancestor).filter(|_| self.kind != Kind::Reader)
        {
            report(Violation::ReleasedEarly, format!("before any ack of {:?}", unacked.id));
        }
    }
}

/// The first message that fails `test`. One that has passed always will, so the search starts at
/// `from`, and moves that on.
fn first_not(
    stored: &[Sighting],
    from: &mut usize,
    test: impl Fn(Tag) -> bool,
) -> Option<Sighting> {
    *from += stored[*from..].iter().take_while(|it| test(it.tag)).count();
    stored.get(*from).copied()
}
