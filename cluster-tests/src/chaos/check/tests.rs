//! A history for each violation, most of them beside one that is nearly the same and is allowed.

use std::time::Duration;

use super::Violation::*;
use super::*;
use crate::chaos::history::{Kind, Limit, Op};

/// The time of every delivery.
const NOW: u64 = 1000;

/// One topic, one producer and one key. A message is named by its number.
#[derive(Clone, Default)]
struct Script(Vec<Event>);

fn tag(number: u64) -> Tag {
    Tag { producer: 0, key: 0, number }
}

/// Messages from 10 on are in a second segment.
fn stored(number: u64) -> Sighting {
    Sighting { tag: tag(number), id: Id(number / 10, 1, number, 0), is_whole: true }
}

fn failed(kind: &str) -> Result<Answer, Failure> {
    Err(Failure::new(kind, "a cause"))
}

impl Script {
    fn sent(numbers: &[u64]) -> Self {
        let mut script = Self::default();
        numbers.iter().for_each(|&number| script.send(number));
        script
    }

    /// With subscription 0, and all of the messages in the final log.
    fn subscribed(kind: Kind, numbers: &[u64]) -> Self {
        let mut script =
            Self(vec![Event::Subscribed { topic: "t".into(), name: "s".into(), kind }]);
        numbers.iter().for_each(|&number| script.send(number));
        script.holding(numbers)
    }

    fn push(&mut self, event: Event) -> Index {
        self.0.push(event);
        self.0.len() - 1
    }

    fn call(&mut self, call: Call, outcome: Result<Answer, Failure>) {
        let call = self.push(Event::Began(call));
        self.push(Event::Ended { call, outcome });
    }

    fn send(&mut self, number: u64) {
        self.send_with(tag(number), Ok(Answer::Receipt(Some(stored(number).id))));
    }

    fn send_with(&mut self, tag: Tag, outcome: Result<Answer, Failure>) {
        self.call(Call::Send { topic: "t".into(), tag }, outcome);
    }

    fn session(&mut self, numbers: &[u64]) -> Index {
        let session = self.push(Event::Session { subscription: 0 });
        self.deliver(session, numbers);
        session
    }

    fn deliver(&mut self, session: Index, numbers: &[u64]) {
        self.0.extend(numbers.iter().map(|&it| Event::Delivered {
            session,
            sighting: stored(it),
            at: NOW,
        }));
    }

    fn ack(&mut self, session: Index, number: u64, outcome: Result<Answer, Failure>) {
        self.call(Call::Ack { session, tags: vec![tag(number)] }, outcome);
    }

    fn register(&mut self, op: Op, outcome: Result<Answer, Failure>) {
        self.call(Call::Register { name: "r".into(), node: 1, op }, outcome);
    }

    fn holding(&self, numbers: &[u64]) -> Self {
        self.with_log(numbers.iter().copied().map(stored).collect())
    }

    fn with_log(&self, log: Vec<Sighting>) -> Self {
        self.then(Event::Audited { topic: "t".into(), log })
    }

    fn then(&self, event: Event) -> Self {
        let mut script = self.clone();
        script.push(event);
        script
    }

    #[track_caller]
    fn shows(&self, violations: &[Violation]) {
        let found = check(&self.0);
        assert_eq!(found.kinds(), violations, "{found}");
    }
}

#[test]
fn a_receipted_message_must_stay_under_its_id() {
    let script = Script::sent(&[0, 1]);
    script.holding(&[0, 1]).shows(&[]);
    script.holding(&[0]).shows(&[Lost]);
    script.with_log(vec![stored(0), Sighting { id: Id(0, 2, 0, 0), ..stored(1) }]).shows(&[Moved]);
}

