//! The producer table: each name's last stored sequence id. It reflects confirmed entries only,
//! so a resend is never dropped on account of a write that then fails. No I/O.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::route::Route;
use crate::records::{Envelope, Producers, producers};

/// Beyond this many names, the longest idle are forgotten early.
const MAX_MARKS: usize = 10_000;
/// Saved as a mark's time, this removes it. Older releases take it for a mark that has expired.
const FORGOTTEN: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub sequence_id: u64,
    /// Of the entry that set it.
    pub offset: u64,
    pub instance: u64,
    pub broker_time: u64,
    pub route: Route,
}

/// A length of the data log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub entries: u64,
    pub messages: u64,
    pub bytes: u64,
    /// Of those, the chunks of messages that are open or abandoned.
    pub incomplete_bytes: u64,
}

impl Extent {
    /// Up to the entry at `offset`.
    pub fn before(offset: u64, envelope: &Envelope) -> Self {
        Self {
            entries: offset,
            messages: envelope.first_index,
            bytes: envelope.first_byte,
            incomplete_bytes: envelope.incomplete_bytes,
        }
    }

    /// Counts a chunked message all at once, at its last chunk.
    pub fn message_bytes(self) -> u64 {
        self.bytes - self.incomplete_bytes
    }

    /// Up to and including the entry at `offset`, which has `size` bytes without its envelope.
    pub fn after(offset: u64, envelope: &Envelope, size: usize) -> Self {
        Self {
            entries: offset + 1,
            messages: envelope.first_index + u64::from(envelope.message_count),
            bytes: envelope.first_byte + size as u64,
            incomplete_bytes: match (&envelope.links, envelope.message_count) {
                (Some(links), _) => envelope.incomplete_bytes - links.bytes,
                (None, 0) => envelope.incomplete_bytes + size as u64,
                (None, _) => envelope.incomplete_bytes,
            },
        }
    }
}

#[derive(Debug, Default)]
pub struct Marks {
    marks: HashMap<Arc<str>, Mark>,
    unsaved: HashSet<Arc<str>>,
    forgotten_below: u64,
    /// How much of the log the marks reflect, and how much they did when last saved.
    pub covered: Extent,
    pub saved: Extent,
}

impl Marks {
    pub fn get(&self, name: &str) -> Option<Mark> {
        self.marks.get(name).copied()
    }

    pub fn set(&mut self, name: Arc<str>, mut mark: Mark) {
        // A chunked message may be completed after the same producer's later ones.
        if let Some(old) = self.marks.get(&name).filter(|old| old.instance == mark.instance) {
            mark.sequence_id = mark.sequence_id.max(old.sequence_id);
        }
        self.unsaved.insert(name.clone());
        self.marks.insert(name, mark);
    }

    /// Whether the name's mark says what became of the entries that `instance` has sent since the
    /// log ended at `since`.
    pub fn can_vouch(&self, name: &str, instance: u64, since: u64) -> bool {
        match self.get(name) {
            Some(mark) => mark.instance == instance || mark.offset < since,
            None => self.forgotten_below <= since,
        }
    }

    /// The names that are not attached and were last used before `time`, or are one too many.
    pub fn idle(&self, mut time: u64, is_attached: impl Fn(&str) -> bool) -> Vec<Arc<str>> {
        if let Some(excess) = self.marks.len().checked_sub(MAX_MARKS + 1) {
            let mut times: Vec<_> = self.marks.values().map(|mark| mark.broker_time).collect();
            time = time.max(*times.select_nth_unstable(excess).1 + 1);
        }
        let idle = self.marks.iter().filter(|(name, mark)| {
            mark.broker_time != FORGOTTEN && mark.broker_time < time && !is_attached(name)
        });
        idle.map(|(name, _)| name.clone()).collect()
    }

    /// Has the next record remove these marks. Once that is durable, pass the result to
    /// [`Self::finish_forgetting`].
    pub fn start_forgetting(&mut self, names: Vec<Arc<str>>) -> Vec<(Arc<str>, Mark)> {
        let doom = |name: Arc<str>| {
            let mark = self.marks.get_mut(&name)?;
            mark.broker_time = FORGOTTEN;
            self.forgotten_below = self.forgotten_below.max(mark.offset + 1);
            self.unsaved.insert(name.clone());
            Some((name, *mark))
        };
        names.into_iter().filter_map(doom).collect()
    }

    /// A name that has been used meanwhile keeps its new mark.
    pub fn finish_forgetting(&mut self, doomed: Vec<(Arc<str>, Mark)>) {
        for (name, mark) in doomed {
            if self.get(&name) == Some(mark) {
                self.marks.remove(&name);
            }
        }
    }

    pub fn has_unsaved(&self) -> bool {
        self.saved != self.covered || !self.unsaved.is_empty()
    }

