//! The admin client, and the types of its answers.

use std::collections::BTreeMap;

use geminga_proto::v1::admin_client::AdminClient;
use geminga_proto::v1::scope::Target;
use geminga_proto::{MessageId, Result, build, transport, v1};

pub use geminga_proto::v1::policies::backlog_quota::Action as QuotaAction;
pub use geminga_proto::v1::{
    AuditRecord, Backup, BackupJob, BackupList, ClusterData, ClusterList, ClusterStatus,
    CompactionStatus, Explanation, Grant, History, ImportNote, ImportPlan, ImportStatus,
    InternalStats, OffloadStatus, PartitionedStats, Policies, Policy, Ranking, ScalableLayout,
    Schema, SegmentInfo, Tenant, Topic, TopicStats, TopicSummary, TransactionInfo, TransactionList,
    Usage, cluster_list, cluster_status, explanation, history, import_plan, import_status,
    internal_stats, policies, ranking, scalable_layout, topic, topic_stats, transaction_info,
    usage,
};

use crate::Client;

/// Inspects and changes the cluster, through any node. A call on a partitioned topic applies to
/// all of its partitions; `NAME-partition-N` names one.
///
/// Calls are retried across failovers, so a creation or deletion may report that it was done
/// already when it was this very call that did it.
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
}

/// What a policy or a grant is set on.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Scope<'a> {
    /// A namespace, as `tenant/namespace`.
    Namespace(&'a str),
    /// A topic, by its full or its short name.
    Topic(&'a str),
}

#[doc(hidden)]
impl From<Scope<'_>> for v1::Scope {
    fn from(scope: Scope<'_>) -> Self {
        let target = match scope {
            Scope::Namespace(namespace) => Target::Namespace(namespace.into()),
            Scope::Topic(topic) => Target::Topic(topic.into()),
        };
        Self { target: Some(target) }
    }
}

/// Makes one call on any node, until it succeeds or fails for good.
macro_rules! call {
    ($admin:ident . $method:ident, $request:expr) => {{
        let (request, client) = (&$request, &$admin.client);
        let call = |channel| async move { stub(channel).$method(request.to_owned()).await };
        client.persist(|| client.0.nodes.ask(None, &call)).await.map(|(answer, _)| answer)
    }};
}

mod audit;
mod backups;
mod clusters;
mod import;
mod lag;
mod schemas;
mod subscriptions;
mod transactions;

pub use audit::AuditFilter;
pub use lag::RankBy;

fn stub(channel: transport::Channel) -> AdminClient<transport::Channel> {
    AdminClient::new(channel).max_decoding_message_size(transport::MAX_FRAME_BYTES)
}

fn named(topic: &str) -> v1::TopicRequest {
    v1::TopicRequest { topic: topic.into() }
}

fn partitions_request(topic: &str, partitions: u32) -> v1::PartitionsRequest {
    v1::PartitionsRequest { topic: topic.into(), partitions, properties: BTreeMap::new() }
}

fn tenant_request(tenant: &str, admin_roles: &[String]) -> v1::PutTenantRequest {
    let settings = build!(Tenant { admin_roles: admin_roles.to_vec() });
    v1::PutTenantRequest { tenant: tenant.into(), settings: Some(settings) }
}

fn owned(names: &[impl AsRef<str>]) -> Vec<String> {
    names.iter().map(|it| it.as_ref().to_owned()).collect()
}

fn ids(answer: v1::MessageIds) -> Vec<MessageId> {
    answer.ids.into_iter().map(MessageId::from).collect()
}

impl Admin {
    pub(crate) fn new(client: Client) -> Self {
        Self { client }
    }

