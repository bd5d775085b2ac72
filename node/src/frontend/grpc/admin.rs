//! The `Admin` service: each call is the admin core's method of the same name.

use std::sync::Arc;

use geminga_proto::v1;
use tonic::{Request, Response};

use super::audited::Audited;
use super::gate::caller_of;
use super::{Answer, is_forwarded};
use crate::admin::Admin;
use crate::audit::Kind;
use crate::broker::Broker;

pub struct Service(pub Arc<Broker>);

macro_rules! delegate {
    ($($kind:ident $method:ident($request:ident) -> $response:ident;)*) => {
        #[tonic::async_trait]
        impl v1::admin_server::Admin for Service {
            $(async fn $method(&self, request: Request<v1::$request>) -> Answer<v1::$response> {
                let caller = caller_of(&request)?;
                let is_forwarded = is_forwarded(&request, &caller);
                let act = || request.get_ref().act(Kind::$kind, stringify!($method));
                let attempt = self.0.auth.attempt(&caller, act);
                let admin = Admin { broker: self.0.clone(), caller, is_forwarded };
                Ok(Response::new(attempt.of(admin.$method(request.into_inner())).await?))
            })*
        }
    };
}

delegate! {
    Read get_cluster_status(Empty) -> ClusterStatus;
    Change remove_node(RemoveNodeRequest) -> Empty;
    Read read_audit(ReadAuditRequest) -> AuditPage;
    Read list_tenants(Empty) -> Names;
    Read get_tenant(TenantRequest) -> Tenant;
    Change create_tenant(PutTenantRequest) -> Empty;
    Change update_tenant(PutTenantRequest) -> Empty;
    Change delete_tenant(TenantRequest) -> Empty;
    Read list_namespaces(TenantRequest) -> Names;
    Change create_namespace(CreateNamespaceRequest) -> Empty;
    Change delete_namespace(NamespaceRequest) -> Empty;
    Read get_usage(UsageRequest) -> Usage;
    Read get_policies(Scope) -> Policies;
    Change update_policies(UpdatePoliciesRequest) -> Empty;
    Read get_applied_policies(Scope) -> Policies;
    Read get_properties(Scope) -> Properties;
    Change update_properties(UpdatePropertiesRequest) -> Empty;
    Read get_grants(Scope) -> Grants;
    Change set_grant(SetGrantRequest) -> Empty;
    Change set_subscription_roles(SubscriptionRolesRequest) -> Empty;
    Read list_topics(ListTopicsRequest) -> ListTopicsResponse;
    Read search_topics(SearchTopicsRequest) -> FoundTopics;
    Change create_topic(PartitionsRequest) -> Empty;
    Change grow_topic(PartitionsRequest) -> Empty;
    Read get_topic(TopicRequest) -> Topic;
    Change delete_topic(DeleteTopicRequest) -> Empty;
    Change unload_topic(TopicRequest) -> Empty;
    Change terminate_topic(TopicRequest) -> MessageIds;
    Change compact_topic(TopicRequest) -> Empty;
    Read get_compaction_status(TopicRequest) -> CompactionStatus;
    Change offload_topic(OffloadRequest) -> Empty;
    Read get_offload_status(TopicRequest) -> OffloadStatus;
    Read get_topic_stats(TopicRequest) -> PartitionedStats;
    Read get_history(TopicRequest) -> History;
    Read get_internal_stats(TopicRequest) -> InternalStats;
    Read get_last_message_ids(LastMessageIdsRequest) -> MessageIds;
    Change create_scalable_topic(CreateScalableTopicRequest) -> ScalableLayout;
    Read get_scalable_layout(TopicRequest) -> ScalableLayout;
    Change split_segment(SplitSegmentRequest) -> ScalableLayout;
    Change merge_segments(MergeSegmentsRequest) -> ScalableLayout;
    Change rebucket_segment(RebucketSegmentRequest) -> ScalableLayout;
    Change migrate_to_scalable(MigrateRequest) -> ScalableLayout;
    Change create_subscription(PlaceRequest) -> Empty;
    Change delete_subscription(DeleteSubscriptionRequest) -> Empty;
    Change seek(PlaceRequest) -> Empty;
    Change skip_messages(SkipMessagesRequest) -> Empty;
    Read explain_subscription(SubscriptionRequest) -> Explanation;
    Read rank_subscriptions(RankSubscriptionsRequest) -> Ranking;
    Peek peek_message(PeekMessageRequest) -> PeekedMessage;
    Change expire_messages(ExpireMessagesRequest) -> Empty;
    Change set_subscription_properties(SubscriptionPropertiesRequest) -> Empty;
    Peek get_message(MessageRequest) -> PeekedMessage;
    Read find_message_ids(FindMessageIdsRequest) -> MessageIds;
    Read list_schemas(TopicRequest) -> Schemas;
    Read get_schema(GetSchemaRequest) -> Schema;
    Change upload_schema(SchemaRequest) -> SchemaVersion;
    Read check_schema(SchemaRequest) -> SchemaVersion;
    Change delete_schemas(TopicRequest) -> SchemaVersion;
    Read list_transactions(ListTransactionsRequest) -> TransactionList;
    Read get_transaction(TransactionRequest) -> TransactionInfo;
    Change abort_transaction(TransactionRequest) -> Empty;
    Read list_backups(Empty) -> BackupList;
    Change create_backup(Empty) -> BackupJob;
    Change verify_backup(BackupRequest) -> BackupJob;
    Change delete_backup(DeleteBackupRequest) -> Empty;
    Read list_clusters(Empty) -> ClusterList;
    Change create_cluster(PutClusterRequest) -> Empty;
    Change update_cluster(PutClusterRequest) -> Empty;
    Change delete_cluster(ClusterRequest) -> Empty;
    Read get_replication(Scope) -> Names;
    Change set_replication(SetReplicationRequest) -> Empty;
    Change set_allowed_clusters(AllowedClustersRequest) -> Empty;
    Change set_subscription_replication(SubscriptionReplicationRequest) -> Empty;
    Peek plan_import(ImportRequest) -> ImportPlan;
    Change start_import(ImportRequest) -> ImportPlan;
    Read get_import(Empty) -> ImportStatus;
    Change promote_import(PromoteImportRequest) -> Empty;
    Change cancel_import(Empty) -> Empty;
    Read find_imported_id(ImportedIdRequest) -> MessageId;
}
