//! What the runtime asks a segment of its links and its copies.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_proto::Position;

use super::{LinkNews, Segment};
use crate::model::links::{IMPORTED, imported_offset};
use crate::model::records::summary;

impl Segment {
    /// By peer.
    pub fn link_news(&self) -> impl Iterator<Item = (&Arc<str>, LinkNews)> {
        self.subscriptions.link_news(&self.cx)
    }

    pub fn link_summaries(&self) -> BTreeMap<String, summary::Link> {
        self.subscriptions.link_summaries(&self.cx)
    }

    /// Whether a link has something to send, and is not failing.
    pub fn is_copying(&self) -> bool {
        self.subscriptions.is_copying(&self.cx)
    }

    /// Whether its messages come from several clusters, so that their publish times are out of order.
    pub fn has_mixed_origins(&self) -> bool {
        let view = self.view();
        self.cx.data.copies.are_mixed(view.count_in(view.log.start()..view.log.end()))
    }

    /// Of the message that had that position at the source of its import.
    pub fn imported_position(&self, at_source: Position) -> Option<Position> {
        let offset = imported_offset(at_source)?;
        let local = self.cx.data.copies.get(IMPORTED)?.to_local(offset..offset + 1).next()?;
        self.cx.data.index.position(local.start)
    }
}
