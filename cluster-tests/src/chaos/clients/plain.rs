//! Plain gRPC, whose calls share a producer inside the node.

use geminga_client::{Error, Message, MessageId};
use geminga_proto::transport::Channel;
use geminga_proto::v1;
use geminga_proto::v1::messaging_client::MessagingClient;

use super::Clients;
use crate::chaos::history::{Answer, Call, Failure, Tag};
use crate::chaos::payload;

/// One message. Calls keep no order among them, so each counts as a producer of its own.
pub async fn publish_through(clients: &Clients, mut node: MessagingClient<Channel>, topic: &str) {
    let history = &clients.history;
    let producer = history.begin(Call::Other(format!("prepare a Publish to {topic}")));
    history.end(producer, Ok(Answer::Done));
    let tag = Tag { producer, ..Tag::default() };
    let messages = vec![Message::new(payload::make(tag, 0)).into()];

    let call = history.begin(Call::Send { topic: topic.to_owned(), tag });
    let outcome = match node.publish(v1::PublishRequest { topic: topic.to_owned(), messages }).await
    {
        Ok(response) => {
            let id = response.into_inner().receipts[0].id;
            Ok(Answer::Receipt(id.map(|id| MessageId::from(id).into())))
        }
        Err(status) => Err(Failure::from(Error::from(status))),
    };
    history.end(call, outcome);
}
