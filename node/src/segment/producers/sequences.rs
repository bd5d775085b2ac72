//! The producer table, for deduplication: each name's last stored sequence id. It reflects
//! confirmed entries only, so a resend is never dropped on account of a write that then fails.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::route::Route;
use crate::model::Extent;
use crate::model::records::{Producers, producers};

/// Beyond this many names, the longest idle are forgotten early.
const MAX_NAMES: usize = 10_000;
/// Saved as a name's time, this removes it. Older releases take it for one that has expired.
const FORGOTTEN: u64 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastSequence {
    pub sequence_id: u64,
    /// Of the entry that set it.
    pub offset: u64,
    pub instance: u64,
    pub broker_time: u64,
    pub route: Route,
}

impl LastSequence {
    pub fn to_record(self, name: &str) -> producers::LastSequence {
        let Self { sequence_id, offset, instance, broker_time, route } = self;
        producers::LastSequence {
            name: name.to_owned(),
            sequence_id,
            offset,
            instance,
            broker_time,
            growths: route.growths,
            key_hash: route.key_hash.into(),
        }
    }

    pub fn from_record(stored: producers::LastSequence) -> (Arc<str>, Self) {
        let route = Route { growths: stored.growths, key_hash: stored.key_hash() };
        let producers::LastSequence { name, sequence_id, offset, instance, broker_time, .. } =
            stored;
        (name.into(), Self { sequence_id, offset, instance, broker_time, route })
    }
}

#[derive(Debug, Default)]
pub struct SequenceTable {
    by_name: BTreeMap<Arc<str>, LastSequence>,
    unsaved: BTreeSet<Arc<str>>,
    forgotten_below: u64,
    /// How much of the log the table reflects, and how much it did when last saved.
    pub covered: Extent,
    pub saved: Extent,
}

impl SequenceTable {
    pub fn get(&self, name: &str) -> Option<LastSequence> {
        self.by_name.get(name).copied()
    }

    pub fn set(&mut self, name: Arc<str>, mut last: LastSequence) {
        // A chunked message may be completed after the same producer's later ones.
        if let Some(old) = self.by_name.get(&name).filter(|old| old.instance == last.instance) {
            last.sequence_id = last.sequence_id.max(old.sequence_id);
        }
        self.unsaved.insert(name.clone());
        self.by_name.insert(name, last);
    }

    /// Whether the table says what became of the entries that `instance` has sent since the
    /// log ended at `since`.
    pub fn knows_outcome(&self, name: &str, instance: u64, since: u64) -> bool {
        match self.get(name) {
            Some(last) => last.instance == instance || last.offset < since,
            None => self.forgotten_below <= since,
        }
    }

    /// The names that are not attached and were last used before `time`, or are one too many.
    pub fn idle(&self, mut time: u64, is_attached: impl Fn(&str) -> bool) -> Vec<Arc<str>> {
        if let Some(excess) = self.by_name.len().checked_sub(MAX_NAMES + 1) {
            let mut times: Vec<_> = self.by_name.values().map(|last| last.broker_time).collect();
            time = time.max(*times.select_nth_unstable(excess).1 + 1);
        }
        let idle = self.by_name.iter().filter(|(name, last)| {
            last.broker_time != FORGOTTEN && last.broker_time < time && !is_attached(name)
        });
        idle.map(|(name, _)| name.clone()).collect()
    }

    /// The last use of the name that has been idle for longest.
    pub fn oldest_use(&self, is_attached: impl Fn(&str) -> bool) -> Option<u64> {
        let idle = self.by_name.iter().filter(|(name, _)| !is_attached(name));
        idle.map(|(_, last)| last.broker_time).filter(|&time| time != FORGOTTEN).min()
    }

    /// Has the next record remove these names. Once that is durable, pass the result to
    /// [`Self::finish_forgetting`].
    pub fn start_forgetting(&mut self, names: Vec<Arc<str>>) -> Vec<(Arc<str>, LastSequence)> {
        let forget = |name: Arc<str>| {
            let last = self.by_name.get_mut(&name)?;
            last.broker_time = FORGOTTEN;
            self.forgotten_below = self.forgotten_below.max(last.offset + 1);
            self.unsaved.insert(name.clone());
            Some((name, *last))
        };
        names.into_iter().filter_map(forget).collect()
    }

    /// A name that has been used meanwhile keeps its new sequence id.
    pub fn finish_forgetting(&mut self, forgotten: Vec<(Arc<str>, LastSequence)>) {
        for (name, last) in forgotten {
            if self.get(&name) == Some(last) {
                self.by_name.remove(&name);
            }
        }
    }

    pub fn has_unsaved(&self) -> bool {
        self.saved != self.covered || !self.unsaved.is_empty()
    }

