//! Linearizability of the metadata: Wing and Gong's search, remembering the states it has tried.

use std::collections::{BTreeMap, HashSet};

use super::{Facts, Violation, Violations};
use crate::chaos::history::{Answer, Call, Index, Op};

/// A register's operations, one bit each.
type Set = u128;

struct Operation {
    op: Op,
    began: Index,
    /// With no answer, it may take effect at any later time, or never.
    end: Option<(Index, Answer)>,
}

pub fn check(facts: &Facts, found: &mut Violations) {
    let mut registers = BTreeMap::<_, Vec<_>>::new();
    for (&began, request) in &facts.requests {
        let &Call::Register { ref name, op, .. } = request.call else { continue };
        let end = request.end.and_then(|(index, outcome)| Some((index, *outcome.as_ref().ok()?)));
        if end.is_some() || op != Op::Read {
            registers.entry(name).or_default().push(Operation { op, began, end });
        }
    }
    for (name, operations) in registers.iter().filter(|(_, it)| !is_linearizable(it)) {
        found
            .add(Violation::NotLinearizable, format!("{name}, from event {}", operations[0].began));
    }
}

fn is_linearizable(operations: &[Operation]) -> bool {
    assert!(operations.len() <= Set::BITS as usize, "a register was used too often");
    let (mut tried, mut stack) = (HashSet::new(), vec![(0 as Set, None)]);
    while let Some((placed, value)) = stack.pop() {
        let left = || operations.iter().enumerate().filter(|(bit, _)| placed & (1 << bit) == 0);
        let Some(first_end) = left().filter_map(|(_, it)| Some(it.end?.0)).min() else {
            return true;
        };
        for (bit, operation) in left().filter(|(_, it)| it.began < first_end) {
            let (answer, value) = apply(operation.op, value);
            let next = (placed | (1 << bit), value);
            if operation.end.is_none_or(|(_, given)| given == answer) && tried.insert(next) {
                stack.push(next);
            }
        }
    }
    false
}

fn apply(op: Op, value: Option<u64>) -> (Answer, Option<u64>) {
    match (op, value) {
        (Op::Create(_), Some(_)) => (Answer::Exists, value),
        (Op::Create(new), None) | (Op::Update(new), Some(_)) => (Answer::Done, Some(new)),
        (Op::Delete, Some(_)) => (Answer::Done, None),
        (Op::Read, Some(held)) => (Answer::Value(held), value),
        (_, None) => (Answer::Missing, None),
    }
}
