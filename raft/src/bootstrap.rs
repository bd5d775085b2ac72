//! How a node finds its cluster: it greets its peers, founds the cluster if all of them are
//! empty, and registers its start.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use openraft::BasicNode;

use crate::consensus::{Consensus, raft_error};
use crate::replica::Shared;
use crate::store::Applied;
use crate::{MemberId, Metadata, NodeId, Txn, blocking, pb};

const HELLO_TIMEOUT: Duration = Duration::from_millis(500);
const GREETING_INTERVAL: Duration = Duration::from_millis(100);

/// Each peer's answer, this node's own included.
type Greetings = BTreeMap<NodeId, Result<pb::HelloReply>>;

impl Versioned for pb::Start {
    const NAME: &'static str = "node start";
}

fn start_key(member: MemberId) -> String {
    format!("/starts/{member}")
}

/// A member's last start, by the local replica.
pub fn last_start(applied: &Applied, member: MemberId) -> Result<Option<pb::Start>> {
    let state = applied.state.read();
    state.get(&start_key(member)).map(|record| pb::Start::from_stored(&record.value)).transpose()
}

/// Refuses a vote if the request shows that either side runs on an older copy of its directory.
pub fn check_vote(shared: &Shared, request: &pb::VoteRequest) -> Result<()> {
    request.voters_start.map_or(Ok(()), |start| shared.dir.check_start(start))?;
    let candidate = request.ballot.and_then(|ballot| ballot.candidate).unwrap_or_default();
    match last_start(&shared.applied, candidate.into())? {
        Some(start) if start.count > request.candidates_next_start => {
            Err(Error::unavailable("the candidate's data directory is an older copy"))
        }
        _ => Ok(()),
    }
}

/// This node's answer to a greeting.
pub fn introduce(shared: &Shared, caller: MemberId) -> Result<pb::HelloReply> {
    let callers_start = last_start(&shared.applied, caller)?;
    let state = shared.applied.state.read();
    Ok(pb::HelloReply {
        member: Some(shared.dir.member().into()),
        cluster: shared.dir.recipient().map(|me| me.cluster).unwrap_or_default(),
        peers: shared.config.peers.clone(),
        members: (state.progress.membership.iter())
            .flat_map(|membership| membership.nodes.iter().filter_map(|node| node.member))
            .collect(),
        callers_start,
    })
}

/// Greets every peer once. Fails if an answer shows that this node must not run.
pub async fn greet(shared: &Shared) -> Result<Greetings> {
    let me = shared.dir.member();
    let own = introduce(shared, me)?;
    let listed: BTreeSet<_> = shared.config.peers.keys().copied().collect();
    let stored: BTreeSet<_> = own.members.iter().map(|member| member.node).collect();
    if !stored.is_empty() && stored != listed {
        return Err(Error::invalid(format!(
            "--peers names nodes {listed:?}, but the data directory belongs to a cluster of \
             nodes {stored:?}"
        )));
    }
    if listed.len() == 1 {
        return Ok(Greetings::from([(me.node, Ok(own))]));
    }

    let hello = |node| async move {
        let mut client = shared.network.client(node)?;
        let call = client.hello(pb::HelloRequest { from: Some(me.into()) });
        match tokio::time::timeout(HELLO_TIMEOUT, call).await {
            Ok(reply) => Ok(reply?.into_inner()),
            Err(_) => Err(Error::unavailable("no answer")),
        }
    };
    let replies = futures::future::join_all(listed.iter().copied().map(hello)).await;
    let greetings = listed.into_iter().zip(replies).collect();
    check(shared, &own, &greetings)?;
    Ok(greetings)
}

