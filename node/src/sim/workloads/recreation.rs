//! A deleted topic receipts nothing, and a new one of its name inherits nothing.

use geminga_client::{Message, Place};
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::{Result, build, v1};

use super::{User, check, check_eq};
use crate::sim::world::MAX_SKEW;

pub async fn run(user: &User) -> Result<()> {
    let plain_grpc = MessagingClient::new(user.world.channel());
    let publish = async |payload: &'static str| {
        let messages = vec![build!(v1::Message { payload: payload.into() })];
        let request = build!(v1::PublishRequest { topic: user.topic.clone(), messages });
        user.call("publish", async { Ok(plain_grpc.clone().publish(request).await?) }).await
    };
    let named = || user.client.producer(&user.topic).name("p").create();

    user.call_once("create", user.admin.create_topic(&user.topic)).await?;
    user.call_once(
        "subscribe",
        user.admin.create_subscription(&user.topic, "old", Place::Earliest),
    )
    .await?;
    let producer = user.call_once("create a producer", named()).await?;
    user.send(&producer, Message::new("old").with_sequence_id(7)).await?;
    publish("old").await?;
    let created_at = user.stats().await.topic_creation_time_stamp;

    // Any sooner, two nodes' clocks could give both topics one creation time.
    tokio::time::sleep(2 * MAX_SKEW).await;
    user.world.pause(500).await;
    let since = user.world.now();
    user.call("delete", user.admin.delete_topic(&user.topic, true)).await?;
    let was_calm = user.world.is_calm_since(since);
    let late = user.send(&producer, Message::new("late").with_sequence_id(8)).await;
    check!(user, late.is_err(), "a topic whose deletion had returned receipted a send");
    // An attempt that was held up could delete the next topic too.
    if !was_calm {
        return Ok(());
    }

    user.create_topic().await;
    user.create_subscription("new").await;
    publish("new").await?;
    let producer = user.call("create a producer", named()).await?;
    check_eq!(user, producer.last_sequence_id_at_creation(), None, "the inherited sequence id");
    user.send(&producer, Message::new("new").with_sequence_id(1)).await?;
    let stats = user.stats().await;
    check!(
        user,
        stats.subscriptions.keys().eq(["new"]),
        "it has the subscriptions {:?}",
        stats.subscriptions
    );
    check_eq!(user, stats.subscriptions["new"].msg_backlog, 2, "the new topic's backlog");
    check!(
        user,
        stats.topic_creation_time_stamp > created_at,
        "it is no younger than the old topic"
    );
    Ok(())
}
