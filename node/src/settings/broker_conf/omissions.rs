//! Why a name in a `broker.conf` leads to no setting.

/// In the order in which they are reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Omission {
    Guard,
    Policy,
    Other,
    Machinery,
    Overridden,
    WithoutAuthentication,
    WithoutProvider,
    WithoutTls,
}

/// Each is how names start.
const GUARDS: &[&str] = &[
    "tlsRequireTrustedClientCertOnConnect",
    "tlsCiphers",
    "tlsProtocols",
    "tokenAudience",
    "tokenAuthClaim",
    "encryptionRequireOnProducer",
];
const POLICIES: &[&str] = &[
    "backlogQuotaDefault",
    "brokerServiceCompactionThresholdInBytes",
    "brokerDeduplicationSnapshotIntervalSeconds",
    "defaultRetentionSizeInMB",
    "delayedDeliveryEnabled",
    "delayedDeliveryMaxDelayInMillis",
    "dispatchThrottlingRatePerSubscription",
    "dispatchThrottlingRatePerTopic",
    "maxConsumersPer",
    "maxProducersPerTopic",
    "maxPublishRatePerTopic",
    "maxSubscriptionsPerTopic",
    "maxTopicsPerNamespace",
    "maxUnackedMessagesPerSubscription",
    "subscribeThrottlingRatePerConsumer",
    "ttlDurationDefaultInSeconds",
];
const MACHINERY: &[&str] = &[
    "bookkeeper",
    "configurationMetadataStore",
    "configurationStore",
    "loadBalancer",
    "loadManager",
    "metadataStore",
    "transaction",
    "zooKeeper",
    "zookeeper",
];

impl Omission {
    /// For a name that has no equivalent.
    pub fn of(name: &str, value: &str) -> Self {
        let is_in = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        if is_in(GUARDS) && !value.eq_ignore_ascii_case("false") {
            Self::Guard
        } else if is_in(POLICIES) && !name.ends_with("OnBrokerBlocked") {
            Self::Policy
        } else if is_in(MACHINERY) {
            Self::Machinery
        } else {
            Self::Other
        }
    }

    pub fn heading(self) -> &'static str {
        match self {
            Self::Guard => {
                "No equivalent, so these settings may admit clients that Pulsar refused:"
            }
            Self::Policy => {
                "No equivalent, but a policy: see `geminga namespaces set-policies --help`:"
            }
            Self::Other => "No equivalent:",
            Self::Machinery => {
                "No equivalent, as Geminga has its own metadata, storage, balancing and transactions:"
            }
            Self::Overridden => "Left out, as another setting overrode them:",
            Self::WithoutAuthentication => "Left out, as authenticationEnabled is not true:",
            Self::WithoutProvider => "Left out, as authenticationProviders lacks their provider:",
            Self::WithoutTls => "Left out, as Pulsar had no port for TLS:",
        }
    }
}
