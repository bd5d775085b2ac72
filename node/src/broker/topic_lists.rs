//! The topics whose names match a pattern, as Pulsar's pattern consumers ask for them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use geminga_proto::transport::MAX_MESSAGE_SIZE_LIMIT;
use geminga_proto::{Domain, Error, ErrorKind, Namespace, Result, TopicName};
use parking_lot::Mutex;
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
    pub(super) fn matches(&self, name: &TopicName) -> bool {
        self.0.is_match(&format!("{}/{}", name.namespace(), name.local()))
    }
}

impl TopicList {
    fn new(names: BTreeSet<String>) -> Self {
        let joined = Vec::from_iter(names.iter().map(String::as_str)).join(",");
        let hash = format!("{:08x}", crc32c::crc32c(joined.as_bytes()).swap_bytes());
        Self { names, hash, bytes: joined.len() }
    }

    fn for_one_frame(names: Vec<String>) -> Result<Self> {
        Some(Self::new(names.into_iter().collect()))
            .filter(|list| list.bytes < MAX_MESSAGE_SIZE_LIMIT)
            .ok_or_else(|| Error::invalid("the namespace has too many topics to list in one frame"))
    }
}

/// A pattern at work on one listing. Once it has used its time up, it matches nothing more.
#[derive(Clone)]
struct Matcher {
    pattern: Option<Pattern>,
    spent: Arc<Mutex<Duration>>,
}

impl Matcher {
    fn matches(&self, name: &TopicName) -> bool {
        let Some(pattern) = &self.pattern else { return true };
        let started = Instant::now();
        let matches = !self.has_given_up() && pattern.matches(name);
        *self.spent.lock() += started.elapsed();
        matches
    }

    fn has_given_up(&self) -> bool {
        *self.spent.lock() > MATCHING_TIME
    }
}

impl Broker {
    /// Only the names that match are ever held, however many the namespace has.
    pub async fn list_matching(
        &self,
        namespace: &Namespace,
        domains: &[Domain],
        pattern: Option<Pattern>,
    ) -> Result<Arc<TopicList>> {
        let matcher = Matcher { pattern, spent: Arc::default() };
        let in_job = matcher.clone();
        let listed = self.list_segments_where(namespace, domains, move |it| in_job.matches(it));
        let names = match listed.await {
            // A pattern consumer may start before its namespace is there.
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            _ if matcher.has_given_up() => return Err(unmatchable("it takes too long")),
            listed => listed?,
        };
        let bytes = 2 * names.iter().map(String::len).sum::<usize>();
        let sort = move || TopicList::for_one_frame(names).map(Arc::new);
        self.workers.run(&Payer::from(namespace), bytes, sort).await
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
        assert!(all.iter().filter(|it| pattern.matches(&it.parse().unwrap())).eq(&all[..2]));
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
