//! The records that are not stored yet. No I/O.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;

use geminga_proto::build;
use geminga_proto::v1::AuditRecord;
use prost::Message;

use super::{KINDS, Kind, OUTCOMES, Outcome};

const LANE_BYTES: usize = 4 << 20;

/// Each has room of its own, so that a flood of one sort displaces no other.
#[derive(Clone, Copy)]
enum Lane {
    /// Changes and peeks that have succeeded.
    Changes,
    Attachments,
    /// And other failures, which need no right either.
    Refusals,
}

impl Lane {
    /// How much it tells apart in a window: the bytes of all records, and the records of one client.
    fn limits(self) -> (usize, u32) {
        match self {
            Self::Changes | Self::Attachments => (16 << 20, u32::MAX),
            Self::Refusals => (256 << 10, 50),
        }
    }
}

#[derive(Default)]
struct Repeats {
    count: u64,
    last_time: u64,
}

#[derive(Default)]
struct Window {
    /// By *sort*: a record without its time and its port.
    seen: HashMap<AuditRecord, Repeats>,
    bytes: usize,
    /// How many of them each role and host has.
    by_client: HashMap<(String, IpAddr), u32>,
}

#[derive(Default)]
pub struct Queue {
    records: VecDeque<(Lane, AuditRecord)>,
    /// By lane.
    bytes: [usize; 3],
    windows: [Window; 3],
    removed: u64,
    lost_in_window: u64,
    /// Not yet in a record of their own.
    lost: u64,
}

fn weight(record: &AuditRecord) -> usize {
    size_of::<AuditRecord>() + record.encoded_len()
}

impl Queue {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Of all that it has ever held.
    pub fn count(&self) -> u64 {
        self.removed + self.records.len() as u64
    }

    /// The first of its sort is queued at once, and repeats are counted until the window ends. A change or
    /// a peek that succeeds is never a repeat.
    pub fn add(&mut self, kind: Kind, outcome: Outcome, host: IpAddr, record: AuditRecord) {
        let lane = match (outcome, kind) {
            (Outcome::Ok | Outcome::Failed, Kind::Attach) => Lane::Attachments,
            (Outcome::Ok, _) => return self.push(Lane::Changes, record),
            _ => Lane::Refusals,
        };
        let window = &mut self.windows[lane as usize];
        let (max_bytes, max_of_client) = lane.limits();
        let time = record.time;
        let mut sort = record.clone();
        sort.time = 0;
        sort.address = host.to_string();
        if !window.seen.contains_key(&sort) && window.bytes < max_bytes {
            let of_client = window.by_client.entry((sort.role.clone(), host)).or_default();
            if *of_client < max_of_client {
                *of_client += 1;
                window.bytes += weight(&sort);
                window.seen.insert(sort, Repeats { count: 0, last_time: time });
                return self.push(lane, record);
            }
        }
        if !window.seen.contains_key(&sort) {
            // The window is full, so it counts by client alone, and at twice the limit for all together.
            (sort.action, sort.target, sort.detail) = Default::default();
            sort.error = "too many different ones to list".to_owned();
            if !window.seen.contains_key(&sort) {
                match window.bytes < 2 * max_bytes {
                    true => window.bytes += weight(&sort),
                    false => (sort.role, sort.address) = Default::default(),
                }
            }
        }
        let repeats = window.seen.entry(sort).or_default();
        repeats.count += 1;
        repeats.last_time = time;
    }

    fn push(&mut self, lane: Lane, record: AuditRecord) {
        if self.bytes[lane as usize] + weight(&record) > LANE_BYTES {
            self.lost_in_window += record.count;
            return;
        }
        self.bytes[lane as usize] += weight(&record);
        self.records.push_back((lane, record));
    }

