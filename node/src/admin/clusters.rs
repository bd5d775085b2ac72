//! Admin calls on peers, and on what is replicated to them.

use std::collections::BTreeMap;

use futures::FutureExt;
use geminga_proto::transport::Channel;
use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::cluster_list::Peer;
use geminga_proto::v1::scope::Target;
use geminga_proto::v1::{self, ClusterData, ClusterList, Empty, TopicStats};
use geminga_proto::{Domain, Error, ErrorKind, Namespace, Result, TopicName, build};
use geminga_raft::FeatureLevel;

use super::{Admin, done};
use crate::broker::{Broker, Need};
use crate::cluster::forwarded;
use crate::cluster::remote::Described;
use crate::model::Topic;
use crate::model::time::age_in_seconds;
use crate::quota::Payer;
use crate::runtime::{Owner, PATIENCE, SegmentHandle, any_done, on_owners};

/// Adds up each peer's links.
struct Tally(BTreeMap<String, Peer>);

impl Tally {
    fn add(&mut self, part: Peer) {
        let Some(total) = self.0.get_mut(&part.name) else { return };
        // A node's failure to reach the peer is shown before a topic's error, since it explains that.
        if total.last_error.is_empty() || (total.connected && !part.connected) {
            total.last_error = part.last_error;
        }
        total.connected &= part.connected;
        total.delay_seconds = total.delay_seconds.max(part.delay_seconds);
        total.failing_topics += part.failing_topics;
        total.backlog += part.backlog;
        total.msg_rate_out += part.msg_rate_out;
        total.dropped += part.dropped;
    }

    fn add_link(&mut self, topic: &str, mut link: Peer) {
        link.connected = true;
        if !link.last_error.is_empty() {
            link.last_error = format!("{topic}: {}", link.last_error);
            link.failing_topics = 1;
        }
        self.add(link);
    }

    /// Blocks.
    fn add_closed(&mut self, broker: &Broker) {
        let now = broker.clock.now().wall;
        let replicated = broker.topics_in(None).filter(|it| is_replicated(broker, it));
        for key in replicated
            .flat_map(|it| it.segments())
            .filter(|it| broker.metadata.get(&it.owner_key()).is_none())
        {
            let Ok((summary, _)) = broker.catalog.summary(&key) else { continue };
            let measures = summary.measures.unwrap_or_default();
            for (name, link) in summary.links {
                let since = measures
                    .backlog_details
                    .get(&link.subscription)
                    .map_or(now, |it| it.broker_time);
                let link = build!(Peer {
                    name,
                    last_error: link.last_error,
                    backlog: measures.backlogs.get(&link.subscription).copied().unwrap_or(0),
                    delay_seconds: age_in_seconds(since, now),
                    dropped: link.dropped,
                });
                self.add_link(&key.name().to_string(), link);
            }
        }
    }
}

fn is_replicated(broker: &Broker, topic: &Topic) -> bool {
    broker.peers_of(topic).is_ok_and(|peers| !peers.is_empty())
}

fn without_secrets(mut data: ClusterData) -> ClusterData {
    data.authentication_parameters.clear();
    data
}

impl Admin {
    pub async fn peer(&self, name: &str) -> Result<ClusterData> {
        self.require(Need::SuperUser).await?;
        self.current_catalog().await?.peer(name).map(without_secrets)
    }

    /// When forwarded, it gives what only this node knows.
    pub async fn list_clusters(&self, _: Empty) -> Result<ClusterList> {
        self.require(Need::SuperUser).await?;
        self.catalog().catch_up().await?;
        if self.is_forwarded {
            return self.own_links().await;
        }
        let mut tally = self.empty_tally()?;
        let name = self.broker.settings.cluster_name.clone();
        if tally.0.is_empty() {
            return Ok(build!(ClusterList { name }));
        }
        let ask = |node: Option<AdminClient<Channel>>| async move {
            match node {
                Some(mut node) => Ok(node.list_clusters(forwarded(Empty {})).await?.into_inner()),
                None => self.own_links().await,
            }
        };
        let (shares, is_whole) = self.ask_every_node(ask).await;
        let is_partial = !is_whole || shares.iter().any(|it| it.is_partial);
        shares.into_iter().flat_map(|it| it.peers).for_each(|peer| tally.add(peer));
        let broker = self.broker.clone();
        let add_closed = move || {
            tally.add_closed(&broker);
            Ok(build!(ClusterList { name, peers: tally.0.into_values().collect(), is_partial }))
        };
        self.broker.workers.run(&Payer::operators("clusters"), 0, add_closed).await
    }

    fn empty_tally(&self) -> Result<Tally> {
        let describe = |name: String| {
            let data = Some(without_secrets(self.catalog().peer(&name)?));
            Ok((name.clone(), build!(Peer { name, data, connected: true })))
        };
        self.catalog().peers().into_iter().map(describe).collect::<Result<_>>().map(Tally)
    }

