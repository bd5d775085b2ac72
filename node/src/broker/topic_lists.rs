//! The topics whose names match a pattern, as Pulsar's pattern consumers ask for them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::{Domain, Error, ErrorKind, Namespace, Result, TopicName};
use regex_lite::{Regex, RegexBuilder};

use super::Broker;
use crate::quota::Payer;

const MAX_COMPILED_BYTES: usize = 32 << 10;
const MAX_PATTERN_BYTES: usize = 1024;
/// A job cannot be stopped from outside, so matching stops itself.
const MATCHING_TIME: Duration = Duration::from_secs(1);

/// It has RE2's syntax and meaning, as Pulsar's does. A client matches any other by itself.
#[derive(Clone)]
pub struct Pattern(Regex);

#[derive(Default)]
pub struct TopicList {
    /// Of plain topics and partitions.
    pub names: BTreeSet<String>,
    /// As Pulsar's clients work it out for the list that they have.
    pub hash: String,
    pub bytes: usize,
}

fn unmatchable(cause: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("the broker cannot match this pattern: {cause}"))
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        let path = match text.split_once("://") {
            _ if text.len() > MAX_PATTERN_BYTES => return Err(unmatchable("it is too long")),
            Some(("persistent" | "non-persistent", path)) => path,
            Some(_) => return Err(unmatchable("its scheme is not plain text")),
            None => text,
        };
        let compile = |text: &str| RegexBuilder::new(text).size_limit(MAX_COMPILED_BYTES).build();
        // Alone first, or its own parentheses could close the group around it.
        compile(path).and_then(|_| compile(&format!("^(?:{path})$"))).map(Self).map_err(unmatchable)
    }

    /// A partition goes by the name of its topic.
    fn matches(&self, name: &TopicName) -> bool {
        self.0.is_match(&format!("{}/{}", name.namespace(), name.local()))
    }
}

impl TopicList {
    fn new(names: BTreeSet<String>) -> Self {
        let joined = Vec::from_iter(names.iter().map(String::as_str)).join(",");
        let hash = format!("{:08x}", crc32c::crc32c(joined.as_bytes()).swap_bytes());
        Self { names, hash, bytes: joined.len() }
    }

    fn matching(all: Vec<String>, pattern: Option<Pattern>) -> Result<Self> {
        let (started, mut names) = (Instant::now(), BTreeSet::new());
        for name in all {
            match &pattern {
                Some(_) if started.elapsed() > MATCHING_TIME => {
                    return Err(unmatchable("it takes too long"));
                }
                Some(pattern) if !pattern.matches(&name.parse()?) => {}
                _ => _ = names.insert(name),
            }
        }
        Some(Self::new(names))
            .filter(|list| list.bytes < MAX_MESSAGE_SIZE_LIMIT)
            .ok_or_else(|| Error::invalid("the namespace has too many topics to list in one frame"))
    }
}

impl Broker {
    pub async fn list_matching(
        &self,
        namespace: &Namespace,
        domains: &[Domain],
        pattern: Option<Pattern>,
    ) -> Result<Arc<TopicList>> {
        let all = match self.list_segments(namespace, domains).await {
            // A pattern consumer may start before its namespace is there.
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            listed => listed?,
        };
        let bytes = 2 * all.iter().map(String::len).sum::<usize>();
        let filter = move || TopicList::matching(all, pattern).map(Arc::new);
        self.workers.run(&Payer::from(namespace), bytes, filter).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_match_the_whole_name_without_its_partition() {
        let all = ["a/b/t1", "a/b/t2-partition-0", "a/b/t3x", "a/b/t\u{663}", "a/b/at4"]
            .map(|it| format!("persistent://{it}"));
        let pattern = Pattern::new(r"persistent://a/b/t\d|none").unwrap();
        assert!(
            TopicList::matching(all.to_vec(), Some(pattern)).unwrap().names.iter().eq(&all[..2])
        );
    }

    #[test]
    fn a_pattern_that_is_not_re2_is_left_to_the_client() {
        for text in [r"a/b/(?!x).*", r"\Qpersistent://a/b/\E.*", "a/b/x)|(y", "a/b/x{999}{999}"] {
            assert!(Pattern::new(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_hash_is_the_checksum_with_its_low_byte_first() {
        assert_eq!(TopicList::new(["123456789".to_owned()].into()).hash, "839206e3");
    }
}
