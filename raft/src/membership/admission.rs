//! What a member does when another node asks to join.

use geminga_proto::transport::split_address;
use geminga_proto::{Error, Result};

use super::{Shared, greeting};
use crate::{FeatureLevel, MemberId, Metadata, NodeId, Roster, Seat, Standing, Txn, pb};

const MAX_NODES: usize = 128;
/// Beyond this, the reservations of nodes that never came are dropped.
const MAX_RESERVED: usize = 64;

/// The id of the node at `address`: the one that it had, or else a new one.
pub async fn reserve_id(metadata: &Metadata, address: &str) -> Result<NodeId> {
    split_address(address)?;
    metadata.catch_up().await;
    let reserve = |roster: &mut Roster| {
        let known = roster.seats.iter().rfind(|seat| seat.address == address);
        if let Some(node) = known.map(|it| it.member.node).or(roster.reserved.get(address).copied())
        {
            return Ok(node);
        }
        let is_free = |node: &NodeId| {
            roster.node(*node).is_none() && !roster.reserved.values().any(|it| it == node)
        };
        let node = (1..).find(is_free).expect("the roster is finite");
        if roster.reserved.len() >= MAX_RESERVED {
            roster.reserved.pop_first();
        }
        roster.reserved.insert(address.to_owned(), node);
        Ok(node)
    };
    metadata.update_roster(reserve).await
}

/// Gives the caller a seat. If its node has one already, that member has lost its disk.
pub async fn admit(
    shared: &Shared,
    metadata: &Metadata,
    request: pb::JoinRequest,
) -> Result<pb::JoinReply> {
    let (member, address) = (MemberId::from(request.member.unwrap_or_default()), request.address);
    metadata.catch_up().await;
    loop {
        let mut roster = Roster::clone(&metadata.roster());
        if roster.seat(member).is_some() || request.has_started {
            return Ok(pb::JoinReply { is_removed: !roster.is_current(member) });
        }
        check_level(roster.level, request.level)?;
        if roster.seats.len() >= MAX_NODES {
            return Err(Error::invalid(format!("a cluster has at most {MAX_NODES} nodes")));
        }
        if !answers_at(shared, member, &address).await {
            return Err(Error::unavailable(format!(
                "node {} cannot reach this node at {address}; see --advertise",
                metadata.me().member.node
            )));
        }
        let mut txn = Txn::new();
        let mut seat = Seat::new(member, address.clone(), Standing::Joining);
        if let Some(former) = roster.node(member.node).cloned() {
            check_gone(shared, metadata, &former, &address).await?;
            // It takes the place at once, so that no ledger is made or left with fewer copies.
            if former.is_active() {
                (seat.standing, seat.zone) = (Standing::Active, former.zone);
            }
            roster.seat_mut(former.member).expect("it was just found").standing = Standing::Lost;
            txn = txn.end_session_of(member.node);
        }
        roster.reserved.retain(|_, node| *node != member.node);
        roster.seats.push(seat);
        if metadata.commit(txn.replace_roster(roster)).await?.is_ok() {
            tracing::info!(node = member.node, address, "admitted a node");
        }
    }
}

/// `marked` is the level of the caller's directory, which it takes from a greeting.
fn check_level(level: FeatureLevel, marked: u32) -> Result<()> {
    match marked {
        _ if FeatureLevel::new(marked) >= level => Ok(()),
        0 => Err(Error::invalid(format!(
            "the cluster is at feature level {level}, and this release lacks it; run a newer Geminga"
        ))),
        _ => Err(Error::unavailable(format!("the feature level has just risen to {level}"))),
    }
}

/// Keeps a second node that was given the same id from displacing the first.
async fn check_gone(
    shared: &Shared,
    metadata: &Metadata,
    former: &Seat,
    address: &str,
) -> Result<()> {
    let (node, there) = (former.member.node, &former.address);
    if there == address {
        Ok(())
    } else if answers_at(shared, former.member, there).await {
        Err(Error::invalid(format!(
            "node {node} is running at {there}; give this node another --node-id"
        )))
    } else if metadata.is_live(former.member) {
        Err(Error::unavailable(format!("node {node} at {there} still holds a session")))
    } else {
        Ok(())
    }
}

async fn answers_at(shared: &Shared, member: MemberId, address: &str) -> bool {
    greeting::hello(shared, address).await.is_ok_and(|reply| reply.member == Some(member.into()))
}
