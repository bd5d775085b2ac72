//! What subscriptions have to do with other clusters: the cursors of links, replicated subscriptions,
//! and those that follow the source of an import.

mod importing;
mod links;
mod merging;
mod origin_acks;
mod outbox;
mod replicated;

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_proto::Result;

pub use importing::SourceCursor;
pub use links::{LinkNews, LinkProgress, LinkRequest, UpdateOutcome};
pub use merging::Update;
pub use origin_acks::AckSet;
pub use replicated::{FlagWrite, require_replicable};

use crate::model::links::peer_of;
use crate::model::records::state_record::Record;
use crate::segment::context::Context;
use links::Link;
use origin_acks::{OriginAcks, Own};
use replicated::Replicated;

#[derive(Default)]
pub struct Replication {
    /// By peer, once the cursor's key has been written.
    links: BTreeMap<Arc<str>, Link>,
    /// With those that have ended.
    replicated: BTreeMap<Arc<str>, Replicated>,
    /// The subscriptions that follow the source of an import, each with its progress at the last look.
    followed: BTreeMap<Arc<str>, u64>,
    /// Rises when a peer shows that the log's offsets have been used twice.
    epoch: u64,
}

impl Replication {
    fn own(&self, cx: &Context) -> Own {
        let stream = cx.topic.stream.wrapping_add(self.epoch);
        let confirmed = self
            .links
            .values()
            .filter(|it| it.record.stream == stream)
            .map(|it| it.record.confirmed);
        Own { stream, copied_below: confirmed.max().unwrap_or(0).min(cx.data.index.end()) }
    }

    /// The log's earlier names. Acks under one of them would ack other messages at the peer.
    fn former_streams(&self, cx: &Context) -> impl Iterator<Item = u64> + use<> {
        let first = cx.topic.stream;
        (0..self.epoch).map(move |epoch| first.wrapping_add(epoch))
    }

    /// A rename drops their acks only once its epoch is stored, so a load may still find them.
    fn forget_former_streams(&mut self, cx: &Context) {
        for stream in self.former_streams(cx) {
            self.links.values_mut().for_each(|link| link.outbox.forget_stream(stream));
        }
    }

    /// `names` are the subscriptions', by id.
    pub fn restore(&mut self, record: Record, names: &BTreeMap<u64, Arc<str>>) -> Result<()> {
        let peer = |cursor: u64| peer_of(names.get(&cursor)?).map(Arc::from);
        match record {
            Record::Link(record) => {
                if let Some(peer) = peer(record.subscription) {
                    self.links.entry(peer).or_default().record = record;
                }
            }
            Record::Unsent(record) => {
                if let Some(peer) = peer(record.link) {
                    self.links.entry(peer).or_default().outbox.restore(record)?;
                }
            }
            Record::Replicated(record) if record.generation.is_none() => {
                _ = self.replicated.remove(&*record.name)
            }
            Record::Replicated(record) => {
                self.replicated.entry(record.name.as_str().into()).or_default().restore(record)?
            }
            Record::Followed(record) => match record.progress {
                Some(progress) => _ = self.followed.insert(record.name.into(), progress),
                None => _ = self.followed.remove(&*record.name),
            },
            Record::StreamEpoch(epoch) => self.epoch = self.epoch.max(epoch),
            _ => {}
        }
        Ok(())
    }

    pub fn to_records(&self) -> impl Iterator<Item = Record> {
        let links = self.links.values().flat_map(Link::to_records);
        let replicated = self.replicated.iter().map(|(name, it)| it.to_record(name));
        let followed =
            self.followed.iter().map(|(name, &progress)| importing::record(name, Some(progress)));
        let epoch = (self.epoch > 0).then_some(Record::StreamEpoch(self.epoch));
        links.chain(replicated).chain(followed).chain(epoch)
    }

    pub fn tick_meters(&mut self, seconds: u32) {
        for link in self.links.values_mut() {
            link.messages.tick(seconds);
            link.bytes.tick(seconds);
        }
    }
}
