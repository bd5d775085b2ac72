//! Works out the settings that a Pulsar `broker.conf` comes to.
//!
//! Any value in that file may be a secret. So only those that a setting has taken are ever shown.

mod omissions;
mod properties;
mod report;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use geminga_proto::{Error, Result};

use super::keys::setter_of;
use super::pulsar_names::{ALIASES, Form};
use super::values::{Parsed, boolean};
use super::{Settings, Topology};
use omissions::Omission;
use properties::{Properties, Property};

/// These have no key of their own, and decide what others come to.
const SWITCHES: [&str; 3] = ["authenticationEnabled", "authorizationEnabled", "tlsEnabled"];
const PROVIDERS: &str = "authenticationProviders";
/// The classes in that list, without their package.
const TLS_PROVIDER: &str = "AuthenticationProviderTls";
/// The others, each with how its keys start.
const KEYED_PROVIDERS: [(&str, &str); 3] = [
    ("AuthenticationProviderToken", "auth.token_"),
    ("AuthenticationProviderBasic", "auth.basic_"),
    ("AuthenticationProviderOpenID", "auth.oidc_"),
];
const CREATION_TYPE: &str = "allowAutoTopicCreationType";
const PARTITIONS: &str = "defaultNumPartitions";
const PLAIN_PORTS: [&str; 2] = ["brokerServicePort", "webServicePort"];
const TLS_PORTS: [&str; 2] = ["brokerServicePortTls", "webServicePortTls"];
/// A path or a role takes any text, even a key that was put there or joined on by a stray backslash.
const SIGNS_OF_SECRETS: [&str; 6] =
    ["base64,", "-----begin", "password=", "secret=", "key=", "parameters="];
const MAX_STRAY_LINES_SHOWN: usize = 10;

struct Equivalent {
    value: String,
    /// Pulsar's name.
    source: &'static str,
}

/// It displays as a settings file.
#[derive(Default)]
pub struct Conversion {
    settings: Settings,
    equivalents: BTreeMap<&'static str, Equivalent>,
    omitted: BTreeMap<Omission, Vec<String>>,
    notes: Vec<String>,
    faults: Vec<String>,
}

/// What Pulsar had turned on. It ignores the settings of the rest, where Geminga would act on them.
struct Features<'a> {
    has_tls: bool,
    authenticates: bool,
    providers: Vec<&'a str>,
}

impl<'a> Features<'a> {
    fn of(conf: &'a Properties) -> Self {
        let classes = conf.get(PROVIDERS).into_iter().flat_map(|it| it.value.split(','));
        Self {
            has_tls: conf.is("tlsEnabled", "true")
                || TLS_PORTS.iter().any(|it| conf.get(it).is_some()),
            authenticates: conf.is("authenticationEnabled", "true"),
            providers: classes.filter_map(|class| class.trim().rsplit('.').next()).collect(),
        }
    }

    fn why_unused(&self, key: &str) -> Option<Omission> {
        let provider = KEYED_PROVIDERS.into_iter().find(|(_, start)| key.starts_with(start));
        if key.starts_with("tls.") && !self.has_tls {
            Some(Omission::WithoutTls)
        } else if (key.starts_with("auth.") || key == "metrics.public") && !self.authenticates {
            Some(Omission::WithoutAuthentication)
        } else if provider.is_some_and(|(class, _)| !self.providers.contains(&class)) {
            Some(Omission::WithoutProvider)
        } else {
            None
        }
    }

    /// Only then did Pulsar make a role of each certificate, as `tls.client_ca_file` does.
    fn certificate_alias(&self) -> Option<(&'static str, &'static str, Form)> {
        (self.authenticates && self.providers.contains(&TLS_PROVIDER)).then_some((
            "tlsTrustCertsFilePath",
            "tls.client_ca_file",
            Form::Same,
        ))
    }
}

