//! Keeps a follower going for each partition of the import that this node owns, or would own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::v1::import_status::Partition;
use geminga_proto::{Result, build};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::Source;
use super::follower::Follower;
use crate::admin::Admin;
use crate::model::SegmentKey;
use crate::model::keys::Key;
use crate::model::records::Import;

/// Also the pause before a follower that has failed begins again.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Followers {
    import: u64,
    source: Option<Arc<Source>>,
    by_name: BTreeMap<String, (SegmentKey, AbortOnDropHandle<()>)>,
}

pub async fn follow_own_partitions(admin: &Admin) {
    let broker = &admin.broker;
    let mut followers = Followers::default();
    let mut changes = broker.watchers.watch(Key::Import.into());
    loop {
        let Some(import) = broker.catalog.import().ok().flatten().filter(Import::is_running) else {
            followers = Followers::default();
            broker.imports.lock().clear();
            changes.changed().await;
            continue;
        };
        if let Err(error) = Box::pin(followers.renew(admin, &import)).await {
            broker.imports.lock().values_mut().for_each(|it| it.last_error = error.to_string());
        }
        _ = timeout(INTERVAL, changes.changed()).await;
    }
}

impl Followers {
    async fn renew(&mut self, admin: &Admin, import: &Import) -> Result<()> {
        let broker = &admin.broker;
        let nodes = broker.ownership.live_nodes();
        let is_own = |key: &SegmentKey| {
            let owner = broker.ownership.owner(key).ok().flatten();
            let node = owner.as_ref().or_else(|| broker.ownership.preferred(key, &nodes));
            node.is_some_and(|it| it.session.node == broker.metadata.me().member.node)
        };
        let topics = admin.imported_topics(import).await?;
        let own = BTreeMap::from_iter(
            topics
                .iter()
                .flat_map(|it| it.segments())
                .filter(is_own)
                .map(|key| (key.name().to_string(), key)),
        );
        if self.import != import.id
            || self.source.as_ref().map(|it| &it.data) != import.source.as_ref()
        {
            *self = Self { import: import.id, ..Self::default() };
        }
        self.by_name.retain(|name, (key, task)| own.get(name) == Some(key) && !task.is_finished());
        {
            let mut reports = broker.imports.lock();
            reports.retain(|name, _| own.contains_key(name));
            for name in own.keys() {
                let objection = "the source has not been looked at yet";
                reports.entry(name.clone()).or_insert_with(|| {
                    build!(Partition { topic: name.clone(), objection: objection.to_owned() })
                });
            }
        }
        let source = match self.source.clone() {
            Some(source) => source,
            None => self.source.insert(Source::new(import.source.clone()).await?.into()).clone(),
        };
        for (name, key) in own {
            let follower =
                Follower::new(broker.clone(), source.clone(), key.clone(), import.subscription());
            self.by_name
                .entry(name)
                .or_insert_with(|| (key, AbortOnDropHandle::new(tokio::spawn(follower.run()))));
        }
        Ok(())
    }
}
