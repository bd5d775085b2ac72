//! How a node finds its cluster: it founds one if all its peers are empty, and otherwise asks for
//! a seat. Later it looks for members that are out of reach, and learns if it has been removed.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::transport::Dialer;
use geminga_proto::{Error, Result};
use openraft::BasicNode;
use tokio::time::{Instant, sleep, timeout};

use super::Shared;
use super::greeting::{self, Greetings};
use crate::consensus::{Consensus, raft_error};
use crate::pb::raft_client::RaftClient;
use crate::store::data_dir::new_cluster_id;
use crate::{FeatureLevel, MemberId, Metadata, NodeId, Roster, Seat, Standing, blocking, pb};

const GREETING_INTERVAL: Duration = Duration::from_millis(100);
const JOIN_TIMEOUT: Duration = Duration::from_secs(5);
/// An empty node with no peers listed may be the founder of a cluster that has since grown. Its
/// fellows get this long to say so.
const TIME_TO_BE_CLAIMED: Duration = Duration::from_millis(500);

/// Asks the member at `join` which id the node at `address` has, until it answers.
pub async fn reserve_id(dialer: &Dialer, join: &str, address: &str) -> Result<NodeId> {
    let mut client = RaftClient::new(dialer.dial(join)?);
    let mut last_reported = None;
    loop {
        let request = pb::ReserveIdRequest { address: address.to_owned() };
        match in_time(client.reserve_id(request)).await {
            Ok(reply) => return Ok(reply.node),
            Err(error) if error.is_retryable() => {
                report(&mut last_reported, format!("{join} ({error})"))
            }
            Err(error) => {
                return Err(Error::invalid(format!(
                    "--join gives {join}, but {}",
                    greeting::explain(&error)
                )));
            }
        }
        sleep(GREETING_INTERVAL).await;
    }
}

async fn in_time<T>(
    call: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
) -> Result<T> {
    let reply = timeout(JOIN_TIMEOUT, call).await;
    Ok(reply
        .map_err(|_| Error::unavailable("no answer; the cluster may lack a quorum"))??
        .into_inner())
}

fn report(last_reported: &mut Option<String>, awaited: String) {
    if last_reported.as_ref() != Some(&awaited) {
        tracing::warn!("waiting for peers: {awaited}");
        *last_reported = Some(awaited);
    }
}

/// Greets the peers until dropped, and founds or joins the cluster if need be.
pub async fn keep_greeting(shared: &Shared, consensus: &Consensus) -> Result<Infallible> {
    let (started, mut last_reported) = (Instant::now(), None);
    loop {
        let greetings = greeting::greet(shared, greeting::addresses_to_greet(shared)).await;
        greeting::check(shared, &greetings)?;
        let mut awaited: Vec<_> = (greetings.iter())
            .filter_map(|(address, reply)| {
                let error = reply.as_ref().err()?;
                Some(match shared.config.peers.iter().find(|(_, listed)| *listed == address) {
                    Some((node, _)) => format!("node {node} at {address} ({error})"),
                    None => format!("{address} ({error})"),
                })
            })
            .collect();
        match ask_for_seat(shared, &greetings).await {
            Ok(reply) if reply.is_removed => return Err(removed(shared)),
            Ok(_) => {}
            Err(error) if error.is_retryable() => awaited.push(format!("a seat ({error})")),
            Err(error) => return Err(error.context("cannot join the cluster")),
        }
        if !awaited.is_empty() {
            report(&mut last_reported, awaited.join(", "));
        } else if shared.config.peers.len() > 1 || started.elapsed() >= TIME_TO_BE_CLAIMED {
            found_if_all_are_empty(shared, consensus, greetings).await?;
        }
        sleep(GREETING_INTERVAL).await;
    }
}

/// Does nothing unless some member's roster lacks this one.
async fn ask_for_seat(shared: &Shared, greetings: &Greetings) -> Result<pb::JoinReply> {
    let (me, cluster) = (shared.dir.member().into(), shared.dir.cluster());
    let lacks_me = |reply: &pb::HelloReply| {
        (cluster.is_empty() || reply.cluster == cluster)
            && !reply.members.is_empty()
            && !reply.members.contains(&me)
    };
    let mut outcome = Ok(pb::JoinReply::default());
    for (address, reply) in greetings {
        let Some(reply) = reply.as_ref().ok().filter(|reply| lacks_me(reply)) else { continue };
        // One that has been a member gets no new seat, and only asks whether it was removed.
        let has_started = shared.dir.next_start().count > 1;
        if !has_started {
            adopt_level(shared, FeatureLevel::new(reply.level)).await?;
        }
        let request = pb::JoinRequest {
            member: Some(me),
            address: shared.config.address.clone(),
            has_started,
            level: shared.dir.level().into(),
        };
        outcome = in_time(shared.network.client(address)?.join(request)).await;
        if !outcome.as_ref().is_err_and(Error::is_retryable) {
            break;
        }
    }
    outcome
}

