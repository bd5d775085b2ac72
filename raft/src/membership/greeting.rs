//! Greetings: how nodes learn who is at an address, and whether they belong together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_proto::transport::split_address;
use geminga_proto::{Error, ErrorKind, Result};

use super::Shared;
use crate::kv::starts::last_start;
use crate::{MemberId, NodeId, pb};

const HELLO_TIMEOUT: Duration = Duration::from_millis(500);

/// The answer from each address.
pub type Greetings = BTreeMap<String, Result<pb::HelloReply>>;

/// This node's answer to a greeting.
pub fn answer(shared: &Shared, request: pb::HelloRequest) -> Result<pb::HelloReply> {
    let caller = MemberId::from(request.from.unwrap_or_default());
    let (me, cluster) = (shared.dir.member(), shared.dir.cluster());
    if !request.cluster.is_empty() && split_address(&request.address).is_ok() {
        if request.cluster == cluster {
            shared.network.learn(caller, &request.address);
        } else if request.expected_node == me.node && !shared.dir.has_peers() {
            *shared.claimed_by.lock() = Some(request.address);
        }
    }
    Ok(pb::HelloReply {
        member: Some(me.into()),
        cluster,
        peers: shared.config.peers.clone(),
        members: shared.applied.roster().current().map(|seat| seat.member.into()).collect(),
        callers_start: last_start(&shared.applied, caller)?,
        level: shared.applied.roster().level.into(),
    })
}

pub async fn hello(shared: &Shared, address: &str) -> Result<pb::HelloReply> {
    let roster = shared.applied.roster();
    let expected = roster.current().filter(|seat| seat.address == address).last();
    let request = pb::HelloRequest {
        from: Some(shared.dir.member().into()),
        address: shared.config.address.clone(),
        cluster: shared.dir.cluster(),
        expected_node: expected.map_or(0, |seat| seat.member.node),
    };
    let mut client = shared.network.client(address)?;
    let reply = tokio::time::timeout(HELLO_TIMEOUT, client.hello(request)).await;
    let reply = reply.map_err(|_| Error::unavailable("no answer"))??.into_inner();
    if reply.cluster == shared.dir.cluster() {
        shared.network.learn(reply.member.unwrap_or_default().into(), address);
    }
    Ok(reply)
}

pub async fn greet(shared: &Shared, addresses: BTreeSet<String>) -> Greetings {
    let replies = futures::future::join_all(addresses.iter().map(|it| hello(shared, it))).await;
    addresses.into_iter().zip(replies).collect()
}

/// Every address at which this node may find its cluster.
pub fn addresses_to_greet(shared: &Shared) -> BTreeSet<String> {
    let config = &shared.config;
    let mut addresses: BTreeSet<_> = (shared.dir.known_peers().into_iter())
        .chain(shared.applied.roster().current().map(|seat| seat.address.clone()))
        .chain(shared.claimed_by.lock().clone())
        .chain(config.join.clone())
        .filter(|address| *address != config.address && !address.is_empty())
        .collect();
    // Its own too, since another process may be answering there.
    let is_alone = config.peers.keys().eq([&shared.dir.member().node]);
    addresses.extend(config.peers.values().filter(|_| !is_alone).cloned());
    addresses
}

/// Fails if the answers show that this node must not run.
pub fn check(shared: &Shared, greetings: &Greetings) -> Result<()> {
    let (me, cluster) = (shared.dir.member(), shared.dir.cluster());
    let replies = || greetings.values().flatten().filter(|it| it.member != Some(me.into()));
    let mut is_recognised = false;
    for reply in replies().filter(|reply| !cluster.is_empty() && reply.cluster == cluster) {
        reply.callers_start.map_or(Ok(()), |start| shared.dir.check_start(start))?;
        is_recognised = true;
    }
    // A member of this node's own cluster vouches for it, so any fault is another node's.
    if is_recognised {
        return Ok(());
    }
    let clusters: BTreeSet<_> =
        replies().map(|it| &it.cluster).filter(|it| !it.is_empty()).collect();
    if cluster.is_empty() && clusters.len() > 1 {
        return Err(Error::invalid(format!(
            "this node's peers belong to different clusters: {clusters:?}"
        )));
    }
    let config = &shared.config;
    let listed = config.peers.iter().map(|(&node, address)| (Some(node), address));
    // Once the node knows its fellows, whatever is at --join has no say.
    let join = config.join.iter().filter(|_| !shared.dir.has_peers());
    for (node, address) in listed.chain(join.map(|address| (None, address))) {
        if let Some(fault) = greetings.get(address).and_then(|it| fault(shared, node, address, it))
        {
            return Err(Error::invalid(fault));
        }
    }
    Ok(())
}

/// What is wrong with the answer from `node` in --peers or, without one, from --join.
fn fault(
    shared: &Shared,
    node: Option<NodeId>,
    address: &str,
    reply: &Result<pb::HelloReply>,
) -> Option<String> {
    let (me, cluster) = (shared.dir.member(), shared.dir.cluster());
    let given = match node {
        Some(node) => format!("--peers gives {address} for node {node}"),
        None => format!("--join gives {address}"),
    };
    let reply = match reply {
        Ok(reply) => reply,
        Err(error) if error.is_retryable() => return None,
        Err(error) => return Some(format!("{given}, but {}", explain(error))),
    };
    let answering = MemberId::from(reply.member.unwrap_or_default());
    if node.is_some_and(|node| node != answering.node) {
        Some(format!("{given}, but node {} answers there", answering.node))
    } else if node == Some(me.node) {
        (answering != me).then(|| format!("{given}, but another node {} answers there", me.node))
    } else if !cluster.is_empty() && !reply.cluster.is_empty() && reply.cluster != cluster {
        Some(format!(
            "data directory {} belongs to cluster {cluster}, but node {} at {address} belongs to cluster {}",
            shared.dir.path().display(),
            answering.node,
            reply.cluster
        ))
    } else if node.is_some()
        && cluster.is_empty()
        && reply.cluster.is_empty()
        && reply.peers != shared.config.peers
    {
        Some(format!(
            "--peers is {} here but {} on node {}; every node needs the same list",
            show_peers(&shared.config.peers),
            show_peers(&reply.peers),
            answering.node
        ))
    } else {
        None
    }
}

/// Why an address gave an answer that will not change.
pub fn explain(error: &Error) -> String {
    match error.kind() {
        ErrorKind::Unauthenticated => format!("it refuses this node: {error}"),
        _ => "that is not a peer port".to_owned(),
    }
}

fn show_peers(peers: &BTreeMap<NodeId, String>) -> String {
    let entries: Vec<_> = peers.iter().map(|(node, address)| format!("{node}={address}")).collect();
    entries.join(",")
}
