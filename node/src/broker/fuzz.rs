//! What must hold of a pattern for topics, whatever a client sends.

use geminga_proto::TopicName;

use super::Pattern;
pub use super::schemas::fuzz as schemas;

const NAME: &str = "a/b/t1";

/// It takes a partition for its topic, and its scheme changes nothing. Plain text matches only itself.
pub fn pattern(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Ok(pattern) = Pattern::new(&text) else { return };
    let name: TopicName = NAME.parse().unwrap();
    let matches = pattern.matches(&name);
    assert_eq!(pattern.matches(&name.with_partition(Some(3))), matches);
    if !text.contains("://")
        && let Ok(with_scheme) = Pattern::new(&format!("persistent://{text}"))
    {
        assert_eq!(with_scheme.matches(&name), matches);
    }
    if text.chars().all(|it| it.is_ascii_alphanumeric() || it == '/') {
        assert_eq!(matches, text == NAME);
    }
}

pub fn pattern_seeds() -> Vec<Vec<u8>> {
    [NAME, r"persistent://a/b/t\d|none", "(?i)a/[^/]+/(t|u){1,3}.*"].map(Vec::from).into()
}
