//! Keeps a segment up to date with the metadata that it goes by.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_proto::Result;
use geminga_raft::FeatureLevel;

use super::Runtime;
use super::planted::releases_early;
use super::wakeups::{Content, KeyInterest, Registration, content_of};
use crate::model::keys::Key;
use crate::model::{SegmentKey, stable_hash};
use crate::segment::{Lineage, Segment, TopicState};

pub struct Following {
    topic: KeyInterest,
    namespace: KeyInterest,
    migration_key: String,
    /// Of the local replica, when it was last looked at.
    looked_at: Option<(u64, FeatureLevel)>,
    seen: Option<Inputs>,
    predecessors: Vec<SegmentKey>,
    /// Each subscription that is held back, with its key on a predecessor that it has not drained.
    held_back: BTreeMap<Arc<str>, Option<KeyInterest>>,
}

/// What a topic's state is worked out from.
#[derive(PartialEq)]
struct Inputs {
    topic_and_namespace: [Content; 2],
    is_migrating: bool,
    /// Only requests go by the import, so its key need not ring the bell.
    import: Content,
    level: FeatureLevel,
}

impl Following {
    pub fn new(wakeups: &Registration, key: &SegmentKey) -> Self {
        Self {
            topic: wakeups.follow(key.topic_key()),
            namespace: wakeups.follow(Key::Namespace(key.topic.namespace().as_str()).into()),
            migration_key: key.migration_key(),
            looked_at: None,
            seen: None,
            predecessors: Vec::new(),
            held_back: BTreeMap::new(),
        }
    }

    /// The topic's state by the local replica, unless it is as last returned. Fails once the topic
    /// is deleted or the segment pruned, and if the policies cannot be read: no segment runs on
    /// the defaults instead of its own.
    pub fn news(&mut self, runtime: &Runtime, key: &SegmentKey) -> Result<Option<TopicState>> {
        let Runtime { metadata, catalog, .. } = runtime;
        // The level is announced just after the revision that raised it.
        let (revision, level) = (metadata.revision(), metadata.level());
        if self.looked_at.replace((revision, level)) == Some((revision, level)) {
            return Ok(None);
        }
        // Read before the topic, since a migration removes its intent as it commits.
        let is_migrating = metadata.get(&self.migration_key).is_some();
        let keys = [&self.topic, &self.namespace];
        let mut inputs = Inputs {
            topic_and_namespace: keys.map(|it| content_of(metadata, &it.key)),
            is_migrating,
            import: content_of(metadata, &Key::Import.to_string()),
            level,
        };
        if self.seen.as_ref() == Some(&inputs) {
            return Ok(None);
        }
        inputs.topic_and_namespace = keys.map(KeyInterest::read);
        let topic = catalog.topic_of(key)?;
        let policies = runtime.policies_of(&topic)?;
        // If they have changed meanwhile, the bell has rung, and it is not known which were decoded.
        let is_settled = inputs.topic_and_namespace == keys.map(KeyInterest::read);
        self.seen = is_settled.then_some(inputs);
        let lineage = Lineage::of(&topic, key.id);
        self.predecessors.clone_from(&lineage.predecessors);
        Ok(Some(TopicState {
            created_at: topic.stat.ctime,
            policies,
            lineage,
            is_migrating,
            level,
            peers: runtime.peers_of(&topic)?,
            stream: stable_hash::stream(&metadata.me().cluster, key.topic_id, key.id),
            is_importing: catalog.is_importing(&topic)?,
        }))
    }

    pub fn await_predecessors(&mut self, subscription: Arc<str>) {
        self.held_back.insert(subscription, None);
    }

    /// Those that are held back, and have drained every predecessor by the local replica.
    pub fn take_drained(
        &mut self,
        runtime: &Runtime,
        wakeups: &Registration,
        segment: &Segment,
    ) -> Vec<Arc<str>> {
        let mut drained = Vec::new();
        self.held_back.retain(|name, interest| {
            let awaited = || runtime.awaited(&self.predecessors, name);
            while segment.is_held_back(name) {
                let before = interest.as_ref().map(KeyInterest::read);
                let Some(key) = awaited().filter(|_| !releases_early()) else {
                    drained.push(name.clone());
                    break;
                };
                let key = key.subscription_key(name);
                match interest.as_ref().filter(|followed| *followed.key == key) {
                    // So the bell rings when it next differs from what was just judged.
                    Some(followed) if Some(followed.read()) == before => return true,
                    Some(_) => {}
                    None => *interest = Some(wakeups.follow(key)),
                }
            }
            false
        });
        drained
    }
}
