//! The one parser for topic and namespace names.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

const MAX_NAME_BYTES: usize = 255;
const PARTITION_INFIX: &str = "-partition-";

/// The kind of topic that a name's scheme selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Domain {
    Persistent,
    NonPersistent,
    Scalable,
}

impl Domain {
    const ALL: [Self; 3] = [Self::Persistent, Self::NonPersistent, Self::Scalable];

    pub fn scheme(self) -> &'static str {
        match self {
            Self::Persistent => "persistent",
            Self::NonPersistent => "non-persistent",
            Self::Scalable => "topic",
        }
    }
}

/// `tenant/namespace`. The default is `public/default`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Namespace(String);

impl Default for Namespace {
    fn default() -> Self {
        Self("public/default".to_owned())
    }
}

impl Namespace {
    fn from_parts(tenant: &str, namespace: &str) -> Result<Self> {
        check_tenant(tenant)?;
        check_plain("namespace", namespace)?;
        Ok(Self(format!("{tenant}/{namespace}")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn tenant(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }
}

pub fn check_tenant(tenant: &str) -> Result<()> {
    check_plain("tenant", tenant)
}

pub fn check_cluster(cluster: &str) -> Result<()> {
    check_plain("cluster's name", cluster)
}

fn check_plain(what: &str, text: &str) -> Result<()> {
    check_label(what, text)?;
    match text.chars().find(|&c| !c.is_ascii_alphanumeric() && !"-_=:.".contains(c)) {
        Some(bad) => Err(Error::invalid(format!(
            "the {what} contains {bad:?}; use letters, digits and - _ = : ."
        ))),
        None => Ok(()),
    }
}

impl FromStr for Namespace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.split_once('/')
            .ok_or_else(|| Error::invalid("expected TENANT/NAMESPACE"))
            .and_then(|(tenant, namespace)| Self::from_parts(tenant, namespace))
            .map_err(|error| error.context(format_args!("invalid namespace {}", quoted(text))))
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A topic's full name. `t` and `tenant/ns/t` are short for `persistent://` names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopicName {
    domain: Domain,
    namespace: Namespace,
    local: String,
    partition: Option<u32>,
}

impl TopicName {
    pub fn domain(&self) -> Domain {
        self.domain
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The part after the namespace, without a partition suffix.
    pub fn local(&self) -> &str {
        &self.local
    }

    /// The `N` of `<topic>-partition-N`.
    pub fn partition(&self) -> Option<u32> {
        self.partition
    }

    /// The name of one partition of this topic or, with `None`, of the whole.
    pub fn with_partition(&self, partition: Option<u32>) -> Self {
        Self { partition, ..self.clone() }
    }

    pub fn with_domain(&self, domain: Domain) -> Self {
        Self { domain, ..self.clone() }
    }

    /// Whether `-partition-` is within the topic's own name, as in `t-partition-1-s-DLQ`.
    #[doc(hidden)]
    pub fn has_inner_partition_infix(&self) -> bool {
        self.local.contains(PARTITION_INFIX)
    }

    fn parse(text: &str) -> Result<Self> {
        let (domain, path) = match text.split_once("://") {
            None => (None, text),
            Some((scheme, path)) => {
                let domain = Domain::ALL.into_iter().find(|domain| domain.scheme() == scheme);
                let unknown = "the scheme must be persistent://, non-persistent:// or topic://";
                (Some(domain.ok_or_else(|| Error::invalid(unknown))?), path)
            }
        };
        let (namespace, local) = match path.splitn(4, '/').collect::<Vec<_>>()[..] {
            [local] if domain.is_none() => (Namespace::default(), local),
            [tenant, namespace, local] => (Namespace::from_parts(tenant, namespace)?, local),
            _ => {
                return Err(Error::invalid(
                    "expected NAME, TENANT/NAMESPACE/NAME or persistent://TENANT/NAMESPACE/NAME",
                ));
            }
        };
        let (local, partition) = match split_partition(local) {
            None => (local, None),
            Some((whole, _)) if split_partition(whole).is_some() => {
                return Err(Error::invalid("a partition has no partitions of its own"));
            }
            Some((whole, digits)) => {
                // Clients would take `-partition-01` for partition 1, so no topic may have it.
                let number = digits.parse::<u32>().ok().filter(|it| it.to_string() == digits);
                let unfit = || Error::invalid(format!("{digits} is not a partition's number"));
                (whole, Some(number.ok_or_else(unfit)?))
            }
        };
        check_label("name", local)?;
        let domain = domain.unwrap_or(Domain::Persistent);
        Ok(Self { domain, namespace, local: local.to_owned(), partition })
    }
}

/// A name is a partition's only if it ends in `-partition-<digits>`. Gives the rest, and those.
fn split_partition(local: &str) -> Option<(&str, &str)> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    local.rsplit_once(PARTITION_INFIX).filter(|(_, end)| is_number(end))
}

impl FromStr for TopicName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
            .map_err(|error| error.context(format_args!("invalid topic name {}", quoted(text))))
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}/{}", self.domain.scheme(), self.namespace, self.local)?;
        self.partition.map_or(Ok(()), |index| write!(f, "{PARTITION_INFIX}{index}"))
    }
}

