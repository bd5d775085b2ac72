//! What the peer holds, against the final log of the origin.

use std::collections::{BTreeMap, BTreeSet};

use super::{Facts, Violation, Violations};
use crate::chaos::history::{Event, Index, Sighting};

pub fn check(facts: &Facts, found: &mut Violations) {
    for event in facts.events {
        let Event::Copied { topic, log } = event else { continue };
        let Some(originals) = facts.logs.get(&**topic) else { continue };
        for Sighting { tag, id, .. } in log.iter().filter(|it| !it.is_whole) {
            found.add(Violation::NotWhole, format!("the peer's {tag:?} at {id:?} of {topic}"));
        }
        let (here, there) = (numbers_in(originals), numbers_in(log));
        for strand in BTreeSet::from_iter(here.keys().chain(there.keys())) {
            let (here, there) = (here.get(strand), there.get(strand));
            if here != there {
                let case = format!("{strand:?} of {topic} is {here:?}, and in the peer {there:?}");
                found.add(Violation::Miscopied, case);
            }
        }
    }
}

/// In their order, by producer and key. Ids, and the order between keys, are each cluster's own.
fn numbers_in(log: &[Sighting]) -> BTreeMap<(Index, u8), Vec<u64>> {
    let mut numbers = BTreeMap::<_, Vec<_>>::new();
    for Sighting { tag, .. } in log {
        numbers.entry((tag.producer, tag.key)).or_default().push(tag.number);
    }
    numbers
}
