//! Which connection holds each Exclusive subscription.
//!
//! A client whose connection has died comes back long before the keep-alive notices, and the Go client
//! gives up for good if it is then refused. So the holder is pinged first, and dropped if it is silent.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use geminga_proto::Error;
use geminga_proto::pulsar::{Command, Nothing};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::client::Client;
use crate::model::SegmentKey;

const ANSWER_TIME: Duration = Duration::from_secs(5);

pub type Subscription = (SegmentKey, Arc<str>);

#[derive(Default)]
pub struct Liveness {
    pub heard: Notify,
    /// The node has stopped reading from it, so its silence says nothing.
    pub is_held_back: AtomicBool,
    condemned: Notify,
}

impl Liveness {
    /// Returns once the connection is to be dropped.
    pub async fn found_dead(&self) -> Error {
        self.condemned.notified().await;
        Error::unavailable("it was silent when another client asked for its subscription")
    }
}

#[derive(Clone)]
struct Holder {
    client: Weak<Client>,
    /// Closed once it has let go.
    held: watch::Receiver<()>,
}

#[derive(Default)]
pub struct Holders(Mutex<HashMap<Subscription, Holder>>);

/// To be dropped after the consumer.
pub struct Hold {
    holders: Arc<Holders>,
    subscription: Subscription,
    held: watch::Sender<()>,
}

impl Holders {
    pub fn add(self: &Arc<Self>, subscription: Subscription, client: &Arc<Client>) -> Hold {
        let (held, receiver) = watch::channel(());
        self.0.lock().insert(
            subscription.clone(),
            Holder { client: Arc::downgrade(client), held: receiver },
        );
        Hold { holders: self.clone(), subscription, held }
    }

    /// Returns whether the subscription may be free now.
    pub async fn evict_if_silent(&self, subscription: &Subscription, asker: &Arc<Client>) -> bool {
        let Some(Holder { client, mut held }) = self.0.lock().get(subscription).cloned() else {
            return true;
        };
        let Some(client) = client.upgrade().filter(|it| !Arc::ptr_eq(it, asker)) else {
            return false;
        };
        let Liveness { heard, is_held_back, condemned } = &client.liveness;
        let answer = heard.notified();
        let ping = async {
            client.outbox.send(Command::Ping(Nothing {})).await;
            std::future::pending::<()>().await
        };
        tokio::select! {
            () = answer => return false,
            _ = held.changed() => return true,
            _ = timeout(ANSWER_TIME, ping) => {}
        }
        if is_held_back.load(Ordering::Relaxed) {
            return false;
        }
        condemned.notify_one();
        _ = held.changed().await;
        true
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holders = self.holders.0.lock();
        // It may have been evicted, and another have taken its place.
        if holders
            .get(&self.subscription)
            .is_some_and(|it| it.held.same_channel(&self.held.subscribe()))
        {
            holders.remove(&self.subscription);
        }
    }
}