/// Before asking for a seat, so that no older release can take the seat over.
async fn adopt_level(shared: &Shared, level: FeatureLevel) -> Result<()> {
    shared.config.max_level.check_allows(level)?;
    let dir = shared.dir.clone();
    if dir.level() < level { blocking(move || dir.mark_level(level)).await } else { Ok(()) }
}

fn removed(shared: &Shared) -> Error {
    Error::invalid(format!(
        "node {} was removed from its cluster, or replaced; to join again, empty its data directory {}",
        shared.dir.member().node,
        shared.dir.path().display()
    ))
}

/// Only the lowest-numbered node founds, so that there is one cluster id. The others learn it
/// from the first Raft call that names their incarnation.
async fn found_if_all_are_empty(
    shared: &Shared,
    consensus: &Consensus,
    greetings: Greetings,
) -> Result<()> {
    let me = shared.dir.member();
    let others: Vec<_> =
        greetings.into_values().flatten().filter(|it| it.member != Some(me.into())).collect();
    let may_found = shared.config.peers.keys().next() == Some(&me.node)
        && shared.claimed_by.lock().is_none()
        && shared.dir.known_peers().is_empty()
        && others.iter().all(|reply| reply.cluster.is_empty());
    if !may_found || consensus.raft.is_initialized().await.map_err(raft_error)? {
        return Ok(());
    }
    let dir = shared.dir.clone();
    blocking(move || dir.adopt_cluster(new_cluster_id())).await?;
    let members: BTreeMap<_, _> =
        (others.iter().map(|reply| reply.member.unwrap_or_default().into()))
            .chain([me])
            .map(|member: MemberId| (member, BasicNode::new(&shared.config.peers[&member.node])))
            .collect();
    tracing::info!(nodes = members.len(), "founding a new cluster");
    consensus.raft.initialize(members).await.map_err(raft_error)
}

/// Makes this member's seat active, at its present address. The first roster is Raft's founders.
pub async fn take_seat(shared: &Shared, metadata: &Metadata) -> Result<()> {
    let me = shared.dir.member();
    let take = |roster: &mut Roster| {
        if roster.version == 0 {
            let state = shared.applied.state.read();
            let founders = state.progress.membership.iter().flat_map(pb::Membership::addresses);
            roster.seats.extend(
                founders
                    .map(|(member, address)| Seat::new(member, address.into(), Standing::Active)),
            );
        }
        let is_current = roster.is_current(me);
        let seat = roster.seat_mut(me).filter(|_| is_current).ok_or_else(|| removed(shared))?;
        seat.address.clone_from(&shared.config.address);
        if seat.standing == Standing::Joining {
            seat.standing = Standing::Active;
        }
        roster.set_zone(me, &shared.config.zone);
        Ok(())
    };
    metadata.update_roster(take).await?;
    remember_peers(shared).await
}

async fn remember_peers(shared: &Shared) -> Result<()> {
    let (dir, roster) = (shared.dir.clone(), shared.applied.roster());
    let others = roster.current().filter(|seat| seat.member.node != dir.member().node);
    let addresses: Vec<_> = others.map(|seat| seat.address.clone()).collect();
    if addresses == dir.known_peers() {
        return Ok(());
    }
    blocking(move || dir.remember_peers(addresses)).await
}

/// Returns once this member has been removed or replaced, and fails if it should not exist.
pub async fn stay_in_touch(shared: Arc<Shared>, metadata: Metadata) -> Result<()> {
    let mut remembered = 0;
    loop {
        sleep(2 * GREETING_INTERVAL).await;
        let roster = metadata.roster();
        if !roster.is_current(metadata.me().member) {
            return Ok(());
        }
        if let Some(claimant) = shared.claimed_by.lock().take().filter(|_| roster.seats.len() == 1)
        {
            return Err(Error::invalid(format!(
                "the cluster of {claimant} expects this node to be its node {}, but it has founded another; to rejoin, empty its data directory and use --join",
                metadata.me().member.node
            )));
        }
        if std::mem::replace(&mut remembered, roster.version) != roster.version
            && let Err(error) = remember_peers(&shared).await
        {
            tracing::error!(%error, "cannot note the other nodes' addresses");
        }
        let sought = shared.network.take_sought();
        let addresses: BTreeSet<_> = match metadata.leader() {
            Some(_) => {
                sought.into_iter().filter_map(|it| Some(roster.seat(it)?.address.clone())).collect()
            }
            None => greeting::addresses_to_greet(&shared),
        };
        let greetings = greeting::greet(&shared, addresses).await;
        if ask_for_seat(&shared, &greetings).await.is_ok_and(|reply| reply.is_removed) {
            return Ok(());
        }
    }
}
