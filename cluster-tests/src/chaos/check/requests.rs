//! That requests end, that the cluster moves once it is healed, and that creation times stand.

use std::collections::{BTreeSet, HashMap};

use super::{Facts, Request, Violation, Violations};
use crate::chaos::history::{Call, Event, Failure, Index};

/// Runs use no exclusive access, and always leave a good copy. See also [`finds_topic_deleted`].
const IMPOSSIBLE: [&str; 7] =
    ["Corrupt", "Fenced", "Internal", "TopicMigrated", "NotFound", "Terminated", "Unsupported"];

pub fn check(facts: &Facts, found: &mut Violations) {
    for (index, request) in &facts.requests {
        match request.end {
            None => found.add(Violation::Unanswered, format!("event {index}: {:?}", request.call)),
            Some((_, Err(Failure { kind, cause })))
                if cause.is_empty()
                    || (IMPOSSIBLE.contains(&&**kind) && !finds_topic_deleted(facts, request)) =>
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

fn finds_topic_deleted(facts: &Facts, request: &Request) -> bool {
    let (Call::Send { topic, .. }, Some((ended, Err(failure)))) = (request.call, request.end)
    else {
        return false;
    };
    failure.kind == "NotFound" && facts.deletions.get(&**topic).is_some_and(|it| it.began < ended)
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
