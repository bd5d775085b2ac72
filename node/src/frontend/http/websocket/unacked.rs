//! The messages that a consumer has been sent, and when each is to be handed back. No I/O.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use geminga_proto::MessageId;
use tokio::time::Instant;

const MAX_TRACKED: usize = 50_000;

struct Held {
    /// Until it is nacked.
    is_with_client: bool,
    due: Option<Instant>,
}

pub struct Unacked {
    ack_timeout: Option<Duration>,
    nack_delay: Duration,
    held: HashMap<MessageId, Held>,
    timers: BTreeSet<(Instant, MessageId)>,
    with_client: usize,
}

impl Unacked {
    pub fn new(ack_timeout: Option<Duration>, nack_delay: Duration) -> Self {
        Self {
            ack_timeout,
            nack_delay,
            held: HashMap::new(),
            timers: BTreeSet::new(),
            with_client: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn with_client(&self) -> usize {
        self.with_client
    }

    /// Whether one more message could be given its timer.
    pub fn has_room(&self) -> bool {
        self.timers.len() < MAX_TRACKED / 2
    }

    pub fn on_sent(&mut self, id: MessageId, now: Instant) {
        let due = self.ack_timeout.map(|it| now + it);
        // Only a client in pull mode can have that many, and nothing rests on their count.
        if self.remove(id) || due.is_some() || self.held.len() < MAX_TRACKED {
            self.insert(id, Held { is_with_client: true, due });
        }
    }

    /// Returns false if there is no room for it to wait, so that it must be handed back at once.
    pub fn on_nack(&mut self, id: MessageId, now: Instant) -> bool {
        let can_wait = self.remove(id) || self.held.len() < MAX_TRACKED;
        if can_wait {
            self.insert(id, Held { is_with_client: false, due: Some(now + self.nack_delay) });
        }
        can_wait
    }

    /// Returns whether it was here.
    pub fn remove(&mut self, id: MessageId) -> bool {
        let Some(Held { is_with_client, due }) = self.held.remove(&id) else { return false };
        self.with_client -= usize::from(is_with_client);
        if let Some(due) = due {
            self.timers.remove(&(due, id));
        }
        true
    }

    fn insert(&mut self, id: MessageId, held: Held) {
        self.with_client += usize::from(held.is_with_client);
        self.timers.extend(held.due.map(|due| (due, id)));
        self.held.insert(id, held);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<MessageId> {
        let &(_, id) = self.timers.first().filter(|&&(due, _)| due <= now)?;
        self.remove(id).then_some(id)
    }
}

#[cfg(test)]
mod tests {
    use geminga_proto::Position;

    use super::*;

    fn id(entry: u64) -> MessageId {
        MessageId::new(0, Position { ledger: 1, entry }, 0, 1)
    }

    #[test]
    fn a_message_is_due_once_by_its_last_timer_and_never_after_its_ack() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let mut unacked = Unacked::new(Some(second), 5 * second);
        [1, 2, 3, 3].into_iter().for_each(|entry| unacked.on_sent(id(entry), start));
        assert!(unacked.remove(id(1)) && !unacked.remove(id(1)) && unacked.on_nack(id(2), start));
        assert_eq!((unacked.with_client(), unacked.next_due()), (1, Some(start + second)));
        let mut due =
            |after| Vec::from_iter(std::iter::from_fn(|| unacked.take_due(start + after * second)));
        assert_eq!([due(0), due(4), due(5), due(9)], [vec![], vec![id(3)], vec![id(2)], vec![]]);
        assert_eq!((unacked.with_client(), unacked.len()), (0, 0));
    }

    #[test]
    fn a_client_that_never_acks_or_nacks_anything_stays_within_the_bound() {
        let (mut unacked, now) = (Unacked::new(None, Duration::MAX / (1 << 30)), Instant::now());
        (0..2 * MAX_TRACKED as u64).for_each(|entry| unacked.on_sent(id(entry), now));
        assert!(unacked.has_room() && !unacked.on_nack(id(u64::MAX), now));
        assert_eq!(unacked.len(), MAX_TRACKED);
    }
}
