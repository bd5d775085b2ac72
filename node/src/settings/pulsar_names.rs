//! The names that Pulsar's `broker.conf` has for our settings, and how it writes their values.

use super::values::{MAX_COUNT, MAX_FEW, Parsed, boolean, number};

#[derive(Clone, Copy)]
pub enum Form {
    Same,
    /// The same, but Pulsar's own file leaves it empty, for unset.
    Optional,
    Minutes,
    /// With -1 for no end.
    RetentionMinutes,
    Milliseconds,
    /// The same, with 0 for at once and -1 for never.
    LagMilliseconds,
    Mebibytes,
    /// With 0 for no limit.
    Limit,
    Negated,
    FileUrl,
    /// That, or an absolute path.
    FileUrlOrPath,
}

use Form::*;

/// Pulsar's name, our key, and the form of Pulsar's value.
///
/// `tlsTrustCertsFilePath` is left out on purpose. In Pulsar it may only name whom to trust, where
/// `tls.client_ca_file` would make a role of every certificate from that authority.
pub const ALIASES: &[(&str, &str, Form)] = &[
    ("bindAddress", "listen.bind", Optional),
    ("advertisedAddress", "listen.advertise", Optional),
    ("brokerServicePort", "listen.pulsar_port", Same),
    ("webServicePort", "listen.http_port", Same),
    ("brokerServicePortTls", "listen.pulsar_tls_port", Optional),
    ("webServicePortTls", "listen.https_port", Optional),
    ("clusterName", "cluster.name", Optional),
    ("metadataStoreSessionTimeoutMillis", "cluster.session_timeout_seconds", Milliseconds),
    ("tlsCertificateFilePath", "tls.cert_file", Optional),
    ("tlsKeyFilePath", "tls.key_file", Optional),
    ("brokerClientTrustCertsFilePath", "tls.ca_file", Optional),
    ("tokenSecretKey", "auth.token_secret_file", FileUrl),
    ("tokenPublicKey", "auth.token_public_key_file", FileUrl),
    ("basicAuthConf", "auth.basic_file", FileUrlOrPath),
    ("openIDAllowedTokenIssuers", "auth.oidc_issuers", Same),
    ("openIDAllowedAudiences", "auth.oidc_audiences", Same),
    ("openIDRoleClaim", "auth.oidc_role_claim", Optional),
    ("openIDAcceptedTimeLeewaySeconds", "auth.oidc_leeway_seconds", Optional),
    ("openIDCacheRefreshAfterWriteSeconds", "auth.oidc_refresh_seconds", Optional),
    ("openIDRequireIssuersUseHttps", "auth.oidc_require_https", Optional),
    ("openIDTokenIssuerTrustCertsFilePath", "auth.oidc_ca_file", Optional),
    ("superUserRoles", "auth.super_user_roles", Same),
    ("anonymousUserRole", "auth.anonymous_role", Same),
    ("brokerMaxConnections", "limits.max_connections", Limit),
    ("maxMessageSize", "broker.max_message_size", Same),
    ("maxUnackedMessagesPerConsumer", "broker.max_unacked_messages", Same),
    ("managedLedgerCacheSizeMB", "broker.cache_bytes", Mebibytes),
    ("brokerDeduplicationEnabled", "broker.deduplication_enabled", Same),
    (
        "brokerDeduplicationProducerInactivityTimeoutMinutes",
        "broker.producer_expiry_seconds",
        Minutes,
    ),
    ("allowAutoTopicCreation", "broker.auto_create_topics", Same),
    ("allowAutoSubscriptionCreation", "broker.auto_create_subscriptions", Same),
    ("subscriptionExpirationTimeMinutes", "broker.subscription_expiry_seconds", RetentionMinutes),
    ("exposingBrokerEntryMetadataToClientEnabled", "broker.expose_entry_metadata", Same),
    ("schemaCompatibilityStrategy", "schemas.compatibility", Optional),
    ("isSchemaValidationEnforced", "schemas.required", Same),
    ("isAllowAutoUpdateSchemaEnabled", "schemas.auto_update", Same),
    ("maxActiveTransactionsPerCoordinator", "transactions.max_open", Limit),
    ("managedLedgerMaxEntriesPerLedger", "ledger.max_entries", Same),
    ("managedLedgerMaxSizePerLedgerMbytes", "ledger.max_bytes", Mebibytes),
    ("managedLedgerMaxLedgerRolloverTimeMinutes", "ledger.max_age_seconds", Minutes),
    ("defaultRetentionTimeInMinutes", "retention.seconds", RetentionMinutes),
    ("managedLedgerOffloadAutoTriggerSizeThresholdBytes", "offload.threshold_bytes", Optional),
    ("managedLedgerOffloadThresholdInSeconds", "offload.threshold_seconds", Optional),
    ("managedLedgerOffloadDeletionLagMs", "offload.deletion_lag_seconds", LagMilliseconds),
    ("brokerCloseInactiveTopicsEnabled", "inactive_topics.close_enabled", Same),
    ("brokerDeleteInactiveTopicsEnabled", "inactive_topics.delete_enabled", Same),
    ("brokerDeleteInactiveTopicsMode", "inactive_topics.mode", Same),
    ("brokerDeleteInactiveTopicsFrequencySeconds", "inactive_topics.frequency_seconds", Same),
    (
        "brokerDeleteInactiveTopicsMaxInactiveDurationSeconds",
        "inactive_topics.max_inactive_duration_seconds",
        Same,
    ),
    ("exposeTopicLevelMetricsInPrometheus", "metrics.per_topic", Same),
    ("exposeConsumerLevelMetricsInPrometheus", "metrics.per_consumer", Same),
    ("authenticateMetricsEndpoint", "metrics.public", Negated),
];