#[test]
fn only_pulsar_5s_producer_may_repeat_a_message_and_only_in_a_newer_segment() {
    let copy_in = |segment| Sighting { id: Id(segment, 2, 0, 0), ..stored(10) };
    let receipted_at = |library, copy: Sighting| {
        let mut script = Script::default();
        let create = Call::CreateProducer { topic: String::new(), library, style: String::new() };
        script.call(create, Ok(Answer::Done));
        script.send_with(copy.tag, Ok(Answer::Receipt(Some(copy.id))));
        script
    };
    let twice = |library, copy| receipted_at(library, copy).with_log(vec![stored(10), copy]);
    twice(Library::Java5, copy_in(2)).shows(&[]);
    twice(Library::Java, copy_in(2)).shows(&[Moved, Duplicated]);
    twice(Library::Java5, copy_in(1)).shows(&[Moved, Duplicated]);
    twice(Library::Java5, copy_in(0)).shows(&[Moved, Duplicated]);
    receipted_at(Library::Java5, copy_in(2)).holding(&[10]).shows(&[Moved]);
}

#[test]
fn a_delivered_message_must_stay_even_if_it_had_no_receipt() {
    let mut script = Script::subscribed(Kind::Shared, &[]);
    script.send_with(tag(0), failed("Timeout"));
    script.shows(&[]);
    script.session(&[0]);
    script.shows(&[Lost]);
}

#[test]
fn a_message_that_is_receipted_as_a_duplicate_must_be_stored() {
    let mut script = Script::sent(&[0]);
    script.call(Call::Grow { topic: "t".into() }, Ok(Answer::Done));
    script.send_with(tag(1), Ok(Answer::Receipt(None)));
    script.holding(&[0, 1]).shows(&[]);
    script.holding(&[0]).shows(&[FalseDuplicate]);
}

#[test]
fn a_deletion_takes_what_came_before_it_and_nothing_that_came_after() {
    for (outcome, without_later, with_earlier) in
        [(Ok(Answer::Done), &[StaleReceipt][..], &[Phantom][..]), (failed("Timeout"), &[], &[])]
    {
        let mut script = Script::sent(&[0]);
        let call = script.push(Event::Began(Call::Delete { topic: "t".into() }));
        script.send(1);
        script.push(Event::Ended { call, outcome });
        script.send(2);
        script.holding(&[2]).shows(&[]);
        script.holding(&[1, 2]).shows(&[]);
        script.holding(&[]).shows(without_later);
        script.holding(&[0, 2]).shows(with_earlier);
    }
}

#[test]
fn a_send_may_find_its_topic_gone_only_after_a_deletion() {
    let mut script = Script::default();
    let mut early = script.clone();
    early.send_with(tag(0), failed("NotFound"));
    for script in [&mut script, &mut early] {
        script.call(Call::Delete { topic: "t".into() }, Ok(Answer::Done));
        script.send_with(tag(1), failed("NotFound"));
    }
    script.shows(&[]);
    early.shows(&[Unexplained]);
}

#[test]
fn a_changed_topic_counts_as_exercised_once_it_has_taken_a_message_and_been_read() {
    let (delete, grow) = (Call::Delete { topic: "t".into() }, Call::Grow { topic: "t".into() });
    for (change, what) in [(delete, "re-created topics"), (grow, "grown topics")] {
        let count = |script: &Script, all_nodes_are_new| {
            crate::chaos::report::count(&script.0, "", all_nodes_are_new).get(what).copied()
        };
        let mut script = Script::sent(&[0]);
        script.call(change, Ok(Answer::Done));
        assert_eq!(count(&script.holding(&[]), true), Some(0));
        script.send(1);
        assert_eq!(count(&script, true), Some(0));
        assert_eq!(count(&script.holding(&[1]), true), Some(1));
        assert_eq!(count(&script, false), None);
    }
}

#[test]
fn two_receipts_may_not_share_an_id() {
    let mut script = Script::sent(&[0]);
    script.send_with(tag(1), Ok(Answer::Receipt(Some(stored(0).id))));
    script.shows(&[IdReused]);
}

#[test]
fn only_a_send_that_was_not_refused_may_be_stored() {
    Script::default().holding(&[0]).shows(&[Phantom]);
    for (kind, violations) in [("Timeout", &[][..]), ("Abandoned", &[Phantom])] {
        let mut script = Script::default();
        script.send_with(tag(0), failed(kind));
        script.holding(&[0]).shows(violations);
    }
}

