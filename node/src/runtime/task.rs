//! A segment's task: it loads the segment and serves it, and does so again if a client arrives
//! while the segment is being closed as idle.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};

use geminga_proto::{Error, Result};
use tokio::sync::{SetOnce, mpsc};

use super::driver::{Closed, Driver};
use super::handle::Message;
use super::{Answered, Runtime, SegmentHandle};
use crate::model::SegmentKey;
use crate::segment::Answer;

const MESSAGES_PER_TURN: usize = 256;

pub struct Inbox {
    /// Not bounded itself, so that a dropped client can always say so. Each sender bounds its own
    /// requests in flight. Boxed, as the queue always keeps room for dozens.
    queue: mpsc::UnboundedReceiver<Box<Message>>,
    /// Those that come after a close stay here.
    pub taken: VecDeque<Message>,
}

impl Inbox {
    /// Takes a turn's worth of messages. Returns whether there are any.
    pub fn poll_take(&mut self, cx: &mut Context<'_>) -> bool {
        if self.taken.is_empty()
            && let Poll::Ready(Some(first)) = self.queue.poll_recv(cx)
        {
            let rest = std::iter::from_fn(|| self.queue.try_recv().ok());
            let turn = [first].into_iter().chain(rest).take(MESSAGES_PER_TURN);
            self.taken.extend(turn.map(|message| *message));
        }
        !self.taken.is_empty()
    }

    /// Drops messages until one is a use. Returns false once no handle is left that could make one.
    async fn wait_for_use(&mut self) -> bool {
        loop {
            while self.taken.pop_front_if(|message| !message.is_use()).is_some() {}
            if !self.taken.is_empty() {
                return true;
            }
            let Some(next) = self.queue.recv().await else { return false };
            self.taken.push_back(*next);
        }
    }
}

/// While it serves, the task holds a handle of its own, since the runtime's is weak.
pub async fn run(mut own: SegmentHandle, queue: mpsc::UnboundedReceiver<Box<Message>>) {
    let weak = own.downgrade();
    let mut inbox = Inbox { queue, taken: VecDeque::new() };
    // Dropped by a panic too, and before the inbox, so that those who wait there learn the cause.
    let mut end = End {
        runtime: own.runtime.clone(),
        key: own.key.clone(),
        number: own.number,
        told: own.end.clone(),
        cause: Error::unavailable("the segment's task failed"),
    };
    loop {
        let Closed { is_idle, waiter } = match serve(&own, &mut inbox).await {
            Ok(closed) => closed,
            Err(error) => {
                match end.runtime.catalog.is_gone(&end.key) {
                    true => tracing::debug!("deleted"),
                    false => tracing::warn!(%error, "not serving"),
                }
                return end.cause = error;
            }
        };
        tracing::info!(idle = is_idle, "closed");
        let answered = Ok(Answered { answer: Answer::Whether(true), _charge: None });
        if !is_idle {
            end.cause = Error::unavailable("it was unloaded");
            // Whoever hears of the close then finds no trace of this task.
            end.runtime.forget_segment(&end.key, end.number);
            return drop(waiter.reply.send(answered));
        }
        drop(own);
        _ = waiter.reply.send(answered);
        match inbox.wait_for_use().await.then(|| weak.upgrade(&end.runtime)).flatten() {
            Some(handle) => own = handle,
            None => return end.cause = Error::unavailable("it was closed as idle"),
        }
    }
}

async fn serve(handle: &SegmentHandle, inbox: &mut Inbox) -> Result<Closed> {
    let expired = || Error::unavailable("the owner's session has expired");
    let mut sessions = handle.runtime.session.current();
    let session = sessions.borrow_and_update().ok_or_else(expired)?;
    let serve = async {
        // Boxed, so that a loaded segment does not keep the load's memory.
        let mut driver = Box::pin(Driver::load(handle, session)).await?;
        // Any other kind would tell producers that entries in flight were refused.
        driver.run(inbox).await.map_err(|error| Error::unavailable(error.to_string()))
    };
    tokio::select! {
        outcome = serve => outcome,
        // Only a courtesy to clients. Fences and conditions are what stop a deposed owner.
        _ = sessions.changed() => Err(expired()),
        error = handle.runtime.contact.isolation() => Err(error),
    }
}

struct End {
    runtime: Arc<Runtime>,
    key: Arc<SegmentKey>,
    number: u64,
    told: Arc<SetOnce<Error>>,
    cause: Error,
}

impl Drop for End {
    fn drop(&mut self) {
        self.runtime.forget_segment(&self.key, self.number);
        _ = self.told.set(self.cause.clone().context(self.key.name()));
    }
}