    /// Queues the counts of repeats and of losses. Returns how many records the window has lost.
    pub fn end_window(&mut self, now: u64) -> u64 {
        for lane in [Lane::Attachments, Lane::Refusals] {
            let seen = std::mem::take(&mut self.windows[lane as usize]).seen;
            for (mut record, repeats) in seen.into_iter().filter(|(_, it)| it.count > 0) {
                record.count = repeats.count;
                record.time = repeats.last_time;
                self.push(lane, record);
            }
        }
        let lost = std::mem::take(&mut self.lost_in_window);
        self.lost += lost;
        let loss = build!(AuditRecord {
            time: now,
            kind: KINDS[Kind::Loss as usize].to_owned(),
            outcome: OUTCOMES[Outcome::Failed as usize].to_owned(),
            error: "records came faster than they could be stored".to_owned(),
            count: self.lost,
        });
        if self.lost > 0 && self.bytes[Lane::Changes as usize] + weight(&loss) <= LANE_BYTES {
            self.lost = 0;
            self.push(Lane::Changes, loss);
        }
        lost
    }

    pub fn oldest(&self, most: usize) -> Vec<AuditRecord> {
        self.records.iter().take(most).map(|(_, record)| record.clone()).collect()
    }

    pub fn remove_oldest(&mut self) {
        if let Some((lane, record)) = self.records.pop_front() {
            self.bytes[lane as usize] -= weight(&record);
            self.removed += 1;
        }
        if self.records.is_empty() {
            self.records.shrink_to(16);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(queue: &mut Queue, kind: Kind, outcome: Outcome, host: u32, target: impl ToString) {
        let host = IpAddr::from(host.to_be_bytes());
        let record = build!(AuditRecord {
            time: queue.count(),
            kind: KINDS[kind as usize].to_owned(),
            target: target.to_string(),
            address: format!("{host}:{}", queue.count()),
            count: 1,
        });
        queue.add(kind, outcome, host, record);
    }

    fn drain(queue: &mut Queue) -> Vec<AuditRecord> {
        let records = queue.oldest(usize::MAX);
        records.iter().for_each(|_| queue.remove_oldest());
        records
    }

    #[test]
    fn repeats_are_counted_but_each_change_stands_alone() {
        let mut queue = Queue::default();
        for _ in 0..3 {
            add(&mut queue, Kind::Attach, Outcome::Ok, 1, "attached");
            add(&mut queue, Kind::Change, Outcome::Ok, 1, "changed");
        }
        add(&mut queue, Kind::Attach, Outcome::Ok, 2, "attached");
        queue.end_window(0);
        add(&mut queue, Kind::Attach, Outcome::Ok, 1, "attached");
        let seen = drain(&mut queue)
            .into_iter()
            .map(|it| format!("{} {} {}", it.count, it.target, it.address));
        assert_eq!(
            Vec::from_iter(seen),
            [
                "1 attached 0.0.0.1:0",
                "1 changed 0.0.0.1:1",
                "1 changed 0.0.0.1:2",
                "1 changed 0.0.0.1:3",
                "1 attached 0.0.0.2:4",
                "2 attached 0.0.0.1",
                "1 attached 0.0.0.1:6",
            ]
        );
    }

    #[test]
    fn a_flood_of_refusals_or_failures_makes_few_records_that_count_them_all() {
        for (outcome, hosts, most) in
            [(Outcome::Refused, 1, 51), (Outcome::Failed, 1, 51), (Outcome::Refused, 25_000, 2000)]
        {
            let mut queue = Queue::default();
            (0..50_000)
                .for_each(|number| add(&mut queue, Kind::Change, outcome, number % hosts, number));
            assert_eq!((queue.end_window(0), queue.bytes[Lane::Changes as usize]), (0, 0));
            let records = drain(&mut queue);
            assert!((51..=most).contains(&records.len()), "{}", records.len());
            assert_eq!(records.iter().map(|it| it.count).sum::<u64>(), 50_000);
        }
    }

    #[test]
    fn what_finds_no_room_is_counted_and_displaces_no_change() {
        let mut queue = Queue::default();
        (0..50_000).for_each(|number| add(&mut queue, Kind::Attach, Outcome::Ok, 1, number));
        let kept = queue.count();
        add(&mut queue, Kind::Change, Outcome::Ok, 1, "changed");
        assert_eq!((queue.end_window(0), queue.end_window(0)), (50_000 - kept, 0));
        let [change, loss] = &drain(&mut queue)[kept as usize..] else { panic!() };
        assert_eq!((&*change.target, &*loss.kind, loss.count), ("changed", "loss", 50_000 - kept));
        assert!(loss.count > 0 && queue.bytes == [0; 3]);
    }
}
