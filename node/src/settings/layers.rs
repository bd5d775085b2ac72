//! Lays a TOML file, the environment and the command line over the defaults, in that order.

use std::path::{Path, PathBuf};

use geminga_proto::{Error, Result};

use super::keys::{KEYS, setter_of};
use super::kubernetes::is_service_variable;
use super::pulsar_names::{ALIASES, Form};
use super::{Settings, suggestions};
use crate::model::text;

const ENV_PREFIX: &str = "GEMINGA_";
/// Client commands read these, and they may well be set where a node runs.
const CLIENT_VARIABLES: [&str; 6] = [
    "GEMINGA_URL",
    "GEMINGA_TOKEN",
    "GEMINGA_CA_FILE",
    "GEMINGA_USER",
    "GEMINGA_PASSWORD",
    "GEMINGA_OAUTH2_FILE",
];

#[derive(Clone, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub environment: Vec<(String, String)>,
    /// Each is the flag as typed, a key and a value.
    pub flags: Vec<(&'static str, String, String)>,
}

impl Sources {
    /// Blocks while it reads the file.
    pub fn resolve(self) -> Result<Settings> {
        let mut settings = Settings::default();
        if let Some(path) = &self.file {
            apply_file(&mut settings, path).map_err(|error| error.context(path.display()))?;
        }
        for (variable, value) in &self.environment {
            if variable.starts_with(ENV_PREFIX)
                && !CLIENT_VARIABLES.contains(&variable.as_str())
                && !is_service_variable(variable, value, &self.environment)
            {
                let spell =
                    |key: &str| format!("{ENV_PREFIX}{}", key.to_uppercase().replace('.', "_"));
                apply(&mut settings, variable, value, spell)
                    .map_err(|error| error.context("environment"))?;
            }
        }
        for (flag, key, value) in &self.flags {
            apply(&mut settings, key, value, str::to_owned).map_err(|error| error.context(flag))?;
        }
        settings.inactive_topics.check()?;
        settings.check_object_store()?;
        settings.security.check(settings.is_clustered())?;
        Ok(settings)
    }
}

fn apply_file(settings: &mut Settings, path: &Path) -> Result<()> {
    let bytes = std::fs::read(path).map_err(|error| Error::invalid(error.to_string()))?;
    let text = String::from_utf8(text::to_utf8(&bytes))
        .map_err(|_| Error::invalid("it must be saved as UTF-8"))?;

    // The parser's own report quotes the line, which may hold a secret.
    let table = text.parse::<toml::Table>().map_err(|error| {
        let before = text.bytes().take(error.span().unwrap_or_default().start);
        let line = 1 + before.filter(|&byte| byte == b'\n').count();
        Error::invalid(format!("line {line} is not valid TOML: {}", error.message()))
    })?;
    apply_table(settings, "", table)
}

fn apply_table(settings: &mut Settings, prefix: &str, table: toml::Table) -> Result<()> {
    fn text(value: toml::Value) -> String {
        match value {
            toml::Value::String(text) => text,
            toml::Value::Array(items) => items.into_iter().map(text).collect::<Vec<_>>().join(","),
            other => other.to_string(),
        }
    }

    table.into_iter().try_for_each(|(name, value)| match value {
        toml::Value::Table(table) => apply_table(settings, &format!("{prefix}{name}."), table),
        value => apply(settings, &format!("{prefix}{name}"), &text(value), str::to_owned),
    })
}

