//! A client's connection in Pulsar's protocol, which hands over entries as they are stored.

use std::time::Duration;

use bytes::BytesMut;
use geminga_proto::pulsar::{self, AuthData, Code, Command, Frame, Nothing};
use geminga_proto::transport::{MAX_FRAME_BYTES, split_address};
use geminga_proto::{Error, Result, TopicName};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_rustls::TlsConnector;

use super::Source;
use crate::cluster::remote::Hosts;
use crate::frontend::listen::server_name;

const VERSION: &str = concat!("Geminga-import-", env!("CARGO_PKG_VERSION"));
const PROTOCOL_VERSION: i32 = 15;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A source that has been silent for this long is pinged, and after twice as long given up.
const SILENCE: Duration = Duration::from_secs(15);
const READ_BYTES: usize = 16 << 10;
const MAX_REDIRECTS: usize = 20;
/// What a look-up's answer says.
const ASK_THERE: i32 = 0;
const CONNECT_THERE: i32 = 1;

trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub struct Connection<'a> {
    source: &'a Source,
    address: String,
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
    input: BytesMut,
    output: BytesMut,
    has_output: bool,
    heard_at: Instant,
    has_pinged: bool,
}

fn broken(error: std::io::Error) -> Error {
    Error::from_transport(&error)
}

pub fn refusal(code: Option<i32>, message: &str) -> Error {
    let message = format!("the source says: {message:.300}");
    if code == Some(Code::TopicNotFound as i32) {
        Error::not_found(message)
    } else {
        Error::unavailable(message)
    }
}

pub fn unexpected(command: Command) -> Error {
    match command {
        Command::Failure(it) => refusal(Some(it.error), &it.message),
        Command::CloseConsumer(_) => Error::unavailable("the source has closed the consumer"),
        other => Error::unavailable(format!("the source sent {:.100}", format!("{other:?}"))),
    }
}

impl<'a> Connection<'a> {
    pub async fn to_any_broker(source: &'a Source) -> Result<Self> {
        let mut outcome = Err(Error::internal("a URL has no host"));
        for address in &source.pulsar.addresses {
            outcome = Self::open(source, address, None).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    pub async fn to_owner_of(source: &'a Source, topic: &TopicName) -> Result<Self> {
        let mut connection = Self::to_any_broker(source).await?;
        let mut authoritative = None;
        let first = connection.address.clone();
        for _ in 0..MAX_REDIRECTS {
            let lookup =
                pulsar::Lookup { topic: topic.to_string(), authoritative, ..Default::default() };
            let answer = match connection.ask(Command::Lookup(lookup)).await? {
                Command::LookupResponse(it)
                    if matches!(it.response(), ASK_THERE | CONNECT_THERE) =>
                {
                    it
                }
                Command::LookupResponse(it) => return Err(refusal(it.error, it.message())),
                other => return Err(unexpected(other)),
            };
            let hosts = Hosts::of_pulsar(if source.pulsar.has_tls {
                answer.broker_url_tls()
            } else {
                answer.broker_url()
            });
            let address =
                hosts.map_err(|error| error.context("the source's look-up"))?.addresses.remove(0);
            connection = match answer.proxy_through_service_url() {
                true => Self::open(source, &first, Some(address)).await?,
                false => Self::open(source, &address, None).await?,
            };
            if answer.response() == CONNECT_THERE {
                return Ok(connection);
            }
            authoritative = answer.authoritative;
        }
        Err(Error::unavailable("the source's look-up was redirected too often"))
    }

    async fn open(
        source: &'a Source,
        address: &str,
        proxy_to_broker_url: Option<String>,
    ) -> Result<Self> {
        let open = async {
            let tcp = TcpStream::connect(address).await.map_err(broken)?;
            tcp.set_nodelay(true).map_err(broken)?;
            let mut stream: Box<dyn Stream> = Box::new(tcp);
            if source.pulsar.has_tls {
                let name = server_name(split_address(address)?.0)?;
                let tls = TlsConnector::from(source.remote.tls()?);
                stream = Box::new(tls.connect(name, stream).await.map_err(broken)?);
            }
            let (reader, writer) = tokio::io::split(stream);
            let mut connection = Self {
                source,
                address: address.to_owned(),
                reader,
                writer,
                input: BytesMut::new(),
                output: BytesMut::new(),
                has_output: false,
                heard_at: Instant::now(),
                has_pinged: false,
            };
            let (method, auth_data) = source.remote.pulsar_credentials().unzip();
            let connect = pulsar::Connect {
                client_version: VERSION.to_owned(),
                protocol_version: Some(PROTOCOL_VERSION),
                auth_method: method.map(str::to_owned),
                auth_data,
                proxy_to_broker_url,
                features: Some(pulsar::connect::Features {
                    auth_refresh: Some(true),
                    ..Default::default()
                }),
                ..Default::default()
            };
            match connection.ask(Command::Connect(connect)).await? {
                Command::Connected(_) => Ok(connection),
                other => Err(unexpected(other)),
            }
        };
        let late = |_| Err(Error::unavailable("it does not answer"));
        timeout(ANSWER_TIMEOUT, open)
            .await
            .unwrap_or_else(late)
            .map_err(|error| error.context(address))
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// It is written while the next frame is awaited.
    pub fn send(&mut self, command: Command) {
        Frame::from(command).encode(&mut self.output);
        self.has_output = true;
    }

    /// Only while nothing else can come.
    pub async fn ask(&mut self, command: Command) -> Result<Command> {
        self.send(command);
        let answer = timeout(ANSWER_TIMEOUT, self.next()).await;
        Ok(answer.map_err(|_| Error::unavailable("the source does not answer"))??.command)
    }

    /// The next frame that has been read already. Pings and challenges are answered here.
    pub fn buffered(&mut self) -> Result<Option<Frame>> {
        while let Some(frame) = Frame::decode(&mut self.input, MAX_FRAME_BYTES)? {
            match frame.command {
                Command::Ping(_) => self.send(Command::Pong(Nothing {})),
                Command::Pong(_)
                | Command::ActiveConsumerChange(_)
                | Command::EndOfTopic(_)
                | Command::AckResponse(_) => {}
                Command::AuthChallenge(_) => {
                    let (method, data) = self.source.remote.pulsar_credentials().unzip();
                    let response = Some(AuthData { method: method.map(str::to_owned), data });
                    self.send(Command::AuthResponse(pulsar::AuthResponse {
                        response,
                        ..Default::default()
                    }));
                }
                _ => return Ok(Some(frame)),
            }
        }
        Ok(None)
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<Frame> {
        loop {
            if let Some(frame) = self.buffered()? {
                return Ok(frame);
            }
            let Self { reader, writer, input, output, has_output, heard_at, has_pinged, .. } = self;
            input.reserve(READ_BYTES);
            let write = async {
                writer.write_all_buf(output).await?;
                writer.flush().await
            };
            tokio::select! {
                biased;
                written = write, if *has_output => *has_output = written.map(|()| false).map_err(broken)?,
                read = reader.read_buf(input) => match read.map_err(broken)? {
                    0 => return Err(Error::unavailable("the source has closed the connection")),
                    _ => (*heard_at, *has_pinged) = (Instant::now(), false),
                },
                () = sleep_until(*heard_at + SILENCE) => {
                    if std::mem::replace(has_pinged, true) {
                        return Err(Error::unavailable("the source has fallen silent"));
                    }
                    *heard_at = Instant::now();
                    self.send(Command::Ping(Nothing {}));
                }
            }
        }
    }
}
