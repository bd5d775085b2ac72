//! A connection's first command: who the client is, and whether it is for another node.

use std::sync::Arc;

use bytes::BytesMut;
use geminga_proto::pulsar::{self, Command, Frame};
use geminga_proto::transport::split_address;
use geminga_proto::{Error, Result};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::connection::{self, broken};
use super::holders::Holders;
use super::input::{Input, READ_BYTES};
use super::{fields, translate};
use crate::auth::{Caller, Proof};
use crate::broker::Broker;
use crate::frontend::listen::{Accepted, Remote, Socket, server_name};

const MAX_HANDSHAKE_BYTES: usize = 64 << 10;
pub const TOKEN_METHOD: &str = "token";

/// A client that has said who it is.
pub struct Greeted {
    input: Input,
    connect: pulsar::Connect,
    caller: Caller,
}

/// `None` if the client leaves without a word.
pub async fn greet(socket: &mut Accepted, broker: &Broker) -> Result<Option<Greeted>> {
    let mut input = Input::new(&socket.remote.account);
    let first =
        timeout(broker.settings.limits.handshake, input.next_frame(socket, MAX_HANDSHAKE_BYTES))
            .await;
    let connect = match first
        .map_err(|_| Error::invalid("no CONNECT came in time (limits.handshake_seconds)"))??
    {
        None => return Ok(None),
        Some(Frame { command: Command::Connect(connect), .. }) => connect,
        Some(_) => return Err(Error::invalid("the first command must be CONNECT")),
    };
    let identified = identify(&socket.remote, &connect, broker).await;
    let caller = match broker.auth.admit(identified, socket.remote.source("pulsar"), "connect") {
        Ok(caller) => caller,
        Err(error) => return refuse(socket, error).await,
    };
    socket.remote.welcome();
    Ok(Some(Greeted { input, connect, caller }))
}

pub async fn serve(
    mut socket: Accepted,
    Greeted { input, connect, caller }: Greeted,
    broker: Arc<Broker>,
    holders: Arc<Holders>,
    to_owners: Option<TlsConnector>,
) -> Result<()> {
    let target = connect.proxy_to_broker_url().rsplit("://").next().unwrap_or_default();
    // Pulsar 5's client asks for a relay to its transaction coordinator, which any node can be.
    let is_for_coordinator = || {
        !broker.settings.relay
            && connect.features.is_some_and(|it| it.scalable_topics())
            && broker.ownership.live_nodes().iter().any(|node| node.info.has_pulsar_address(target))
    };
    if target.is_empty() || broker.info.has_pulsar_address(target) || is_for_coordinator() {
        return connection::serve(socket, input, connect, caller, broker, holders).await;
    }
    match dial_member(&broker, target, to_owners).await {
        Ok(owner) => {
            relay(socket, owner, input.into_rest(), passed_on(connect, &caller, &broker)).await
        }
        Err(error) => refuse(&mut socket, error).await,
    }
}

async fn identify(remote: &Remote, connect: &pulsar::Connect, broker: &Broker) -> Result<Caller> {
    remote.check()?;
    fields::check_connect(connect, broker.settings.security.authenticates())?;
    let proof = match connect.auth_method() {
        TOKEN_METHOD => Some(Proof::Token(connect.auth_data())),
        "basic" => Some(Proof::Password(connect.auth_data(), remote.address.ip())),
        "" | "none" | "tls" => None,
        _ if !broker.settings.security.authenticates() => None,
        // As in Pulsar. It gets no more than if it had named no method.
        _ if broker.auth.settings().anonymous_role.is_some() => None,
        _ => {
            let cause = "the methods of authentication are token, basic and tls";
            return Err(Error::unauthenticated(cause));
        }
    };
    let identify = broker.auth.identify(proof, remote.certified_role.as_ref());
    let late = |_| Error::unavailable("the credentials could not be checked in time");
    timeout(broker.settings.limits.handshake, identify).await.map_err(late)?
}

async fn refuse<T>(socket: &mut Accepted, error: Error) -> Result<T> {
    let mut bytes = BytesMut::new();
    Frame::from(translate::failure(translate::UNSOLICITED, translate::code(&error), &error))
        .encode(&mut bytes);
    socket.write_all(&bytes).await.map_err(broken)?;
    socket.shutdown().await.map_err(broken).and(Err(error))
}

/// `listen.relay`: connects to another node, which must be a live member.
async fn dial_member(broker: &Broker, target: &str, tls: Option<TlsConnector>) -> Result<Socket> {
    let member =
        broker.ownership.live_nodes().into_iter().find(|node| node.info.has_pulsar_address(target));
    let info = (member.filter(|_| broker.settings.relay))
        .ok_or_else(|| {
            Error::unavailable(
                "this node relays only to live members, and only with listen.relay on",
            )
        })?
        .info;
    let tls = tls.filter(|_| !info.pulsar_tls_address.is_empty());
    let address = if tls.is_some() { &info.pulsar_tls_address } else { &info.pulsar_address };
    let dial = async {
        let socket = TcpStream::connect(address).await.map_err(broken)?;
        socket.set_nodelay(true).map_err(broken)?;
        let Some(tls) = tls else { return Ok(Box::new(socket) as Socket) };
        let name = server_name(split_address(address)?.0)?;
        Ok(Box::new(Box::pin(tls.connect(name, socket)).await.map_err(broken)?) as Socket)
    };
    let dialled = timeout(broker.settings.limits.handshake, dial).await;
    dialled.map_err(|_| Error::unavailable(format!("{target} did not answer")))?
}

/// A token goes on as it is, so that the owner can have it renewed. For a password or a
/// certificate, this node vouches.
fn passed_on(mut connect: pulsar::Connect, caller: &Caller, broker: &Broker) -> pulsar::Connect {
    if connect.auth_method() != TOKEN_METHOD
        && let Some(token) = broker.auth.delegate(caller)
    {
        (connect.auth_method, connect.auth_data) =
            (Some(TOKEN_METHOD.to_owned()), Some(token.into()));
    }
    pulsar::Connect { proxy_to_broker_url: None, ..connect }
}

async fn relay(
    client: Accepted,
    mut owner: Socket,
    rest: BytesMut,
    connect: pulsar::Connect,
) -> Result<()> {
    let mut bytes = BytesMut::new();
    Frame::from(Command::Connect(connect)).encode(&mut bytes);
    bytes.unsplit(rest);
    owner.write_all(&bytes).await.map_err(broken)?;
    owner.flush().await.map_err(broken)?;
    let _buffers = client.remote.account.charge(2 * READ_BYTES.end);
    let (from_client, mut to_client) = tokio::io::split(client);
    let (from_owner, mut to_owner) = tokio::io::split(owner);
    let mut from_client = BufReader::with_capacity(READ_BYTES.end, from_client);
    let mut from_owner = BufReader::with_capacity(READ_BYTES.end, from_owner);
    // The protocol has no use for a connection that is half closed.
    let copied = tokio::select! {
        copied = tokio::io::copy_buf(&mut from_client, &mut to_owner) => copied,
        copied = tokio::io::copy_buf(&mut from_owner, &mut to_client) => copied,
    };
    copied.map(drop).map_err(broken)
}