fn check(shared: &Shared, own: &pb::HelloReply, greetings: &Greetings) -> Result<()> {
    let me = shared.dir.member();
    let is_empty = own.cluster.is_empty();
    let mut fault = None;
    let mut recognised = false;
    for (&node, reply) in greetings {
        let address = &shared.config.peers[&node];
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) if error.is_retryable() => continue,
            Err(_) => {
                fault = Some(format!(
                    "--peers gives {address} for node {node}, but that is not a peer port"
                ));
                continue;
            }
        };
        let answering = MemberId::from(reply.member.unwrap_or_default());
        if answering.node != node || (node == me.node && answering != me) {
            let other = if answering.node == node { "another node" } else { "node" };
            fault = Some(format!(
                "--peers gives {address} for node {node}, but {other} {} answers there",
                answering.node
            ));
        } else if node == me.node {
            continue;
        } else if !is_empty && reply.cluster == own.cluster {
            reply.callers_start.map_or(Ok(()), |start| shared.dir.check_start(start))?;
            recognised = true;
        } else if !is_empty && !reply.cluster.is_empty() {
            fault = Some(format!(
                "data directory {} belongs to cluster {}, but node {node} in --peers belongs to \
                 cluster {}",
                shared.dir.path().display(),
                own.cluster,
                reply.cluster
            ));
        } else if is_empty && reply.peers != own.peers {
            fault = Some(format!(
                "--peers is {} here but {} on node {node}; every node needs the same list",
                show_peers(&own.peers),
                show_peers(&reply.peers)
            ));
        } else if is_empty && !reply.members.is_empty() && !reply.members.contains(&me.into()) {
            fault = Some(format!(
                "data directory {} is empty, but node {} joined cluster {} with another one; an \
                 emptied node has lost its votes and ledgers, and may not take its old place",
                shared.dir.path().display(),
                me.node,
                reply.cluster
            ));
        }
    }
    // A member of this node's own cluster vouches for it, so the fault is the other node's.
    match fault {
        Some(fault) if !recognised => Err(Error::invalid(fault)),
        _ => Ok(()),
    }
}

fn show_peers(peers: &BTreeMap<NodeId, String>) -> String {
    let entries: Vec<_> = peers.iter().map(|(node, address)| format!("{node}={address}")).collect();
    entries.join(",")
}

/// Greets the peers until dropped, and founds the cluster when that falls to this node.
pub async fn keep_greeting(shared: &Shared, consensus: &Consensus) -> Result<Infallible> {
    let mut last_reported = None;
    loop {
        let greetings = greet(shared).await?;
        let silent: Vec<_> = (greetings.iter())
            .filter_map(|(node, reply)| {
                let error = reply.as_ref().err()?;
                Some(format!("node {node} at {} ({error})", shared.config.peers[node]))
            })
            .collect();
        if silent.is_empty() {
            found_if_all_are_empty(shared, consensus, greetings).await?;
        } else if last_reported.as_ref() != Some(&silent) {
            tracing::warn!("waiting for peers: {}", silent.join(", "));
            last_reported = Some(silent);
        }
        tokio::time::sleep(GREETING_INTERVAL).await;
    }
}

/// Only the lowest-numbered node founds, so that there is one cluster id. The others learn it
/// from the first Raft call that names their incarnation.
async fn found_if_all_are_empty(
    shared: &Shared,
    consensus: &Consensus,
    greetings: Greetings,
) -> Result<()> {
    let me = shared.dir.member();
    let replies: Vec<_> = greetings.into_values().flatten().collect();
    let is_lowest = shared.config.peers.keys().next() == Some(&me.node);
    let others_are_empty = replies[1..].iter().all(|reply| reply.cluster.is_empty());
    if !is_lowest
        || !others_are_empty
        || consensus.raft.is_initialized().await.map_err(raft_error)?
    {
        return Ok(());
    }

    let dir = shared.dir.clone();
    blocking(move || dir.adopt_cluster(format!("{:016x}", rand::random::<u64>()))).await?;
    let members: BTreeMap<_, _> = (replies.iter())
        .map(|reply| MemberId::from(reply.member.unwrap_or_default()))
        .map(|member| (member, BasicNode::new(&shared.config.peers[&member.node])))
        .collect();
    tracing::info!(nodes = members.len(), "founding a new cluster");
    consensus.raft.initialize(members).await.map_err(raft_error)
}

/// Extends this member's chain of starts, or fails if its directory is an older copy.
pub async fn register_start(metadata: &Metadata) -> Result<()> {
    let dir = &metadata.consensus.dir;
    let key = start_key(dir.member());
    // A copy knows the token that comes next, so it takes a second link to expose it.
    let mut links_to_add = 2;
    loop {
        let record = metadata.get(&key);
        if let Some(record) = &record {
            let registered = pb::Start::from_stored(&record.value)?;
            dir.check_start(registered)?;
            if registered == dir.next_start() {
                let dir = dir.clone();
                blocking(move || dir.confirm_start()).await?;
            }
        }
        if links_to_add == 0 {
            return Ok(());
        }
        let link = dir.next_start().to_stored();
        let txn = Txn::new().if_unchanged(&key, record.as_ref()).put(&key, link);
        if metadata.commit(txn).await?.is_ok() {
            links_to_add -= 1;
        }
    }
}
