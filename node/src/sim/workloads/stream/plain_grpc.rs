//! Producers and consumers that use the `Messaging` service, with no SDK.

use geminga_client::Message;
use geminga_proto::v1::messaging_client::MessagingClient;
use geminga_proto::v1::{
    publish_stream_request, publish_stream_response, subscribe_request, subscribe_response,
};
use geminga_proto::{Error, MessageId, Result, build, v1};
use tokio::sync::mpsc::unbounded_channel;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::Stream;
use super::model::Receiver;
use super::producing::Sender;
use crate::sim::plan::pick;

fn ended() -> Error {
    Error::unavailable("the node ended the stream")
}

impl Sender<'_, '_> {
    pub(super) async fn publish_plainly(&self) {
        let (user, model) = (self.stream.user, &self.stream.model);
        let mut node = MessagingClient::new(user.world.channel());
        while self.goes_on() {
            let number = self.new_message(false);
            let messages = vec![model.borrow_mut().sending(number).into()];
            let request = build!(v1::PublishRequest { topic: user.topic.clone(), messages });
            match user.call("publish", async { Ok(node.publish(request).await?) }).await {
                Ok(response) => {
                    let id = response.into_inner().receipts[0].id.map(MessageId::from);
                    model.borrow_mut().on_receipt(number, id, false);
                }
                Err(error) => {
                    model.borrow_mut().on_failure(number, &error);
                    node = MessagingClient::new(user.world.channel());
                }
            }
            user.world.pause(self.pace / 2).await;
        }
    }

    /// Until the stream breaks.
    pub(super) async fn publish_in_a_stream(&self) -> Result<()> {
        use publish_stream_request::{Open, Request};
        use publish_stream_response::Response;

        let (user, model) = (self.stream.user, &self.stream.model);
        let (requests, queue) = unbounded_channel();
        let send = |request| _ = requests.send(v1::PublishStreamRequest { request: Some(request) });
        send(Request::Open(build!(Open { topic: user.topic.clone() })));
        let mut node = MessagingClient::new(user.world.channel());
        let mut responses =
            node.publish_stream(UnboundedReceiverStream::new(queue)).await?.into_inner();
        let _opened = responses.message().await?;
        while self.goes_on() {
            let burst = Vec::from_iter((0..pick(&[1, 4])).map(|_| self.new_message(false)));
            burst
                .iter()
                .for_each(|&it| send(Request::Message(model.borrow_mut().sending(it).into())));
            for number in burst {
                let Some(Response::Receipt(receipt)) =
                    responses.message().await?.and_then(|it| it.response)
                else {
                    return Err(ended());
                };
                model.borrow_mut().on_receipt(number, receipt.id.map(MessageId::from), false);
            }
            user.world.pause(self.pace).await;
        }
        Ok(())
    }
}

impl Stream<'_> {
    /// Returns only with an error. It acks each message at once.
    pub(super) async fn consume_plainly(&self, receiver: Receiver) -> Result<()> {
        use subscribe_request::{Ack, Flow, Open, Request};
        use subscribe_response::Response;

        let user = self.user;
        let (name, kind) = self.model.borrow().subscription(receiver.subscription);
        let (requests, queue) = unbounded_channel();
        let send = |request| _ = requests.send(v1::SubscribeRequest { request: Some(request) });
        let subscription = Some(build!(v1::SubscriptionOptions { name, r#type: kind.into() }));
        send(Request::Open(build!(Open {
            topic: user.topic.clone(),
            subscription,
            permits: pick(&[1, 50])
        })));
        let mut node = MessagingClient::new(user.world.channel());
        let mut responses = node.subscribe(UnboundedReceiverStream::new(queue)).await?.into_inner();
        // By the request id of each ack.
        let mut acked = Vec::new();
        loop {
            match responses.message().await?.and_then(|it| it.response).ok_or_else(ended)? {
                Response::Delivery(delivery) => {
                    let (id, message) =
                        (delivery.id.unwrap(), Message::from(delivery.message.unwrap()));
                    let mut model = self.model.borrow_mut();
                    model.on_delivery(receiver, id.into(), &message, delivery.publish_time);
                    model.letting_go(receiver, None);
                    let request_id = Some(acked.len() as u64);
                    send(Request::Ack(Ack { ids: vec![id], request_id, ..Ack::default() }));
                    send(Request::Flow(Flow { permits: 1 }));
                    acked.push(id);
                }
                Response::AckConfirmed(it) => self
                    .model
                    .borrow_mut()
                    .on_ack_confirmed(receiver, acked[it.request_id as usize].into()),
                Response::Opened(_) => {}
                other => panic!("{}: a consumer was sent {other:?}", user.topic),
            }
        }
    }
}
