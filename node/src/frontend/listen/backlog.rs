//! Estimates what HTTP/2 buffers for a connection's calls, which hyper does not tell: the bytes
//! read from the socket that no call has taken, while some call has stopped taking them.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures::task::AtomicWaker;
use geminga_proto::transport::{CLIENT_STREAM_WINDOW, CONNECTION_WINDOW};
use parking_lot::Mutex;

use crate::quota::{Account, Charge};

/// A smaller read that no call is behind on is a ping or the like, which no call will take.
const CHATTER_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Backlog(Arc<Mutex<Untaken>>);

struct Untaken {
    charge: Charge,
    calls_behind: usize,
}

impl Backlog {
    pub fn new(account: &Account) -> Self {
        Self(Arc::new(Mutex::new(Untaken { charge: account.charge(0), calls_behind: 0 })))
    }

    pub fn on_read(&self, bytes: usize) {
        let Untaken { charge, calls_behind } = &mut *self.0.lock();
        if *calls_behind > 0 || bytes >= CHATTER_BYTES {
            charge.set((charge.bytes() + bytes).min(CONNECTION_WINDOW as usize));
        }
    }

    pub fn reader(&self) -> Reader {
        let call = Arc::new(Call {
            backlog: self.clone(),
            state: Mutex::new(State::CaughtUp),
            task: AtomicWaker::new(),
        });
        call.advance(|_| State::Behind);
        Reader { waker: call.clone().into(), call }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    CaughtUp,
    Polling,
    Behind,
    Ended,
}

/// It stands in for the task's waker, to learn of bytes that come for a call that does not look.
struct Call {
    backlog: Backlog,
    state: Mutex<State>,
    task: AtomicWaker,
}

impl Call {
    fn advance(&self, next: impl FnOnce(State) -> State) {
        let mut state = self.state.lock();
        let before = *state;
        if before != State::Ended {
            *state = next(before);
        }
        match [before, *state].map(|it| matches!(it, State::Polling | State::Behind)) {
            [false, true] => self.backlog.0.lock().calls_behind += 1,
            [true, false] => {
                let Untaken { charge, calls_behind } = &mut *self.backlog.0.lock();
                *calls_behind -= 1;
                // This also forgets the headers and framing that were read.
                charge.set(charge.bytes().min(*calls_behind * CLIENT_STREAM_WINDOW as usize));
            }
            _ => {}
        }
    }
}

impl Wake for Call {
    fn wake(self: Arc<Self>) {
        self.advance(|_| State::Behind);
        self.task.wake();
    }
}

/// One call's view of the backlog.
pub struct Reader {
    call: Arc<Call>,
    waker: Waker,
}

impl Reader {
    pub fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<Option<T>>,
    ) -> Poll<Option<T>> {
        self.call.task.register(cx.waker());
        self.call.advance(|_| State::Polling);
        let polled = poll(&mut Context::from_waker(&self.waker));
        self.call.advance(|state| match polled {
            Poll::Pending if state == State::Polling => State::CaughtUp,
            Poll::Ready(None) => State::Ended,
            _ => State::Behind,
        });
        polled
    }

    pub fn on_taken(&self, bytes: usize) {
        let charge = &mut self.call.backlog.0.lock().charge;
        charge.set(charge.bytes().saturating_sub(bytes));
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.call.advance(|_| State::Ended);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::Budget;

    #[test]
    fn bytes_count_until_their_call_catches_up_even_if_another_does() {
        let budget = Budget::new(usize::MAX);
        let backlog = Backlog::new(&budget.open_account(([127, 0, 0, 1], 1).into()));
        let find_nothing = |reader: &Reader| {
            _ = reader
                .poll(&mut Context::from_waker(Waker::noop()), |_| Poll::<Option<()>>::Pending);
        };
        let (eager, busy) = (backlog.reader(), backlog.reader());
        [&eager, &busy].into_iter().for_each(find_nothing);
        backlog.on_read(17);
        assert_eq!(budget.used(), 0);

        backlog.on_read(9000);
        [&eager, &busy].into_iter().for_each(|reader| reader.waker.wake_by_ref());
        eager.on_taken(2000);
        find_nothing(&eager);
        assert_eq!(budget.used(), 7000);
        drop(busy);
        assert_eq!(budget.used(), 0);
    }
}
