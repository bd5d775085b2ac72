//! The final logs against the sends and their receipts.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::{Deletion, Facts, Violation, Violations};
use crate::chaos::history::{Answer, Call, Id, Index, Sighting, Tag};

/// The errors that say that a message was not stored.
const REFUSALS: [&str; 4] = ["Abandoned", "DiskFull", "InvalidArgument", "MessageTooLarge"];

/// A send that may have been stored.
struct Send {
    began: Index,
    receipted: Option<Index>,
}

pub fn check(facts: &Facts, found: &mut Violations) {
    let (mut sends, mut holders) = (HashMap::new(), HashMap::new());
    for (&began, request) in &facts.requests {
        let &Call::Send { ref topic, tag } = request.call else { continue };
        let receipted = match request.end {
            Some((_, Err(failure))) if REFUSALS.contains(&&*failure.kind) => continue,
            Some((index, &Ok(Answer::Receipt(id)))) => {
                let id = id.map(|id| facts.with_segment(id));
                check_receipt(facts, topic, tag, id, began..index, found);
                if let Some(other) = id.and_then(|id| holders.insert((topic, id), tag)) {
                    found.add(
                        Violation::IdReused,
                        format!("{id:?} of {topic}: {other:?} and {tag:?}"),
                    );
                }
                Some(index)
            }
            _ => None,
        };
        sends.insert((&**topic, tag), Send { began, receipted });
    }
    for (topic, log) in &facts.logs {
        check_log(topic, log, &sends, found);
    }
}

/// `during` is from the send to its receipt.
fn check_receipt(
    facts: &Facts,
    topic: &str,
    tag: Tag,
    id: Option<Id>,
    during: Range<Index>,
    found: &mut Violations,
) {
    let is_stored = facts.stored.contains_key(&(topic, tag));
    let is_missing = !is_stored && facts.logs.contains_key(topic);
    let violation = match facts.deletions.get(topic).copied() {
        Some(Deletion { began, confirmed: Some(_) }) if is_stored && during.end < began => {
            Violation::Phantom
        }
        Some(Deletion { confirmed: Some(confirmed), .. })
            if is_missing && confirmed < during.start =>
        {
            Violation::StaleReceipt
        }
        Some(_) if is_missing => return,
        None if is_missing && id.is_none() => Violation::FalseDuplicate,
        _ => return facts.check_kept(topic, tag, id, during.end, found),
    };
    found.add(violation, format!("{tag:?} of {topic} had {id:?} at event {}", during.end));
}

fn check_log(
    topic: &str,
    log: &[Sighting],
    sends: &HashMap<(&str, Tag), Send>,
    found: &mut Violations,
) {
    let mut seen = HashSet::new();
    let mut last_of_key = HashMap::new();
    let mut last_id = HashMap::new();
    let mut latest_send = HashMap::new();
    for &Sighting { tag, id, is_whole } in log {
        let mut report = |violation, why: &str| {
            found.add(violation, format!("{tag:?} at {id:?} of {topic} {why}"))
        };
        if !is_whole {
            report(Violation::NotWhole, "is damaged");
            continue;
        }
        let Some(send) = sends.get(&(topic, tag)) else {
            report(Violation::Phantom, "was never accepted");
            continue;
        };
        if !seen.insert(tag) {
            report(Violation::Duplicated, "is a second copy");
            continue;
        }
        if last_of_key.insert((tag.producer, tag.key), tag.number) > Some(tag.number) {
            report(Violation::StoredOutOfOrder, "follows a later message of its key");
        }
        if last_id.insert(id.segment(), id) >= Some(id) {
            report(Violation::StoredOutOfOrder, "follows an id that is no lower");
        }
        let latest = latest_send.entry(id.segment()).or_insert(send.began);
        *latest = send.began.max(*latest);
        if send.receipted.is_some_and(|receipted| receipted < *latest) {
            report(
                Violation::StoredOutOfOrder,
                &format!("follows send {latest}, which began after its receipt"),
            );
        }
    }
}
