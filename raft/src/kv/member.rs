//! Who a node is, and how a request names the one it is meant for.

use std::fmt;

use geminga_proto::{Error, Result};
use tonic::Request;
use tonic::metadata::MetadataMap;

use crate::pb;

const HEADER: &str = "geminga-to";

/// The number that an operator gives a node.
pub type NodeId = u64;

/// A node on one particular data directory. An emptied node is another member: it has forgotten
/// its votes and its ledgers, so it must not speak for its former self.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberId {
    pub node: NodeId,
    pub incarnation: u64,
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{:016x}", self.node, self.incarnation)
    }
}

impl From<MemberId> for pb::Member {
    fn from(MemberId { node, incarnation }: MemberId) -> Self {
        Self { node, incarnation }
    }
}

impl From<pb::Member> for MemberId {
    fn from(pb::Member { node, incarnation }: pb::Member) -> Self {
        Self { node, incarnation }
    }
}

/// The one member of one cluster that may answer a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipient {
    pub cluster: String,
    pub member: MemberId,
}

impl Recipient {
    /// Addresses `message` to this recipient.
    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let MemberId { node, incarnation } = self.member;
        let header = format!("{node} {incarnation} {}", self.cluster);
        request.metadata_mut().insert(HEADER, header.parse().expect("cluster ids are ASCII"));
        request
    }

    /// Refuses a request that is meant for anybody else.
    pub fn check(&self, headers: &MetadataMap) -> Result<()> {
        let named = Self::named_in(headers)?;
        if named == *self {
            return Ok(());
        }
        Err(Error::unavailable(format!("the request is for {named}, but this is {self}")))
    }

    pub(crate) fn named_in(headers: &MetadataMap) -> Result<Self> {
        let parse = || {
            let mut parts = headers.get(HEADER)?.to_str().ok()?.split(' ');
            let node = parts.next()?.parse().ok()?;
            let incarnation = parts.next()?.parse().ok()?;
            let cluster = parts.next().filter(|cluster| !cluster.is_empty())?.to_owned();
            Some(Self { cluster, member: MemberId { node, incarnation } })
        };
        parse().ok_or_else(|| Error::invalid("the request names no recipient"))
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "member {} of cluster {}", self.member, self.cluster)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_member_of_the_named_cluster_accepts() {
        let recipient = |cluster: &str, node, incarnation| Recipient {
            cluster: cluster.into(),
            member: MemberId { node, incarnation },
        };
        let request = recipient("a", 1, 7).request(());
        assert_eq!(recipient("a", 1, 7).check(request.metadata()), Ok(()));
        for other in [recipient("b", 1, 7), recipient("a", 2, 7), recipient("a", 1, 8)] {
            assert!(other.check(request.metadata()).is_err());
        }
        assert!(recipient("a", 1, 7).check(&MetadataMap::new()).is_err());
    }
}
