//! What waits for news of a transaction, and what does not.

use geminga_proto::{Position, TransactionId};

use super::*;
use crate::model::transaction::{Standing, Status};

const ID: TransactionId = TransactionId::FIRST;

impl Bench {
    fn attached() -> (Self, ConsumerRef) {
        let mut bench = Self::new(Policies::default());
        bench.attach_producer(None);
        let consumer = bench.attach_consumer();
        (bench, consumer)
    }

    fn publish_in_transaction(&mut self, sequence_id: u64) -> Vec<Effect> {
        let origin = Origin { producer_name: "p", publish_time: self.now.wall };
        let plain = Entry::parse(entry::pack(origin, Compression::None, &[numbered(sequence_id)]));
        let entries = vec![Entry::parse(plain.unwrap().in_transaction(ID).unwrap()).unwrap()];
        self.ask(Request::Publish(Publish {
            id: PRODUCER,
            name: "p".into(),
            entries,
            refusal: None,
        }))
    }

    fn tell(&mut self, status: Status) -> Vec<Effect> {
        self.step(Input::Transaction(ID, Ok(Some(Standing { status, role: None }))))
    }

    /// The segment becomes a participant, and then finds the transaction so.
    fn register_and_tell(&mut self, status: Status) -> Vec<Effect> {
        self.tell(Status::Open);
        self.step(Input::MetadataWritten(Stat { version: 10, created: 10, ctime: 0, mtime: 0 }));
        self.tell(status)
    }

    fn fetch(&mut self, consumer: &ConsumerRef) -> Vec<Effect> {
        let (consumer, permits) = (consumer.clone(), Permits { messages: 10, bytes: 1000 });
        self.ask(Request::Fetch { consumer, permits, knows_end: false })
    }
}

/// The numbers of the entries that are sent.
fn sent(effects: Vec<Effect>) -> Vec<u64> {
    let entries = effects.into_iter().filter_map(|effect| match effect {
        Effect::Reply(_, Ok(Answer::Entries(sent, _))) => Some(sent),
        _ => None,
    });
    entries.flatten().map(|it| it.position.entry).collect()
}

#[test]
fn a_send_is_stored_only_if_its_transaction_is_open_once_the_segment_is_a_participant() {
    for (status, stored) in [(Status::Open, 2), (Status::Aborted, 1)] {
        let (mut bench, _) = Bench::attached();
        bench.publish_in_transaction(0);
        bench.publish(numbered(1));
        assert_eq!(bench.data.len(), 0, "a later send keeps its place");
        bench.register_and_tell(status);
        assert_eq!(bench.data.len(), stored);
    }
}

#[test]
fn an_outcome_that_overtakes_the_confirmation_of_its_sends_waits_for_it() {
    for (status, expected) in [(Status::Committed, &[0, 1][..]), (Status::Aborted, &[1])] {
        let (mut bench, _) = Bench::attached();
        bench.publish_in_transaction(0);
        bench.register_and_tell(Status::Open);
        bench.publish(numbered(1));
        assert_eq!(sent(bench.tell(status)), [0; 0]);
        assert_eq!(sent(bench.confirm_data()), expected);
    }
}

#[test]
fn a_fetch_does_not_pass_a_redelivery_that_waits_behind_an_ack() {
    let (mut bench, consumer) = Bench::attached();
    (0..2).for_each(|number| _ = bench.publish(numbered(number)));
    assert_eq!(sent(bench.confirm_data()), [0, 1]);
    let ack = Ack::new(None, vec![(Position { ledger: 7, entry: 0 }, Default::default())]);
    bench.ask(Request::Ack(consumer.clone(), ack.within(ID, None, vec![1])));
    bench.ask(Request::Redeliver(consumer.clone(), None));
    bench.fetch(&consumer);

    bench.register_and_tell(Status::Open);
    assert_eq!(sent(bench.confirm_state()), [1]);
    bench.tell(Status::Aborted);
    assert_eq!(sent(bench.fetch(&consumer)), [0]);
}

#[test]
fn a_standby_cannot_ack_what_the_active_consumer_has_been_sent() {
    let mut bench = Bench::new(Policies::default());
    bench.attach_producer(None);
    let [active, standby] = [CONSUMER, CONSUMER + 1].map(|id| {
        let attachment = Attachment { instance: id, attempt: 0 };
        let options = consumer_options(SubscriptionType::Failover);
        bench.attach_consumer_with(id, ConsumerOptions { attachment, ..options })
    });
    bench.publish(numbered(0));
    assert_eq!(sent(bench.confirm_data()), [0]);
    let ack = |consumer: ConsumerRef| {
        let ack = Ack::new(None, vec![(Position { ledger: 7, entry: 0 }, Default::default())]);
        Request::Ack(consumer, ack.within(ID, None, vec![1]))
    };
    bench.ask(ack(standby));
    let is_conflict = |effect: &Effect| matches!(effect, Effect::Reply(_, Err(it)) if it.to_string().contains("another consumer"));
    assert!(bench.register_and_tell(Status::Open).iter().any(is_conflict));
    bench.ask(ack(active));
    assert!(matches!(answers(bench.confirm_state()).last(), Some(Answer::Done)));
}
