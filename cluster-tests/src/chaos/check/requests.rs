//! That requests end as they may, that the cluster moves once it is healed, and that creation times stand.

use std::collections::{BTreeSet, HashMap};

use super::{Facts, Request, Violation, Violations};
use crate::chaos::history::{Call, Event, Failure, Index};

/// Runs use no exclusive access, revoke no grant, and always leave a good copy. See also [`is_expected`].
const IMPOSSIBLE: &[&str] = &[
    "Corrupt",
    "Fenced",
    "IncompatibleSchema",
    "Internal",
    "PermissionDenied",
    "TopicMigrated",
    "NotFound",
    "Terminated",
    "Unauthenticated",
    "Unsupported",
];

pub fn check(facts: &Facts, found: &mut Violations) {
    for (index, request) in &facts.requests {
        match request.end {
            None => found.add(Violation::Unanswered, format!("event {index}: {:?}", request.call)),
            Some((_, Ok(_))) if matches!(request.call, Call::Forbidden { .. }) => {
                found.add(Violation::NotRefused, format!("event {index}: {:?}", request.call));
            }
            Some((_, Err(Failure { kind, cause })))
                if cause.is_empty()
                    || (IMPOSSIBLE.contains(&&**kind) && !is_expected(facts, request)) =>
            {
                found.add(
                    Violation::Unexplained,
                    format!("event {index}: {:?} failed as {kind}: {cause}", request.call),
                );
            }
            _ => {}
        }
    }

    let (mut topics, mut creation_times) = (BTreeSet::new(), HashMap::new());
    for (index, event) in facts.events.iter().enumerate() {
        match event {
            Event::Subscribed { topic, .. } => _ = topics.insert(&**topic),
            Event::Healed => {
                for topic in topics.difference(&served_after(facts, index)) {
                    found.add(
                        Violation::Stalled,
                        format!("{topic} gave no receipt after the healing at event {index}"),
                    );
                }
            }
            Event::GaveUp(what) => found.add(Violation::Stalled, format!("event {index}: {what}")),
            Event::Crashed(what) => found.add(Violation::Crashed, format!("event {index}: {what}")),
            Event::Verified { backup, damage } if !damage.is_empty() => {
                found.add(Violation::DamagedBackup, format!("{backup}: {damage}"));
            }
            Event::CreationTime { of, millis } => {
                if let Some(before) = creation_times.insert(of, millis).filter(|&it| it != millis) {
                    found.add(
                        Violation::CreationTimeChanged,
                        format!("event {index}: {of} had {before}, and has {millis}"),
                    );
                }
            }
            _ => {}
        }
    }
    for topic in topics.iter().filter(|&topic| !facts.logs.contains_key(topic)) {
        found.add(Violation::Stalled, format!("{topic} could not be read at the end"));
    }
}

/// A send may find its topic deleted, and what is forbidden gets its refusal.
fn is_expected(facts: &Facts, request: &Request) -> bool {
    let Some((ended, Err(failure))) = request.end else { return false };
    match request.call {
        Call::Send { topic, .. } => {
            failure.kind == "NotFound"
                && facts.deletions.get(&**topic).is_some_and(|it| it.began < ended)
        }
        Call::Forbidden { refusal, .. } => failure.kind == *refusal,
        _ => false,
    }
}

/// The topics that took a message between that healing and the next fault.
fn served_after<'a>(facts: &Facts<'a>, healed: Index) -> BTreeSet<&'a str> {
    let calm = facts.events[healed..].iter().take_while(|it| !matches!(it, Event::Fault(_)));
    calm.filter_map(|event| match event {
        Event::Ended { call, outcome: Ok(_) } if *call > healed => {
            match facts.requests[call].call {
                Call::Send { topic, .. } => Some(&**topic),
                _ => None,
            }
        }
        _ => None,
    })
    .collect()
}
