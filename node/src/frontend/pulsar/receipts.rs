//! Holds back the receipts of a classic producer's early chunks until their message is whole.
//!
//! A client lets go of each chunk at its receipt. If the segment were then sealed, its successor
//! would get the end of the message without the start.

use std::collections::BTreeSet;
use std::time::Duration;

use geminga_proto::entry::Chunk;
use geminga_proto::pulsar::Frame;
use tokio::time::Instant;

/// A client may give a message up half way, or wait for receipts before it sends the rest.
const LONGEST_HOLD: Duration = Duration::from_secs(10);
const MAX_HELD: usize = 1 << 16;

#[derive(Default)]
pub struct Receipts {
    frames: Vec<Frame>,
    /// How many of them come before any message that is not whole.
    ready: usize,
    /// The messages that the rest wait for.
    awaited: BTreeSet<u64>,
    deadline: Option<Instant>,
    /// How many have been taken in all.
    pub released: u64,
}

impl Receipts {
    pub fn push(&mut self, frame: Frame, chunk: Option<Chunk>) {
        self.frames.push(frame);
        match chunk {
            Some(chunk) if chunk.is_last() => _ = self.awaited.remove(&chunk.message),
            Some(chunk) => {
                self.awaited.insert(chunk.message);
                self.deadline.get_or_insert_with(|| Instant::now() + LONGEST_HOLD);
            }
            None => {}
        }
        if self.awaited.is_empty() || self.frames.len() - self.ready > MAX_HELD {
            self.release_all();
        }
    }

    pub fn take_ready(&mut self) -> Vec<Frame> {
        self.released += self.ready as u64;
        self.frames.drain(..std::mem::take(&mut self.ready)).collect()
    }

    pub fn take_all(&mut self) -> Vec<Frame> {
        self.release_all();
        self.take_ready()
    }

    fn release_all(&mut self) {
        (self.ready, self.deadline) = (self.frames.len(), None);
        self.awaited.clear();
    }

    /// Returns once those that are held have waited for long enough.
    pub async fn overdue(&self) {
        match self.deadline {
            Some(deadline) => tokio::time::sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use geminga_proto::entry::{Compression, Entry, Message, Origin, Split};
    use geminga_proto::pulsar::{Command, Nothing};

    use super::*;

    #[test]
    fn only_receipts_from_the_start_of_an_unfinished_message_on_are_held() {
        let mut receipts = Receipts::default();
        let mut push = |message, index| {
            let mut split = Split::new(&Message::new(vec![1; 80]), Compression::None, 40).unwrap();
            split.stamp(Origin { producer_name: "p", publish_time: 1 }, message);
            let chunk = Entry::parse(split.chunk(index)).unwrap().chunk();
            receipts.push(Command::Ping(Nothing {}).into(), chunk);
        };
        for (message, index) in [(0, 0), (0, 1), (1, 0), (2, 0), (1, 1)] {
            push(message, index);
        }
        assert_eq!((receipts.take_ready().len(), receipts.take_ready().len()), (2, 0));
        assert_eq!((receipts.take_all().len(), receipts.released), (3, 5));
    }
}
