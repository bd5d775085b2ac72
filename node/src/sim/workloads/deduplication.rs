//! A named producer that comes back is told its last sequence id, unless that has expired. Either
//! way, whatever it then sends beyond what it was told is stored.

use geminga_client::Message;
use geminga_proto::v1::produce_request::{Attach, Request};
use geminga_proto::v1::produce_response::{Attached, Response};
use geminga_proto::v1::segments_client::SegmentsClient;
use geminga_proto::{Error, Result, unix_millis, v1};

use super::{User, check, check_eq};
use crate::sim::plan::{DAY, pick};
use crate::sim::world::is_younger;

pub async fn run(user: &User) -> Result<()> {
    let expiry = user.world.plan.settings.producer_expiry;
    user.create_topic().await;
    user.create_subscription("s").await;
    let (mut last, mut sent_at, mut count) = (None, 0, 0);
    for _ in 0..3 {
        let create = user.client.producer(&user.topic).name("p").create();
        let producer = user.call_once("create a producer", create).await?;
        let told = producer.last_sequence_id_at_creation();
        if told != last {
            let may_have_expired = !is_younger(sent_at, expiry);
            check!(user, told.is_none() && may_have_expired, "it was told {told:?} after {last:?}");
            tracing::info!("{}: the producer inherits nothing", user.topic);
        }
        user.maybe_unload().await;

        // Enough that a close may save the producer table, rather than leave it to the replay.
        let first = told.map_or(0, |told| told + 1);
        for sequence_id in first..first + pick(&[1, 12]) {
            (last, sent_at, count) = (Some(sequence_id), unix_millis(), count + 1);
            user.send(&producer, Message::new("").with_sequence_id(sequence_id)).await?;
        }
        user.call("close", producer.close()).await?;
        check_eq!(user, user.backlog("s").await, count, "the number of messages stored");

        user.maybe_unload().await;
        // Loads it again.
        user.call("peek", user.admin.peek(&user.topic, "s", 1)).await?;
        if expiry > DAY / 24 && pick(&[true, false]) {
            user.world.jump(expiry);
        }
        user.world.pause(5000).await;
    }
    // Whether or not the name has expired by now.
    user.eventually(async || match resume_as_another_instance(user).await {
        Ok(attached) => {
            check!(user, attached.outcome_unknown, "it was told {attached:?} of another's sends");
            None
        }
        Err(error) => Some(error.to_string()),
    })
    .await;
    Ok(())
}

/// As a producer would that had the name before any of those, and lost its receipts. Any node is
/// tried, and only the owner answers.
async fn resume_as_another_instance(user: &User) -> Result<Attached> {
    let segment = Some(v1::SegmentName { topic: user.topic.clone(), ..Default::default() });
    let mut node = SegmentsClient::new(user.world.channel());
    node.locate(v1::LocateRequest { segment: segment.clone() }).await?;
    let attach = Attach {
        segment,
        producer_name: "p".into(),
        attachment: Some(v1::Attachment { instance: 1, attempt: user.world.next_operation() }),
        resume: Some(Default::default()),
        ..Default::default()
    };
    let first = v1::ProduceRequest { request: Some(Request::Attach(attach)) };
    let mut responses = node.produce(futures::stream::iter([first])).await?.into_inner();
    match responses.message().await?.and_then(|it| it.response) {
        Some(Response::Attached(attached)) => Ok(attached),
        _ => Err(Error::unavailable("the node ended the stream")),
    }
}
