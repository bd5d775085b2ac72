//! What the source's stats say of one partition: its clients, and where its cursors are. No I/O.

use std::ops::Range;

use geminga_proto::{Position, check_label};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::model::links::{IMPORT_PREFIX, SHOWN_PREFIX, imported_offset};
use crate::model::{Properties, properties};
use crate::segment::SourceCursor;

/// Pulsar's own.
const SYSTEM_CURSORS: [&str; 2] = ["pulsar.dedup", "__compaction"];

#[derive(Default)]
pub struct Look {
    pub cursors: Vec<SourceCursor>,
    /// The first position that the import has not acked, if it has subscribed.
    pub own_floor: Option<u64>,
    pub backlog: u64,
    /// Of its compacted copy, if it has one.
    pub compacted_entries: u64,
    pub compacted_ledger: Option<u64>,
    /// Why it cannot be promoted yet.
    pub objection: Option<String>,
    pub warning: Option<String>,
}

/// The durable ones, by name.
pub fn users_subscriptions(stats: &Value) -> impl Iterator<Item = (&String, &Value)> {
    stats["subscriptions"].as_object().into_iter().flatten().filter(|(name, it)| {
        let is_system = SYSTEM_CURSORS.contains(&name.as_str())
            || [SHOWN_PREFIX, IMPORT_PREFIX].iter().any(|it| name.starts_with(it));
        !is_system && it["isDurable"] != false && it["durable"] != false
    })
}

/// The offset after `LEDGER:ENTRY`, either of which may be -1.
fn offset_after(position: &str) -> Option<u64> {
    let (ledger, entry) = position.trim().split_once(':')?;
    let (ledger, entry) = (ledger.parse::<i64>().ok()?, entry.parse::<i64>().ok()?.checked_add(1)?);
    if ledger < 0 {
        Some(0)
    } else {
        imported_offset(Position { ledger: ledger as u64, entry: entry.try_into().ok()? })
    }
}

/// Such as `[(7:3..7:9],(8:-1..9:20]]`. Each leaves out its start, and has its end.
fn ranges(text: &str) -> Option<Vec<Range<u64>>> {
    let range = |text: &str| {
        let (start, end) = text.trim().strip_prefix('(')?.strip_suffix(']')?.split_once("..")?;
        Some(offset_after(start)?..offset_after(end)?)
    };
    text.strip_prefix('[')?
        .strip_suffix(']')?
        .split(',')
        .filter(|it| !it.is_empty())
        .map(range)
        .collect()
}

/// Pulsar writes a cursor's name as a form would.
fn cursor_of<'a>(internal: &'a Value, subscription: &str) -> Option<&'a Value> {
    let cursors = internal["cursors"].as_object()?;
    let is_it = |name: &str| {
        percent_decode_str(&name.replace('+', " ")).decode_utf8_lossy() == subscription
    };
    let as_it_is = cursors.get(subscription);
    let plain = as_it_is.filter(|_| !subscription.contains(['+', '%']));
    plain.or_else(|| cursors.iter().find(|(name, _)| is_it(name)).map(|(_, it)| it)).or(as_it_is)
}

fn floor_of(cursor: &Value) -> Option<u64> {
    offset_after(cursor["markDeletePosition"].as_str()?)
}

fn has_lost_acks(old: &SourceCursor, new: &SourceCursor) -> bool {
    let is_acked = |offset: u64| {
        let after = new.acked.partition_point(|it| it.end <= offset);
        offset < new.floor || new.acked.get(after).is_some_and(|it| it.contains(&offset))
    };
    !old.acked.iter().all(|it| is_acked(it.start) && is_acked(it.end.saturating_sub(1)))
}

