//! Every key that the broker has in the metadata. Nothing else builds or parses one.
//!
//! ```text
//! /initialised, /permissions, /moved, /stopping/NODE, /backup-job, /import
//! /clusters/PEER
//! /transactions/ID, /outcomes/BLOCK, /participants/ID/SEGMENT        ID of a transaction, of a topic
//! /tenants/TENANT
//! /namespaces/TENANT/NS
//! TENANT/NS/topics/SCHEME/NAME
//! TENANT/NS/parts/ID/schemas/VERSION, groups/SUBSCRIPTION, readers/GROUP, migration, staging
//! TENANT/NS/parts/ID/SEGMENT/owner, placement, record, summary, compaction, offload, subscriptions/NAME
//! TENANT/NS/parts/ID/SEGMENT/data/..., state/..., compacted/...      three logs
//! /doomed/TENANT/NS/parts/ID/, or .../ID/SEGMENT/                    parts that await removal
//! ```
//!
//! `ID` is the revision that created the topic, so a later namesake inherits nothing. A scalable
//! topic has the `persistent` key of its name, so a migration changes one record.
//!
//! A subscription's name may hold anything, slashes too. So it always comes last, and what comes
//! before it settles what kind of key it is. A key whose name is empty is the prefix of its kind.

mod of_topics;
#[cfg(test)]
mod tests;

use std::fmt;

