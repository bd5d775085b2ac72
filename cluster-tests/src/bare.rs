//! A client of Pulsar's protocol that sends whatever frames it is given, to a cluster's first node unless
//! another is named.

use bytes::BytesMut;
use geminga_proto::pulsar::{self, Command, Frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{Cluster, NodeId, in_time};

pub struct Bare(pub TcpStream, BytesMut);

impl Bare {
    /// It has sent nothing yet.
    pub async fn open(cluster: &Cluster) -> Self {
        Self::over(TcpStream::connect((cluster.ip(1), 6650)).await.unwrap())
    }

    pub fn over(socket: TcpStream) -> Self {
        Self(socket, BytesMut::new())
    }

    pub async fn dial(cluster: &Cluster, proxy_to_broker_url: Option<String>) -> Self {
        Self::dial_with(cluster, pulsar::Connect { proxy_to_broker_url, ..Default::default() })
            .await
    }

    pub async fn dial_with(cluster: &Cluster, connect: pulsar::Connect) -> Self {
        let mut bare = Self::open(cluster).await;
        let connect = pulsar::Connect {
            client_version: "test".into(),
            protocol_version: Some(20),
            ..connect
        };
        bare.send(Command::Connect(connect)).await;
        bare
    }

    pub async fn connect(cluster: &Cluster) -> Self {
        let mut bare = Self::dial(cluster, None).await;
        assert!(matches!(bare.next().await, Some(Command::Connected(_))));
        bare
    }

    /// As the client of that version. Returns the node's answer too.
    pub async fn connect_to(
        cluster: &Cluster,
        node: NodeId,
        version: &str,
    ) -> (Self, pulsar::Connected) {
        let mut bare = Self::over(TcpStream::connect((cluster.ip(node), 6650)).await.unwrap());
        let connect = pulsar::Connect {
            client_version: version.into(),
            protocol_version: Some(21),
            ..Default::default()
        };
        match bare.ask(Command::Connect(connect)).await {
            Command::Connected(connected) => (bare, connected),
            other => panic!("it was not welcomed: {other:?}"),
        }
    }

    pub async fn ask(&mut self, frame: impl Into<Frame>) -> Command {
        self.send(frame).await;
        self.next().await.expect("the node has hung up")
    }

    pub async fn send(&mut self, frame: impl Into<Frame>) {
        let mut bytes = BytesMut::new();
        frame.into().encode(&mut bytes);
        self.0.write_all(&bytes).await.unwrap();
    }

    /// Shows that it is alive without reading anything, until the node hangs up.
    pub async fn keep_alive_unread(mut self) {
        let mut pong = BytesMut::new();
        Frame::from(Command::Pong(Default::default())).encode(&mut pong);
        while self.0.write_all(&pong).await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        }
    }

    pub async fn next(&mut self) -> Option<Command> {
        self.next_frame().await.map(|frame| frame.command)
    }

    pub async fn next_frame(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.1, 1 << 24).unwrap() {
                return Some(frame);
            }
            in_time("a frame", self.0.read_buf(&mut self.1)).await.ok().filter(|&read| read > 0)?;
        }
    }
}