impl Look {
    /// `stats` must have been read before `internal`. `earlier` are the cursors of the last look.
    pub fn new(stats: &Value, internal: &Value, own: &str, earlier: &[SourceCursor]) -> Self {
        let count = |list: &Value| list.as_array().map_or(0, Vec::len);
        let mut look = Self {
            own_floor: cursor_of(internal, own).and_then(floor_of),
            backlog: stats["subscriptions"][own]["msgBacklog"].as_u64().unwrap_or(0),
            compacted_entries: internal["compactedLedger"]["entries"].as_u64().unwrap_or(0),
            compacted_ledger: internal["compactedLedger"]["ledgerId"].as_u64(),
            ..Self::default()
        };
        if let Some(expired @ 1..) = stats["subscriptions"][own]["totalMsgExpired"].as_u64() {
            look.warning =
                Some(format!("{expired} entries expired at the source before they were copied"));
        }
        let mut consumers = 0;
        for (name, described) in
            users_subscriptions(stats).filter(|(name, _)| check_label("", name).is_ok())
        {
            consumers += count(&described["consumers"]);
            look.add_cursor(name, described, cursor_of(internal, name), earlier);
        }
        let replicators = stats["replication"].as_object().into_iter().flatten();
        let producers = count(&stats["publishers"])
            + replicators.filter(|(_, it)| it["inboundConnection"].is_string()).count();
        look.objection = look.objection.or(match (producers, look.backlog, consumers) {
            _ if !stats["subscriptions"][own]["msgBacklog"].is_u64() => {
                Some("the import has no subscription there".to_owned())
            }
            (1.., ..) => Some(format!("it has producers at the source, {producers} in all")),
            (_, backlog @ 1.., _) => Some(format!("its backlog at the source is {backlog}")),
            (.., 1..) => Some(format!("it has consumers at the source, {consumers} in all")),
            _ => None,
        });
        look
    }

    fn add_cursor(
        &mut self,
        name: &str,
        described: &Value,
        cursor: Option<&Value>,
        earlier: &[SourceCursor],
    ) {
        let old = earlier.iter().find(|it| &*it.name == name);
        let Some((cursor, floor)) = cursor.and_then(|it| Some((it, floor_of(it)?))) else {
            self.objection = Some(format!("the position of subscription {name:?} cannot be read"));
            self.cursors.extend(old.cloned());
            return;
        };
        let acked = cursor["individuallyDeletedMessages"].as_str().and_then(ranges);
        let total = cursor["totalNonContiguousDeletedMessagesRange"].as_u64().unwrap_or(0);
        if acked.as_ref().is_none_or(|it| (it.len() as u64) < total) {
            self.warning = Some(format!(
                "not all single acks of subscription {name:?} can be read, and their messages will come again"
            ));
        }
        let given: Option<Properties> =
            serde_json::from_value(described["subscriptionProperties"].clone()).ok();
        let properties = given.filter(|it| properties::check(it).is_ok()).unwrap_or_default();
        let mut new = SourceCursor {
            name: name.into(),
            floor,
            acked: acked.unwrap_or_default(),
            is_reset: false,
            properties,
        };
        new.is_reset = old.is_some_and(|old| has_lost_acks(old, &new));
        self.cursors.push(new);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(ledger: u64, entry: u64) -> u64 {
        imported_offset(Position { ledger, entry }).unwrap()
    }

    fn look(floor: &str, acked: &str, earlier: &[SourceCursor]) -> Look {
        let stats = json!({ "subscriptions": {
            "a b": {}, "a+b": {}, "own": { "msgBacklog": 0, "isDurable": false }, "reader": { "isDurable": false }, "__compaction": {},
        }});
        let internal = json!({ "cursors": {
            "a+b": { "markDeletePosition": floor, "individuallyDeletedMessages": acked },
            "a%2Bb": { "markDeletePosition": "-1:-1", "individuallyDeletedMessages": "[]" },
        }});
        Look::new(&stats, &internal, "own", earlier)
    }

    #[test]
    fn a_cursor_is_found_under_its_encoded_name_with_ranges_that_span_ledgers() {
        let Look { cursors, warning, objection, .. } =
            look("7:-1", "[(7:3..7:9], (8:-1..9:20]]", &[]);
        assert_eq!(
            Vec::from_iter(cursors.iter().map(|it| (&*it.name, it.floor))),
            [("a b", at(7, 0)), ("a+b", 0)]
        );
        assert_eq!(cursors[0].acked, [at(7, 4)..at(7, 10), at(8, 0)..at(9, 21)]);
        assert_eq!((warning, objection), (None, None));
    }

    #[test]
    fn text_that_cannot_be_read_is_a_warning_and_a_lost_ack_is_a_reset() {
        let garbled = look("7:1", "{7:3-7:9}", &[]);
        assert!(garbled.cursors[0].acked.is_empty() && garbled.warning.is_some());
        let first = look("7:1", "[(7:3..7:9]]", &[]).cursors;
        for (floor, acked, is_reset) in
            [("7:1", "[(7:2..7:12]]", false), ("7:9", "[]", false), ("7:1", "[]", true)]
        {
            assert_eq!(look(floor, acked, &first).cursors[0].is_reset, is_reset, "{floor} {acked}");
        }
        let unreadable = look("soon", "[]", &first);
        assert_eq!((unreadable.cursors[0].floor, unreadable.objection.is_some()), (at(7, 2), true));
    }
}
