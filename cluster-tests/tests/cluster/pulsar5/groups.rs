//! Members of stream subscriptions and checkpoint groups.

use geminga_client::SubscriptionType;
use geminga_proto::pulsar::Code;
use geminga_proto::pulsar::scalable::{self, Assignment};
use geminga_proto::pulsar::subscribe::{KeyShared, key_shared};

use super::*;
use crate::publish;

const STREAM: i32 = 0;
const CHECKPOINT: i32 = 1;

/// Of group `s` on topic `t`.
pub async fn join(bare: &mut Bare, name: &str, r#type: i32) -> Assignment {
    let (topic, subscription) = ("topic://public/default/t".into(), "s".into());
    let join = scalable::Join {
        topic,
        subscription,
        consumer_name: name.into(),
        r#type,
        ..Default::default()
    };
    match bare.ask(Command::Join(join)).await {
        Command::Joined(scalable::Joined { assignment: Some(it), .. }) => it,
        other => panic!("{other:?}"),
    }
}

struct Member(Bare, Assignment);

impl Member {
    async fn of(cluster: &Cluster, node: NodeId, name: &str, kind: i32) -> Self {
        let mut bare = connect(cluster, node).await;
        let assignment = join(&mut bare, name, kind).await;
        Self(bare, assignment)
    }

    fn ids(&self) -> Vec<u64> {
        self.1.segments.iter().map(|it| it.id).collect()
    }

    async fn until(&mut self, holds: impl Fn(&Self) -> bool) {
        while !holds(self) {
            match self.0.next().await {
                Some(Command::AssignmentUpdate(it)) if it.assignment.epoch >= self.1.epoch => {
                    self.1 = it.assignment
                }
                other => panic!("{other:?}"),
            }
        }
    }

    async fn until_it_has(&mut self, count: usize) {
        self.until(|it| it.1.segments.len() == count).await
    }

    async fn leave(mut self) {
        self.0.send(Command::Leave(Default::default())).await;
        while !matches!(self.0.next().await.unwrap(), Command::Success(_)) {}
    }
}

#[tokio::test]
async fn a_share_moves_at_once_on_leaving_and_after_the_grace_period_on_vanishing() {
    let cluster = nodes(1).set("scalable_topics.consumer_grace_seconds=4").start().await;
    cluster.client().await.admin().create_scalable_topic("t", 4).await.unwrap();
    let mut a = Member::of(&cluster, 1, "a", STREAM).await;
    assert_eq!(a.1.segments[1].name, segment("4000-7fff-1"));
    let b = Member::of(&cluster, 1, "b", STREAM).await;
    a.until_it_has(2).await;

    let share = b.ids();
    drop(b);
    let b = Member::of(&cluster, 1, "b", STREAM).await;
    assert_eq!(b.ids(), share);
    assert_quiet(&mut a.0).await;
    drop(b);
    a.until_it_has(4).await;

    let b = Member::of(&cluster, 1, "b", STREAM).await;
    a.until_it_has(2).await;
    b.leave().await;
    assert_eq!(Member::of(&cluster, 1, "a", STREAM).await.ids().len(), 4);
}

