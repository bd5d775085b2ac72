//! Collects the bookies' replies for an open ledger, and wakes its writer only when they change
//! something: once for a quorum, rather than once for each copy.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use crate::bookie::{Listener, Refusal, Reply, ReplyTo};
use crate::ledger::{Quorums, Writer};

pub struct Answers(Arc<Mutex<Heard>>);

struct Heard {
    /// By place in the ensemble.
    members: Vec<Member>,
    ack_quorum: usize,
    /// As the writer last saw it.
    confirmed: u64,
    waker: Option<Waker>,
    wants_next_reply: bool,
}

#[derive(Clone, Default)]
struct Member {
    stored: u64,
    /// Until the writer has taken it.
    refusal: Option<Refusal>,
}

impl Answers {
    pub fn new(Quorums { copies, ack, .. }: Quorums) -> Self {
        let members = vec![Member::default(); copies];
        let heard =
            Heard { members, ack_quorum: ack, confirmed: 0, waker: None, wants_next_reply: false };
        Self(Arc::new(Mutex::new(heard)))
    }

    pub fn of(&self, member: usize) -> ReplyTo {
        ReplyTo::listener(self.0.clone(), member)
    }

    pub fn wake_at_next_reply(&self) {
        self.0.lock().wants_next_reply = true;
    }

    /// Tells the writer all that has been heard, and returns the members that have newly refused.
    pub fn pass_to(&self, writer: &mut Writer, waker: &Waker) -> Vec<usize> {
        let heard = &mut *self.0.lock();
        let mut refusers = Vec::new();
        for (index, member) in heard.members.iter_mut().enumerate() {
            writer.on_reply(index, Ok(member.stored));
            if let Some(refusal) = member.refusal.take() {
                writer.on_reply(index, Err(refusal));
                refusers.push(index);
            }
        }
        heard.confirmed = writer.confirmed();
        if !heard.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            heard.waker = Some(waker.clone());
        }
        refusers
    }
}

impl Listener for Mutex<Heard> {
    fn hear(&self, member: usize, reply: Reply) {
        let mut heard = self.lock();
        let member = &mut heard.members[member];
        // A member's first reply is news, since a ledger is closed once a full disk holds any of it.
        let is_first = member.stored == 0;
        match reply {
            Ok(length) => member.stored = member.stored.max(length),
            // No later refusal may hide a fence.
            Err(_) if member.refusal == Some(Refusal::Fenced) => {}
            Err(refusal) => member.refusal = Some(refusal),
        }
        let ahead = heard.members.iter().filter(|it| it.stored > heard.confirmed).count();
        let is_awaited = std::mem::take(&mut heard.wants_next_reply);
        let is_news = reply.is_err() || is_awaited || is_first || ahead >= heard.ack_quorum;
        let waker = heard.waker.take_if(|_| is_news);
        drop(heard);
        waker.into_iter().for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    struct Ledger(Answers, Writer, Arc<Wakes>);

    impl Ledger {
        fn with_entries(count: u64) -> Self {
            let quorums = Quorums::new(3, 2);
            let mut ledger = Self(Answers::new(quorums), Writer::new(quorums), Arc::default());
            ledger.1.send(count);
            ledger.poll();
            ledger
        }

        fn poll(&mut self) -> Vec<usize> {
            self.0.pass_to(&mut self.1, &self.2.clone().into())
        }

        fn was_woken(&self) -> bool {
            self.2.0.swap(0, Ordering::Relaxed) > 0
        }
    }

    #[test]
    fn after_each_members_first_reply_only_a_quorum_wakes_the_writer_but_all_count() {
        let mut ledger = Ledger::with_entries(5);
        let mut reply = |member, length| {
            ledger.0.of(member).send(Ok(length));
            let was_woken = ledger.was_woken();
            ledger.poll();
            (was_woken, ledger.1.confirmed())
        };
        assert_eq!([2, 0, 1].map(|it| reply(it, 1)), [(true, 0), (true, 1), (true, 1)]);
        assert_eq!([2, 0, 1].map(|it| reply(it, 5)), [(false, 1), (true, 5), (false, 5)]);
        assert!((0..3).all(|member| ledger.1.is_complete(member)));
    }

    #[test]
    fn a_request_that_is_dropped_counts_as_unanswered_and_hides_no_fence() {
        let mut ledger = Ledger::with_entries(2);
        drop(ledger.0.of(0));
        assert!(ledger.was_woken());
        assert_eq!((ledger.poll(), ledger.1.is_fenced()), (vec![0], false));

        ledger.0.of(1).send(Err(Refusal::Fenced));
        drop(ledger.0.of(1));
        assert_eq!((ledger.poll(), ledger.1.is_fenced()), (vec![1], true));
        assert!(ledger.poll().is_empty());
    }
}