    /// Returns one node's view of the cluster. A node gives it even without a quorum.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        call!(self.get_cluster_status, v1::Empty {})
    }

    /// Starts moving a node's topics and ledgers to the others. The node leaves
    /// [`Self::cluster_status`] once they have moved.
    ///
    /// A node that is down is given up for lost, with its disk. Doing that before another's loss
    /// has been repaired may lose messages, and needs `force`.
    pub async fn remove_node(&self, node: u64, force: bool) -> Result<()> {
        call!(self.remove_node, v1::RemoveNodeRequest { node, force }).map(drop)
    }

    /// Lists the tenants' names, sorted.
    pub async fn list_tenants(&self) -> Result<Vec<String>> {
        call!(self.list_tenants, v1::Empty {}).map(|answer| answer.names)
    }

    /// Returns a tenant's admin roles and allowed clusters.
    pub async fn tenant(&self, tenant: &str) -> Result<Tenant> {
        call!(self.get_tenant, v1::TenantRequest { tenant: tenant.into() })
    }

    /// Creates a tenant. The `admin_roles` may do anything with its namespaces and topics.
    pub async fn create_tenant(&self, tenant: &str, admin_roles: &[String]) -> Result<()> {
        call!(self.create_tenant, tenant_request(tenant, admin_roles)).map(drop)
    }

    /// Replaces a tenant's admin roles. Its allowed clusters stay as they are.
    pub async fn update_tenant(&self, tenant: &str, admin_roles: &[String]) -> Result<()> {
        call!(self.update_tenant, tenant_request(tenant, admin_roles)).map(drop)
    }

    /// Deletes a tenant. It fails as `NotEmpty` while the tenant has namespaces.
    pub async fn delete_tenant(&self, tenant: &str) -> Result<()> {
        call!(self.delete_tenant, v1::TenantRequest { tenant: tenant.into() }).map(drop)
    }

    /// Lists a tenant's namespaces, each as `tenant/namespace`.
    pub async fn list_namespaces(&self, tenant: &str) -> Result<Vec<String>> {
        call!(self.list_namespaces, v1::TenantRequest { tenant: tenant.into() })
            .map(|answer| answer.names)
    }

    /// Creates a namespace, whose name is `tenant/namespace`.
    pub async fn create_namespace(&self, namespace: &str) -> Result<()> {
        let request = v1::CreateNamespaceRequest { namespace: namespace.into(), policies: None };
        call!(self.create_namespace, request).map(drop)
    }

    /// Deletes a namespace. It fails as `NotEmpty` while the namespace has topics.
    pub async fn delete_namespace(&self, namespace: &str) -> Result<()> {
        call!(self.delete_namespace, v1::NamespaceRequest { namespace: namespace.into() }).map(drop)
    }

    /// Returns how much each of up to 1000 namespaces stores, and how many topics it has. It loads
    /// no topic.
    pub async fn usage(&self, namespaces: &[impl AsRef<str>]) -> Result<Usage> {
        call!(self.get_usage, v1::UsageRequest { namespaces: owned(namespaces) })
    }

    /// Returns the policies set on the scope itself, without what it inherits.
    pub async fn policies(&self, scope: Scope<'_>) -> Result<Policies> {
        call!(self.get_policies, v1::Scope::from(scope))
    }

    /// Returns the policies in force on the scope, with what it inherits from its namespace and the
    /// node's settings.
    pub async fn applied_policies(&self, scope: Scope<'_>) -> Result<Policies> {
        call!(self.get_applied_policies, v1::Scope::from(scope))
    }

    /// Returns the scope's properties. They are free-form labels, which mean nothing to the broker.
    pub async fn properties(&self, scope: Scope<'_>) -> Result<BTreeMap<String, String>> {
        call!(self.get_properties, v1::Scope::from(scope)).map(|answer| answer.properties)
    }

    /// Sets these properties, and leaves the others as they are.
    pub async fn set_properties(
        &self,
        scope: Scope<'_>,
        properties: BTreeMap<String, String>,
    ) -> Result<()> {
        let request = v1::UpdatePropertiesRequest {
            target: Some(scope.into()),
            set: properties,
            remove: vec![],
        };
        call!(self.update_properties, request).map(drop)
    }

    /// Removes the properties with these names.
    pub async fn remove_properties(&self, scope: Scope<'_>, names: &[String]) -> Result<()> {
        let request = v1::UpdatePropertiesRequest {
            target: Some(scope.into()),
            set: BTreeMap::new(),
            remove: names.to_vec(),
        };
        call!(self.update_properties, request).map(drop)
    }

    /// Returns the subscription names that the namespace reserves, each with the roles that may use
    /// it.
    pub async fn subscription_roles(
        &self,
        namespace: &str,
    ) -> Result<BTreeMap<String, Vec<String>>> {
        let grants = call!(self.get_grants, v1::Scope::from(Scope::Namespace(namespace)))?;
        Ok(grants.subscriptions.into_iter().map(|(name, roles)| (name, roles.names)).collect())
    }

    /// Reserves a subscription name for these roles, on all of the namespace's topics. They still
    /// need a grant to consume. With no roles, the name is open to every consumer again.
    pub async fn set_subscription_roles(
        &self,
        namespace: &str,
        subscription: &str,
        roles: &[String],
    ) -> Result<()> {
        let request = v1::SubscriptionRolesRequest {
            namespace: namespace.into(),
            subscription: subscription.into(),
            roles: roles.to_vec(),
        };
        call!(self.set_subscription_roles, request).map(drop)
    }

    /// Returns the grants made on the scope itself, by role. A topic has its namespace's as well.
    pub async fn grants(&self, scope: Scope<'_>) -> Result<BTreeMap<String, Grant>> {
        call!(self.get_grants, v1::Scope::from(scope)).map(|answer| answer.roles)
    }

    /// Gives a role a grant on the scope, in place of any that it had there.
    pub async fn grant(&self, scope: Scope<'_>, role: &str, grant: Grant) -> Result<()> {
        let request = v1::SetGrantRequest {
            target: Some(scope.into()),
            role: role.into(),
            grant: Some(grant),
        };
        call!(self.set_grant, request).map(drop)
    }

    /// Takes a role's grant away, and detaches the producers and consumers that relied on it.
    pub async fn revoke(&self, scope: Scope<'_>, role: &str) -> Result<()> {
        self.grant(scope, role, Grant::default()).await
    }

    /// Sets the policies that `policies` has, and leaves the others as they are.
    pub async fn set_policies(&self, scope: Scope<'_>, policies: Policies) -> Result<()> {
        let request = v1::UpdatePoliciesRequest {
            target: Some(scope.into()),
            set: Some(policies),
            clear: vec![],
        };
        call!(self.update_policies, request).map(drop)
    }

    /// Removes these policies from the scope, which then inherits them again.
    pub async fn clear_policies(&self, scope: Scope<'_>, policies: &[Policy]) -> Result<()> {
        let clear = policies.iter().map(|&policy| policy.into()).collect();
        let request = v1::UpdatePoliciesRequest { target: Some(scope.into()), set: None, clear };
        call!(self.update_policies, request).map(drop)
    }

    /// Lists a namespace's topics, sorted by name. It loads none of them.
    pub async fn list_topics(&self, namespace: &str) -> Result<Vec<TopicSummary>> {
        let (mut topics, mut page_token) = (Vec::new(), String::new());
        loop {
            let page = call!(
                self.list_topics,
                v1::ListTopicsRequest { namespace: namespace.into(), page_token }
            )?;
            topics.extend(page.topics);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return Ok(topics);
            }
        }
    }

    /// Creates a plain topic, which has no partitions.
    pub async fn create_topic(&self, topic: &str) -> Result<()> {
        self.create_partitioned_topic(topic, 0).await
    }

    /// Creates a topic with that many partitions. With 0, it is a plain topic.
    pub async fn create_partitioned_topic(&self, topic: &str, partitions: u32) -> Result<()> {
        call!(self.create_topic, partitions_request(topic, partitions)).map(drop)
    }

    /// Adds partitions until the topic has that many. Attached producers and consumers follow by
    /// themselves. Keys then map to other partitions, so their order is not kept across the change.
    pub async fn grow_topic(&self, topic: &str, partitions: u32) -> Result<()> {
        call!(self.grow_topic, partitions_request(topic, partitions)).map(drop)
    }

    /// Creates a scalable topic, whose keys are divided evenly among that many segments.
    pub async fn create_scalable_topic(
        &self,
        topic: &str,
        segments: u32,
    ) -> Result<ScalableLayout> {
        call!(
            self.create_scalable_topic,
            v1::CreateScalableTopicRequest {
                topic: topic.into(),
                segments,
                properties: Default::default()
            }
        )
    }

    /// Returns a scalable topic's segments. It fails as `NotFound` for a regular topic.
    pub async fn scalable_layout(&self, topic: &str) -> Result<ScalableLayout> {
        call!(self.get_scalable_layout, named(topic))
    }

    /// Seals an active segment, and gives each half of its keys to a new one.
    pub async fn split_segment(&self, topic: &str, segment: u64) -> Result<ScalableLayout> {
        call!(self.split_segment, v1::SplitSegmentRequest { topic: topic.into(), segment })
    }

    /// Seals two active neighbours, and gives their keys to a new one.
    pub async fn merge_segments(
        &self,
        topic: &str,
        first: u64,
        second: u64,
    ) -> Result<ScalableLayout> {
        call!(self.merge_segments, v1::MergeSegmentsRequest { topic: topic.into(), first, second })
    }

    /// Seals an active segment, and gives its keys to a new one with that many buckets. Each bucket
    /// can have one of Pulsar 5's stream consumers to itself.
    pub async fn rebucket_segment(
        &self,
        topic: &str,
        segment: u64,
        buckets: u32,
    ) -> Result<ScalableLayout> {
        call!(
            self.rebucket_segment,
            v1::RebucketSegmentRequest { topic: topic.into(), segment, buckets }
        )
    }

    /// Makes a regular topic scalable, for good. Without `force`, fails as `Busy` while clients are
    /// attached that it would cut off. Fails as `AlreadyExists` if it is scalable already.
    pub async fn migrate_to_scalable(&self, topic: &str, force: bool) -> Result<ScalableLayout> {
        call!(self.migrate_to_scalable, v1::MigrateRequest { topic: topic.into(), force })
    }

    /// Describes a topic and its segments, without loading it.
    pub async fn topic(&self, topic: &str) -> Result<Topic> {
        call!(self.get_topic, named(topic))
    }

    /// Deletes a topic with all of its messages. Without `force`, it fails as `Busy` while clients
    /// are attached.
    pub async fn delete_topic(&self, topic: &str, force: bool) -> Result<()> {
        call!(self.delete_topic, v1::DeleteTopicRequest { topic: topic.into(), force }).map(drop)
    }

    /// Closes the topic on its owners. Its clients reconnect by themselves.
    pub async fn unload_topic(&self, topic: &str) -> Result<()> {
        call!(self.unload_topic, named(topic)).map(drop)
    }

    /// Makes the topic refuse all further messages, for good. It returns the id of each partition's
    /// last message.
    pub async fn terminate_topic(&self, topic: &str) -> Result<Vec<MessageId>> {
        call!(self.terminate_topic, named(topic)).map(ids)
    }

    /// Starts a compaction; see [`Self::compaction_status`].
    pub async fn compact_topic(&self, topic: &str) -> Result<()> {
        call!(self.compact_topic, named(topic)).map(drop)
    }

    /// Returns how the topic's last compaction stands.
    pub async fn compaction_status(&self, topic: &str) -> Result<CompactionStatus> {
        call!(self.get_compaction_status, named(topic))
    }

    /// Starts moving closed ledgers to the object store, except for each partition's newest
    /// `keep_bytes`. See [`Self::offload_status`].
    pub async fn offload_topic(&self, topic: &str, keep_bytes: u64) -> Result<()> {
        let request =
            v1::OffloadRequest { topic: topic.to_owned(), keep_bytes, before_ledger: None };
        call!(self.offload_topic, request).map(drop)
    }

    /// Returns how the last [`Self::offload_topic`] stands.
    pub async fn offload_status(&self, topic: &str) -> Result<OffloadStatus> {
        call!(self.get_offload_status, named(topic))
    }

    /// Returns a topic's stats, as a total over its partitions.
    pub async fn stats(&self, topic: &str) -> Result<TopicStats> {
        self.partitioned_stats(topic).await.map(|stats| stats.total.unwrap_or_default())
    }

    /// Returns the stats of each partition or segment, and their total.
    pub async fn partitioned_stats(&self, topic: &str) -> Result<PartitionedStats> {
        call!(self.get_topic_stats, named(topic))
    }

    /// Returns the ledgers and cursors of a plain topic, or of one partition.
    pub async fn internal_stats(&self, topic: &str) -> Result<InternalStats> {
        call!(self.get_internal_stats, named(topic))
    }

    pub(crate) async fn last_message_ids(
        &self,
        topic: &str,
        subscription: &str,
        compacted: bool,
    ) -> Result<Vec<MessageId>> {
        call!(
            self.get_last_message_ids,
            v1::LastMessageIdsRequest {
                topic: topic.into(),
                compacted,
                subscription: subscription.into()
            }
        )
        .map(ids)
    }
}