/// Whether another of Pulsar's settings kept this one from meaning what its equivalent would.
fn is_overridden(conf: &Properties, name: &str) -> bool {
    match name {
        "tokenPublicKey" => conf.get("tokenSecretKey").is_some(),
        "managedLedgerMaxEntriesPerLedger" | "managedLedgerMaxSizePerLedgerMbytes" => {
            !conf.is("managedLedgerMinLedgerRolloverTimeMinutes", "0")
        }
        _ => false,
    }
}

impl Conversion {
    pub fn of(broker_conf: &[u8]) -> Result<Self> {
        let conf = Properties::read(broker_conf)?;
        let features = Features::of(&conf);
        let mut conversion = Self::default();
        conversion.report_strays(&conf.stray_lines);
        for (name, property) in conf.given() {
            match is_overridden(&conf, name) {
                true => conversion.omit(Omission::Overridden, name),
                false => conversion.convert(&features, name, property),
            }
        }
        conversion.derive(&conf, &features);
        conversion.find_faults(&features);
        conversion.find_lost_checks(&conf, &features);
        conversion.add_notes(&conf, &features);
        Ok(conversion)
    }

    /// Fails if the result is not what the file meant.
    pub fn check(&self) -> Result<()> {
        if self.faults.is_empty() { Ok(()) } else { Err(Error::invalid(self.faults.join("\n  "))) }
    }

    fn report_strays(&mut self, lines: &[usize]) {
        let shown = lines.iter().take(MAX_STRAY_LINES_SHOWN);
        self.faults.extend(shown.map(|line| format!("line {line} is not NAME=VALUE")));
        if lines.len() > MAX_STRAY_LINES_SHOWN {
            self.faults.push(format!("nor are {} more", lines.len() - MAX_STRAY_LINES_SHOWN));
        }
    }

    fn convert(&mut self, features: &Features, name: &str, property: &Property) {
        let value = &*property.value;
        let mut aliases = ALIASES.iter().copied().chain(features.certificate_alias());
        let is_known_provider =
            |it: &&str| *it == TLS_PROVIDER || KEYED_PROVIDERS.iter().any(|(class, _)| class == it);
        let outcome = match aliases.find(|(alias, ..)| *alias == name) {
            Some((source, key, form)) => match features.why_unused(key) {
                Some(why) => return self.omit(why, name),
                None => form
                    .convert(value)
                    .and_then(|it| it.map_or(Ok(()), |it| self.set(key, it, source))),
            },
            None if SWITCHES.contains(&name) => boolean(value).map(drop),
            None if name == CREATION_TYPE => match &*value.to_ascii_lowercase() {
                "partitioned" | "non-partitioned" => Ok(()),
                _ => Err("partitioned or non-partitioned".into()),
            },
            None if name == PARTITIONS => Ok(()),
            None if name == PROVIDERS && features.providers.iter().all(is_known_provider) => Ok(()),
            None => return self.omit(Omission::of(name, value), name),
        };
        self.report(name, property.line, outcome);
    }

    /// The settings that follow from several of Pulsar's.
    fn derive(&mut self, conf: &Properties, features: &Features) {
        if conf.is(CREATION_TYPE, "partitioned") {
            let (line, count) = conf.get(PARTITIONS).map_or((0, "1"), |it| (it.line, &*it.value));
            let outcome = self.set("broker.auto_create_partitions", count.to_owned(), PARTITIONS);
            self.report(PARTITIONS, line, outcome);
        }
        if features.has_tls && PLAIN_PORTS.iter().all(|port| !conf.is_blank(port)) {
            self.set("tls.allow_plaintext", "true".into(), PLAIN_PORTS[0])
                .expect("that is a boolean");
        }
    }

