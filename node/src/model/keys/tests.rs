use geminga_proto::{TopicName, check_label};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

const LEDGER: &str = "ledgers/000000000000002a";
const WORDS: &str = "topics parts persistent schemas groups migration staging owner record summary \
    compaction subscriptions data state compacted ledgers start doomed tenants namespaces garbage \
    repair sessions transactions outcomes participants 0 7 000000000000002a . .. : -partition-";

/// Our own words joined by one of `joints`, and at times padded to the longest that is allowed.
fn hostile(joints: &'static [&'static str]) -> impl Strategy<Value = String> {
    let words = prop_oneof![
        prop::collection::vec(select(Vec::from_iter(WORDS.split(' '))), 1..6),
        select(vec!["data", "state", "compacted"]).prop_map(|log| vec![
            log,
            "ledgers",
            "000000000000002a"
        ]),
    ];
    let name = (words, select(joints), any::<bool>()).prop_map(|(words, joint, is_longest)| {
        format!("{:x<1$}", words.join(joint), if is_longest { 255 } else { 0 })
    });
    name.prop_filter("not a legal name", |name| check_label("name", name).is_ok())
}

fn topic_name() -> impl Strategy<Value = TopicName> {
    let plain = || hostile(&["", ".", ":", "="]);
    let scheme = select(vec!["persistent", "non-persistent"]);
    (scheme, plain(), plain(), hostile(&["", ".", "%", "%2F", " ", "\\"])).prop_filter_map(
        "not a legal topic name",
        |(scheme, tenant, namespace, local)| {
            let name: TopicName =
                format!("{scheme}://{tenant}/{namespace}/{local}").parse().ok()?;
            Some(name.with_partition(None))
        },
    )
}

fn every_kind<'a>(name: &'a TopicName, subscription: &'a str, ids: (u64, u64)) -> Vec<Key<'a>> {
    let (namespace, segment) = (name.namespace().as_str(), ids.1);
    let home = Home { namespace, topic_id: ids.0 };
    let of_topic = [
        TopicPart::Schema(segment),
        TopicPart::Group(subscription),
        TopicPart::CheckpointGroup(subscription),
        TopicPart::Migration,
        TopicPart::Staging,
    ];
    let of_segment = [
        SegmentPart::Owner,
        SegmentPart::Record,
        SegmentPart::Summary,
        SegmentPart::Compaction,
        SegmentPart::Subscription(subscription),
        SegmentPart::Log(Log::Data, LEDGER),
        SegmentPart::Log(Log::State, "start"),
        SegmentPart::Log(Log::Compacted, LEDGER),
    ];
    let mut keys = vec![
        Key::Initialised,
        Key::Permissions,
        Key::Stopping(segment),
        Key::Transaction(TransactionId::new(ids.0).unwrap_or(TransactionId::FIRST)),
        Key::Outcomes(segment),
        Key::Participant { topic_id: ids.0, segment },
        Key::Tenant(name.namespace().tenant()),
        Key::Namespace(namespace),
        Key::topic(name),
        Key::Deleted(home, None),
        Key::Deleted(home, Some(segment)),
    ];
    keys.extend(of_topic.map(|part| Key::OfTopic(home, part)));
    keys.extend(of_segment.map(|part| Key::OfSegment(home, segment, part)));
    keys
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_name_is_only_a_name(
        name in topic_name(),
        subscription in hostile(&["/", "//", "/../", "%2F", "%", "."]),
        ids in (0..12u64, 0..12u64),
    ) {
        let home = Home { namespace: name.namespace().as_str(), topic_id: ids.0 };
        for key in every_kind(&name, &subscription, ids) {
            let text = key.to_string();
            prop_assert_eq!(Key::parse(&text), Some(key));
            let is_ledger = matches!(key, Key::OfSegment(_, _, SegmentPart::Log(_, LEDGER)));
            prop_assert_eq!(is_ledger_key(&text), is_ledger, "{}", text);
            if let Reading::WithSiblings(shared) = reading_of(&text) {
                let prefix = Key::OfSegment(home, ids.1, SegmentPart::Subscription(""));
                prop_assert_eq!(&text[..shared], prefix.to_string());
            }
            for (prefix, is_under_it) in [
                (Prefix::NamespacesOf(name.namespace().tenant()), matches!(key, Key::Namespace(_))),
                (Prefix::Topics(home.namespace), matches!(key, Key::Topic { .. })),
                (Prefix::Schemas(home), matches!(key, Key::OfTopic(_, TopicPart::Schema(_)))),
                (Prefix::Parts(home, None), matches!(key, Key::OfTopic(..) | Key::OfSegment(..))),
                (Prefix::Parts(home, Some(ids.1)), matches!(key, Key::OfSegment(..))),
                (Prefix::Parts(home, Some(1)), matches!(key, Key::OfSegment(_, 1, _))),
                (Prefix::Deleted, matches!(key, Key::Deleted(..))),
            ] {
                prop_assert_eq!(text.starts_with(&prefix.to_string()), is_under_it, "{}", text);
            }
        }
        prop_assert_eq!(Key::topic_name(&Key::topic(&name).to_string()), Ok(name.clone()));
    }
}

#[test]
fn keys_are_spelled_as_they_were_first_stored() {
    let name = "non-persistent://a/b/t".parse().unwrap();
    let keys = every_kind(&name, "data/ledgers/x", (7, 12));
    let stored = "/initialised /permissions /stopping/12 /transactions/0000000000000007 \
        /outcomes/000000000000000c /participants/7/12 /tenants/a /namespaces/a/b \
        a/b/topics/non-persistent/t /doomed/a/b/parts/7/ /doomed/a/b/parts/7/12/ \
        a/b/parts/7/schemas/0000000c a/b/parts/7/groups/data/ledgers/x \
        a/b/parts/7/readers/data/ledgers/x \
        a/b/parts/7/migration a/b/parts/7/staging \
        a/b/parts/7/12/owner a/b/parts/7/12/record a/b/parts/7/12/summary \
        a/b/parts/7/12/compaction a/b/parts/7/12/subscriptions/data/ledgers/x \
        a/b/parts/7/12/data/ledgers/000000000000002a a/b/parts/7/12/state/start \
        a/b/parts/7/12/compacted/ledgers/000000000000002a";
    assert_eq!(Vec::from_iter(keys.into_iter().map(String::from)).join(" "), stored);
}

#[test]
fn a_note_that_names_no_topic_or_segment_dooms_nothing() {
    for key in ["/doomed/", "/doomed/a/b/", "/doomed/a/b/parts/7", "/doomed/a/b/parts/7/1"] {
        assert_eq!(Key::parse(key), None, "{key}");
    }
}
