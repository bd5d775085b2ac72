//! What to say of a name that is no setting.

/// Of two names' pairs of letters, the part that they must share.
const LEAST_LIKENESS: f64 = 0.7;

/// Whoever follows a suggestion has not read what it does, so none of these is ever made.
const DELETING_KEYS: [&str; 11] = [
    "audit.retention_bytes",
    "audit.retention_seconds",
    "backup.keep",
    "broker.chunk_expiry_seconds",
    "broker.subscription_expiry_seconds",
    "broker.tombstone_retention_seconds",
    "retention.seconds",
    "inactive_topics.delete_enabled",
    "inactive_topics.mode",
    "inactive_topics.frequency_seconds",
    "inactive_topics.max_inactive_duration_seconds",
];

/// Takes each known name with its key, and returns the name that was most likely meant.
pub fn nearest<'a>(
    typed: &str,
    known: impl Iterator<Item = (&'a str, &'a str)>,
) -> Option<&'a str> {
    let typed = letters(typed);
    let likeness = |name: &str| strsim::sorensen_dice(&letters(name), &typed);
    let rate = |(name, key): (&'a str, &'a str)| {
        let without_table = name.rsplit('.').next().unwrap_or(name);
        (likeness(name).max(likeness(without_table)), name, key)
    };
    let (best, name, key) = known.map(rate).max_by(|a, b| a.0.total_cmp(&b.0))?;
    (best >= LEAST_LIKENESS && !DELETING_KEYS.contains(&key)).then_some(name)
}

fn letters(name: &str) -> String {
    name.to_lowercase().chars().filter(|it| it.is_alphanumeric()).collect()
}

#[cfg(test)]
mod tests {
    use super::super::keys::KEYS;
    use super::*;

    #[test]
    fn the_deleting_keys_exist() {
        for key in DELETING_KEYS {
            assert!(KEYS.iter().any(|(known, _)| *known == key), "{key}");
        }
    }
}
