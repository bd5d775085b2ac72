//! Creating a subscription on all of a topic's segments at once. One that lacked it would hold up
//! its successors for ever, and would start later than the rest.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use geminga_proto::{Result, check_label, v1};
use geminga_raft::FeatureLevel;
use parking_lot::Mutex;

use super::Broker;
use crate::catalog::with_quorum;
use crate::model::{Properties, SegmentKey, Topic, ignore_existing, properties};
use crate::runtime::Owners;
use crate::segment::require_auto_creation;

type Turn = tokio::sync::Mutex<()>;

/// A consumer attaches to many segments together, and only the first of those need do the work.
#[derive(Default)]
pub struct Creations(Mutex<HashMap<(u64, String), Weak<Turn>>>);

impl Creations {
    fn turn_for(&self, topic: &Topic, subscription: &str) -> Arc<Turn> {
        let mut turns = self.0.lock();
        if turns.len() == turns.capacity() {
            turns.retain(|_, turn| turn.strong_count() > 0);
        }
        let known = turns.entry((topic.stat.created, subscription.to_owned())).or_default();
        known.upgrade().unwrap_or_else(|| {
            let turn = Arc::default();
            *known = Arc::downgrade(&turn);
            turn
        })
    }
}

impl Broker {
    pub fn has_subscription(&self, key: &SegmentKey, name: &str) -> bool {
        self.metadata.get(&key.subscription_key(name)).is_some()
    }

    /// For a client, so only if the topic's policy allows that. `topic` is the whole one.
    pub async fn ensure_subscription(
        &self,
        topic: &Topic,
        name: &str,
        start: Option<v1::Place>,
        mut properties: Properties,
    ) -> Result<()> {
        check_label("subscription name", name)?;
        properties::check(&properties)?;
        let turn = self.creations.turn_for(topic, name);
        let _turn = turn.lock().await;
        let has_it = |key: &SegmentKey| self.has_subscription(key, name);
        if topic.segments().iter().all(has_it) {
            return Ok(());
        }
        // An admin may just have created it, through another node.
        let now = with_quorum(self.catalog.current(&topic.name)).await?;
        if !now.segments().iter().any(has_it) {
            require_auto_creation(&self.policies_of(&now)?, name)?;
        }
        if !self.metadata.has_level(FeatureLevel::V2) {
            properties.clear();
        }
        let request = v1::PlaceRequest {
            topic: now.name.to_string(),
            subscription: name.to_owned(),
            place: start,
            properties,
            replicated: false,
        };
        ignore_existing(Owners::new(self.runtime.clone()).create_subscription(now, request).await)?;
        self.catalog.catch_up().await
    }
}
