//! The network between the nodes: a proxy before each peer port, to which the shim reroutes.
//!
//! Bytes that cannot pass are held, as TCP would resend them, so they arrive late after healing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::knobs::{PEER_PORT, REROUTED_PORT};
use crate::{Cluster, ClusterBuilder, NodeId};

/// Stands for whoever is not a node of the cluster.
pub const OUTSIDE: NodeId = 0;
const GRPC_PORT: u16 = 6660;
const READ_BYTES: usize = 64 << 10;
const READS_IN_FLIGHT: usize = 256;

/// From one node to another.
type Link = (NodeId, NodeId);

#[derive(Default)]
struct Conditions {
    cut: BTreeSet<Link>,
    delays: BTreeMap<Link, Duration>,
}

#[derive(Default)]
pub struct Network {
    conditions: watch::Sender<Conditions>,
    listeners: BTreeMap<NodeId, AbortOnDropHandle<()>>,
}

impl ClusterBuilder {
    /// The cluster, with every node ready, and the network through which they reach each other.
    pub async fn start_with_network(self) -> (Cluster, Network) {
        let (mut cluster, mut network) = (self.reroute_peers().build(), Network::default());
        for node in cluster.nodes() {
            network.open(node, cluster.ip(node)).await;
        }
        cluster.start_all().await;
        (cluster, network)
    }
}

impl Network {
    /// A way to the nodes' gRPC ports from [`OUTSIDE`], as another cluster has. Returns its addresses too.
    pub async fn before(cluster: &Cluster) -> (Self, String) {
        let (mut network, mut addresses) = (Self::default(), Vec::new());
        for node in cluster.nodes() {
            let listener = TcpListener::bind((cluster.ip(node), 0)).await.unwrap();
            addresses.push(listener.local_addr().unwrap().to_string());
            network.serve(listener, node, (cluster.ip(node), GRPC_PORT).into(), |_| OUTSIDE);
        }
        (network, addresses.join(","))
    }

    /// Lets connections reach the node, if they do not already.
    pub async fn open(&mut self, node: NodeId, ip: Ipv4Addr) {
        if self.listeners.contains_key(&node) {
            return;
        }
        let listener = TcpListener::bind((ip, REROUTED_PORT)).await.unwrap();
        self.serve(listener, node, (ip, PEER_PORT).into(), |caller| caller.octets()[3].into());
    }

    fn serve(
        &mut self,
        listener: TcpListener,
        node: NodeId,
        target: SocketAddr,
        sender_at: fn(Ipv4Addr) -> NodeId,
    ) {
        let conditions = self.conditions.subscribe();
        let accept = async move {
            let mut relays = JoinSet::new();
            while let Ok((stream, SocketAddr::V4(caller))) = listener.accept().await {
                let link = (sender_at(*caller.ip()), node);
                relays.spawn(relay(stream, target, link, conditions.clone()));
                while relays.try_join_next().is_some() {}
            }
        };
        self.listeners.insert(node, AbortOnDropHandle::new(tokio::spawn(accept)));
    }

    /// Breaks the connections made to the node, and refuses new ones. Its own are left alone.
    pub async fn close(&mut self, node: NodeId) {
        if let Some(listener) = self.listeners.remove(&node) {
            listener.abort();
            _ = listener.await;
        }
    }

    /// In this direction only, whichever node made the connection.
    pub fn cut(&self, from: NodeId, to: NodeId) {
        self.conditions.send_modify(|it| _ = it.cut.insert((from, to)));
    }

    /// Nothing passes between the node and these others. Clients still reach it.
    pub fn isolate(&self, node: NodeId, others: impl IntoIterator<Item = NodeId>) {
        for other in others {
            self.cut(node, other);
            self.cut(other, node);
        }
    }

    pub fn delay(&self, from: NodeId, to: NodeId, by: Duration) {
        self.conditions.send_modify(|it| _ = it.delays.insert((from, to), by));
    }

    pub fn heal(&self) {
        self.conditions.send_replace(Conditions::default());
    }
}

async fn relay(
    mut caller: TcpStream,
    target: SocketAddr,
    (from, to): Link,
    conditions: watch::Receiver<Conditions>,
) -> io::Result<()> {
    let mut callee = TcpStream::connect(target).await?;
    caller.set_nodelay(true)?;
    callee.set_nodelay(true)?;
    let ((requests, to_caller), (answers, to_callee)) = (caller.split(), callee.split());
    tokio::select! {
        ended = carry(requests, to_callee, (from, to), conditions.clone()) => ended,
        ended = carry(answers, to_caller, (to, from), conditions) => ended,
    }
}

async fn carry(
    mut source: ReadHalf<'_>,
    mut sink: WriteHalf<'_>,
    link: Link,
    mut conditions: watch::Receiver<Conditions>,
) -> io::Result<()> {
    let (wire, mut arrivals) = mpsc::channel(READS_IN_FLIGHT);
    let read = async move {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            // The end travels as an empty read, so that it is held and delayed too.
            let size = source.read(&mut buffer).await.unwrap_or(0);
            if wire.send((Instant::now(), buffer[..size].to_vec())).await.is_err() || size == 0 {
                return Ok(());
            }
        }
    };
    let write = async move {
        while let Some((sent, bytes)) = arrivals.recv().await {
            let passable = conditions.wait_for(|it| !it.cut.contains(&link));
            let delay = passable.await.map_err(io::Error::other)?.delays.get(&link).copied();
            if let Some(delay) = delay {
                tokio::time::sleep_until(sent + delay).await;
            }
            sink.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
