//! What a restored cluster knows of the one that it came from.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use geminga_proto::Result;
use geminga_proto::versioned::Versioned;
use geminga_raft::{Metadata, NodeId, Txn};

use super::{PAGE, PINS};
use crate::objects::client::Client;
use crate::pb::Origin;

pub(super) const KEY: &str = "/backup/origin";

impl Versioned for Origin {
    const NAME: &'static str = "cluster's origin";
}

fn read(metadata: &Metadata) -> Result<Option<(Origin, u64)>> {
    metadata.get(KEY).map(|it| Ok((Origin::from_stored(&it.value)?, it.stat.version))).transpose()
}

/// The revisions, and so the ids, before this are of the cluster that was backed up. 0 if there was none.
pub fn first_own_revision(metadata: &Metadata) -> u64 {
    read(metadata).ok().flatten().map_or(0, |(origin, _)| origin.first_revision)
}

/// A restored cluster starts as one node. It waits for the rest, so that no message gets too few copies.
/// Returns whether it still needs the object store that it was restored from.
pub async fn until_founded(metadata: &Metadata, founders: &BTreeSet<NodeId>) -> Result<bool> {
    let mut changes = metadata.watch("/");
    let mut reported = Vec::new();
    while let Some((origin, version)) = read(metadata)? {
        if !origin.is_founding {
            return Ok(!origin.is_copied);
        }
        let joined = BTreeSet::from_iter(metadata.roster().active().map(|it| it.node));
        let awaited = Vec::from_iter(founders.difference(&joined).copied());
        if awaited.is_empty() {
            let founded = Origin { is_founding: false, ..origin }.to_stored();
            _ = metadata.commit(Txn::new().if_version(KEY, version).put(KEY, founded)).await?;
            continue;
        }
        if std::mem::replace(&mut reported, awaited.clone()) != awaited {
            tracing::warn!("the restored cluster is waiting for nodes {awaited:?} to join");
        }
        changes.next().await;
    }
    Ok(false)
}

/// Lets the other cluster delete the backup. No object of its folder may have a record any more.
pub async fn release_origin(metadata: &Metadata, client: &Client) -> Result<()> {
    let Some((origin, version)) = read(metadata)?.filter(|(it, _)| !it.is_copied) else {
        return Ok(());
    };
    let theirs = client.of_cluster(&origin.cluster);
    // An earlier attempt at the restore may have chosen another backup.
    let mut pins: Vec<String> = theirs.list(PINS, PAGE).try_concat().await?;
    pins.retain(|pin| pin.rsplit('.').next() == Some(&metadata.me().cluster));
    theirs.delete(pins.iter().map(|pin| theirs.path(PINS, pin)).collect()).await?;
    tracing::info!(
        backup = origin.backup,
        "all of the backup has been copied, and it may be deleted"
    );
    let copied = Origin { is_copied: true, ..origin }.to_stored();
    metadata.commit(Txn::new().if_version(KEY, version).put(KEY, copied)).await.map(drop)
}
