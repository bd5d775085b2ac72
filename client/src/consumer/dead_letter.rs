//! Moving messages that keep failing to another topic.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::v1::consume_response::Entry;
use geminga_proto::{Result, TopicName};
use tokio::sync::mpsc;

use super::feed::Feed;
use crate::{Client, Producer};

const FAILURE_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct DeadLetter {
    pub max_redeliveries: u32,
    pub topic: Option<String>,
}

impl DeadLetter {
    pub fn topic_for(&self, source: &TopicName, subscription: &str) -> Result<TopicName> {
        let default = || format!("{}-{subscription}-DLQ", source.with_partition(None));
        self.topic.clone().unwrap_or_else(default).parse()
    }
}

/// An entry is acked only once its messages are stored in `to`. Otherwise it comes round again.
pub async fn move_dead_letters(
    client: Client,
    from: TopicName,
    to: TopicName,
    mut letters: mpsc::UnboundedReceiver<(Arc<Feed>, u64, Entry)>,
) {
    let mut producer: Option<Producer> = None;
    while let Some((feed, epoch, entry)) = letters.recv().await {
        let position = entry.position.unwrap_or_default().into();
        let moved = async {
            let mut part = feed.take(epoch, entry).await?;
            let producer = match &mut producer {
                Some(producer) => producer,
                none => none.insert(
                    client.producer(&to.to_string()).chunking_enabled(true).create().await?,
                ),
            };
            while let Some(received) = part.messages.pop_front() {
                let mut message = (received.message)
                    .with_property("REAL_TOPIC", from.to_string())
                    .with_property("ORIGIN_MESSAGE_ID", received.id.to_string());
                (message.sequence_id, message.deliver_at) = (None, None);
                producer.send(message).await?;
                drop(feed.ack_unseen(received.id, false)?);
                if let Some(rest) = part.rest.take_if(|_| part.messages.is_empty()) {
                    part = rest().await?;
                }
            }
            Result::<()>::Ok(())
        };
        if let Err(error) = moved.await {
            tracing::warn!(topic = %to, %error, "cannot move a dead letter");
            producer = None;
            // With no nack delay it would fail again at once, and without end.
            tokio::time::sleep(FAILURE_PAUSE).await;
            feed.nack_unseen(position);
        }
    }
}