    fn set(&mut self, key: &'static str, value: String, source: &'static str) -> Parsed<()> {
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err("text in UTF-8".into());
        }
        if SIGNS_OF_SECRETS.iter().any(|sign| value.to_lowercase().contains(sign)) {
            return Err("a value with no key or password in it".into());
        }
        setter_of(key)(&mut self.settings, &value)?;
        self.equivalents.insert(key, Equivalent { value, source });
        Ok(())
    }

    fn omit(&mut self, why: Omission, name: &str) {
        self.omitted.entry(why).or_default().push(name.to_owned());
    }

    fn report(&mut self, name: &str, line: usize, outcome: Parsed<()>) {
        let fault = |expected| format!("line {line}: for {name}, expected {expected}");
        self.faults.extend(outcome.err().map(fault));
    }

    fn find_faults(&mut self, features: &Features) {
        let security = &self.settings.security;
        let fault = if features.authenticates && !security.authenticates() {
            Some("Pulsar authenticated its clients, but these settings would admit anybody".into())
        } else if features.has_tls && !security.has_tls() {
            Some("Pulsar had TLS, but these settings have no tls.cert_file; it must be PEM".into())
        } else if self.equivalents.is_empty() {
            Some("nothing was converted; for Geminga's own settings, give --syntax toml".into())
        } else {
            security.check(false).err().map(|error| error.to_string())
        };
        self.faults.extend(fault);
        self.faults.extend(self.settings.inactive_topics.check().err().map(|it| it.to_string()));
    }

    /// Checks of clients that Pulsar made and Geminga would not. They are faults, since a note would go
    /// unread: the result is usually sent straight to a file.
    fn find_lost_checks(&mut self, conf: &Properties, features: &Features) {
        let is_other = |name, usual| conf.get(name).is_some_and(|it| !it.value.ends_with(usual));
        let takes_tokens = self.settings.security.has_token_keys();
        let checks = [
            (
                "tlsRequireTrustedClientCertOnConnect",
                features.has_tls && conf.is("tlsRequireTrustedClientCertOnConnect", "true"),
            ),
            ("tokenAudience", takes_tokens && conf.get("tokenAudience").is_some()),
            (
                "tokenAuthClaim",
                takes_tokens && conf.get("tokenAuthClaim").is_some_and(|it| it.value != "sub"),
            ),
            (
                "authorizationProvider",
                conf.is("authorizationEnabled", "true")
                    && is_other("authorizationProvider", ".PulsarAuthorizationProvider"),
            ),
        ];
        let lost = checks.into_iter().filter(|&(_, is_lost)| is_lost);
        let fault = |(name, _)| {
            format!(
                "{name} has no equivalent, so these settings may admit clients that Pulsar refused"
            )
        };
        self.faults.extend(lost.map(fault));
    }

    fn add_notes(&mut self, conf: &Properties, features: &Features) {
        let (settings, defaults) = (&self.settings, Settings::default());
        let has_one_port =
            |ports: [&str; 2]| ports.iter().filter(|it| conf.is_blank(it)).count() == 1;
        let notes = [
            (true, "Give each node its node.data_dir and, in a cluster, cluster.peers."),
            (
                Topology::of(settings).is_err(),
                "With this listen.bind, give each listen.advertise too.",
            ),
            (features.authenticates, "A cluster needs cluster.secret_file as well."),
            (
                features.authenticates && !conf.is("authorizationEnabled", "true"),
                "Pulsar let every role do anything. Here a role needs grants.",
            ),
            (
                features.has_tls && has_one_port(PLAIN_PORTS),
                "Pulsar had one port without TLS open. Here both are closed, and tls.allow_plaintext opens both.",
            ),
            (
                settings.inactive_topics.delete_enabled,
                "inactive_topics.delete_enabled deletes unused topics. By default they are kept.",
            ),
            (
                settings.retention.is_zero(),
                "retention.seconds = 0 deletes what no subscription needs. By default it stays a week.",
            ),
            (
                settings.session_timeout > defaults.session_timeout,
                "A silent node keeps its topics for cluster.session_timeout_seconds; the default is shorter.",
            ),
        ];
        self.notes.extend(notes.into_iter().filter(|it| it.0).map(|it| it.1.to_owned()));
    }
}