    async fn own_links(&self) -> Result<ClusterList> {
        let mut tally = self.empty_tally()?;
        self.broker.peers.refresh(self.catalog());
        for (name, peer) in self.broker.peers.all() {
            let health =
                peer.health().unwrap_or_else(|| Err(Error::unavailable("it has yet to answer")));
            let last_error = health.err().map(|it| it.to_string()).unwrap_or_default();
            tally.add(build!(Peer { name, connected: last_error.is_empty(), last_error }));
        }
        let broker = self.broker.clone();
        let name = move |topic: &Topic, segment: &SegmentHandle| {
            is_replicated(&broker, topic).then(|| segment.key.name().to_string())
        };
        let take = |topic: String, stats: TopicStats| {
            for (name, it) in stats.replicators {
                let link = build!(Peer {
                    name,
                    last_error: it.last_error,
                    backlog: it.replication_backlog,
                    delay_seconds: it.replication_delay_in_seconds,
                    msg_rate_out: it.msg_rate_out,
                    dropped: it.msg_dropped_out,
                });
                tally.add_link(&topic, link);
            }
        };
        let is_whole = self.report_loaded(&Payer::operators("clusters"), name, take).await?;
        Ok(build!(ClusterList { peers: tally.0.into_values().collect(), is_partial: !is_whole }))
    }

    pub async fn create_cluster(&self, request: v1::PutClusterRequest) -> Result<Empty> {
        self.put_cluster(request, true).await
    }

    pub async fn update_cluster(&self, request: v1::PutClusterRequest) -> Result<Empty> {
        self.put_cluster(request, false).await
    }

    async fn put_cluster(&self, request: v1::PutClusterRequest, is_new: bool) -> Result<Empty> {
        self.require(Need::SuperUser).await?;
        if request.cluster == self.broker.settings.cluster_name {
            let kind = if is_new { ErrorKind::AlreadyExists } else { ErrorKind::InvalidArgument };
            return Err(Error::new(
                kind,
                "the cluster already exists: it is this one, which its nodes' settings describe",
            ));
        }
        let data = request.data.unwrap_or_default();
        Described::new(&data)?;
        done(self.catalog().put_peer(&request.cluster, data, is_new)).await
    }

    pub async fn delete_cluster(&self, request: v1::ClusterRequest) -> Result<Empty> {
        self.require(Need::SuperUser).await?;
        if request.cluster == self.broker.settings.cluster_name {
            return Err(Error::invalid("that is this cluster"));
        }
        done(self.catalog().delete_peer(&request.cluster)).await
    }

    /// The others among `clusters`, which must have this one.
    pub(super) fn peers_among(&self, mut clusters: Vec<String>) -> Result<Vec<String>> {
        let own = &self.broker.settings.cluster_name;
        if !clusters.is_empty() && !clusters.contains(own) {
            return Err(Error::invalid(format!("the list of clusters must have this one, {own}")));
        }
        clusters.retain(|it| it != own);
        clusters.sort();
        clusters.dedup();
        Ok(clusters)
    }

    pub fn with_own_cluster(&self, peers: Vec<String>) -> Vec<String> {
        let mut all = peers;
        all.push(self.broker.settings.cluster_name.clone());
        all.sort();
        all.dedup();
        all
    }

    /// Checks that the tenant may use `clusters`, and gives them as a namespace's record has them.
    pub(super) async fn allowed_clusters(
        &self,
        namespace: &Namespace,
        clusters: Vec<String>,
    ) -> Result<Vec<String>> {
        let peers = self.peers_among(clusters)?;
        if peers.is_empty() {
            return Ok(peers);
        }
        let catalog = self.current_catalog().await?;
        peers.iter().try_for_each(|peer| catalog.require_allowed(namespace.tenant(), peer))?;
        Ok(self.with_own_cluster(peers))
    }

    pub async fn get_replication(&self, request: v1::Scope) -> Result<v1::Names> {
        let names = match self.administered(Some(request)).await? {
            Target::Namespace(namespace) => {
                self.with_own_cluster(self.namespace(&namespace).await?.clusters)
            }
            Target::Topic(topic) => self.topic(&topic).await?.record.clusters,
        };
        Ok(v1::Names { names })
    }

    pub async fn set_replication(&self, request: v1::SetReplicationRequest) -> Result<Empty> {
        match self.administered(request.target).await? {
            Target::Namespace(namespace) => {
                let namespace = namespace.parse()?;
                let clusters = self.allowed_clusters(&namespace, request.clusters).await?;
                done(
                    self.catalog()
                        .update_namespace(&namespace, |it| it.clusters.clone_from(&clusters)),
                )
                .await
            }
            Target::Topic(topic) => {
                let name: TopicName = topic.parse()?;
                let is_cleared = request.clusters.is_empty();
                let mut clusters =
                    self.allowed_clusters(name.namespace(), request.clusters).await?;
                if name.domain() == Domain::NonPersistent && !clusters.is_empty() {
                    return Err(Error::unsupported("a non-persistent topic cannot be replicated"));
                }
                // Below that level no namespace has a peer, so the topic needs no list to stay here.
                if !is_cleared && self.broker.metadata.has_level(FeatureLevel::V2) {
                    clusters = self.with_own_cluster(clusters);
                }
                done(self.catalog().update_topic(&name, |it| it.clusters.clone_from(&clusters)))
                    .await
            }
        }
    }

    pub async fn set_subscription_replication(
        &self,
        request: v1::SubscriptionReplicationRequest,
    ) -> Result<Empty> {
        let topic = self.topic_of_subscription(&request.topic, &request.subscription).await?;
        self.broker.metadata.require_level(FeatureLevel::V2, "a replicated subscription")?;
        let each = on_owners!(
            self.owners(),
            set_subscription_replication(request),
            topic.segments(),
            PATIENCE,
            |segment| {
                segment
                    .set_subscription_replicated(&request.subscription, request.replicated)
                    .await
                    .map(|()| Empty {})
            }
        );
        any_done(each, ErrorKind::NotFound)
    }
}