#[tokio::test]
async fn the_newest_has_a_name_and_the_older_gets_it_back_afterwards() {
    let cluster = nodes(1).start().await;
    cluster.client().await.admin().create_scalable_topic("t", 2).await.unwrap();
    let mut older = Member::of(&cluster, 1, "a", STREAM).await;
    let newer = Member::of(&cluster, 1, "a", STREAM).await;
    assert_eq!(newer.ids(), [0, 1]);
    older.until_it_has(0).await;
    newer.leave().await;
    older.until_it_has(2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_keeps_its_share_when_the_node_that_hosts_it_dies() {
    let mut cluster = nodes(3).start().await;
    cluster.client().await.admin().create_scalable_topic("t", 4).await.unwrap();
    let mut a = Member::of(&cluster, 1, "a", STREAM).await;
    let b = Member::of(&cluster, 2, "b", STREAM).await;
    a.until_it_has(2).await;
    cluster.kill(2);
    assert_eq!(Member::of(&cluster, 3, "b", STREAM).await.ids(), b.ids());
    assert_quiet(&mut a.0).await;
}

#[tokio::test]
async fn members_share_a_segments_buckets_and_those_beyond_them_are_idle() {
    let cluster = nodes(1).start().await;
    cluster.client().await.admin().create_scalable_topic("t", 1).await.unwrap();
    let mut members = vec![Member::of(&cluster, 1, "a", STREAM).await];
    assert_eq!(members[0].1.segments[0].buckets, []);
    for name in ["b", "c", "d", "e"] {
        members.push(Member::of(&cluster, 1, name, STREAM).await);
    }
    assert_eq!(members.pop().unwrap().ids(), [0; 0]);
    for member in &mut members {
        member.until(|it| it.1.segments.first().is_some_and(|it| it.buckets.len() == 4)).await;
    }

    let ranges = vec![key_shared::Range { start: 0, end: 0xffff }];
    let keys = KeyShared { mode: 1, ranges, shares_buckets: Some(true), allow_out_of_order: None };
    let request =
        pulsar::Subscribe { key_shared: Some(keys), ..subscription(&segment("0000-ffff-0"), 3) };
    let refusal = connect(&cluster, 1).await.ask(Command::Subscribe(request)).await;
    assert!(matches!(refusal, Command::Failure(it) if it.message.contains("entryBucketDispatch")));
}

#[tokio::test]
async fn an_sdk_member_takes_a_segment_over_only_once_pulsars_has_let_go() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    client.admin().create_scalable_topic("t", 2).await.unwrap();
    let mut member = Member::of(&cluster, 1, "a", STREAM).await;
    let mut bare = connect(&cluster, 1).await;
    for it in &member.1.segments {
        let request = pulsar::Subscribe { consumer_id: it.id, ..subscription(&it.name, EXCLUSIVE) };
        assert_eq!(code_of(bare.ask(Command::Subscribe(request)).await), None);
    }
    let ids = publish(&client, "t", 0..10, false).await;
    let sdk = client.consumer("t", "s").subscription_type(SubscriptionType::Stream).subscribe();
    let hand_over = async {
        member.until_it_has(1).await;
        let lost = 1 - member.ids()[0];
        assert_eq!(client.admin().stats("t").await.unwrap().subscriptions["s"].msg_out_counter, 0);
        bare.ask(Command::CloseConsumer(pulsar::Close { id: lost, request_id: 0 })).await;
        lost
    };
    let (sdk, lost) = tokio::join!(sdk, hand_over);
    let mut sdk = sdk.unwrap();
    let owed = Vec::from_iter(ids.into_iter().filter(|it| it.segment == lost));
    assert!(take(&mut sdk, owed.len()).await.iter().map(|it| it.id).eq(owed));

    let name = segment(["0000-7fff-0", "8000-ffff-1"][lost as usize]);
    let request = pulsar::Subscribe { consumer_id: 9, ..subscription(&name, EXCLUSIVE) };
    assert_eq!(
        code_of(bare.ask(Command::Subscribe(request)).await),
        Some(Code::ConsumerBusy as i32)
    );
}

#[tokio::test]
async fn a_stream_gives_drained_segments_back_and_a_checkpoint_group_keeps_them_with_no_cursor() {
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_scalable_topic("t", 1).await.unwrap();
    publish(&client, "t", 0..1, false).await;
    admin.split_segment("t", 0).await.unwrap();
    let mut readers = Member::of(&cluster, 1, "a", CHECKPOINT).await;
    assert!(admin.stats("t").await.unwrap().subscriptions.is_empty());

    let mut member = Member::of(&cluster, 1, "a", STREAM).await;
    let mut bare = connect(&cluster, 1).await;
    assert_eq!(member.ids(), [0, 1, 2]);
    attach(&mut bare, subscription(&member.1.segments[0].name, EXCLUSIVE)).await;
    let (only, _) = delivery(&mut bare).await;
    ack(&mut bare, &only).await;
    member.until(|it| it.ids() == [1, 2]).await;
    admin.merge_segments("t", 1, 2).await.unwrap();
    readers.until(|it| it.ids() == [0, 1, 2, 3]).await;
}