    /// A record of the table that changed since the last, or of all.
    pub fn save(&mut self, all: bool) -> Producers {
        let mut names: Vec<_> = std::mem::take(&mut self.unsaved).into_iter().collect();
        if all {
            names = self.by_name.keys().cloned().collect();
        }
        let rows = names.iter().map(|name| self.by_name[name].to_record(name));
        self.saved = self.covered;
        Producers {
            last_sequences: rows.collect(),
            covered_entries: self.covered.entries,
            covered_messages: self.covered.messages,
            covered_bytes: self.covered.bytes,
            covered_incomplete_bytes: self.covered.incomplete_bytes,
            forgotten_below: self.forgotten_below,
        }
    }

    pub fn restore(&mut self, record: Producers) {
        for (name, last) in record.last_sequences.into_iter().map(LastSequence::from_record) {
            match last.broker_time {
                FORGOTTEN => self.by_name.remove(&name),
                _ => self.by_name.insert(name, last),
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

    fn last_at(offset: u64) -> LastSequence {
        let route = Route { growths: 2, key_hash: crate::model::records::KeyHash::JavaString };
        LastSequence {
            sequence_id: offset * 10,
            offset,
            instance: 7,
            broker_time: 1 + offset,
            route,
        }
    }

    /// Returns the record that says so.
    fn expire(table: &mut SequenceTable, time: u64, is_attached: bool) -> Producers {
        let forgotten = table.start_forgetting(table.idle(time, |_| is_attached));
        let record = table.save(false);
        table.finish_forgetting(forgotten);
        record
    }

    #[test]
    fn deltas_rebuild_the_table() {
        let (mut table, mut restored) = (SequenceTable::default(), SequenceTable::default());
        for (name, offset) in [("a", 0), ("b", 1), ("a", 2)] {
            table.set(name.into(), last_at(offset));
            table.covered =
                Extent { entries: offset + 1, messages: 5, bytes: 9, incomplete_bytes: 2 };
            let delta = table.save(false);
            assert_eq!(delta.last_sequences.len(), 1);
            restored.restore(delta);
        }
        assert_eq!((&restored.by_name, restored.covered), (&table.by_name, table.covered));
    }

    #[test]
    fn a_producer_is_told_when_the_table_cannot_be_trusted() {
        let mut table = SequenceTable::default();
        assert!(table.knows_outcome("p", 7, 0), "nothing was ever stored");
        table.set("p".into(), last_at(5));
        assert!(table.knows_outcome("p", 7, 0));
        assert!(table.knows_outcome("p", 8, 6), "the namesake wrote before this instance attached");
        assert!(!table.knows_outcome("p", 8, 5), "a namesake has written since");

        table.save(false);
        expire(&mut table, 100, true);
        assert!(table.knows_outcome("p", 7, 0), "an attached name is kept");
        expire(&mut table, 100, false);
        let mut restored = SequenceTable::default();
        restored.restore(table.save(true));
        assert!(!restored.knows_outcome("p", 7, 5));
        assert!(restored.knows_outcome("p", 7, 6));
    }

    #[test]
    fn a_forgotten_name_does_not_come_back_as_its_older_self() {
        let (mut table, mut restored) = (SequenceTable::default(), SequenceTable::default());
        table.set("p".into(), last_at(1));
        table.covered.entries = 2;
        restored.restore(table.save(false));
        table.set("p".into(), last_at(2));
        table.covered.entries = 3;
        restored.restore(expire(&mut table, 100, false));
        assert_eq!((table.get("p"), restored.get("p")), (None, None));
    }

    #[test]
    fn a_name_that_is_being_forgotten_is_not_revived_by_a_snapshot_but_by_a_new_message() {
        let (mut table, mut restored) = (SequenceTable::default(), SequenceTable::default());
        ["idle", "back"].into_iter().for_each(|name| table.set(name.into(), last_at(1)));
        restored.restore(table.save(false));
        let forgotten = table.start_forgetting(table.idle(100, |_| false));
        restored.restore(table.save(false));
        table.set("back".into(), last_at(2));
        restored.restore(table.save(true));
        table.finish_forgetting(forgotten);
        for table in [table, restored] {
            assert_eq!((table.get("idle"), table.get("back")), (None, Some(last_at(2))));
        }
    }

    #[test]
    fn the_table_is_bounded() {
        let mut table = SequenceTable::default();
        (0..MAX_NAMES as u64 + 50).for_each(|n| table.set(n.to_string().into(), last_at(n)));
        table.save(false);
        expire(&mut table, 0, false);
        assert_eq!(
            (table.by_name.len(), table.get("49"), table.get("50")),
            (MAX_NAMES, None, Some(last_at(50)))
        );
    }
}