impl Form {
    /// The value as our key takes it. `None` leaves the setting as it is.
    pub fn convert(self, value: &str) -> Parsed<Option<String>> {
        let scaled = |least, unit| number(value, least..=MAX_COUNT / unit).map(|it| it * unit);
        Ok(Some(match (self, value) {
            (Optional | Mebibytes | FileUrl | FileUrlOrPath, "") => return Ok(None),
            (Same | Optional, _) => value.to_owned(),
            (Minutes, _) => scaled(1, 60)?.to_string(),
            (RetentionMinutes | LagMilliseconds, "-1") => MAX_COUNT.to_string(),
            (RetentionMinutes, _) => scaled(0, 60)?.to_string(),
            (Milliseconds, _) => scaled(1, 1)?.div_ceil(1000).to_string(),
            (LagMilliseconds, _) => scaled(0, 1)?.div_ceil(1000).to_string(),
            (Mebibytes, _) => scaled(0, 1 << 20)?.to_string(),
            (Limit, "0") => MAX_FEW.to_string(),
            (Limit, _) => value.to_owned(),
            (Negated, _) => (!boolean(value)?).to_string(),
            (FileUrlOrPath, _) if value.starts_with('/') => value.to_owned(),
            (FileUrl | FileUrlOrPath, _) => {
                (value.strip_prefix("file://").or(value.strip_prefix("file:")))
                    .ok_or("a file, as in file:///etc/geminga/key")?
                    .to_owned()
            }
        }))
    }

    /// Pulsar also takes the key itself for a value.
    pub fn may_be_secret(self) -> bool {
        matches!(self, FileUrl | FileUrlOrPath)
    }
}

#[cfg(test)]
mod tests {
    use super::super::keys::KEYS;
    use super::*;

    #[test]
    fn each_name_leads_to_a_key_and_is_in_the_manual() {
        let manual = include_str!("../../../docs/settings.md");
        for (name, key, _) in ALIASES {
            assert!(KEYS.iter().any(|(known, _)| known == key), "{key}");
            assert!(manual.contains(&format!("| {name} | `{key}`")), "{name}");
        }
    }
}
