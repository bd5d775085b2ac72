//! The HTTP/2 settings that every connection uses. Large windows and frames about double
//! tonic's throughput.

use std::time::Duration;

use tonic::transport::{Endpoint, Server};

use crate::{Error, Result};

/// The highest that `broker.max_message_size` may be set.
pub const MAX_MESSAGE_SIZE_LIMIT: usize = 32 << 20;
/// Senders gather small items into one gRPC message until it has this many bytes.
pub const FRAME_TARGET_BYTES: usize = 1 << 20;
/// Room for the largest entry behind an almost full frame of small ones.
pub const MAX_FRAME_BYTES: usize = MAX_MESSAGE_SIZE_LIMIT + 8 * FRAME_TARGET_BYTES;

const STREAM_WINDOW: u32 = 8 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;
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

/// How to dial `HOST:PORT`. A server that stays silent is given up on within four seconds.
pub fn endpoint(address: &str) -> Result<Endpoint> {
    split_address(address)?;
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .map_err(|error| Error::invalid(format!("invalid address {address:?}: {error}")))?;
    Ok(endpoint
        .tcp_nodelay(true)
        .connect_timeout(Duration::from_secs(2))
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(Duration::from_secs(3))
        .http2_max_local_error_reset_streams(None)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(HTTP2_FRAME))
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
