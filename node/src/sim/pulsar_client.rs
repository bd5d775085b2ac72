//! Just enough of a client of Pulsar's protocol: a connection to a topic's owner.

use std::time::Duration;

use bytes::BytesMut;
use geminga_proto::pulsar::{self, Code, Command, Frame, Nothing};
use geminga_proto::{Error, ErrorKind, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::network::{CLIENTS, Stream};
use super::node::PULSAR_PORT;
use super::world::World;

const PATIENCE: Duration = Duration::from_secs(4);

pub struct Connection {
    stream: Stream,
    input: BytesMut,
}

fn broken(cause: impl ToString) -> Error {
    Error::unavailable(cause.to_string())
}

pub fn unexpected(command: Command) -> Error {
    match command {
        Command::Failure(pulsar::Failure { error, message, .. }) => {
            let is_migrated =
                message.contains("TopicMigrated") || error == Code::TopicTerminated as i32;
            Error::new(
                if is_migrated { ErrorKind::TopicMigrated } else { ErrorKind::Unavailable },
                message,
            )
        }
        other => broken(format!("it was sent {other:?}")),
    }
}

pub fn flow(permits: u32) -> Command {
    Command::Flow(pulsar::Flow { consumer_id: 0, permits })
}

impl Connection {
    pub async fn to_owner_of(world: &World, topic: &str) -> Result<Self> {
        let mut any = Self::to_any_node(world).await?;
        let lookup = pulsar::Lookup { topic: topic.to_owned(), ..Default::default() };
        match any.ask(Command::Lookup(lookup)).await? {
            Command::LookupResponse(pulsar::LookupResponse { broker_url: Some(url), .. }) => {
                Self::open(world, url.replace("pulsar://", "")).await
            }
            other => Err(unexpected(other)),
        }
    }

    pub async fn to_any_node(world: &World) -> Result<Self> {
        Self::open(world, world.any_node(PULSAR_PORT)).await
    }

    /// Connects to the topic's owner, and subscribes there.
    pub async fn subscribe(world: &World, request: pulsar::Subscribe) -> Result<Self> {
        let mut connection = Self::to_owner_of(world, &request.topic).await?;
        match connection.ask(Command::Subscribe(request)).await? {
            Command::Success(_) => Ok(connection),
            other => Err(unexpected(other)),
        }
    }

    /// As [`Self::next`], but it gives up on a node that is silent.
    pub async fn next_frame_in_time(&mut self) -> Result<Frame> {
        timeout(PATIENCE, self.next()).await.map_err(broken)?
    }

    pub async fn next_in_time(&mut self) -> Result<Command> {
        Ok(self.next_frame_in_time().await?.command)
    }

    /// For a session, on which nothing comes for long. It pings, as real clients do.
    pub async fn next_news(&mut self) -> Result<Command> {
        loop {
            let command = match timeout(PATIENCE, self.next()).await {
                Ok(frame) => frame?.command,
                Err(_) => self.ask(Command::Ping(Nothing {})).await?,
            };
            if !matches!(command, Command::Pong(_)) {
                return Ok(command);
            }
        }
    }

    async fn open(world: &World, address: String) -> Result<Self> {
        let stream = timeout(PATIENCE, world.network.connect(CLIENTS, address)).await;
        let mut connection =
            Self { stream: stream.map_err(broken)?.map_err(broken)?, input: BytesMut::new() };
        let connect = pulsar::Connect { protocol_version: Some(21), ..Default::default() };
        match connection.ask(Command::Connect(connect)).await? {
            Command::Connected(_) => Ok(connection),
            other => Err(unexpected(other)),
        }
    }

    pub async fn send(&mut self, frame: impl Into<Frame>) -> Result<()> {
        let mut bytes = BytesMut::new();
        frame.into().encode(&mut bytes);
        self.stream.write_all(&bytes).await.map_err(broken)
    }

    pub async fn ask(&mut self, frame: impl Into<Frame>) -> Result<Command> {
        self.send(frame).await?;
        self.next_in_time().await
    }

    /// Answers pings by itself. Cancel-safe, as a write never waits.
    pub async fn next(&mut self) -> Result<Frame> {
        loop {
            match Frame::decode(&mut self.input, usize::MAX / 2)? {
                Some(Frame { command: Command::Ping(_), .. }) => {
                    self.send(Command::Pong(Nothing {})).await?
                }
                Some(frame) => return Ok(frame),
                None if self.stream.read_buf(&mut self.input).await.map_err(broken)? > 0 => {}
                None => return Err(broken("the node closed the connection")),
            }
        }
    }
}

/// What a Pulsar client keeps for one partition.
#[derive(Default)]
pub struct PulsarProducer {
    pub connection: Option<Connection>,
    epoch: u64,
    topic_epoch: Option<u64>,
}

impl PulsarProducer {
    pub async fn attached(
        &mut self,
        world: &World,
        name: &str,
        request: pulsar::Producer,
    ) -> Result<&mut Connection> {
        if self.connection.is_none() {
            let mut connection = Connection::to_owner_of(world, &request.topic).await?;
            self.epoch += 1;
            let (producer_name, epoch, topic_epoch) =
                (Some(name.to_owned()), Some(self.epoch), self.topic_epoch);
            let attach = pulsar::Producer { producer_name, epoch, topic_epoch, ..request };
            match connection.ask(Command::Producer(attach)).await? {
                Command::ProducerSuccess(success) => self.topic_epoch = success.topic_epoch,
                other => return Err(unexpected(other)),
            }
            self.connection = Some(connection);
        }
        Ok(self.connection.as_mut().expect("it has just been made"))
    }
}