#[test]
fn a_message_is_stored_once() {
    let copy = Sighting { id: Id(0, 2, 0, 0), ..stored(0) };
    Script::sent(&[0]).with_log(vec![stored(0), copy]).shows(&[Duplicated]);
}

#[test]
fn the_log_keeps_the_order_of_a_key_of_its_ids_and_of_receipts() {
    Script::sent(&[0, 10]).holding(&[10, 0]).shows(&[StoredOutOfOrder]);

    let rival = Sighting { tag: Tag { producer: 1, ..tag(0) }, ..stored(0) };
    for (outcome, violations) in
        [(failed("Timeout"), &[][..]), (Ok(Answer::Receipt(None)), &[StoredOutOfOrder])]
    {
        let mut script = Script::default();
        script.send_with(tag(1), outcome);
        script.send_with(rival.tag, failed("Timeout"));
        script.with_log(vec![rival, stored(1)]).shows(violations);
        script.with_log(vec![stored(1), rival]).shows(&[StoredOutOfOrder]);
    }
}

#[test]
fn an_ordered_subscription_may_start_over_but_not_skip() {
    for kind in [Kind::Exclusive, Kind::Failover, Kind::KeyShared, Kind::Stream, Kind::Reader] {
        let mut script = Script::subscribed(kind, &[0, 1, 2]);
        script.session(&[0, 1, 0, 1, 2]);
        script.shows(&[]);
        script.session(&[0, 2]);
        script.shows(&[DeliveredOutOfOrder]);
    }
    let mut script = Script::subscribed(Kind::Shared, &[0, 1]);
    script.session(&[1, 0]);
    script.shows(&[]);
}

#[test]
fn a_consumer_may_be_spared_what_another_has_acked() {
    let mut script = Script::subscribed(Kind::Failover, &[0, 1]);
    let first = script.session(&[0]);
    script.ack(first, 0, failed("Timeout"));
    script.session(&[1]);
    script.shows(&[]);
}

#[test]
fn a_child_waits_for_its_parent_to_be_acked() {
    let mut script = Script::subscribed(Kind::Stream, &[0, 10]);
    let session = script.session(&[0]);
    let mut early = script.clone();
    early.deliver(session, &[10]);
    early.shows(&[ReleasedEarly]);
    script.ack(session, 0, Ok(Answer::Done));
    script.deliver(session, &[10]);
    script.shows(&[]);
}

#[test]
fn every_stored_message_reaches_every_subscription() {
    let mut script = Script::subscribed(Kind::Shared, &[0, 1]);
    script.session(&[1]);
    script.shows(&[Undelivered]);
}

#[test]
fn a_confirmed_ack_holds_for_every_later_consumer() {
    for (outcome, violations) in [(Answer::Unconfirmed, &[][..]), (Answer::Done, &[AckForgotten])] {
        let mut script = Script::subscribed(Kind::Shared, &[0]);
        let session = script.session(&[0]);
        script.ack(session, 0, Ok(outcome));
        script.deliver(session, &[0]);
        script.shows(&[]);
        script.session(&[0]);
        script.shows(violations);
    }
}

#[test]
fn messages_are_whole_in_the_log_and_when_delivered() {
    let sighting = Sighting { is_whole: false, ..stored(0) };
    Script::sent(&[0]).with_log(vec![sighting]).shows(&[NotWhole]);
    let mut script = Script::subscribed(Kind::Shared, &[0]);
    let session = script.session(&[0]);
    script.push(Event::Delivered { session, sighting, at: NOW });
    script.shows(&[NotWhole]);
}

#[test]
fn a_request_ends_in_success_or_in_an_error_with_a_cause() {
    let call = || Call::Other("split".into());
    Script(vec![Event::Began(call())]).shows(&[Unanswered]);
    for (outcome, violations) in [
        (failed("Unavailable"), &[][..]),
        (failed("Internal"), &[Unexplained]),
        (Err(Failure::new("Unavailable", "")), &[Unexplained]),
    ] {
        let mut script = Script::default();
        script.call(call(), outcome);
        script.shows(violations);
    }
}

