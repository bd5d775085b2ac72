//! Admin calls about the nodes themselves.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use geminga_proto::v1::cluster_status::Node;
use geminga_proto::v1::{self, Empty};
use geminga_proto::{Error, Result, build};
use geminga_raft::{Roster, Seat, Standing};
use geminga_storage::can_confirm_with;
use tokio::time::timeout;

use super::{Admin, done};
use crate::broker::Need;
use crate::catalog::with_quorum;
use crate::cluster::{LiveNode, admin_stub, forwarded};

/// The status is given without whatever takes longer.
const PATIENCE: Duration = Duration::from_secs(1);
/// Every later release says what it is before it opens a session.
const LAST_WITHOUT_LEVELS: &str = "0.1.0";

impl Admin {
    pub async fn get_cluster_status(&self, _: Empty) -> Result<v1::ClusterStatus> {
        self.require(Need::SuperUser).await?;
        let (broker, metadata) = (&self.broker, &self.broker.metadata);
        if self.is_forwarded {
            return Ok(self.own_share());
        }
        // Shares first: a ledger leaves its writer's count only once it is in the metadata's.
        let mut live_nodes = broker.ownership.live_nodes();
        let shares = join_all(live_nodes.iter().map(|node| self.share_of(node))).await;
        if metadata.leader().is_none() || timeout(PATIENCE, metadata.catch_up()).await.is_err() {
            // No session can end without a quorum, so only an answer shows that a node is live.
            let mut answers = shares.iter().map(Option::is_some);
            live_nodes.retain(|_| answers.next() == Some(true));
        }
        let on_record = broker.storage.under_replicated_on_record().await?;
        let shares: Vec<_> = shares.into_iter().flatten().collect();
        let describe = |seat: &Seat| {
            let id = seat.member.node;
            let live = live_nodes.iter().find(|live| live.session.node == id);
            let info = live.map(|live| live.info.clone()).unwrap_or_default();
            let offer = metadata.offer(seat.member);
            let version = offer.as_ref().map(|offer| &*offer.version);
            build!(Node {
                id: id,
                version: version.or(live.and(Some(LAST_WITHOUT_LEVELS))).unwrap_or("").to_owned(),
                supported_feature_level: offer.as_ref().map_or(1, |it| it.supported.into()),
                allowed_feature_level: offer.as_ref().map_or(1, |it| it.allowed.into()),
                peer_address: seat.address.clone(),
                zone: seat.zone.clone(),
                live: live.is_some(),
                grpc_address: info.grpc_address.clone(),
                pulsar_address: info.any_pulsar_address().to_owned(),
                http_address: info.any_http_address().to_owned(),
                role: if metadata.is_settled_voter(seat.member) { "voter" } else { "learner" }
                    .into(),
                state: state_name(seat.standing).into(),
                load: shares
                    .iter()
                    .flat_map(|it| &it.nodes)
                    .find(|it| it.id == id)
                    .and_then(|it| it.load),
            })
        };
        let mut nodes: Vec<_> = metadata.roster().current().map(describe).collect();
        nodes.sort_by_key(|node| node.id);
        Ok(build!(v1::ClusterStatus {
            cluster_id: metadata.me().cluster.clone(),
            answered_by: metadata.me().member.node,
            leader: metadata.leader(),
            feature_level: metadata.level().into(),
            nodes: nodes,
            under_replicated_ledgers: shares
                .iter()
                .map(|it| it.under_replicated_ledgers)
                .sum::<u64>()
                + on_record,
        }))
    }

    /// What only this node knows.
    fn own_share(&self) -> v1::ClusterStatus {
        build!(v1::ClusterStatus {
            nodes: vec![build!(Node {
                id: self.broker.metadata.me().member.node,
                load: Some(self.broker.load())
            })],
            under_replicated_ledgers: self.broker.storage.under_replicated_here(),
        })
    }

    async fn share_of(&self, node: &LiveNode) -> Option<v1::ClusterStatus> {
        let Some(channel) = self.broker.forwarding.channel_to(node.clone(), &self.caller).ok()?
        else {
            return Some(self.own_share());
        };
        let share =
            timeout(PATIENCE, admin_stub(channel).get_cluster_status(forwarded(Empty {}))).await;
        Some(share.ok()?.ok()?.into_inner())
    }

    pub async fn remove_node(&self, request: v1::RemoveNodeRequest) -> Result<Empty> {
        self.require(Need::SuperUser).await?;
        let v1::RemoveNodeRequest { node, force } = request;
        let metadata = &self.broker.metadata;
        let remove = |roster: &mut Roster| {
            let seat = roster
                .node(node)
                .ok_or_else(|| Error::not_found(format!("there is no node {node}")))?;
            let (member, was_active) = (seat.member, seat.is_active());
            let standing =
                if metadata.is_live(member) { Standing::Leaving } else { Standing::Lost };
            let is_other_loss =
                |it: &&Seat| it.standing == Standing::Lost && it.member.node != node;
            if let Some(other) = roster.seats.iter().find(is_other_loss)
                && standing == Standing::Lost
                && seat.standing != Standing::Lost
                && !force
            {
                return Err(Error::busy(format!(
                    "node {node} is down, and the loss of node {} is not repaired yet; giving up both may lose messages, and must be forced",
                    other.member.node
                )));
            }
            roster.seat_mut(member).expect("it was just found").standing = standing;
            if roster.active().next().is_none() {
                Err(Error::invalid(format!("node {node} is the last node")))
            } else if was_active && !can_confirm_with(roster, |member| metadata.is_live(member)) {
                Err(Error::busy(format!(
                    "without node {node}, too few nodes would be live; start or remove those that are down first"
                )))
            } else {
                Ok(())
            }
        };
        self.broker.catalog.catch_up().await?;
        // The status may already show a node as down whose session has yet to run out.
        let sessions = metadata.live_sessions().into_iter().map(|(session, _)| session);
        with_quorum(try_join_all(sessions.map(|it| self.broker.ownership.end_if_down(it)))).await?;
        done(metadata.update_roster(remove)).await
    }
}

fn state_name(standing: Standing) -> &'static str {
    match standing {
        Standing::Joining => "joining",
        Standing::Active => "active",
        Standing::Leaving => "leaving",
        Standing::Lost => "lost",
    }
}
