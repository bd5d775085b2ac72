//! What a compacted reader got, against the final log.

use std::collections::{BTreeMap, HashMap};

use super::{Facts, Violation, Violations};
use crate::chaos::history::{Event, Sighting};

pub fn check(facts: &Facts, found: &mut Violations) {
    for event in facts.events {
        let Event::Compacted { topic, view } = event else { continue };
        let Some(log) = facts.logs.get(&**topic) else { continue };
        let mut report =
            |case: String| found.add(Violation::Miscompacted, format!("{topic} {case}"));
        let mut last_id = HashMap::new();
        for &Sighting { tag, id, is_whole } in view {
            if !is_whole || facts.stored.get(&(&**topic, tag)) != Some(&id) {
                report(format!("gave {tag:?} at {id:?}, which is not as in its log"));
            }
            if last_id.insert(id.segment(), id) >= Some(id) {
                report(format!("gave {tag:?} at {id:?} after an id that is no lower"));
            }
        }
        let kept = latest_in(view);
        for (key, latest) in latest_in(log) {
            if kept.get(&key) != Some(&latest) {
                report(format!("ends a key with {:?}, and not {latest:?}", kept.get(&key)));
            }
        }
    }
}

/// By segment and key, since each segment is compacted by itself.
fn latest_in(messages: &[Sighting]) -> BTreeMap<(u64, u8), Sighting> {
    let mut latest = BTreeMap::new();
    for &message in messages {
        latest.insert((message.id.segment(), message.tag.key), message);
    }
    latest
}