    /// A record of the marks that changed since the last, or of all.
    pub fn save(&mut self, all: bool) -> Producers {
        let mut names: Vec<_> = self.unsaved.drain().collect();
        if all {
            names = self.marks.keys().cloned().collect();
        }
        let marks = names.iter().map(|name| {
            let Mark { sequence_id, offset, instance, broker_time, route } = self.marks[name];
            producers::Mark {
                name: name.to_string(),
                sequence_id,
                offset,
                instance,
                broker_time,
                growths: route.growths,
                key_hash: route.key_hash.into(),
            }
        });
        self.saved = self.covered;
        Producers {
            marks: marks.collect(),
            covered_entries: self.covered.entries,
            covered_messages: self.covered.messages,
            covered_bytes: self.covered.bytes,
            covered_incomplete_bytes: self.covered.incomplete_bytes,
            forgotten_below: self.forgotten_below,
        }
    }

    pub fn restore(&mut self, record: Producers) {
        for stored in record.marks {
            let route = Route { growths: stored.growths, key_hash: stored.key_hash() };
            let producers::Mark { name, sequence_id, offset, instance, broker_time, .. } = stored;
            let mark = Mark { sequence_id, offset, instance, broker_time, route };
            match broker_time {
                FORGOTTEN => self.marks.remove(&*name),
                _ => self.marks.insert(name.into(), mark),
            };
        }
        self.covered = Extent {
            entries: record.covered_entries,
            messages: record.covered_messages,
            bytes: record.covered_bytes,
            incomplete_bytes: record.covered_incomplete_bytes,
        };
        self.saved = self.covered;
        self.forgotten_below = record.forgotten_below;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(offset: u64) -> Mark {
        let route = Route { growths: 2, key_hash: crate::records::KeyHash::JavaString };
        Mark { sequence_id: offset * 10, offset, instance: 7, broker_time: 1 + offset, route }
    }

    /// Returns the record that says so.
    fn expire(marks: &mut Marks, time: u64, is_attached: bool) -> Producers {
        let doomed = marks.start_forgetting(marks.idle(time, |_| is_attached));
        let record = marks.save(false);
        marks.finish_forgetting(doomed);
        record
    }

    #[test]
    fn deltas_rebuild_the_table() {
        let (mut marks, mut restored) = (Marks::default(), Marks::default());
        for (name, offset) in [("a", 0), ("b", 1), ("a", 2)] {
            marks.set(name.into(), mark(offset));
            marks.covered =
                Extent { entries: offset + 1, messages: 5, bytes: 9, incomplete_bytes: 2 };
            let delta = marks.save(false);
            assert_eq!(delta.marks.len(), 1);
            restored.restore(delta);
        }
        assert_eq!((&restored.marks, restored.covered), (&marks.marks, marks.covered));
    }

    #[test]
    fn a_producer_is_told_when_its_mark_cannot_be_trusted() {
        let mut marks = Marks::default();
        assert!(marks.can_vouch("p", 7, 0), "nothing was ever stored");
        marks.set("p".into(), mark(5));
        assert!(marks.can_vouch("p", 7, 0));
        assert!(marks.can_vouch("p", 8, 6), "the namesake wrote before this instance attached");
        assert!(!marks.can_vouch("p", 8, 5), "a namesake has written since");

        marks.save(false);
        expire(&mut marks, 100, true);
        assert!(marks.can_vouch("p", 7, 0), "an attached name is kept");
        expire(&mut marks, 100, false);
        let mut restored = Marks::default();
        restored.restore(marks.save(true));
        assert!(!restored.can_vouch("p", 7, 5));
        assert!(restored.can_vouch("p", 7, 6));
    }

    #[test]
    fn a_forgotten_mark_does_not_come_back_as_its_older_self() {
        let (mut marks, mut restored) = (Marks::default(), Marks::default());
        marks.set("p".into(), mark(1));
        marks.covered.entries = 2;
        restored.restore(marks.save(false));
        marks.set("p".into(), mark(2));
        marks.covered.entries = 3;
        restored.restore(expire(&mut marks, 100, false));
        assert_eq!((marks.get("p"), restored.get("p")), (None, None));
    }

    #[test]
    fn a_mark_that_is_being_forgotten_is_not_revived_by_a_snapshot_but_by_a_new_message() {
        let (mut marks, mut restored) = (Marks::default(), Marks::default());
        ["idle", "back"].into_iter().for_each(|name| marks.set(name.into(), mark(1)));
        restored.restore(marks.save(false));
        let doomed = marks.start_forgetting(marks.idle(100, |_| false));
        restored.restore(marks.save(false));
        marks.set("back".into(), mark(2));
        restored.restore(marks.save(true));
        marks.finish_forgetting(doomed);
        for table in [marks, restored] {
            assert_eq!((table.get("idle"), table.get("back")), (None, Some(mark(2))));
        }
    }

    #[test]
    fn the_table_is_bounded() {
        let mut marks = Marks::default();
        (0..MAX_MARKS as u64 + 50).for_each(|n| marks.set(n.to_string().into(), mark(n)));
        marks.save(false);
        expire(&mut marks, 0, false);
        assert_eq!(
            (marks.marks.len(), marks.get("49"), marks.get("50")),
            (MAX_MARKS, None, Some(mark(50)))
        );
    }
}
