//! Each setting's name, the form of its value, and where that goes.

use std::time::Duration;

use geminga_proto::entry::MAX_WHOLE_MESSAGE_BYTES;
use geminga_proto::issuer::is_issuer_url;
use geminga_proto::transport::{MAX_MESSAGE_SIZE_LIMIT, split_address};
use geminga_raft::FeatureLevel;

use super::Settings;
use super::values::{
    MAX_FEW, Parsed, boolean, count, few, host, issuers, list, mode, node_id, number, one_of,
    origins, path, peers, port, roles, seconds, threshold, word,
};
use crate::model::MAX_PARTITIONS;

type Setter = fn(&mut Settings, &str) -> Parsed<()>;

pub const KEYS: &[(&str, Setter)] = &[
    ("node.id", |s, v| node_id(v).map(|id| s.node_id = Some(id))),
    ("node.data_dir", |s, v| path(v).map(|path| s.data_dir = path)),
    ("node.zone", |s, v| {
        let zone = if v.is_empty() { Ok(()) } else { geminga_proto::check_label("zone", v) };
        zone.map(|()| s.zone = v.to_owned()).map_err(|_| "a name such as eu-west-1a".into())
    }),
    ("listen.bind", |s, v| v.parse().map(|ip| s.bind = ip).map_err(|_| "an IP address".into())),
    ("listen.advertise", |s, v| host(v).map(|host| s.advertise = Some(host))),
    ("listen.pulsar_port", |s, v| port(v).map(|port| s.pulsar_port = port)),
    ("listen.grpc_port", |s, v| port(v).map(|port| s.grpc_port = port)),
    ("listen.http_port", |s, v| port(v).map(|port| s.http_port = port)),
    ("listen.pulsar_tls_port", |s, v| port(v).map(|port| s.pulsar_tls_port = port)),
    ("listen.https_port", |s, v| port(v).map(|port| s.https_port = port)),
    ("listen.peer_port", |s, v| port(v).map(|port| s.peer_port = Some(port))),
    ("listen.relay", |s, v| boolean(v).map(|it| s.relay = it)),
    ("listen.console_origins", |s, v| origins(v).map(|it| s.console_origins = it)),
    ("listen.websocket_origins", |s, v| origins(v).map(|it| s.websocket_origins = it)),
    ("cluster.name", |s, v| {
        let expected = |_| "letters, digits and - _ = : .".into();
        geminga_proto::check_tenant(v).map(|()| s.cluster_name = v.to_owned()).map_err(expected)
    }),
    ("cluster.peers", |s, v| peers(v).map(|peers| s.peers = peers)),
    ("cluster.join", |s, v| {
        split_address(v).map(|_| s.join = Some(v.to_owned())).map_err(|_| "HOST:PORT".into())
    }),
    ("cluster.rebalance_delay_seconds", |s, v| seconds(v, 0).map(|it| s.rebalance_delay = it)),
    ("cluster.balance_interval_seconds", |s, v| seconds(v, 0).map(|it| s.balance.interval = it)),
    ("cluster.balance_min_bytes_per_second", |s, v| count(v, 0).map(|it| s.balance.least_gap = it)),
    ("cluster.session_timeout_seconds", |s, v| seconds(v, 1).map(|it| s.session_timeout = it)),
    ("cluster.election_timeout_ms", |s, v| {
        number(v, 30..=60_000).map(|it| s.election_timeout = Duration::from_millis(it))
    }),
    ("cluster.snapshot_interval", |s, v| count(v, 1).map(|it| s.snapshot_interval = it)),
    ("cluster.max_feature_level", |s, v| {
        let level = number(v, 1..=FeatureLevel::NEWEST.number().into());
        level.map(|it| s.max_feature_level = FeatureLevel::new(it as u32))
    }),
    ("cluster.secret_file", |s, v| path(v).map(|it| s.security.cluster_secret_file = Some(it))),
    ("cluster.ca_file", |s, v| path(v).map(|it| s.security.cluster_ca_file = Some(it))),
    ("tls.cert_file", |s, v| path(v).map(|it| s.security.cert_file = Some(it))),
    ("tls.key_file", |s, v| path(v).map(|it| s.security.key_file = Some(it))),
    ("tls.ca_file", |s, v| path(v).map(|it| s.security.ca_file = Some(it))),
    ("tls.client_ca_file", |s, v| path(v).map(|it| s.security.client_ca_file = Some(it))),
    ("tls.allow_plaintext", |s, v| boolean(v).map(|it| s.security.allow_plaintext = it)),
    ("auth.token_secret_file", |s, v| path(v).map(|it| s.security.token_secret_file = Some(it))),
    ("auth.token_public_key_file", |s, v| {
        path(v).map(|it| s.security.token_public_key_file = Some(it))
    }),
    ("auth.basic_file", |s, v| path(v).map(|it| s.security.basic_file = Some(it))),
    ("auth.oidc_issuers", |s, v| issuers(v).map(|it| s.security.oidc.issuers = it)),
    ("auth.oidc_audiences", |s, v| {
        s.security.oidc.audiences = list(v).map(str::to_owned).collect();
        Ok(())
    }),
    ("auth.oidc_role_claim", |s, v| {
        let expected = |_| "the name of a claim".into();
        let claim = geminga_proto::check_label("claim", v);
        claim.map(|()| s.security.oidc.role_claim = v.to_owned()).map_err(expected)
    }),
    ("auth.oidc_leeway_seconds", |s, v| {
        number(v, 0..=3600).map(|it| s.security.oidc.leeway = Duration::from_secs(it))
    }),
    ("auth.oidc_refresh_seconds", |s, v| seconds(v, 2).map(|it| s.security.oidc.refresh = it)),
    ("auth.oidc_require_https", |s, v| boolean(v).map(|it| s.security.oidc.requires_https = it)),
    ("auth.oidc_ca_file", |s, v| path(v).map(|it| s.security.oidc.ca_file = Some(it))),
    ("auth.super_user_roles", |s, v| roles(v).map(|it| s.security.super_user_roles = it)),
    ("auth.audit_roles", |s, v| roles(v).map(|it| s.security.audit_roles = it)),
    ("auth.replication_roles", |s, v| roles(v).map(|it| s.security.replication_roles = it)),
    ("auth.anonymous_role", |s, v| match &roles(v)?[..] {
        roles @ ([] | [_]) => {
            s.security.anonymous_role = roles.first().cloned();
            Ok(())
        }
        _ => Err("one role".into()),
    }),
    ("audit.enabled", |s, v| boolean(v).map(|it| s.security.audit.enabled = Some(it))),
    ("audit.retention_seconds", |s, v| {
        count(v, 1).map(|it| s.security.audit.retention_seconds = it)
    }),
    ("audit.retention_bytes", |s, v| count(v, 1).map(|it| s.security.audit.retention_bytes = it)),
    ("limits.memory_bytes", |s, v| {
        number(v, super::LEAST_MEMORY_BYTES as u64..=1 << 44)
            .map(|it| s.limits.memory_bytes = Some(it as usize))
    }),
    ("limits.max_connections", |s, v| few(v).map(|it| s.limits.connections = it)),
    ("limits.max_producers", |s, v| few(v).map(|it| s.limits.producers = it)),
    ("limits.max_consumers", |s, v| few(v).map(|it| s.limits.consumers = it)),
    ("limits.handshake_seconds", |s, v| {
        number(v, 1..=3600).map(|it| s.limits.handshake = Duration::from_secs(it))
    }),
    ("broker.max_message_size", |s, v| {
        number(v, 1..=MAX_MESSAGE_SIZE_LIMIT as u64).map(|it| s.max_message_size = it as usize)
    }),
    ("broker.max_unacked_messages", |s, v| {
        count(v, 0).map(|it| s.max_unacked = if it == 0 { u64::MAX } else { it })
    }),
    ("broker.cache_bytes", |s, v| count(v, 0).map(|it| s.cache_bytes = it as usize)),
    ("broker.write_timeout_seconds", |s, v| seconds(v, 1).map(|it| s.write_timeout = it)),
    ("broker.deduplication_enabled", |s, v| {
        boolean(v).map(|it| s.default_policies.deduplication = Some(it))
    }),
    ("broker.auto_create_topics", |s, v| {
        boolean(v)
            .map(|it| s.default_policies.auto_create_topics.get_or_insert_default().allow = it)
    }),
    ("broker.auto_create_partitions", |s, v| {
        let policy = s.default_policies.auto_create_topics.get_or_insert_default();
        number(v, 0..=MAX_PARTITIONS.into()).map(|it| policy.partitions = it as u32)
    }),
    ("broker.auto_create_subscriptions", |s, v| {
        boolean(v).map(|it| s.default_policies.auto_create_subscriptions = Some(it))
    }),
    ("broker.subscription_expiry_seconds", |s, v| {
        count(v, 0).map(|it| s.default_policies.subscription_expiry_seconds = Some(it))
    }),
    ("broker.expose_entry_metadata", |s, v| boolean(v).map(|it| s.exposes_entry_metadata = it)),
    ("schemas.compatibility", |s, v| {
        let rule = v.parse().map_err(|_| "a rule such as FULL or BACKWARD_TRANSITIVE")?;
        s.default_policies = s.default_policies.with_schema_compatibility(rule);
        Ok(())
    }),
    ("schemas.required", |s, v| boolean(v).map(|it| s.default_policies.schema_required = Some(it))),
    ("schemas.auto_update", |s, v| {
        boolean(v).map(|it| s.default_policies.schema_auto_update = Some(it))
    }),
    ("broker.producer_expiry_seconds", |s, v| seconds(v, 1).map(|it| s.producer_expiry = it)),
    ("broker.chunk_expiry_seconds", |s, v| seconds(v, 1).map(|it| s.chunk_expiry = it)),
    ("broker.tombstone_retention_seconds", |s, v| {
        seconds(v, 1).map(|it| s.tombstone_retention = it)
    }),
    ("broker.max_assembled_bytes", |s, v| {
        number(v, 1..=MAX_WHOLE_MESSAGE_BYTES as u64).map(|it| s.max_assembled_bytes = it as usize)
    }),
    ("ledger.max_entries", |s, v| count(v, 1).map(|it| s.rollover.max_entries = it)),
    ("ledger.max_bytes", |s, v| count(v, 1).map(|it| s.rollover.max_bytes = it)),
    ("ledger.max_age_seconds", |s, v| seconds(v, 1).map(|it| s.rollover.max_age = it)),
    ("storage.reserve_bytes", |s, v| count(v, 1).map(|it| s.reserve_bytes = it)),
    ("storage.sync_timeout_seconds", |s, v| seconds(v, 1).map(|it| s.sync_timeout = it)),
    ("repair.max_bytes_per_second", |s, v| {
        count(v, 1024).map(|it| s.repair.max_bytes_per_second = it)
    }),
    ("repair.scrub_interval_seconds", |s, v| seconds(v, 1).map(|it| s.repair.scrub_interval = it)),
    ("repair.scrub_bytes_per_second", |s, v| {
        count(v, 1024).map(|it| s.repair.scrub_bytes_per_second = it)
    }),
    ("retention.seconds", |s, v| seconds(v, 0).map(|it| s.retention = it)),
    ("object_store.url", |s, v| v.parse().map(|it| s.object_store.address = Some(it))),
    ("object_store.endpoint", |s, v| {
        let url = is_issuer_url(v).then(|| v.trim_end_matches('/').to_owned());
        let url = url.ok_or("a URL such as https://s3.example.com")?;
        s.object_store.access.endpoint = Some(url);
        Ok(())
    }),
    ("object_store.region", |s, v| word(v).map(|it| s.object_store.access.region = Some(it))),
    ("object_store.key_id", |s, v| word(v).map(|it| s.object_store.access.key_id = Some(it))),
    ("object_store.secret_file", |s, v| {
        path(v).map(|it| s.object_store.access.secret_file = Some(it))
    }),
    ("object_store.ambient_credentials", |s, v| {
        boolean(v).map(|it| s.object_store.access.is_ambient = it)
    }),
    ("object_store.interval_seconds", |s, v| {
        number(v, 1..=3600).map(|it| s.object_store.config.interval = Duration::from_secs(it))
    }),
    ("object_store.purge_seconds", |s, v| {
        number(v, 1..=MAX_FEW).map(|it| s.object_store.config.purge_after = Duration::from_secs(it))
    }),
    ("offload.threshold_bytes", |s, v| {
        threshold(v).map(|it| s.default_policies.offload_threshold_bytes = Some(it))
    }),
    ("offload.threshold_seconds", |s, v| {
        threshold(v).map(|it| s.default_policies.offload_threshold_seconds = Some(it))
    }),
    ("offload.deletion_lag_seconds", |s, v| {
        seconds(v, 0)
            .map(|it| s.default_policies = s.default_policies.with_offload_deletion_lag(it))
    }),
    ("backup.interval_seconds", |s, v| {
        seconds(v, 0).map(|it| s.object_store.schedule.interval = it)
    }),
    ("backup.keep", |s, v| {
        number(v, 1..=1000).map(|it| s.object_store.schedule.keep = it as usize)
    }),
    ("inactive_topics.close_enabled", |s, v| {
        boolean(v).map(|it| s.inactive_topics.close_enabled = it)
    }),
    ("inactive_topics.delete_enabled", |s, v| {
        boolean(v).map(|it| s.inactive_topics.delete_enabled = it)
    }),
    ("inactive_topics.mode", |s, v| mode(v).map(|it| s.inactive_topics.mode = it)),
    ("inactive_topics.frequency_seconds", |s, v| {
        seconds(v, 1).map(|it| s.inactive_topics.frequency = it)
    }),
    ("inactive_topics.max_inactive_duration_seconds", |s, v| {
        // Pulsar's own file leaves it empty.
        let given = (!v.is_empty()).then(|| seconds(v, 1));
        given.transpose().map(|it| s.inactive_topics.max_duration = it)
    }),
    ("scalable_topics.migration_enabled", |s, v| boolean(v).map(|it| s.migration_enabled = it)),
    ("scalable_topics.consumer_grace_seconds", |s, v| {
        seconds(v, 0).map(|it| s.consumer_grace = it)
    }),
    ("transactions.max_open", |s, v| few(v).map(|it| s.transactions.max_open = it)),
    ("transactions.max_open_per_role", |s, v| {
        few(v).map(|it| s.transactions.max_open_per_role = it)
    }),
    ("transactions.max_timeout_seconds", |s, v| {
        number(v, 1..=MAX_FEW).map(|it| s.transactions.max_timeout = Duration::from_secs(it))
    }),
    ("transactions.max_entries", |s, v| {
        number(v, 1..=1_000_000).map(|it| s.transactions.max_entries = it)
    }),
    ("transactions.outcome_retention_seconds", |s, v| {
        seconds(v, 1).map(|it| s.transactions.outcome_retention = it)
    }),
    ("metrics.per_topic", |s, v| boolean(v).map(|it| s.topic_metrics = it)),
    ("metrics.per_consumer", |s, v| boolean(v).map(|it| s.consumer_metrics = it)),
    ("metrics.history_interval_seconds", |s, v| seconds(v, 0).map(|it| s.history_interval = it)),
    ("metrics.stuck_message_seconds", |s, v| seconds(v, 1).map(|it| s.stuck_after = it)),
    ("metrics.public", |s, v| boolean(v).map(|it| s.security.has_public_metrics = it)),
    ("log.level", |s, v| {
        one_of(v, &["off", "error", "warn", "info", "debug", "trace"])
            .map(|level| s.log_level = level.parse().expect("each is a level's name"))
    }),
    ("log.format", |s, v| one_of(v, &["text", "json"]).map(|it| s.log_json = it == "json")),
];

/// Panics unless `key` is one of [`KEYS`].
pub fn setter_of(key: &str) -> Setter {
    KEYS.iter().find(|(known, _)| *known == key).expect("it is one of the keys").1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_setting_with_its_default() {
        let manual = include_str!("../../../docs/settings.md");
        let rows: Vec<Vec<_>> = (manual.lines().filter(|line| line.starts_with("| `")))
            .map(|line| line.split('|').map(str::trim).collect())
            .collect();
        let documented: Vec<_> = rows.iter().map(|row| row[1].trim_matches('`')).collect();
        assert_eq!(documented, KEYS.iter().map(|(key, _)| *key).collect::<Vec<_>>());

        let mut settings = Settings::default();
        for ((_, set), row) in KEYS.iter().zip(&rows).filter(|(_, row)| row[2].starts_with('`')) {
            set(&mut settings, row[2].trim_matches('`')).unwrap();
        }
        assert_eq!(format!("{settings:?}"), format!("{:?}", Settings::default()));
    }
}
