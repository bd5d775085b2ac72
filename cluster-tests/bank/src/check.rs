//! Reads the events against what transactions promise. It knows nothing but those.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Book, Event, Slip};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A message was seen before its commit was asked for, or its transaction was aborted.
    AbortedRead,
    /// A commit was answered, and nothing that it sent is there, or another answer says otherwise.
    LostCommit,
    /// Only part of a transaction took effect.
    TornCommit,
    /// A transfer was carried out twice.
    DoubleProcessing,
    Unexplained,
}

#[derive(Default)]
struct Known<'a> {
    /// `None` until its commit is asked for.
    sent: Option<&'a [Slip]>,
    /// Whether each said that it was committed.
    answers: BTreeSet<bool>,
    seen: BTreeMap<Slip, BTreeSet<&'a str>>,
}

impl Known<'_> {
    fn has_taken_effect(&self) -> bool {
        self.answers.contains(&true) || !self.seen.is_empty()
    }
}

/// Each fault with a description of the case. What is missing counts only if the bank has settled.
pub fn check<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<(Fault, String)> {
    let mut transactions = BTreeMap::<u64, Known>::new();
    let mut found = Vec::new();
    let mut is_settled = false;
    for event in events {
        match event {
            Event::Committing { transaction, sent } => {
                transactions.entry(*transaction).or_default().sent = Some(sent)
            }
            Event::Ended { transaction, is_committed } => {
                transactions.entry(*transaction).or_default().answers.insert(*is_committed);
            }
            Event::Seen { slip, place } => {
                let known = transactions.entry(slip.transaction).or_default();
                if known.sent.is_none() {
                    found.push((
                        Fault::AbortedRead,
                        format!("{slip:?} was seen at {place}, with no commit asked for"),
                    ));
                }
                known.seen.entry(*slip).or_default().insert(place);
            }
            Event::Unexplained(error) => found.push((Fault::Unexplained, error.clone())),
            Event::Settled => is_settled = true,
        }
    }
    for (id, known) in &transactions {
        found.extend(
            check_one(known, is_settled)
                .map(|(fault, case)| (fault, format!("transaction {id} {case}"))),
        );
    }
    found.extend(check_transfers(&transactions, is_settled));
    found
}

fn check_one(known: &Known, is_settled: bool) -> Option<(Fault, String)> {
    let Known { sent, answers, seen } = known;
    let missing = sent.unwrap_or_default().iter().find(|it| is_settled && !seen.contains_key(it));
    Some(if answers.len() > 1 {
        (Fault::LostCommit, "was said to be committed, and to be aborted".to_owned())
    } else if let Some(slip) = seen.keys().next().filter(|_| answers.contains(&false)) {
        (Fault::AbortedRead, format!("was aborted, and {slip:?} was seen"))
    } else if let Some((slip, places)) = seen.iter().find(|(_, places)| places.len() > 1) {
        (Fault::DoubleProcessing, format!("has stored {slip:?} at {places:?}"))
    } else if let Some(slip) = missing.filter(|_| !seen.is_empty()) {
        (Fault::TornCommit, format!("took effect without {slip:?}"))
    } else {
        missing.filter(|_| answers.contains(&true))?;
        (Fault::LostCommit, "was committed, and nothing of it was seen".to_owned())
    })
}

/// Each order that took effect is carried out by exactly one transaction that did.
fn check_transfers(transactions: &BTreeMap<u64, Known>, is_settled: bool) -> Vec<(Fault, String)> {
    let mut carried_out = BTreeMap::<u64, Vec<u64>>::new();
    let effective = transactions.values().filter(|it| it.has_taken_effect());
    for slip in
        effective.flat_map(|it| it.sent.unwrap_or_default()).filter(|it| it.book != Book::Credits)
    {
        let by = carried_out.entry(slip.transfer).or_default();
        by.extend((slip.book == Book::Debits).then_some(slip.transaction));
    }
    let judge = |(transfer, by): (u64, Vec<u64>)| match by.len() {
        0 if is_settled => Some((
            Fault::TornCommit,
            format!("the order of transfer {transfer} is gone, and nothing came of it"),
        )),
        0 | 1 => None,
        _ => Some((
            Fault::DoubleProcessing,
            format!("transfer {transfer} was carried out by {by:?}"),
        )),
    };
    carried_out.into_iter().filter_map(judge).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slips(transaction: u64, books: &[Book]) -> Vec<Slip> {
        books.iter().map(|&book| Slip { transaction, book, transfer: 0 }).collect()
    }

    fn seen(transaction: u64, books: &[Book]) -> Vec<Event> {
        let seen = |slip| Event::Seen { slip, place: format!("{slip:?}") };
        slips(transaction, books).into_iter().map(seen).collect()
    }

    fn commit(transaction: u64, books: &[Book], answer: Option<bool>) -> Vec<Event> {
        let ended = answer.map(|is_committed| Event::Ended { transaction, is_committed });
        [Event::Committing { transaction, sent: slips(transaction, books) }]
            .into_iter()
            .chain(ended)
            .collect()
    }

    #[test]
    fn each_fault_is_told_from_the_others_and_from_a_commit_without_an_answer() {
        use Fault::*;
        const BOTH: &[Book] = &[Book::Debits, Book::Credits];
        let whole = |id, answer| [commit(id, BOTH, answer), seen(id, BOTH)].concat();
        let copy = Event::Seen { slip: slips(2, BOTH)[0], place: "elsewhere".into() };
        for (events, expected) in [
            (whole(2, Some(true)), &[][..]),
            (
                [
                    whole(2, None),
                    seen(2, BOTH),
                    commit(3, BOTH, None),
                    commit(4, BOTH, Some(false)),
                ]
                .concat(),
                &[],
            ),
            (whole(2, Some(false)), &[AbortedRead]),
            ([seen(2, &[Book::Debits]), whole(2, Some(true))].concat(), &[AbortedRead]),
            (commit(2, BOTH, Some(true)), &[LostCommit]),
            ([whole(2, Some(true)), commit(2, BOTH, Some(false))].concat(), &[LostCommit]),
            ([commit(2, BOTH, None), seen(2, &[Book::Debits])].concat(), &[TornCommit]),
            (commit(2, BOTH, None), &[TornCommit]),
            ([whole(2, Some(true)), whole(3, None)].concat(), &[DoubleProcessing]),
            ([whole(2, Some(true)), vec![copy]].concat(), &[DoubleProcessing]),
        ] {
            let ordered =
                [commit(1, &[Book::Orders], Some(true)), seen(1, &[Book::Orders])].concat();
            let found = check(&[ordered, events.clone(), vec![Event::Settled]].concat());
            assert_eq!(Vec::from_iter(found.iter().map(|it| it.0)), expected, "{events:#?}");
        }
    }
}
