//! That nothing comes sooner than a delay or a rate allows.

use std::collections::HashMap;
use std::time::Duration;

use super::{Facts, Violation, Violations};
use crate::chaos::history::{Event, Index, Kind};

/// The workload's bursts take several times as long at their limits.
const QUICKEST_BURST: Duration = Duration::from_secs(1);

pub fn check(facts: &Facts, found: &mut Violations) {
    // A node whose clock is ahead may release any message that it has, so skew voids their times.
    let (mut due_times, mut is_skewed) = (HashMap::new(), false);
    for (index, event) in facts.events.iter().enumerate() {
        match *event {
            Event::ClocksSkewed => {
                due_times.clear();
                is_skewed = true;
            }
            Event::Healed => is_skewed = false,
            Event::Delayed { tag, until } if !is_skewed => _ = due_times.insert(tag, until),
            Event::Delivered { session, sighting, at } if holds_back(facts, session) => {
                if let Some(due) = due_times.get(&sighting.tag).filter(|&&due| at < due) {
                    let case = format!("event {index}: {sighting:?}, by {} ms", due - at);
                    found.add(Violation::DeliveredEarly, case);
                }
            }
            Event::Burst { limit, took, .. } if took < QUICKEST_BURST => {
                let case = format!("event {index}: a burst passed the {limit:?} rate in {took:?}");
                found.add(Violation::OverLimit, case);
            }
            _ => {}
        }
    }
}

fn holds_back(facts: &Facts, session: Index) -> bool {
    let subscription = &facts.events[facts.subscription_of(session)];
    matches!(subscription, Event::Subscribed { kind: Kind::Shared | Kind::KeyShared, .. })
}
