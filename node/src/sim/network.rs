//! Byte streams between hosts. Like TCP's, they delay bytes or break, and never reorder any.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_proto::transport::Dialer;
use hyper::Uri;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tonic::codegen::Service;

/// A node's id, or [`CLIENTS`].
pub type HostId = u64;
pub const CLIENTS: HostId = 0;

const CONNECT_RETRY: Duration = Duration::from_millis(200);

pub fn address_of(host: HostId, port: u16) -> String {
    format!("node{host}:{port}")
}

#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    now: Duration,
    /// The most delay that each cluster's faults ask for, by its first node. The longest counts.
    max_delays: BTreeMap<HostId, Duration>,
    /// The routes that each cluster's faults block, by its first node.
    blocked_by: BTreeMap<HostId, BTreeSet<(HostId, HostId)>>,
    listeners: BTreeMap<String, (HostId, mpsc::UnboundedSender<(Stream, SocketAddr)>)>,
    /// All blocked routes. Nothing gets from the first host to the second, and what is sent waits.
    blocked: BTreeSet<(HostId, HostId)>,
    /// Two for each connection, whose numbers differ in the last bit.
    pipes: BTreeMap<u64, Pipe>,
    /// The pipes that have anything on its way.
    busy: BTreeSet<u64>,
    next_pipe: u64,
}

#[derive(Default)]
struct Pipe {
    route: (HostId, HostId),
    /// Each piece with its time of arrival. An empty one is the end.
    travelling: VecDeque<(Duration, Vec<u8>)>,
    arrived: BytesMut,
    has_ended: bool,
    is_reset: bool,
    reader: Option<Waker>,
}

impl Network {
    pub fn set_faults(
        &self,
        cluster: HostId,
        max_delay: Duration,
        blocked: BTreeSet<(HostId, HostId)>,
    ) {
        let state = &mut *self.0.lock();
        state.max_delays.insert(cluster, max_delay);
        state.blocked_by.insert(cluster, blocked);
        state.blocked = state.blocked_by.values().flatten().copied().collect();
    }

    /// Breaks each of a host's connections with that chance. Bytes on their way are lost.
    pub fn reset_connections(&self, host: HostId, chance: f64) {
        let pipes = &mut self.0.lock().pipes;
        let own = pipes.iter().filter(|(_, it)| it.route.0 == host || it.route.1 == host);
        let connections = BTreeSet::from_iter(own.map(|(number, _)| number & !1));
        for number in connections.into_iter().filter(|_| rand::random_bool(chance)) {
            for (_, pipe) in pipes.range_mut(number..=number + 1) {
                (pipe.is_reset, pipe.travelling) = (true, VecDeque::new());
                pipe.reader.take().into_iter().for_each(Waker::wake);
            }
        }
    }

    /// Delivers what is due. Returns whether anything has arrived or soon will.
    pub fn advance(&self, now: Duration) -> bool {
        let State { now: clock, blocked, pipes, busy, .. } = &mut *self.0.lock();
        let mut is_active = false;
        *clock = now;
        busy.retain(|number| {
            let Some(pipe) = pipes.get_mut(number) else { return false };
            if !blocked.contains(&pipe.route) {
                is_active = true;
                while let Some((_, bytes)) = pipe.travelling.pop_front_if(|(at, _)| *at <= now) {
                    pipe.has_ended |= bytes.is_empty();
                    pipe.arrived.extend_from_slice(&bytes);
                    pipe.reader.take().into_iter().for_each(Waker::wake);
                }
            }
            !pipe.travelling.is_empty()
        });
        is_active
    }

    /// Connections are refused again once the receiver is dropped.
    pub fn listen(&self, host: HostId, port: u16) -> mpsc::UnboundedReceiver<(Stream, SocketAddr)> {
        let (sender, accepted) = mpsc::unbounded_channel();
        self.0.lock().listeners.insert(address_of(host, port), (host, sender));
        accepted
    }

    /// Waits while either way is blocked.
    pub fn connect(&self, from: HostId, address: String) -> BoxFuture<'static, io::Result<Stream>> {
        let network = self.clone();
        let connect = async move {
            let listener = network.0.lock().listeners.get(&address).cloned();
            let (to, listener) = listener.ok_or(io::ErrorKind::ConnectionRefused)?;
            while [(from, to), (to, from)].iter().any(|it| network.0.lock().blocked.contains(it)) {
                tokio::time::sleep(CONNECT_RETRY).await;
            }
            let number = {
                let state = &mut *network.0.lock();
                let pipes = [(from, to), (to, from)].map(|route| Pipe { route, ..Pipe::default() });
                state.pipes.extend((state.next_pipe..).zip(pipes));
                state.next_pipe += 2;
                state.next_pipe - 2
            };
            let [near, far] =
                [number, number + 1].map(|sends_on| Stream { network: network.clone(), sends_on });
            let peer = SocketAddr::from(([10, 0, 0, from as u8], (number / 2) as u16));
            listener.send((far, peer)).map_err(|_| io::ErrorKind::ConnectionRefused)?;
            Ok(near)
        };
        connect.boxed()
    }

    pub fn dialer(&self, from: HostId) -> Dialer {
        let dial = Dial(self.clone(), from);
        let connector = move |endpoint: tonic::transport::Endpoint| {
            endpoint.connect_with_connector_lazy(dial.clone())
        };
        Dialer { connector: Some(Arc::new(connector)), ..Dialer::default() }
    }
}

#[derive(Clone)]
struct Dial(Network, HostId);

impl Service<Uri> for Dial {
    type Response = TokioIo<Stream>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let address = uri.authority().map(ToString::to_string).unwrap_or_default();
        self.0.connect(self.1, address).map(|stream| stream.map(TokioIo::new)).boxed()
    }
}

/// One end of a connection.
pub struct Stream {
    network: Network,
    sends_on: u64,
}

impl Stream {
    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        let State { now, max_delays, pipes, busy, .. } = &mut *self.network.0.lock();
        // The other end has closed, which the writer learns from what it reads.
        let Some(pipe) = pipes.get_mut(&self.sends_on) else { return Ok(()) };
        if pipe.is_reset {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        let max_delay = max_delays.values().max().copied().unwrap_or_default();
        let delay = max_delay.mul_f64(rand::random::<f64>().powi(4));
        pipe.travelling.push_back((*now + delay, bytes.to_vec()));
        busy.insert(self.sends_on);
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        _ = self.send(&[]);
        self.network.0.lock().pipes.remove(&(self.sends_on ^ 1));
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let pipes = &mut self.network.0.lock().pipes;
        let pipe = pipes.get_mut(&(self.sends_on ^ 1)).expect("only its reader removes it");
        if pipe.is_reset {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        } else if pipe.arrived.is_empty() && !pipe.has_ended {
            pipe.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let size = pipe.arrived.len().min(buffer.remaining());
        buffer.put_slice(&pipe.arrived[..size]);
        pipe.arrived.advance(size);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(if bytes.is_empty() { Ok(0) } else { self.send(bytes).map(|()| bytes.len()) })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.send(&[]))
    }
}
