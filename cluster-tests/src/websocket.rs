//! A client of Pulsar's WebSocket API.

use std::net::Ipv4Addr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{SinkExt, StreamExt};
use geminga_proto::pulsar::MessageIdData;
use geminga_proto::{MessageId, Position};
use prost::Message as _;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::access::{Access, HttpStream};
use crate::in_time;

/// An HTTP status or a close code, with its reason. 0 is a connection that broke.
pub type Ending = (u16, String);

pub struct WebSocket(pub WebSocketStream<HttpStream>);

fn broken(error: impl ToString) -> Ending {
    (0, error.to_string())
}

impl WebSocket {
    /// `path` is what follows `/ws/v2/`.
    pub async fn open(ip: Ipv4Addr, path: &str) -> Result<Self, Ending> {
        Self::open_by(&Access::default(), ip, path).await
    }

    pub(crate) async fn open_by(access: &Access, ip: Ipv4Addr, path: &str) -> Result<Self, Ending> {
        let stream = access.connect_to_http(ip).await.map_err(broken)?;
        match client_async(format!("ws://{ip}:{}/ws/v2/{path}", access.http_port()), stream).await {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(Error::Http(response)) => {
                let body = response.body().as_deref().unwrap_or_default();
                Err((response.status().as_u16(), String::from_utf8_lossy(body).into()))
            }
            Err(error) => Err(broken(error)),
        }
    }

    pub async fn send(&mut self, frame: Value) -> Result<(), Ending> {
        self.0.send(Message::text(frame.to_string())).await.map_err(broken)
    }

    /// Waits without a limit.
    pub async fn receive(&mut self) -> Result<Value, Ending> {
        loop {
            match self.0.next().await.ok_or_else(|| broken("closed"))?.map_err(broken)? {
                Message::Text(text) => return Ok(serde_json::from_str(&text).unwrap()),
                Message::Close(Some(it)) => return Err((it.code.into(), it.reason.to_string())),
                _ => {}
            }
        }
    }

    pub async fn next(&mut self) -> Result<Value, Ending> {
        in_time("a frame", self.receive()).await
    }

    pub async fn ask(&mut self, frame: Value) -> Result<Value, Ending> {
        self.send(frame).await?;
        self.next().await
    }

    pub async fn ack(&mut self, message: &Value) {
        self.send(json!({ "messageId": message["messageId"] })).await.unwrap();
    }

    /// Returns once the node has let go of the producer or the consumer.
    pub async fn close(mut self) {
        self.0.close(None).await.unwrap();
        while self.next().await.is_ok() {}
    }

    pub fn message(payload: &str) -> Value {
        json!({ "payload": STANDARD.encode(payload) })
    }

    pub fn payload(frame: &Value) -> String {
        let payload = frame["payload"].as_str().unwrap_or_else(|| panic!("no message: {frame}"));
        String::from_utf8(STANDARD.decode(payload).unwrap()).unwrap()
    }

    pub fn id(frame: &Value) -> MessageId {
        let text = frame["messageId"].as_str().unwrap_or_else(|| panic!("no id: {frame}"));
        let it = MessageIdData::decode(&STANDARD.decode(text).unwrap()[..]).unwrap();
        let position = Position { ledger: it.ledger, entry: it.entry };
        let [segment, index, size] = [(it.partition, 0), (it.batch_index, 0), (it.batch_size, 1)]
            .map(|(given, usual)| given.map_or(usual, |it| it as u32));
        MessageId::new(segment.into(), position, index, size)
    }
}
