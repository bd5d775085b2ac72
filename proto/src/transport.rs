//! How connections are made. Large HTTP/2 windows and frames about double tonic's throughput.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{ClientTlsConfig, Endpoint, Server};
use tonic::{Request, Status};

use crate::{Error, Result};

/// The highest that `broker.max_message_size` may be set.
pub const MAX_MESSAGE_SIZE_LIMIT: usize = 32 << 20;
/// Senders gather small items into one gRPC message until it has this many bytes.
pub const FRAME_TARGET_BYTES: usize = 1 << 20;
/// The same between clients and nodes, where each of many streams keeps a few such buffers. A full
/// batch of the SDK fills one.
pub const CLIENT_FRAME_TARGET_BYTES: usize = 120 << 10;
/// Room for the largest entry behind an almost full frame of small ones.
pub const MAX_FRAME_BYTES: usize = MAX_MESSAGE_SIZE_LIMIT + 8 * FRAME_TARGET_BYTES;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const STREAM_WINDOW: u32 = 8 << 20;
pub const CONNECTION_WINDOW: u32 = 16 << 20;
/// How far a client may send ahead of a node that is busy.
pub const CLIENT_STREAM_WINDOW: u32 = 1 << 20;
/// What one call in a shared stream may have sent without a response.
pub const SHARED_CALL_WINDOW: usize = 2 << 20;
/// The most parts that one request of a shared stream may have.
pub const MAX_SHARED_PARTS: usize = 1024;
const CLIENT_HTTP2_FRAME: u32 = 64 << 10;
const HTTP2_FRAME: u32 = 1 << 20;
/// Each producer and consumer is a stream, and a client shares one connection among them.
const MAX_STREAMS: u32 = 100_000;
/// Clients cancel the look-ups that another node answers first. By default, twenty such calls in
/// one burst would cost a connection all of its streams.
const MAX_CANCELLED_STREAMS: usize = 10_000;

/// Splits `HOST:PORT`. An IPv6 host keeps its brackets.
pub fn split_address(address: &str) -> Result<(&str, u16)> {
    let is_name = |host: &str| host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let is_ipv6 = |host: &str| {
        let inside = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        inside.is_some_and(|inside| inside.parse::<std::net::Ipv6Addr>().is_ok())
    };
    (address.rsplit_once(':'))
        .and_then(|(host, port)| Some((host, port.parse().ok()?)))
        .filter(|&(host, port)| port != 0 && !host.is_empty() && (is_name(host) || is_ipv6(host)))
        .ok_or_else(|| Error::invalid(format!("invalid address {address:?}: expected HOST:PORT")))
}

/// A connection, and the credentials that its calls carry.
pub type Channel = InterceptedService<tonic::transport::Channel, Bearer>;

/// Gives each call its `authorization` header, if it has credentials.
#[derive(Clone, Default)]
pub struct Bearer(Option<Arc<dyn Fn() -> String + Send + Sync>>);

impl Bearer {
    pub fn new(source: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(move || format!("Bearer {}", source().trim()))))
    }

    pub fn basic(user: &str, password: &str) -> Result<Self> {
        if user.contains(':') {
            return Err(Error::invalid("a user's name may not contain a colon"));
        }
        let header = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
        Ok(Self(Some(Arc::new(move || header.clone()))))
    }

    /// The `authorization` header for a call that starts now.
    pub fn header(&self) -> Option<String> {
        self.0.as_ref().map(|header| header())
    }

    pub fn on(&self, channel: tonic::transport::Channel) -> Channel {
        InterceptedService::new(channel, self.clone())
    }
}

impl fmt::Debug for Bearer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "credentials" } else { "no credentials" })
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = self.header() {
            let mut value: AsciiMetadataValue = (header.parse())
                .map_err(|_| Error::unauthenticated("the token is not one line of text"))?;
            value.set_sensitive(true);
            request.metadata_mut().insert("authorization", value);
        }
        Ok(request)
    }
}

/// Makes a channel that opens its connections in a way of its own, when it is used.
pub type Connector = Arc<dyn Fn(Endpoint) -> tonic::transport::Channel + Send + Sync>;

/// How to reach nodes. The default is without TLS or a token.
#[derive(Clone, Default)]
pub struct Dialer {
    pub tls: Option<ClientTlsConfig>,
    /// A node's TLS, which unlike `tls` follows a change of certificates.
    pub connector: Option<Connector>,
    pub bearer: Bearer,
    /// What the `User-Agent` header starts with.
    pub agent: Option<&'static str>,
}

impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_tls = self.tls.is_some() || self.connector.is_some();
        write!(f, "{}, {:?}", if has_tls { "TLS" } else { "no TLS" }, self.bearer)
    }
}

impl Dialer {
    /// It connects, and reconnects, when used.
    pub fn dial(&self, address: &str) -> Result<Channel> {
        Ok(self.bearer.on(self.channel(address)?))
    }

    /// The same, without the token.
    pub fn channel(&self, address: &str) -> Result<tonic::transport::Channel> {
        let endpoint = self.endpoint(address)?;
        Ok(match &self.connector {
            Some(connector) => connector(endpoint),
            None => endpoint.connect_lazy(),
        })
    }

    /// How to dial `HOST:PORT`, leaving `connector` aside. A server that stays silent is given up
    /// on within four seconds.
    pub fn endpoint(&self, address: &str) -> Result<Endpoint> {
        let (host, _) = split_address(address)?;
        let invalid = |error| {
            Error::invalid(format!("cannot dial {address:?}: {}", Error::from_transport(&error)))
        };
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let mut endpoint =
            Endpoint::from_shared(format!("{scheme}://{address}")).map_err(invalid)?;
        if let Some(agent) = self.agent {
            endpoint = endpoint.user_agent(agent).map_err(invalid)?;
        }
        if let Some(tls) = self.tls.clone() {
            let tls = tls.domain_name(host.trim_matches(['[', ']'])).timeout(CONNECT_TIMEOUT);
            endpoint = endpoint.tls_config(tls).map_err(invalid)?;
        }
        Ok(endpoint
            .tcp_nodelay(true)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(Duration::from_secs(1))
            .keep_alive_timeout(Duration::from_secs(3))
            .http2_max_local_error_reset_streams(None)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(HTTP2_FRAME))
    }
}

/// A server that drops silent clients, so that they release their subscriptions.
pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(10)))
        .http2_keepalive_timeout(Some(Duration::from_secs(20)))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(HTTP2_FRAME)
        .max_concurrent_streams(MAX_STREAMS)
        .http2_max_pending_accept_reset_streams(Some(MAX_CANCELLED_STREAMS))
        // This one counts over a connection's whole life.
        .http2_max_local_error_reset_streams(None)
}

/// The same, holding less for each of its many connections.
pub fn server_for_clients() -> Server {
    server().initial_stream_window_size(CLIENT_STREAM_WINDOW).max_frame_size(CLIENT_HTTP2_FRAME)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_need_a_host_and_a_port() {
        assert_eq!(split_address("node-1.lan:6660"), Ok(("node-1.lan", 6660)));
        assert_eq!(split_address("[::1]:1"), Ok(("[::1]", 1)));
        for bad in ["", "host", ":1", "host:", "host:0", "host:70000", "http://h:1", "::1:80"] {
            assert!(split_address(bad).is_err(), "{bad}");
        }
    }
}
