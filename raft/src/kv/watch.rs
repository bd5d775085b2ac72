//! Notice of changes, from the local replica.

use std::sync::Arc;

use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The key was put, touched or deleted.
    Changed(Arc<str>),
    /// Any key may have changed: the watcher fell behind, or a snapshot was installed.
    Missed,
}

/// Reports every change under a prefix from its creation on. Create it first, then read.
#[derive(Debug)]
pub struct Watch {
    prefix: String,
    events: Receiver<Event>,
}

impl Watch {
    pub(crate) fn new(prefix: String, events: Receiver<Event>) -> Self {
        Self { prefix, events }
    }

    /// The next event, if there is one already.
    pub fn try_next(&mut self) -> Option<Event> {
        loop {
            match self.events.try_recv() {
                Ok(Event::Changed(key)) if !key.starts_with(&self.prefix) => {}
                Ok(event) => return Some(event),
                Err(TryRecvError::Lagged(_)) => return Some(Event::Missed),
                Err(TryRecvError::Empty | TryRecvError::Closed) => return None,
            }
        }
    }

    /// Waits for the next event. Cancel-safe.
    pub async fn next(&mut self) -> Event {
        loop {
            match self.events.recv().await {
                Ok(Event::Changed(key)) if !key.starts_with(&self.prefix) => {}
                Ok(event) => return event,
                Err(RecvError::Lagged(_)) => return Event::Missed,
                Err(RecvError::Closed) => std::future::pending().await,
            }
        }
    }
}