/// `spell` gives a key as this source writes it.
fn apply(
    settings: &mut Settings,
    name: &str,
    value: &str,
    spell: impl Fn(&str) -> String,
) -> Result<()> {
    let own = KEYS.iter().map(|&(key, _)| (key, key, Form::Same));
    let names = own.chain(ALIASES.iter().copied());
    let Some((_, key, form)) = names.clone().find(|(known, ..)| spell(known) == name) else {
        let typed = name.strip_prefix(ENV_PREFIX).unwrap_or(name);
        let advice = match suggestions::nearest(typed, names.map(|(name, key, _)| (name, key))) {
            Some(nearest) => format!("did you mean {}?", spell(nearest)),
            None => "docs/settings.md lists them all".to_owned(),
        };
        return Err(Error::invalid(format!("unknown setting {name:?}; {advice}")));
    };
    let set = setter_of(key);
    let take = |it: String| set(settings, &it).map(|()| settings.given.note(key, &it));
    // Pulsar's names keep Pulsar's units.
    let plain = super::units::without_unit(key, value).filter(|_| spell(key) == name);
    let outcome =
        form.convert(plain.as_deref().unwrap_or(value)).and_then(|it| it.map_or(Ok(()), take));
    outcome.map_err(|expected| {
        Error::invalid(match form.may_be_secret() {
            true => format!("{name} must name {expected}"),
            false => format!("{name} is {value:?}, but expected {expected}"),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(
        file: &str,
        environment: &[(&str, &str)],
        flags: &[(&str, &str)],
    ) -> Result<Settings> {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("geminga.toml");
        std::fs::write(&path, file).unwrap();
        Sources {
            file: Some(path),
            environment: environment
                .iter()
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
            flags: flags.iter().map(|&(key, value)| ("--set", key.into(), value.into())).collect(),
        }
        .resolve()
    }

    #[test]
    fn later_layers_win() {
        let file = "\u{feff}maxMessageSize = 1_000\r\n[listen]\r\ngrpc_port = 1\r\nhttp_port = 1\r\n\
                    [cluster]\r\npeers = ['1=a:1', '2=b:1']\r\n";
        let environment = [
            ("GEMINGA_LISTEN_GRPC_PORT", "2"),
            ("GEMINGA_LISTEN_HTTP_PORT", "2"),
            ("GEMINGA_URL", "a:1"),
            ("HOME", "/"),
        ];
        let settings = resolve(file, &environment, &[("listen.http_port", "3")]).unwrap();
        assert_eq!(
            (settings.max_message_size, settings.grpc_port, settings.http_port),
            (1000, 2, 3)
        );
        assert_eq!(settings.peers[&2], "b:1");
    }

    #[test]
    fn sizes_and_times_may_have_units_under_their_own_names() {
        let file = "[broker]\nmax_message_size = '2 MiB'\n";
        let environment = [("GEMINGA_STORAGE_RESERVE_BYTES", "1GB")];
        let settings =
            resolve(file, &environment, &[("broker.chunk_expiry_seconds", "2h")]).unwrap();
        assert_eq!(
            (settings.max_message_size, settings.reserve_bytes, settings.chunk_expiry.as_secs()),
            (2 << 20, 1_000_000_000, 7200)
        );
        for (key, value) in [
            ("subscriptionExpirationTimeMinutes", "1h"),
            ("retention.seconds", "1GB"),
            ("listen.http_port", "1h"),
        ] {
            let error = resolve("", &[], &[(key, value)]).unwrap_err().to_string();
            assert!(error.contains(key) && error.contains(value), "{error}");
        }
    }

    #[test]
    fn errors_name_the_source_the_key_and_the_fix() {
        let flag = |key, value| resolve("", &[], &[(key, value)]);
        for (outcome, expected) in [
            (
                resolve("[broker]\nmax_mesage_size = 1", &[], &[]),
                "did you mean broker.max_message_size?",
            ),
            (
                resolve("[listen]\nbind = 7", &[], &[]),
                "geminga.toml: listen.bind is \"7\", but expected an IP",
            ),
            (resolve("[listen", &[], &[]), "line 1"),
            (resolve("", &[("GEMINGA_DATA_DIR", "d")], &[]), "did you mean GEMINGA_NODE_DATA_DIR?"),
            (
                flag("listen.grpc_port", "0"),
                "--set: listen.grpc_port is \"0\", but expected a whole",
            ),
            (flag("cluster.peers", "1=a:1,1=b:1"), "node 1 appears twice"),
            (flag("cluster.peers", "1=a:1,2=a:1"), "a:1 appears twice"),
            (flag("cluster.peers", "1=a:1,b:1"), "ID=HOST:PORT"),
            (flag("listen.advertise", "a:1"), "without a port"),
        ] {
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_services_variables_are_no_settings_but_slips_are_still_caught() {
        for service in ["GEMINGA", "GEMINGA_1", "GEMINGA_BROKER", "GEMINGA_LISTEN_HTTP"] {
            let variables = [
                ("SERVICE_HOST", "10.0.0.1"),
                ("SERVICE_PORT", "6650"),
                ("SERVICE_PORT_PULSAR_TLS", "6651"),
                ("PORT", "tcp://10.0.0.1:6650"),
                ("PORT_6650_TCP", "tcp://10.0.0.1:6650"),
                ("PORT_6650_TCP_PROTO", "tcp"),
                ("PORT_53_UDP_PORT", "53"),
                ("PORT_9_SCTP_ADDR", "fd00::1"),
            ]
            .map(|(name, value)| (format!("{service}_{name}"), value));
            let variables = variables.each_ref().map(|(name, value)| (name.as_str(), *value));
            assert_eq!(resolve("", &variables, &[]).unwrap().http_port, 8080);
            for slip in ["GEMINGA_LISTEN_GRCP_PORT", "GEMINGA_PORT", "GEMINGA_WEB_SERVICE_PORT"] {
                let error = resolve("", &[&variables[..], &[(slip, "1")]].concat(), &[]);
                assert!(error.unwrap_err().to_string().contains(slip));
            }
        }
    }

    #[test]
    fn only_a_near_and_harmless_setting_is_suggested() {
        for (typed, suggested) in [
            ("brokerDeduplicationEnable", Some("brokerDeduplicationEnabled")),
            ("listen.grcp_port", Some("listen.grpc_port")),
            ("bind", Some("listen.bind")),
            ("brokerDeleteInactivePartitionedTopicMetadataEnabled", None),
            ("brokerDeleteInactiveTopicEnabled", None),
            ("inactive_topics.delete_enable", None),
            ("retentionCheckIntervalInSeconds", None),
            ("defaultRetentionSizeInMB", None),
            ("zookeeperServers", None),
        ] {
            let message = resolve("", &[], &[(typed, "1")]).unwrap_err().to_string();
            let advice = message.split_once("did you mean ").map(|it| it.1.trim_end_matches('?'));
            assert_eq!(advice, suggested, "{typed}");
        }
    }

    #[test]
    fn pulsars_values_are_converted() {
        let pairs = [
            (("advertisedAddress", ""), ("log.level", "info")),
            (("webServicePort", "81"), ("listen.http_port", "81")),
            (("managedLedgerCacheSizeMB", "2"), ("broker.cache_bytes", "2097152")),
            (("managedLedgerMaxLedgerRolloverTimeMinutes", "2"), ("ledger.max_age_seconds", "120")),
            (("defaultRetentionTimeInMinutes", "-1"), ("retention.seconds", "1000000000000")),
            (("defaultRetentionTimeInMinutes", "3"), ("retention.seconds", "180")),
            (
                ("metadataStoreSessionTimeoutMillis", "4500"),
                ("cluster.session_timeout_seconds", "5"),
            ),
            (("brokerMaxConnections", "0"), ("limits.max_connections", "100000000")),
            (("authenticateMetricsEndpoint", "false"), ("metrics.public", "true")),
            (("tokenSecretKey", "file:///a/b"), ("auth.token_secret_file", "/a/b")),
            (("basicAuthConf", "file:///a/b"), ("auth.basic_file", "/a/b")),
            (("basicAuthConf", "/a/b"), ("auth.basic_file", "/a/b")),
        ];
        for (theirs, ours) in pairs {
            let [theirs, ours] = [theirs, ours].map(|it| resolve("", &[], &[it]).unwrap());
            assert_eq!(format!("{theirs:?}"), format!("{ours:?}"));
        }
        let error = resolve("", &[], &[("tokenSecretKey", "data:;base64,c2VjcmV0")]).unwrap_err();
        assert!(!error.to_string().contains("c2VjcmV0"), "{error}");
    }
}
