//! Reads a history against the broker's promises. It knows nothing but the history.

mod compaction;
mod copies;
mod deliveries;
mod registers;
mod requests;
mod schemas;
mod sends;
#[cfg(test)]
mod tests;
mod timing;

use std::collections::{BTreeMap, HashMap, HashSet};

use super::clients::Library;
use super::history::{Answer, Call, Event, Failure, Id, Index, Sighting, Tag};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// A message was receipted or delivered, and is not in the log.
    Lost,
    /// A message was receipted as a duplicate, and is not in the log.
    FalseDuplicate,
    /// A message was sent after its topic's deletion, and receipted, and the new topic lacks it.
    StaleReceipt,
    /// A message has had two ids.
    Moved,
    /// Two messages were receipted with one id, as by two owners at once.
    IdReused,
    /// The log has a message that was never sent, was refused, or was deleted with its topic.
    Phantom,
    Duplicated,
    /// The log's order contradicts that of the sends.
    StoredOutOfOrder,
    /// A consumer got a message ahead of an earlier one of its key.
    DeliveredOutOfOrder,
    /// A segment delivered a key before its ancestors' messages of that key were acked.
    ReleasedEarly,
    Undelivered,
    AckForgotten,
    NotWhole,
    Unanswered,
    /// An error named no cause, or one that no injected fault accounts for.
    Unexplained,
    /// The cluster made no progress after healing.
    Stalled,
    Crashed,
    CreationTimeChanged,
    NotLinearizable,
    InTransaction(geminga_bank::Fault),
    /// A compacted reader lacks a key's latest message, or got one that is not as in the log.
    Miscompacted,
    /// The peer's messages of a producer and key are not exactly the origin's, in that order.
    Miscopied,
    /// A confirmed schema version is missing or has changed, or a stored one should not be there.
    WrongSchema,
    /// A request that is against a rule was carried out.
    NotRefused,
    /// A message came before its time, though no clock was skewed since it was sent.
    DeliveredEarly,
    /// A burst passed sooner than its rate allows.
    OverLimit,
    DamagedBackup,
}

/// Each kind of violation found, with a description of each case.
#[derive(Debug, Default)]
pub struct Violations(pub BTreeMap<Violation, Vec<String>>);

impl Violations {
    fn add(&mut self, violation: Violation, case: String) {
        self.0.entry(violation).or_default().push(case);
    }

    pub fn kinds(&self) -> Vec<Violation> {
        self.0.keys().copied().collect()
    }
}

impl std::fmt::Display for Violations {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for (violation, cases) in &self.0 {
            writeln!(f, "  {violation:?}, {} times:", cases.len())?;
            cases.iter().take(5).try_for_each(|case| writeln!(f, "    {case}"))?;
        }
        Ok(())
    }
}

pub fn check(events: &[Event]) -> Violations {
    let (facts, mut found) = (Facts::of(events), Violations::default());
    sends::check(&facts, &mut found);
    deliveries::check(&facts, &mut found);
    requests::check(&facts, &mut found);
    registers::check(&facts, &mut found);
    compaction::check(&facts, &mut found);
    copies::check(&facts, &mut found);
    schemas::check(&facts, &mut found);
    timing::check(&facts, &mut found);
    let of_bank =
        events.iter().filter_map(|it| if let Event::Bank(event) = it { Some(event) } else { None });
    for (fault, case) in geminga_bank::check(of_bank) {
        found.add(Violation::InTransaction(fault), case);
    }
    found
}

/// The history, and the look-ups that several checks need.
#[derive(Default)]
struct Facts<'a> {
    events: &'a [Event],
    /// By when they began.
    requests: BTreeMap<Index, Request<'a>>,
    /// Without the `repeats`.
    logs: BTreeMap<&'a str, Vec<Sighting>>,
    /// Further copies of a message that are no fault. See [`Facts::may_repeat`].
    repeats: HashSet<(&'a str, Tag, Id)>,
    stored: HashMap<(&'a str, Tag), Id>,
    segments_by_ledger: HashMap<u64, u64>,
    deletions: HashMap<&'a str, Deletion>,
}

#[derive(Clone, Copy)]
struct Deletion {
    began: Index,
    /// Without this, it may take effect at any time.
    confirmed: Option<Index>,
}

struct Request<'a> {
    call: &'a Call,
    end: Option<(Index, &'a Result<Answer, Failure>)>,
}

impl<'a> Facts<'a> {
    fn of(events: &'a [Event]) -> Self {
        let mut facts = Self { events, ..Self::default() };
        for (index, event) in events.iter().enumerate() {
            match event {
                Event::Began(call) => _ = facts.requests.insert(index, Request { call, end: None }),
                Event::Ended { call, outcome } => {
                    facts.requests.get_mut(call).expect("a call").end = Some((index, outcome));
                }
                Event::Audited { topic, log } => facts.add_log(topic, log),
                _ => {}
            }
        }
        for (&began, request) in &facts.requests {
            if let Call::Delete { topic } = request.call {
                let confirmed = request.end.filter(|(_, it)| it.is_ok()).map(|(index, _)| index);
                facts.deletions.insert(topic, Deletion { began, confirmed });
            }
        }
        facts
    }

    fn add_log(&mut self, topic: &'a str, log: &[Sighting]) {
        let (mut firsts, mut newest_segments) = (Vec::new(), HashMap::new());
        for &sighting @ Sighting { tag, id, is_whole } in log {
            self.segments_by_ledger.insert(id.ledger(), id.segment());
            self.stored.entry((topic, tag)).or_insert(id);
            let earlier = newest_segments.insert(tag, id.segment());
            match is_whole && earlier.is_some_and(|it| it < id.segment()) && self.may_repeat(tag) {
                true => _ = self.repeats.insert((topic, tag, id)),
                false => firsts.push(sighting),
            }
        }
        self.logs.insert(topic, firsts);
    }

    /// After a seal, Pulsar 5's producer sends what has no receipt to the successors, without asking
    /// what was stored. So each of a message's copies may be in a newer segment than the last.
    fn may_repeat(&self, tag: Tag) -> bool {
        let creation = self.requests.get(&tag.producer).map(|it| it.call);
        matches!(creation, Some(Call::CreateProducer { library: Library::Java5, .. }))
    }

    fn subscription_of(&self, session: Index) -> Index {
        match self.events[session] {
            Event::Session { subscription } => subscription,
            _ => panic!("event {session} is not a session"),
        }
    }

    /// Fills in the segment of an id whose client was not told it.
    fn with_segment(&self, id: Id) -> Id {
        let known =
            self.segments_by_ledger.get(&id.ledger()).filter(|_| id.segment() == Id::UNKNOWN);
        known.map_or(id, |&segment| id.in_segment(segment))
    }

    /// Checks that the log has, under the same id, a message that a client was told of at `index`.
    fn check_kept(
        &self,
        topic: &str,
        tag: Tag,
        id: Option<Id>,
        index: Index,
        found: &mut Violations,
    ) {
        let case = || format!("{tag:?} of {topic} had {id:?} at event {index}");
        let is_elsewhere = |id, now| id != now && !self.repeats.contains(&(topic, tag, id));
        match self.stored.get(&(topic, tag)) {
            None if self.logs.contains_key(topic) => found.add(Violation::Lost, case()),
            Some(&now) if id.is_some_and(|id| is_elsewhere(id, now)) => {
                found.add(Violation::Moved, format!("{}, and now has {now:?}", case()));
            }
            _ => {}
        }
    }
}
