//! Everything that can happen to a segment.

use std::sync::Arc;

use geminga_proto::{Position, Result, TransactionId};
use geminga_raft::Stat;
use geminga_storage::LogIndex;

use super::compaction::Compacted;
use super::producers::Admitted;
use super::{
    Ack, Change, ClientId, ConsumerOptions, ConsumerRef, CopyRequest, Expiring, Found, Idleness,
    Lease, LinkRequest, Permits, ProducerOptions, Publish, ReadId, Room, SourceCursor, Stored,
    Target, TopicState,
};
use crate::model::Properties;
use crate::model::transaction::Standing;

/// Ties a request to its answer. Each request gets one, unless the segment ends first.
pub type Ticket = u64;

#[derive(Debug)]
pub enum Input {
    /// The first input after a load.
    Started,
    Request(Ticket, Request),
    /// Somebody is about to look at the segment. A use keeps it from being idle.
    Looked {
        is_use: bool,
    },
    /// The front end has let go of it, whether it was attached, waiting, refused or evicted.
    ProducerLeft(ClientId, Arc<str>),
    ConsumerLeft(ConsumerRef),

    /// The deadline may have come.
    Timer,
    TopicChanged(Box<TopicState>),
    RoomChanged(Room),
    /// Other segments need the memory that this one holds for its consumers.
    ReadAheadScarce,

    // The rest are outcomes of effects.
    /// The data log has confirmed entries, or its ledgers have changed.
    DataConfirmed(LogIndex),
    /// The state log is confirmed up to this offset.
    StateConfirmed(u64),
    /// The oldest outstanding write has committed.
    MetadataWritten(Stat),
    CaughtUp(CatchUp, Result<()>),
    /// Without a lease, the entries serve only the consumers that are waiting now.
    EntriesRead(ReadId, Result<Vec<Stored>>, Option<Lease>),
    Found(Result<Found>),
    PredecessorsDrained(Arc<str>),
    /// After an error, the old copy stands.
    Compacted(Result<Arc<Compacted>>),
    /// `None` if the metadata knows nothing of it. An outcome may be told more than once.
    Transaction(TransactionId, Result<Option<Standing>>),
}

#[derive(Debug)]
pub enum Request {
    AttachProducer(ClientId, Box<ProducerOptions>),
    Publish(Publish),
    AttachConsumer(ClientId, Box<ConsumerOptions>),
    /// Answered once there is something to send. It replaces the consumer's last fetch.
    Fetch {
        consumer: ConsumerRef,
        permits: Permits,
        knows_end: bool,
    },
    Ack(ConsumerRef, Ack),
    /// `None` is everything that the consumer has not acked.
    Redeliver(ConsumerRef, Option<Vec<Position>>),
    CreateSubscription(Arc<str>, Target, Properties),
    ChangeSubscription(Arc<str>, Box<Change>),
    /// Of entries from another cluster.
    Copy(Box<CopyRequest>),
    /// From the task of the link to that peer.
    Link(Arc<str>, Box<LinkRequest>),
    /// With all the subscriptions that the source of its import has.
    FollowSource {
        cursors: Vec<SourceCursor>,
        is_final: bool,
    },
    Compact,
    /// Refuses all further entries, for good. Those already accepted are still stored.
    Terminate,
    /// Answered after whatever the policies have set in motion.
    Settle,
    EndLedger,
    /// Answered with the offset from which a load would then replay the data log.
    SaveProducers,
    Unload,
    CloseIfIdle(Idleness),
}

/// Who needs the local replica of the metadata to be up to date.
#[derive(Debug)]
pub enum CatchUp {
    Producer(Admitted),
    /// It is about to delete entries, so the last publish time must be recovered too, and what
    /// expires be counted.
    Retention(Expiring),
    /// Its ack has met another transaction, which may have ended.
    Consumer(ClientId),
}

impl Input {
    /// The client among whose inputs it must keep its place.
    pub(super) fn client(&self) -> Option<ClientId> {
        match self {
            Self::Request(_, Request::Publish(Publish { id, .. })) | Self::ProducerLeft(id, _) => {
                Some(*id)
            }
            Self::Request(_, Request::Ack(consumer, _) | Request::Redeliver(consumer, _))
            | Self::Request(_, Request::Fetch { consumer, .. })
            | Self::ConsumerLeft(consumer) => Some(consumer.id),
            _ => None,
        }
    }

    /// Those in which it sends or acks.
    pub(super) fn transactions(&self) -> impl Iterator<Item = TransactionId> {
        let (entries, of_ack) = match self {
            Self::Request(_, Request::Publish(publish)) => (&publish.entries[..], None),
            Self::Request(_, Request::Ack(_, ack)) => (&[][..], ack.transaction()),
            _ => (&[][..], None),
        };
        entries.iter().filter_map(|entry| entry.transaction()).chain(of_ack)
    }

    /// Looks and the steps of housekeeping itself do not, or an idle segment would never rest.
    pub(super) fn may_change_what_expires(&self) -> bool {
        match self {
            // The namespace is full, which may call for a compaction.
            Self::Request(_, Request::EndLedger) => true,
            // Its cursor holds retention.
            Self::Request(_, Request::Link(..)) => true,
            Self::Request(_, request) => request.is_use(),
            Self::Started
            | Self::Looked { .. }
            | Self::Timer
            | Self::RoomChanged(_)
            | Self::ReadAheadScarce
            | Self::Found(_)
            | Self::CaughtUp(..) => false,
            _ => true,
        }
    }
}

impl Request {
    /// A use keeps the segment from being idle, and loads it again if it was.
    pub fn is_use(&self) -> bool {
        match self {
            Self::Copy(request) => !matches!(**request, CopyRequest::Close { .. }),
            Self::Link(..)
            | Self::Settle
            | Self::EndLedger
            | Self::SaveProducers
            | Self::Unload
            | Self::CloseIfIdle(_) => false,
            _ => true,
        }
    }

    /// Whether its outcome depends on the [`Room`].
    pub fn needs_room(&self) -> bool {
        match self {
            Self::Ack(_, ack) => ack.transaction().is_some(),
            _ => !matches!(self, Self::Fetch { .. } | Self::Redeliver(..) | Self::Link(..)),
        }
    }

    /// Whether it must find every outcome that the local replica has. The rest come too often for that.
    pub fn needs_outcomes(&self) -> bool {
        !matches!(
            self,
            Self::Publish(_) | Self::Fetch { .. } | Self::Ack(..) | Self::Copy(_) | Self::Link(..)
        )
    }
}