#[test]
fn each_topic_takes_a_message_between_a_healing_and_the_next_fault() {
    let mut script = Script::subscribed(Kind::Shared, &[]);
    script.push(Event::Healed);
    let mut late = script.clone();
    late.push(Event::Fault("Kill".into()));
    for (mut script, violations) in [(script, &[][..]), (late, &[Stalled])] {
        script.send(0);
        script.session(&[0]);
        script.holding(&[0]).shows(violations);
    }
}

#[test]
fn a_vain_wait_an_unreadable_topic_and_a_crash_are_violations() {
    Script(vec![Event::GaveUp("repair".into())]).shows(&[Stalled]);
    Script(Script::subscribed(Kind::Shared, &[]).0[..1].to_vec()).shows(&[Stalled]);
    Script(vec![Event::Crashed("node 1".into())]).shows(&[Crashed]);
}

#[test]
fn a_creation_time_never_changes() {
    let time = |of: &str, millis| Event::CreationTime { of: of.into(), millis };
    Script(vec![time("a", 1), time("b", 2), time("a", 1)]).shows(&[]);
    Script(vec![time("a", 1), time("a", 2)]).shows(&[CreationTimeChanged]);
}

#[test]
fn a_register_shows_no_stale_read_second_creation_or_return_from_deletion() {
    let cases = [
        (Op::Update(2), Op::Read, Answer::Value(2), Answer::Value(1)),
        (Op::Update(2), Op::Create(3), Answer::Exists, Answer::Done),
        (Op::Delete, Op::Update(3), Answer::Missing, Answer::Done),
    ];
    for (first, second, right, wrong) in cases {
        for (answer, violations) in [(right, &[][..]), (wrong, &[NotLinearizable])] {
            let mut script = Script::default();
            script.register(Op::Create(1), Ok(Answer::Done));
            script.register(first, Ok(Answer::Done));
            script.register(second, Ok(answer));
            script.shows(violations);
        }
    }
}

#[test]
fn a_write_with_no_answer_takes_effect_late_or_never_but_only_once() {
    let mut script = Script::default();
    script.register(Op::Create(1), Ok(Answer::Done));
    script.register(Op::Update(2), failed("Unavailable"));
    for value in [1, 1, 2] {
        script.register(Op::Read, Ok(Answer::Value(value)));
        script.shows(&[]);
    }
    script.register(Op::Update(3), Ok(Answer::Done));
    script.register(Op::Read, Ok(Answer::Value(2)));
    script.shows(&[NotLinearizable]);
}

#[test]
fn reads_during_a_write_may_see_either_value_but_not_go_back() {
    for (reads, violations) in [([1, 2], &[][..]), ([2, 1], &[NotLinearizable])] {
        let mut script = Script::default();
        script.register(Op::Create(1), Ok(Answer::Done));
        let call = script.push(Event::Began(Call::Register {
            name: "r".into(),
            node: 2,
            op: Op::Update(2),
        }));
        reads.into_iter().for_each(|value| script.register(Op::Read, Ok(Answer::Value(value))));
        script.push(Event::Ended { call, outcome: Ok(Answer::Done) });
        script.shows(violations);
    }
}

#[test]
fn a_compacted_reader_ends_each_key_of_each_segment_as_the_log_does() {
    let script = Script::sent(&[0, 1, 10]).holding(&[0, 1, 10]);
    let viewing = |view| script.then(Event::Compacted { topic: "t".into(), view });
    viewing(vec![stored(0), stored(1), stored(10)]).shows(&[]);
    viewing(vec![stored(1), stored(10)]).shows(&[]);
    let damaged = Sighting { is_whole: false, ..stored(0) };
    for view in [
        vec![stored(0), stored(10)],
        vec![stored(10)],
        vec![stored(1), stored(1), stored(10)],
        vec![damaged, stored(1), stored(10)],
    ] {
        viewing(view).shows(&[Miscompacted]);
    }
}

