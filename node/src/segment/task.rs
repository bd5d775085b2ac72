//! A segment's task: it loads the segment and serves it, and does so again if a client arrives
//! while the segment is being closed as idle.

use std::sync::Arc;

use geminga_proto::{Error, Result};
use tokio::sync::{SetOnce, mpsc};

use super::closing::Closing;
use super::{Job, Segment, SegmentHandle};
use crate::broker::{Broker, SegmentKey};

pub struct Request {
    pub job: Job,
    /// A use keeps the segment from being idle, and reloads it. Other requests only look.
    pub is_use: bool,
}

pub struct Inbox {
    /// Not bounded itself, so that a dropped client can always say so. Each sender bounds its own
    /// requests in flight.
    queue: mpsc::UnboundedReceiver<Request>,
    put_back: Option<Request>,
}

impl Inbox {
    /// Cancel-safe.
    pub async fn next(&mut self) -> Option<Request> {
        match self.put_back.take() {
            None => self.queue.recv().await,
            request => request,
        }
    }

    pub fn try_next(&mut self) -> Option<Request> {
        self.queue.try_recv().ok()
    }

    /// Drops requests until one is a use. Returns false once no handle is left that could make one.
    async fn wait_for_use(&mut self) -> bool {
        while let Some(request) = self.next().await {
            if request.is_use {
                self.put_back = Some(request);
                return true;
            }
        }
        false
    }
}

/// While it serves, the task holds a handle of its own, since the broker's is weak.
pub async fn run(mut own: SegmentHandle, queue: mpsc::UnboundedReceiver<Request>) {
    let weak = own.downgrade();
    let mut inbox = Inbox { queue, put_back: None };
    // Dropped by a panic too, and before the inbox, so that those who wait there learn the cause.
    let mut end = End {
        broker: own.broker.clone(),
        key: own.key.clone(),
        fate: own.fate.clone(),
        cause: Error::unavailable("the segment's task failed"),
    };
    loop {
        let closing = match serve(&end.broker, &end.key, &mut inbox).await {
            Ok(closing) => closing,
            Err(error) => {
                match end.broker.catalog.is_gone(&end.key) {
                    true => tracing::debug!("deleted"),
                    false => tracing::warn!(%error, "not serving"),
                }
                return end.cause = error;
            }
        };
        tracing::info!(idle = closing.is_idle, "closed");
        if !closing.is_idle {
            end.cause = Error::unavailable("it was unloaded");
            drop(end);
            return drop(closing.reply.send(Ok(true)));
        }
        drop(own);
        _ = closing.reply.send(Ok(true));
        match inbox.wait_for_use().await.then(|| weak.upgrade(&end.broker)).flatten() {
            Some(handle) => own = handle,
            None => return end.cause = Error::unavailable("it was closed as idle"),
        }
    }
}

async fn serve(broker: &Arc<Broker>, key: &SegmentKey, inbox: &mut Inbox) -> Result<Closing> {
    let expired = || Error::unavailable("the owner's session has expired");
    let mut sessions = broker.session.current();
    let session = sessions.borrow_and_update().ok_or_else(expired)?;
    let serve = async {
        // Boxed, so that a loaded segment does not keep the load's memory.
        let mut segment = Box::pin(Segment::load(broker.clone(), key.clone(), session)).await?;
        // Any other kind would tell producers that entries in flight were refused.
        segment.run(inbox).await.map_err(|error| Error::unavailable(error.to_string()))
    };
    tokio::select! {
        outcome = serve => outcome,
        // Only a courtesy to clients. Fences and conditions are what stop a deposed owner.
        _ = sessions.changed() => Err(expired()),
        error = broker.isolation() => Err(error),
    }
}

struct End {
    broker: Arc<Broker>,
    key: Arc<SegmentKey>,
    fate: Arc<SetOnce<Error>>,
    cause: Error,
}

impl Drop for End {
    fn drop(&mut self) {
        self.broker.forget_segment(&self.key, |known| Arc::ptr_eq(&known.fate, &self.fate));
        _ = self.fate.set(self.cause.clone().context(self.key.name()));
    }
}