/// Checks a free-form name, such as a subscription's or a producer's. `what` names it in errors.
pub fn check_label(what: &str, text: &str) -> Result<()> {
    let fault = if text.is_empty() {
        "is empty".to_owned()
    } else if text.len() > MAX_NAME_BYTES {
        format!("is longer than {MAX_NAME_BYTES} bytes")
    } else if text.chars().any(char::is_control) {
        "contains a control character".to_owned()
    } else if text.trim() != text {
        "starts or ends with white space".to_owned()
    } else if text == "." || text == ".." {
        // HTTP clients collapse these in a URL, so such a name could not be administered.
        format!("may not be {text:?}")
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("the {what} {fault}")))
}

/// Escapes and shortens text, which may be anything, for an error message.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_expand() {
        for (text, full) in [
            ("t", "persistent://public/default/t"),
            ("a/b/naïve t", "persistent://a/b/naïve t"),
            ("persistent://a/b/t", "persistent://a/b/t"),
            ("non-persistent://a/b/t", "non-persistent://a/b/t"),
            ("topic://a/b/t", "topic://a/b/t"),
        ] {
            assert_eq!(text.parse::<TopicName>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn bad_names_are_refused_with_the_cause() {
        for (text, cause) in [
            ("", "the name is empty"),
            ("a/t", "expected NAME"),
            ("a/cluster/b/t", "expected NAME"),
            ("persistent://t", "expected NAME"),
            ("kafka://a/b/t", "the scheme must be"),
            ("a//t", "the namespace is empty"),
            ("a b/c/t", "the tenant contains ' '"),
            ("t\r", "control character"),
            ("t ", "white space"),
            ("t-partition-01", "01 is not a partition's number"),
            ("t-partition-4294967296", "is not a partition's number"),
            ("t-partition-1-partition-2", "no partitions of its own"),
            ("..", "may not be"),
            (&"é".repeat(128), "longer than 255 bytes"),
        ] {
            let message = text.parse::<TopicName>().unwrap_err().to_string();
            assert!(message.starts_with("invalid topic name"), "{message}");
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn only_the_end_of_a_name_makes_it_a_partitions() {
        for (text, local, partition) in [
            ("orders-partition-1-s-DLQ", "orders-partition-1-s-DLQ", None),
            ("orders-partition-1-s-RETRY-partition-3", "orders-partition-1-s-RETRY", Some(3)),
            ("t-partition-log", "t-partition-log", None),
            ("t-partition-", "t-partition-", None),
            ("t-partition-+1", "t-partition-+1", None),
            ("t-partition-partition-0", "t-partition", Some(0)),
        ] {
            let name = text.parse::<TopicName>().unwrap();
            assert_eq!((name.local(), name.partition()), (local, partition));
        }
    }

    #[test]
    fn every_topic_can_name_its_partitions() {
        let longest = "t".repeat(MAX_NAME_BYTES).parse::<TopicName>().unwrap();
        let partition = longest.with_partition(Some(12));
        assert_eq!(partition.to_string().parse(), Ok(partition));
    }
}