use geminga_proto::TransactionId;
use geminga_raft::{NodeId, Reading};
use geminga_storage::Ledger;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    /// Present once `public/default` has been made, so that deleting that lasts.
    Initialised,
    /// Written along with anything that may take a permission away, so that clients need watch
    /// only this.
    Permissions,
    /// Written along with each placement. Feature level 2.
    LastMove,
    /// These three need feature level 2.
    BackupJob,
    Import,
    Peer(&'a str),
    /// It counts if it is newer than the node's session.
    Stopping(NodeId),
    /// These three need feature level 2.
    Transaction(TransactionId),
    /// Of one block of ids.
    Outcomes(u64),
    Participant {
        topic_id: u64,
        segment: u64,
    },
    Tenant(&'a str),
    /// As `TENANT/NS`.
    Namespace(&'a str),
    /// One key for a name, whatever its kind, so that of racing creations exactly one wins.
    Topic {
        namespace: &'a str,
        scheme: &'a str,
        local: &'a str,
    },
    OfTopic(Home<'a>, TopicPart<'a>),
    OfSegment(Home<'a>, u64, SegmentPart<'a>),
    /// A note that has all of a topic's parts removed, or those of one segment.
    Deleted(Home<'a>, Option<u64>),
}

/// Where the parts of one incarnation of a topic are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Home<'a> {
    pub namespace: &'a str,
    pub topic_id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicPart<'a> {
    Schema(u64),
    Group(&'a str),
    /// Feature level 2.
    CheckpointGroup(&'a str),
    Migration,
    Staging,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupKind {
    /// The consumers of a stream subscription.
    Stream,
    /// Readers that divide the segments between them, and keep their own places.
    Checkpoint,
}

impl GroupKind {
    pub const ALL: [Self; 2] = [Self::Stream, Self::Checkpoint];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentPart<'a> {
    Owner,
    /// Feature level 2.
    Placement,
    Record,
    Summary,
    Compaction,
    /// Feature level 2.
    Offload,
    Subscription(&'a str),
    /// The rest of the key is the storage layer's.
    Log(Log, &'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Log {
    Data,
    State,
    Compacted,
}

/// What the keys of one kind start with.
#[derive(Clone, Copy, Debug)]
pub enum Prefix<'a> {
    NamespacesOf(&'a str),
    /// Of a namespace. What follows it in a key is that topic's page token.
    Topics(&'a str),
    Schemas(Home<'a>),
    /// Of a topic, or of one segment.
    Parts(Home<'a>, Option<u64>),
    Deleted,
    Transactions,
    Outcomes,
    Participants,
}

pub fn is_ledger_key(key: &str) -> bool {
    matches!(Key::parse(key), Some(Key::OfSegment(_, _, part)) if part.is_ledger())
}

/// Tenants and namespaces are listed whole, and a loaded segment has all of its subscriptions.
pub fn reading_of(key: &str) -> Reading {
    match Key::parse(key) {
        Some(Key::Tenant(_) | Key::Namespace(_)) => Reading::AllAtOnce,
        Some(Key::OfSegment(_, _, SegmentPart::Subscription(name))) => {
            Reading::WithSiblings(key.len() - name.len())
        }
        _ => Reading::InPages,
    }
}

/// Whether a node at feature level 1 would take this subscription's group for a ledger. It reads
/// `groups` as a segment's number.
pub fn group_passes_for_a_ledger(subscription: &str) -> bool {
    SegmentPart::parse(subscription).is_some_and(SegmentPart::is_ledger)
}

impl<'a> Key<'a> {
    /// `None` for the keys of the other layers.
    pub fn parse(key: &'a str) -> Option<Self> {
        let Some(global) = key.strip_prefix('/') else { return Self::parse_in_namespace(key) };
        Some(match first_word(global) {
            ("initialised", None) => Self::Initialised,
            ("permissions", None) => Self::Permissions,
            ("moved", None) => Self::LastMove,
            ("backup-job", None) => Self::BackupJob,
            ("import", None) => Self::Import,
            ("clusters", Some(peer)) => Self::Peer(peer),
            ("stopping", Some(node)) => Self::Stopping(node.parse().ok()?),
            ("transactions", Some(id)) => {
                Self::Transaction(TransactionId::new(u64::from_str_radix(id, 16).ok()?)?)
            }
            ("outcomes", Some(block)) => Self::Outcomes(u64::from_str_radix(block, 16).ok()?),
            ("participants", Some(ids)) => {
                let (topic_id, segment) = ids.split_once('/')?;
                Self::Participant {
                    topic_id: topic_id.parse().ok()?,
                    segment: segment.parse().ok()?,
                }
            }
            ("tenants", Some(tenant)) => Self::Tenant(tenant),
            ("namespaces", Some(namespace)) => Self::Namespace(namespace),
            ("doomed", Some(parts)) => match Home::parse(parts)? {
                (home, "") => Self::Deleted(home, None),
                (home, segment) => {
                    Self::Deleted(home, Some(segment.strip_suffix('/')?.parse().ok()?))
                }
            },
            _ => return None,
        })
    }

    fn parse_in_namespace(key: &'a str) -> Option<Self> {
        let (namespace, rest) = split_namespace(key)?;
        if let Some(topic) = rest.strip_prefix("topics/") {
            let (scheme, local) = topic.split_once('/')?;
            return Some(Self::Topic { namespace, scheme, local });
        }
        let (home, part) = Home::parse(key)?;
        let part = match first_word(part) {
            ("schemas", Some(version)) => TopicPart::Schema(u64::from_str_radix(version, 16).ok()?),
            ("groups", Some(subscription)) => TopicPart::Group(subscription),
            ("readers", Some(group)) => TopicPart::CheckpointGroup(group),
            ("migration", None) => TopicPart::Migration,
            ("staging", None) => TopicPart::Staging,
            (segment, part) => {
                return Some(Self::OfSegment(
                    home,
                    segment.parse().ok()?,
                    SegmentPart::parse(part?)?,
                ));
            }
        };
        Some(Self::OfTopic(home, part))
    }
}

impl<'a> Home<'a> {
    /// With what follows it.
    fn parse(key: &'a str) -> Option<(Self, &'a str)> {
        let (namespace, rest) = split_namespace(key)?;
        let (topic_id, part) = rest.strip_prefix("parts/")?.split_once('/')?;
        Some((Self { namespace, topic_id: topic_id.parse().ok()? }, part))
    }
}

impl<'a> SegmentPart<'a> {
    fn parse(part: &'a str) -> Option<Self> {
        Some(match first_word(part) {
            ("owner", None) => Self::Owner,
            ("placement", None) => Self::Placement,
            ("record", None) => Self::Record,
            ("summary", None) => Self::Summary,
            ("compaction", None) => Self::Compaction,
            ("offload", None) => Self::Offload,
            ("subscriptions", Some(name)) => Self::Subscription(name),
            ("data", Some(rest)) => Self::Log(Log::Data, rest),
            ("state", Some(rest)) => Self::Log(Log::State, rest),
            ("compacted", Some(rest)) => Self::Log(Log::Compacted, rest),
            _ => return None,
        })
    }

    fn is_ledger(self) -> bool {
        matches!(self, Self::Log(_, key_in_log) if Ledger::has_key(key_in_log))
    }
}

/// With what follows its slash, if it has one.
fn first_word(path: &str) -> (&str, Option<&str>) {
    path.split_once('/').map_or((path, None), |(word, rest)| (word, Some(rest)))
}

fn split_namespace(key: &str) -> Option<(&str, &str)> {
    let (slash, _) = key.match_indices('/').nth(1)?;
    Some((&key[..slash], &key[slash + 1..]))
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Initialised => write!(f, "/initialised"),
            Self::Permissions => write!(f, "/permissions"),
            Self::LastMove => write!(f, "/moved"),
            Self::BackupJob => write!(f, "/backup-job"),
            Self::Import => write!(f, "/import"),
            Self::Peer(peer) => write!(f, "/clusters/{peer}"),
            Self::Stopping(node) => write!(f, "/stopping/{node}"),
            Self::Transaction(id) => write!(f, "{}{:016x}", Prefix::Transactions, id.get()),
            Self::Outcomes(block) => write!(f, "{}{block:016x}", Prefix::Outcomes),
            Self::Participant { topic_id, segment } => {
                write!(f, "{}{topic_id}/{segment}", Prefix::Participants)
            }
            Self::Tenant(tenant) => write!(f, "/tenants/{tenant}"),
            Self::Namespace(namespace) => write!(f, "/namespaces/{namespace}"),
            Self::Topic { namespace, scheme, local } => {
                write!(f, "{}{scheme}/{local}", Prefix::Topics(namespace))
            }
            Self::OfTopic(home, part) => {
                let parts = Prefix::Parts(home, None);
                match part {
                    TopicPart::Schema(version) => {
                        write!(f, "{}{version:08x}", Prefix::Schemas(home))
                    }
                    TopicPart::Group(subscription) => write!(f, "{parts}groups/{subscription}"),
                    TopicPart::CheckpointGroup(group) => write!(f, "{parts}readers/{group}"),
                    TopicPart::Migration => write!(f, "{parts}migration"),
                    TopicPart::Staging => write!(f, "{parts}staging"),
                }
            }
            Self::OfSegment(home, segment, part) => {
                let (word, rest) = match part {
                    SegmentPart::Owner => ("owner", ""),
                    SegmentPart::Placement => ("placement", ""),
                    SegmentPart::Record => ("record", ""),
                    SegmentPart::Summary => ("summary", ""),
                    SegmentPart::Compaction => ("compaction", ""),
                    SegmentPart::Offload => ("offload", ""),
                    SegmentPart::Subscription(name) => ("subscriptions/", name),
                    SegmentPart::Log(Log::Data, rest) => ("data/", rest),
                    SegmentPart::Log(Log::State, rest) => ("state/", rest),
                    SegmentPart::Log(Log::Compacted, rest) => ("compacted/", rest),
                };
                write!(f, "{}{word}{rest}", Prefix::Parts(home, Some(segment)))
            }
            Self::Deleted(home, segment) => {
                write!(f, "{}{}", Prefix::Deleted, Prefix::Parts(home, segment))
            }
        }
    }
}

impl fmt::Display for Prefix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NamespacesOf(tenant) => write!(f, "{}/", Key::Namespace(tenant)),
            Self::Topics(namespace) => write!(f, "{namespace}/topics/"),
            Self::Schemas(home) => write!(f, "{}schemas/", Self::Parts(home, None)),
            Self::Parts(Home { namespace, topic_id }, segment) => {
                write!(f, "{namespace}/parts/{topic_id}/")?;
                segment.map_or(Ok(()), |segment| write!(f, "{segment}/"))
            }
            Self::Deleted => write!(f, "/doomed/"),
            Self::Transactions => write!(f, "/transactions/"),
            Self::Outcomes => write!(f, "/outcomes/"),
            Self::Participants => write!(f, "/participants/"),
        }
    }
}

impl From<Key<'_>> for String {
    fn from(key: Key<'_>) -> Self {
        key.to_string()
    }
}
