//! Puts chunked messages together again. No I/O.

use std::time::Duration;

use geminga_proto::entry::{Entry, Joining, MAX_WHOLE_MESSAGE_BYTES};
use geminga_proto::v1::consume_response::Entry as Delivered;
use geminga_proto::{Error, ErrorKind, Position};
use indexmap::IndexMap;
use tokio::time::Instant;

use crate::ChunkProgress;

/// How many dropped messages are remembered. A stray chunk of an older one only causes another
/// redelivery.
const MAX_DROPPED: usize = 1024;

#[derive(Clone, Copy)]
pub struct Limits {
    /// 0 is no limit.
    pub max_pending: usize,
    pub auto_ack_oldest: bool,
    pub expiry: Duration,
    pub max_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_pending: 10,
            auto_ack_oldest: false,
            expiry: Duration::from_secs(60),
            max_bytes: MAX_WHOLE_MESSAGE_BYTES,
        }
    }
}

/// What the consumer's task is to do.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// A whole message, as one entry.
    Deliver(Delivered),
    Ack(Position),
    Redeliver(Position),
    /// The message cannot be received, and stays unacked.
    Refuse(Error),
}

struct Pending {
    joining: Joining,
    /// The positions that its chunks came under, without repeats.
    positions: Vec<Position>,
    heard_at: Instant,
}

pub struct Assembly {
    limits: Limits,
    /// The incomplete messages, oldest first, by the `message` of their chunks.
    pending: IndexMap<u64, Pending>,
    /// Messages whose remaining chunks are passed over, and whether those are to be acked.
    dropped: IndexMap<u64, bool>,
    progress: ChunkProgress,
}

pub fn too_large(size: usize, limit: usize) -> Error {
    Error::new(
        ErrorKind::MessageTooLarge,
        format!(
            "a message of {size} bytes is over the consumer's limit of {limit} (max_assembled_bytes)"
        ),
    )
}

impl Assembly {
    pub fn new(limits: Limits, progress: ChunkProgress) -> Self {
        Self { limits, pending: IndexMap::new(), dropped: IndexMap::new(), progress }
    }

    /// On a new attachment, every message starts from its first chunk.
    pub fn clear(&mut self) {
        self.pending.clear();
        self.dropped.clear();
        self.progress.set(0, 0);
    }

    pub fn on_chunk(&mut self, delivered: Delivered, now: Instant) -> Vec<Outcome> {
        let position = Position::from(delivered.position.unwrap_or_default());
        let refuse =
            |error: Error| Outcome::Refuse(error.context(format_args!("entry {position}")));
        let (entry, chunk) =
            match Entry::parse(delivered.data.clone()).map(|entry| (entry.chunk(), entry)) {
                Ok((Some(chunk), entry)) => (entry, chunk),
                Ok((None, _)) => return vec![Outcome::Deliver(delivered)],
                Err(error) => return vec![refuse(error)],
            };
        let key = chunk.message;
        let mut outcomes = Vec::new();
        if chunk.index == 0 {
            self.pending.shift_remove(&key);
            self.dropped.shift_remove(&key);
            let size = entry.plain_size().max(chunk.total_size as usize);
            let started = if size > self.limits.max_bytes {
                Err(too_large(size, self.limits.max_bytes))
            } else {
                Joining::new(&entry)
            };
            match started {
                Ok(joining) => {
                    self.make_room(chunk.total_size as usize, &mut outcomes);
                    self.pending
                        .insert(key, Pending { joining, positions: Vec::new(), heard_at: now });
                }
                Err(error) => {
                    self.pass_over(key, false);
                    return vec![refuse(error)];
                }
            }
        }
        let due = self.pending.get(&key).map(|pending| pending.joining.tally().chunks);
        match self.pending.get_mut(&key) {
            // It repeats a chunk that has come already.
            Some(_) if Some(chunk.index) < due => {}
            Some(pending) if Some(chunk.index) == due => {
                pending.heard_at = now;
                if pending.positions.last() != Some(&position) {
                    pending.positions.push(position);
                }
                let pushed = pending.joining.push(&entry);
                self.progress.set(pending.joining.tally().size, chunk.total_size.into());
                if let Err(error) = pushed {
                    self.pending.shift_remove(&key);
                    self.pass_over(key, false);
                    outcomes.push(refuse(error));
                } else if chunk.is_last()
                    && let Some(whole) = self.pending.shift_remove(&key)
                {
                    outcomes.push(Outcome::Deliver(Delivered {
                        data: whole.joining.finish(),
                        ..delivered
                    }));
                }
            }
            // A chunk is missing.
            _ => match self.dropped.get(&key) {
                Some(true) => outcomes.push(Outcome::Ack(position)),
                Some(false) => {}
                None => {
                    self.pending.shift_remove(&key);
                    self.pass_over(key, false);
                    outcomes.push(Outcome::Redeliver(position));
                }
            },
        }
        if chunk.is_last() {
            self.dropped.shift_remove(&key);
        }
        outcomes
    }

    fn make_room(&mut self, size: usize, outcomes: &mut Vec<Outcome>) {
        let Limits { max_pending, max_bytes, auto_ack_oldest, .. } = self.limits;
        let claimed = |pending: &Pending| pending.joining.tally().total_size as usize;
        while !self.pending.is_empty()
            && ((max_pending > 0 && self.pending.len() >= max_pending)
                || self.pending.values().map(claimed).sum::<usize>() + size > max_bytes)
        {
            self.evict(0, auto_ack_oldest, outcomes);
        }
    }

