//! Loads a closed segment that has something for a peer, until its links are done.

use std::sync::Arc;

use geminga_proto::{Error, Result};

use crate::model::SegmentKey;
use crate::model::links::cursor_of;
use crate::model::records::Summary;
use crate::runtime::Runtime;
use crate::segment::Lineage;

pub fn has_peers(runtime: &Runtime, key: &SegmentKey) -> Result<bool> {
    Ok(!runtime.peers_of(&runtime.catalog.topic_of(key)?)?.is_empty())
}

pub fn is_due(runtime: &Runtime, key: &SegmentKey, summary: &Summary) -> Result<bool> {
    // Without any peer, only a link that is left over can need it.
    if summary.links.is_empty() && runtime.peers.all().is_empty() {
        return Ok(false);
    }
    let topic = runtime.catalog.topic_of(key)?;
    let (peers, predecessors) =
        (runtime.peers_of(&topic)?, Lineage::of(&topic, key.id).predecessors);
    let is_sealed = topic.segment_info(key.id).is_some_and(|it| !it.is_active());
    let is_empty = summary.measures.as_ref().is_some_and(|it| it.storage_size == 0);
    let needs_load = |peer: &Arc<str>| {
        let cursor = cursor_of(peer);
        // Its successors wait until its key says so.
        let is_undrained = is_sealed && !runtime.catalog.is_drained(key, &cursor);
        let Some(link) = summary.links.get(&**peer) else { return is_undrained || !is_empty };
        (link.has_work || is_undrained)
            && runtime.peers.get(peer).and_then(|it| it.health()) == Some(Ok(()))
            && runtime.awaited(&predecessors, &cursor).is_none()
    };
    Ok(peers.iter().any(needs_load)
        || summary.links.keys().any(|it| !peers.iter().any(|peer| **peer == **it)))
}

/// An error has the sweeper leave it alone for a while.
pub async fn copy(runtime: &Arc<Runtime>, key: &SegmentKey) -> Result<()> {
    if !runtime.segment(key)?.close_once_copied().await? {
        return Ok(());
    }
    let (summary, _) = runtime.catalog.summary(key)?;
    let is_up =
        |peer: &str| runtime.peers.get(peer).and_then(|it| it.health()).is_none_or(|it| it.is_ok());
    match summary
        .links
        .iter()
        .find(|(peer, it)| it.has_work && !it.last_error.is_empty() && is_up(peer))
    {
        Some((peer, link)) => {
            Err(Error::unavailable(format!("cannot copy it to {peer}: {}", link.last_error)))
        }
        None if summary.measures.is_none() => Err(Error::unavailable("its log cannot be read")),
        None => Ok(()),
    }
}
