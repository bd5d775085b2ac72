//! The fields of the auto-scale policy, under Pulsar's names and with its defaults.

use geminga_proto::layout::MAX_ACTIVE_SEGMENTS;
use geminga_proto::v1::policies::AutoScale;
use geminga_proto::{Error, Result, build};

pub struct Field {
    pub name: &'static str,
    pub default: u64,
    pub get: fn(&AutoScale) -> Option<u64>,
    pub set: fn(&mut AutoScale, u64),
}

macro_rules! field {
    ($name:literal, $default:expr, $field:ident) => {
        Field {
            name: $name,
            default: $default,
            get: |it| Option::from(it.$field).and_then(unless_unlimited),
            set: |it, value| it.$field = value.into(),
        }
    };
}

fn unless_unlimited(rate: u64) -> Option<u64> {
    (rate != u64::MAX).then_some(rate)
}

fn segments(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// A field's place here is its bit in `left_out`, which is stored.
pub const FIELDS: [Field; 14] = [
    Field {
        name: "enabled",
        default: 1,
        get: |it| Some((!it.is_off).into()),
        set: |it, value| it.is_off = value == 0,
    },
    Field {
        name: "minSegments",
        default: 1,
        get: |it| Some(it.min_segments.into()),
        set: |it, value| it.min_segments = segments(value),
    },
    Field {
        name: "maxSegments",
        default: 64,
        get: |it| Some(it.max_segments.into()),
        set: |it, value| it.max_segments = segments(value),
    },
    field!("splitCooldownSeconds", 60, cooldown_seconds),
    field!("mergeCooldownSeconds", 300, merge_cooldown_seconds),
    field!("mergeWindowSeconds", 300, merge_window_seconds),
    field!("splitMsgRateInThreshold", 10_000, split_above),
    field!("mergeMsgRateInThreshold", 1000, merge_below),
    field!("splitBytesRateInThreshold", 50_000_000, split_above_bytes),
    field!("mergeBytesRateInThreshold", 5_000_000, merge_below_bytes),
    field!("splitMsgRateOutThreshold", 50_000, split_above_dispatched),
    field!("mergeMsgRateOutThreshold", 5000, merge_below_dispatched),
    field!("splitBytesRateOutThreshold", 250_000_000, split_above_dispatched_bytes),
    field!("mergeBytesRateOutThreshold", 25_000_000, merge_below_dispatched_bytes),
];

/// What is measured of a segment, in the order of [`thresholds`].
pub const MEASURES: [&str; 4] = ["messages in", "bytes in", "messages out", "bytes out"];

/// For each measure, the rate above which a segment is split, and that below which two are merged.
pub fn thresholds(it: &AutoScale) -> [(Option<u64>, Option<u64>); 4] {
    [
        (unless_unlimited(it.split_above), unless_unlimited(it.merge_below)),
        (it.split_above_bytes, it.merge_below_bytes),
        (it.split_above_dispatched, it.merge_below_dispatched),
        (it.split_above_dispatched_bytes, it.merge_below_dispatched_bytes),
    ]
}

/// As Pulsar's routes set it.
pub fn from_fields(mut given: impl FnMut(&Field) -> Option<u64>) -> AutoScale {
    let mut policy = build!(AutoScale { judges_each: true });
    for (bit, field) in FIELDS.iter().enumerate() {
        let value = given(field);
        (field.set)(&mut policy, value.unwrap_or(field.default));
        policy.left_out |= u32::from(value.is_none()) << bit;
    }
    policy
}

pub fn given_fields(policy: AutoScale) -> impl Iterator<Item = (&'static str, u64)> {
    let given = FIELDS.iter().enumerate().filter(move |(bit, _)| policy.left_out >> bit & 1 == 0);
    given.filter_map(move |(_, field)| Some((field.name, (field.get)(&policy)?)))
}

/// A topic's policy, with its namespace's values for the fields that it leaves out.
pub fn inheriting(mut own: AutoScale, namespaces: Option<AutoScale>) -> AutoScale {
    for (bit, field) in FIELDS.iter().enumerate() {
        if own.left_out >> bit & 1 == 1 {
            (field.set)(&mut own, namespaces.as_ref().and_then(field.get).unwrap_or(field.default));
        }
    }
    own
}

/// Whether release 0.1.0 would keep all of it.
pub fn is_basic(policy: AutoScale) -> bool {
    let AutoScale {
        min_segments, max_segments, split_above, merge_below, cooldown_seconds, ..
    } = policy;
    policy
        == build!(AutoScale {
            min_segments,
            max_segments,
            split_above,
            merge_below,
            cooldown_seconds
        })
}

pub fn check(policy: AutoScale) -> Result<()> {
    let has_bounds = (1..=policy.max_segments).contains(&policy.min_segments)
        && policy.max_segments <= MAX_ACTIVE_SEGMENTS;
    let would_flap = |(split, merge): (Option<u64>, Option<u64>)| split.is_some() && merge >= split;
    if !has_bounds
        || thresholds(&policy).into_iter().any(would_flap)
        || policy.cooldown_seconds == 0
    {
        return Err(Error::invalid(format!(
            "auto-scaling needs bounds within 1 to {MAX_ACTIVE_SEGMENTS} segments, each merge rate below its split rate, and a cooldown"
        )));
    }
    Ok(())
}

pub fn describe(policy: AutoScale) -> String {
    if policy.is_off {
        return "off".to_owned();
    }
    let rates = |rates: [Option<u64>; 4], joint: &str| {
        let each =
            rates.into_iter().zip(MEASURES).filter_map(|(rate, measure)| Some((rate?, measure)));
        let describe = |(rate, measure)| match measure == MEASURES[0] {
            true => format!("{rate}/s"),
            false => format!("{rate} {measure}/s"),
        };
        Vec::from_iter(each.map(describe)).join(joint)
    };
    let mut text = format!(
        "{} to {} segments, split above {}, merge below {}, {} seconds apart",
        policy.min_segments,
        policy.max_segments,
        rates(thresholds(&policy).map(|it| it.0), " or "),
        rates(thresholds(&policy).map(|it| it.1), " and "),
        policy.cooldown_seconds
    );
    text.extend(policy.merge_cooldown_seconds.map(|it| format!(", {it} before a merge")));
    if policy.merge_window_seconds > 0 {
        text += &format!(", once cold for {} seconds", policy.merge_window_seconds);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(fields: &[(&str, u64)]) -> AutoScale {
        from_fields(|field| fields.iter().find(|it| it.0 == field.name).map(|it| it.1))
    }

    #[test]
    fn a_field_comes_from_the_topic_then_the_namespace_then_the_defaults() {
        let topic = with(&[("maxSegments", 8)]);
        let policy = inheriting(topic, Some(with(&[("maxSegments", 4), ("minSegments", 2)])));
        assert_eq!((policy.max_segments, policy.min_segments, policy.split_above), (8, 2, 10_000));
        assert_eq!(Vec::from_iter(given_fields(policy)), [("maxSegments", 8)]);
        assert_eq!((inheriting(policy, None), check(policy)), (topic, Ok(())));
        assert!(check(with(&[("splitBytesRateOutThreshold", 25_000_000)])).is_err());
    }
}
