//! Where a request's reply goes.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{Refusal, Reply};

/// Takes the replies to many requests, with no allocation for each.
pub trait Listener: Send + Sync {
    /// It is called on the bookie's thread too, and must not block.
    fn hear(&self, tag: usize, reply: Reply);
}

/// If it is dropped, a listener hears [`Refusal::Unreachable`], and a caller's channel closes.
pub struct ReplyTo(Option<Addressee>);

enum Addressee {
    Caller(oneshot::Sender<Reply>),
    Listener(Arc<dyn Listener>, usize),
}

impl ReplyTo {
    pub fn caller() -> (Self, oneshot::Receiver<Reply>) {
        let (sender, reply) = oneshot::channel();
        (Self(Some(Addressee::Caller(sender))), reply)
    }

    pub fn listener(listener: Arc<dyn Listener>, tag: usize) -> Self {
        Self(Some(Addressee::Listener(listener, tag)))
    }

    pub fn send(mut self, reply: Reply) {
        match self.0.take() {
            Some(Addressee::Caller(sender)) => _ = sender.send(reply),
            Some(Addressee::Listener(listener, tag)) => listener.hear(tag, reply),
            None => {}
        }
    }
}

impl Drop for ReplyTo {
    fn drop(&mut self) {
        if let Some(Addressee::Listener(listener, tag)) = self.0.take() {
            listener.hear(tag, Err(Refusal::Unreachable));
        }
    }
}
