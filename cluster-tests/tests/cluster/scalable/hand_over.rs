//! A stream consumer keeps a segment while the application has messages of it.

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_letter_does_not_release_a_segment_whose_other_message_is_in_hand() {
    const KEYS: usize = 40;
    let cluster = nodes(1).start().await;
    let client = cluster.client().await;
    let admin = client.admin();
    admin.create_scalable_topic("t", 4).await.unwrap();
    admin.create_subscription("t", "s", Place::Earliest).await.unwrap();
    let producer = client.producer("t").batching(false).create().await.unwrap();
    send_rounds(&producer, KEYS, 0..1).await;
    let named = |name: &'static str| {
        client.consumer("t", "s").subscription_type(SubscriptionType::Stream).name(name)
    };
    let first = named("a").nack_delay(std::time::Duration::ZERO).dead_letter(0, Some("dead"));
    let mut first = first.subscribe().await.unwrap();

    let messages = take(&mut first, KEYS).await;
    let in_last = Vec::from_iter(messages.iter().map(|it| it.id).filter(|id| id.segment == 3));
    let (poison, in_hand) = (in_last[0], in_last[1]);
    for received in messages.iter().filter(|it| it.id != poison && it.id != in_hand) {
        first.ack(received.id);
    }
    first.nack(poison).unwrap();
    eventually("the dead letter's ack", async || {
        (backlog(&admin, "t", "s").await == 1).then_some(())
    })
    .await;
    send_rounds(&producer, KEYS, 1..2).await;

    // The newcomer's share is segments 2 and 3. That it has the one shows that the other is due too.
    let mut second = named("b").subscribe().await.unwrap();
    assert_eq!(take_and_ack(&mut second, 1).await[0].id.segment, 2);
    first.ack(in_hand).await.unwrap();
    let next_of_last = loop {
        let received = take_and_ack(&mut second, 1).await.remove(0);
        if received.id.segment == 3 {
            break received;
        }
    };
    assert_eq!(parse(&next_of_last).1, 1);
}
