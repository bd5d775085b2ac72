//! The replicated state machine, free of I/O: proposals go in, outcomes and changed rows come out.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use prost::Message;

use super::records::{Loader, Records};
use super::size::{Readings, Size, Tally};
use crate::pb::change::Action;
use crate::pb::txn_outcome::Outcome;
use crate::{MemberId, Record, Stat, pb};

/// Stored rows start with a byte that says what they hold. A snapshot is all the rows.
const VALUE_ROW: u8 = b'k';
const OUTCOME_ROW: u8 = b'o';
pub const PROGRESS_ROW: &[u8] = b"p";

#[derive(Debug, Default, PartialEq)]
pub struct State {
    records: Records,
    /// Each member's latest outcome, so that a repeated proposal is answered and not applied.
    outcomes: HashMap<MemberId, pb::ProposalOutcome>,
    pub progress: pb::Progress,
    tally: Tally,
}

/// What applying proposals changed.
#[derive(Default)]
pub struct Effects {
    /// Rows to store, or with `None` to delete, in order.
    pub rows: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub keys: Vec<Arc<str>>,
}

impl State {
    pub fn get(&self, key: &str) -> Option<Record> {
        self.records.get(key)
    }

    pub(super) fn records(&self) -> &Records {
        &self.records
    }

    /// For a state that no replica has yet.
    pub fn seed(&mut self, key: &str, record: &Record) {
        self.records.set(key, Some(record));
    }

    pub fn size(&self) -> Size {
        self.tally.size(&self.records)
    }

    /// For another state that is weighed as this one is.
    pub fn restorer(&self) -> Restorer {
        Restorer::new(self.tally.readings)
    }

    /// The keys that start with `prefix` and sort after `after`.
    pub fn range<'a>(
        &'a self,
        prefix: &'a str,
        after: &'a str,
    ) -> impl Iterator<Item = (Arc<str>, Record)> {
        self.records.range(prefix, after)
    }

    /// Gives the rows that a [`Restorer`] makes this state from.
    pub fn try_for_each_row(
        &self,
        mut take: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        for (key, record) in self.records.all_from("") {
            take(&row_key(VALUE_ROW, key.as_bytes()), &encode_record(&record))?;
        }
        let by_row = |(&member, outcome): (&MemberId, &pb::ProposalOutcome)| {
            (outcome_row(member.into()), outcome.encode_to_vec())
        };
        for (row, stored) in BTreeMap::from_iter(self.outcomes.iter().map(by_row)) {
            take(&row, &stored)?;
        }
        take(PROGRESS_ROW, &self.progress.encode_to_vec())
    }

    /// Applies a proposal unless its request id shows that it is a repeat, and returns the
    /// proposer's latest outcome.
    pub fn apply(&mut self, proposal: pb::Proposal, effects: &mut Effects) -> pb::ProposalOutcome {
        let pb::Proposal { proposer, boot, sequence, time, txns } = proposal;
        let proposer = proposer.unwrap_or_default();
        if let Some(latest) = self.outcomes.get(&proposer.into())
            && (latest.boot, latest.sequence) >= (boot, sequence)
        {
            return latest.clone();
        }
        let txns = (txns.into_iter())
            .map(|txn| pb::TxnOutcome { outcome: Some(self.apply_txn(txn, time, effects)) })
            .collect();
        let outcome = pb::ProposalOutcome { boot, sequence, time, txns };
        effects.rows.push((outcome_row(proposer), Some(outcome.encode_to_vec())));
        self.outcomes.insert(proposer.into(), outcome.clone());
        outcome
    }

    pub(super) fn failed_condition(&self, txn: &pb::Txn) -> Option<usize> {
        txn.conditions.iter().position(|condition| {
            let revision =
                |stat: Stat| if condition.is_creation { stat.created } else { stat.version };
            self.get(&condition.key).map_or(0, |record| revision(record.stat)) != condition.version
        })
    }

    fn apply_txn(&mut self, txn: pb::Txn, time: u64, effects: &mut Effects) -> Outcome {
        if let Some(index) = self.failed_condition(&txn) {
            return Outcome::FailedCondition(index as u32);
        }

        self.progress.revision += 1;
        let version = self.progress.revision;
        for pb::Change { key, action } in txn.changes {
            let key = Arc::<str>::from(key);
            let old = self.records.get(&key);
            let old_size = old.as_ref().map(|old| old.value.len());
            let (created, ctime) =
                old.as_ref().map_or((version, time), |old| (old.stat.created, old.stat.ctime));
            let value = match (action.expect("no entry with an unknown action is read"), old) {
                (Action::Put(value), _) => Some(value.into()),
                (Action::Delete(_), Some(_)) => None,
                (Action::Touch(_), Some(old)) => Some(old.value),
                (_, None) => continue,
            };
            let record = value
                .map(|value| Record { value, stat: Stat { version, created, ctime, mtime: time } });
            let row = row_key(VALUE_ROW, key.as_bytes());
            effects.rows.push((row, record.as_ref().map(encode_record)));
            let new_size = record.as_ref().map(|new| new.value.len());
            self.tally.replace(&self.records, &key, old_size, new_size);
            self.records.set(&key, record.as_ref());
            effects.keys.push(key);
        }
        Outcome::Revision(version)
    }
}

/// Rebuilds a state from its stored rows, which must come in order.
pub struct Restorer {
    state: State,
    records: Loader,
}