    fn evict(&mut self, index: usize, ack: bool, outcomes: &mut Vec<Outcome>) {
        if let Some((key, Pending { positions, .. })) = self.pending.shift_remove_index(index) {
            self.pass_over(key, ack);
            outcomes.extend(positions.into_iter().map(if ack {
                Outcome::Ack
            } else {
                Outcome::Redeliver
            }));
        }
    }

    fn pass_over(&mut self, key: u64, ack: bool) {
        if self.dropped.len() >= MAX_DROPPED {
            self.dropped.shift_remove_index(0);
        }
        self.dropped.insert(key, ack);
        self.progress.set(0, 0);
    }

    /// The broker was not allowed to send until now, so its silence does not count.
    pub fn excuse_silence(&mut self, now: Instant) {
        self.pending.values_mut().for_each(|pending| pending.heard_at = now);
    }

    pub fn held_bytes(&self) -> usize {
        self.pending.values().map(|pending| pending.joining.tally().size as usize).sum()
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.pending.values().map(|pending| pending.heard_at).min()?.checked_add(self.limits.expiry)
    }

    /// An expired message is asked for again, never acked.
    pub fn expire(&mut self, now: Instant) -> Vec<Outcome> {
        let expiry = self.limits.expiry;
        let mut outcomes = Vec::new();
        while let Some(index) =
            self.pending.values().position(|pending| now - pending.heard_at >= expiry)
        {
            self.evict(index, false, &mut outcomes);
        }
        outcomes
    }
}

#[cfg(test)]
mod tests {
    use geminga_proto::entry::{Compression, Message, Origin, Split};

    use super::*;

    /// Chunk `index` of 3, of a message of 30 bytes.
    fn chunk(message: u64, index: u32) -> Delivered {
        let mut split =
            Split::new(&Message::new(vec![message as u8; 30]), Compression::None, 10).unwrap();
        split.stamp(Origin { producer_name: "p", publish_time: 0 }, message);
        Delivered {
            position: Some(at(message).into()),
            data: split.chunk(index),
            ..Default::default()
        }
    }

    fn at(entry: u64) -> Position {
        Position { ledger: 1, entry }
    }

    fn feed(assembly: &mut Assembly, chunks: &[(u64, u32)]) -> Vec<String> {
        let outcomes = chunks
            .iter()
            .flat_map(|&(message, index)| assembly.on_chunk(chunk(message, index), Instant::now()));
        let show = |outcome| match outcome {
            Outcome::Deliver(whole) => {
                let payload = Entry::parse(whole.data).unwrap().plain_payload().unwrap();
                assert_eq!(payload, vec![payload[0]; 30]);
                format!("deliver {}", payload[0])
            }
            Outcome::Ack(position) => format!("ack {}", position.entry),
            Outcome::Redeliver(position) => format!("redeliver {}", position.entry),
            Outcome::Refuse(error) => format!("{:?}", error.kind()),
        };
        outcomes.map(show).collect()
    }

    fn with(limits: Limits) -> Assembly {
        Assembly::new(limits, ChunkProgress::default())
    }

    #[test]
    fn interleaved_repeated_and_restarted_messages_are_merged_and_leave_nothing() {
        let mut assembly = with(Limits { max_pending: 0, ..Limits::default() });
        let chunks = [(1, 0), (2, 0), (1, 1), (1, 1), (2, 1), (2, 0), (1, 2), (2, 1), (2, 2)];
        assert_eq!(feed(&mut assembly, &chunks), ["deliver 1", "deliver 2"]);
        assert!(assembly.pending.is_empty() && assembly.dropped.is_empty());
    }

    #[test]
    fn a_message_whose_start_was_missed_is_asked_for_once() {
        assert_eq!(
            feed(&mut with(Limits::default()), &[(1, 1), (1, 2), (2, 0), (2, 2)]),
            ["redeliver 1", "redeliver 2"]
        );
    }

    #[test]
    fn the_byte_bound_evicts_the_oldest_and_refuses_what_can_never_fit() {
        let chunks = [(1, 0), (2, 0), (3, 0), (1, 1), (1, 2), (2, 1), (2, 2)];
        assert_eq!(
            feed(&mut with(Limits { max_bytes: 89, ..Limits::default() }), &chunks),
            ["redeliver 1", "deliver 2"]
        );
        assert_eq!(
            feed(
                &mut with(Limits { max_bytes: 29, ..Limits::default() }),
                &[(1, 0), (1, 1), (1, 2)]
            ),
            ["MessageTooLarge"]
        );
    }

    #[test]
    fn an_expired_message_is_asked_for_again_even_with_auto_ack() {
        let mut assembly = with(Limits { auto_ack_oldest: true, ..Limits::default() });
        feed(&mut assembly, &[(1, 0)]);
        let due = assembly.next_expiry().unwrap();
        assert_eq!(assembly.expire(due - Duration::from_millis(1)), []);
        assert_eq!(assembly.expire(due), [Outcome::Redeliver(at(1))]);
        assert!(assembly.pending.is_empty());
    }
}
