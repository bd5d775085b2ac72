//! openraft's types, and their translation to and from our records.

use std::collections::BTreeMap;
use std::{fmt, io};

use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias;
use openraft::{BasicNode, EntryPayload};

use crate::pb::entry::Payload;
use crate::{MemberId, pb};

openraft::declare_raft_types!(
    pub Types: D = pb::Proposal, R = pb::ProposalOutcome, NodeId = MemberId
);

pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Entry = alias::EntryOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub type Membership = openraft::Membership<MemberId, BasicNode>;

impl fmt::Display for pb::Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} transactions", self.txns.len())
    }
}

impl From<LogId> for pb::LogId {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, leader: Some(id.leader_id.node_id.into()), index: id.index }
    }
}

impl From<pb::LogId> for LogId {
    fn from(id: pb::LogId) -> Self {
        let node_id = id.leader.unwrap_or_default().into();
        Self::new(LeaderId { term: id.term, node_id }, id.index)
    }
}

impl From<Vote> for pb::Ballot {
    fn from(vote: Vote) -> Self {
        Self {
            term: vote.leader_id.term,
            candidate: Some(vote.leader_id.node_id.into()),
            committed: vote.committed,
        }
    }
}

impl From<pb::Ballot> for Vote {
    fn from(ballot: pb::Ballot) -> Self {
        let node_id = ballot.candidate.unwrap_or_default().into();
        Self { leader_id: LeaderId { term: ballot.term, node_id }, committed: ballot.committed }
    }
}

impl From<&Membership> for pb::Membership {
    fn from(membership: &Membership) -> Self {
        Self {
            configs: (membership.get_joint_config().iter())
                .map(|voters| pb::membership::Voters {
                    members: voters.iter().map(|&voter| voter.into()).collect(),
                })
                .collect(),
            nodes: (membership.nodes())
                .map(|(&member, node)| pb::membership::Node {
                    member: Some(member.into()),
                    address: node.addr.clone(),
                })
                .collect(),
        }
    }
}

impl pb::Membership {
    /// Every member with its peer address.
    pub fn addresses(&self) -> impl Iterator<Item = (MemberId, &str)> {
        (self.nodes.iter()).map(|node| (node.member.unwrap_or_default().into(), &*node.address))
    }

    pub fn has_voter(&self, member: MemberId) -> bool {
        self.configs.iter().any(|voters| voters.members.contains(&member.into()))
    }

    /// During a change, the earlier voters come first.
    pub fn has_settled_voter(&self, member: MemberId) -> bool {
        self.configs.first().is_some_and(|voters| voters.members.contains(&member.into()))
    }

    fn to_raft(&self) -> io::Result<Membership> {
        if self.configs.is_empty() {
            return Ok(Membership::default());
        }
        let configs = (self.configs.iter())
            .map(|voters| voters.members.iter().map(|&voter| voter.into()).collect())
            .collect();
        let nodes: BTreeMap<_, _> =
            self.addresses().map(|(member, address)| (member, BasicNode::new(address))).collect();
        Membership::new(configs, nodes).map_err(io::Error::other)
    }
}

impl pb::Progress {
    pub fn to_snapshot_meta(&self) -> io::Result<SnapshotMeta> {
        let membership = self.membership.clone().unwrap_or_default().to_raft()?;
        let membership_id = self.membership_id.map(LogId::from);
        Ok(SnapshotMeta {
            last_log_id: self.applied.map(LogId::from),
            last_membership: openraft::StoredMembership::new(membership_id, membership),
        })
    }
}

impl From<Entry> for pb::Entry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank(pb::Empty {}),
            EntryPayload::Normal(proposal) => Payload::Proposal(proposal),
            EntryPayload::Membership(membership) => Payload::Membership((&membership).into()),
        };
        Self { id: Some(entry.log_id.into()), payload: Some(payload) }
    }
}

impl pb::Proposal {
    /// Decoding drops an action that this release lacks. To store or apply the rest would make
    /// this replica differ from the others.
    pub fn check_actions(&self) -> io::Result<()> {
        match self.txns.iter().flat_map(|txn| &txn.changes).find(|it| it.action.is_none()) {
            Some(change) => Err(from_newer_release(&format!("a change to {:?}", change.key))),
            None => Ok(()),
        }
    }
}

fn from_newer_release(what: &str) -> io::Error {
    io::Error::other(format!("{what} is of a kind that this release lacks; run a newer Geminga"))
}

impl pb::Entry {
    pub fn into_raft(self) -> io::Result<Entry> {
        let payload = match self.payload {
            Some(Payload::Blank(_)) => EntryPayload::Blank,
            Some(Payload::Proposal(proposal)) => {
                proposal.check_actions()?;
                EntryPayload::Normal(proposal)
            }
            Some(Payload::Membership(membership)) => {
                EntryPayload::Membership(membership.to_raft()?)
            }
            None => return Err(from_newer_release("a Raft entry")),
        };
        Ok(Entry { log_id: self.id.unwrap_or_default().into(), payload })
    }
}