impl Restorer {
    pub fn new(readings: Readings) -> Self {
        let state = State { tally: Tally::new(readings), ..State::default() };
        Self { state, records: Loader::default() }
    }

    pub fn take(&mut self, row: &[u8], stored: &[u8]) -> io::Result<()> {
        let Self { state, records } = self;
        match row.split_first() {
            Some((&VALUE_ROW, key)) => {
                let key = str::from_utf8(key).map_err(io::Error::other)?;
                let pb::StoredValue { version, created, ctime, mtime, value } =
                    Message::decode(stored)?;
                state.tally.restore(key, value.len());
                records.push(key, Stat { version, created, ctime, mtime }, &value)?;
            }
            Some((&OUTCOME_ROW, member)) => {
                state.outcomes.insert(pb::Member::decode(member)?.into(), Message::decode(stored)?);
            }
            _ if row == PROGRESS_ROW => state.progress = Message::decode(stored)?,
            _ => return Err(io::Error::other(format!("unknown metadata row {row:?}"))),
        }
        Ok(())
    }

    pub fn finish(self) -> State {
        State { records: self.records.finish(), ..self.state }
    }
}

fn row_key(kind: u8, rest: &[u8]) -> Vec<u8> {
    [&[kind], rest].concat()
}

fn outcome_row(member: pb::Member) -> Vec<u8> {
    row_key(OUTCOME_ROW, &member.encode_to_vec())
}

fn encode_record(record: &Record) -> Vec<u8> {
    let Stat { version, created, ctime, mtime } = record.stat;
    pb::StoredValue { version, created, ctime, mtime, value: record.value.to_vec() }.encode_to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Txn;

    #[derive(Default)]
    struct Machine {
        state: State,
        effects: Effects,
        sequence: u64,
    }

    impl Machine {
        fn propose(&mut self, boot: u64, sequence: u64, txn: Txn) -> pb::ProposalOutcome {
            let time = 100 * sequence;
            let proposal = pb::Proposal { proposer: None, boot, sequence, time, txns: vec![txn.0] };
            self.state.apply(proposal, &mut self.effects)
        }

        fn run(&mut self, txn: Txn) -> Outcome {
            self.sequence += 1;
            self.propose(1, self.sequence, txn).txns[0].outcome.unwrap()
        }

        fn stat(&self, key: &str) -> Stat {
            self.state.get(key).unwrap().stat
        }
    }

    #[test]
    fn ctime_is_fixed_until_the_key_is_made_again() {
        let mut machine = Machine::default();
        machine.run(Txn::new().put("k", "1"));
        machine.run(Txn::new().put("k", "2"));
        machine.run(Txn::new().touch("k").touch("absent"));
        assert_eq!(machine.stat("k"), Stat { version: 3, created: 1, ctime: 100, mtime: 300 });
        assert_eq!(machine.state.get("k").unwrap().value, "2");
        assert_eq!(machine.state.get("absent"), None);

        machine.run(Txn::new().if_created("k", 1).delete("k"));
        machine.run(Txn::new().put("k", "3"));
        assert_eq!(machine.run(Txn::new().if_created("k", 1)), Outcome::FailedCondition(0));
        assert_eq!(machine.stat("k"), Stat { version: 5, created: 5, ctime: 500, mtime: 500 });
    }

    #[test]
    fn one_failed_condition_stops_every_change() {
        let mut machine = Machine::default();
        machine.run(Txn::new().put("a", "1"));
        let txn = Txn::new().if_version("a", 1).if_absent("a").delete("a").put("b", "1");
        assert_eq!(machine.run(txn), Outcome::FailedCondition(1));
        assert_eq!(machine.stat("a").version, 1);
        assert_eq!(machine.state.get("b"), None);
    }

    #[test]
    fn a_repeated_or_late_proposal_is_not_applied_again() {
        let mut machine = Machine::default();
        let create = || Txn::new().if_absent("k").put("k", "first");
        let first = machine.propose(1, 9, create());
        assert_eq!(machine.propose(1, 9, create()), first);

        let after_restart = machine.propose(2, 1, Txn::new().delete("k"));
        assert_eq!(machine.propose(1, 10, create()), after_restart);
        assert_eq!(machine.state.get("k"), None);
    }

    #[test]
    fn ranges_keep_to_their_prefix() {
        let mut machine = Machine::default();
        machine.run(Txn::new().put("a", "").put("b/", "").put("b/1", "").put("c", ""));
        let keys = |after| -> Vec<_> {
            machine.state.range("b/", after).map(|(key, _)| key.to_string()).collect()
        };
        assert_eq!(keys(""), ["b/", "b/1"]);
        assert_eq!(keys("b/"), ["b/1"]);
    }

    #[test]
    fn the_rows_rebuild_the_state() {
        let mut machine = Machine::default();
        machine.run(Txn::new().put("a", "1").put("b", "2"));
        machine.run(Txn::new().delete("a").touch("b"));
        let rows: BTreeMap<_, _> = machine.effects.rows.drain(..).collect();
        let mut restored = machine.state.restorer();
        restored.take(PROGRESS_ROW, &machine.state.progress.encode_to_vec()).unwrap();
        for (row, stored) in rows {
            stored.inspect(|stored| restored.take(&row, stored).unwrap());
        }
        assert_eq!(restored.finish(), machine.state);
    }
}