#[test]
fn a_confirmed_schema_keeps_its_version_and_none_is_stored_twice() {
    let mut script = Script::default();
    script.call(Call::UploadSchema { definition: "a".into() }, Ok(Answer::Value(0)));
    script.call(Call::UploadSchema { definition: "b".into() }, failed("Timeout"));
    let storing = |all: &[&str]| {
        script.then(Event::Schemas((0..).zip(all.iter().map(ToString::to_string)).collect()))
    };
    storing(&["a"]).shows(&[]);
    storing(&["a", "b"]).shows(&[]);
    storing(&[]).shows(&[WrongSchema]);
    storing(&["b", "a"]).shows(&[WrongSchema]);
    storing(&["a", "a"]).shows(&[WrongSchema]);
    storing(&["a", "c"]).shows(&[WrongSchema]);
}

#[test]
fn what_is_forbidden_is_refused_and_nothing_else_is() {
    let refusal = "IncompatibleSchema";
    let forbidden = || Call::Forbidden { what: "upload".into(), refusal: refusal.into() };
    for (call, outcome, violations) in [
        (forbidden(), failed(refusal), &[][..]),
        (forbidden(), failed("Timeout"), &[]),
        (forbidden(), failed("Internal"), &[Unexplained]),
        (forbidden(), Ok(Answer::Done), &[NotRefused]),
        (Call::Other("upload".into()), failed(refusal), &[Unexplained]),
    ] {
        let mut script = Script::default();
        script.call(call, outcome);
        script.shows(violations);
    }
}

#[test]
fn a_shared_subscription_gets_no_message_before_its_time_unless_a_clock_was_skewed() {
    let delayed = |until| Event::Delayed { tag: tag(0), until };
    for (kind, events, violations) in [
        (Kind::Shared, vec![delayed(NOW)], &[][..]),
        (Kind::Shared, vec![delayed(NOW + 1)], &[DeliveredEarly]),
        (Kind::Exclusive, vec![delayed(NOW + 1)], &[]),
        (Kind::Shared, vec![Event::ClocksSkewed, delayed(NOW + 1), Event::Healed], &[]),
        (Kind::Shared, vec![delayed(NOW + 1), Event::ClocksSkewed, Event::Healed], &[]),
        (
            Kind::Shared,
            vec![Event::ClocksSkewed, Event::Healed, delayed(NOW + 1)],
            &[DeliveredEarly],
        ),
    ] {
        let mut script = Script::subscribed(kind, &[]);
        script.0.extend(events);
        script.send(0);
        script.session(&[0]);
        script.holding(&[0]).shows(violations);
    }
}

#[test]
fn a_burst_takes_its_time() {
    let burst = |took| Script(vec![Event::Burst { limit: Limit::Publish, took, was_held: true }]);
    burst(Duration::from_secs(4)).shows(&[]);
    burst(Duration::from_millis(100)).shows(&[OverLimit]);
}

#[test]
fn a_backup_verifies() {
    let verified =
        |damage: &str| Script(vec![Event::Verified { backup: "b".into(), damage: damage.into() }]);
    verified("").shows(&[]);
    verified("an object is missing").shows(&[DamagedBackup]);
}

#[test]
fn the_peer_has_each_message_once_whole_and_in_order_under_any_id() {
    let script = Script::sent(&[0, 1]).holding(&[0, 1]);
    let copy = |number| Sighting { id: Id(7, 7, number, 0), ..stored(number) };
    let copied = |log| script.then(Event::Copied { topic: "t".into(), log });
    copied(vec![copy(0), copy(1)]).shows(&[]);
    copied(vec![copy(0), Sighting { is_whole: false, ..copy(1) }]).shows(&[NotWhole]);
    for numbers in [vec![], vec![0], vec![1, 0], vec![0, 1, 1], vec![0, 1, 2]] {
        copied(numbers.into_iter().map(copy).collect()).shows(&[Miscopied]);
    }
}
