//! A node's life: binding, opening its stores, joining, serving, and handing over.

use std::io::IsTerminal;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use geminga_client::Client;
use geminga_proto::transport;
use geminga_proto::versioned::Versioned;
use geminga_raft::{DataDir, Replica, ReplicaConfig, Session, blocking, reserve_id};
use geminga_storage::{Bookie, BookieService, Storage, make_room_to_start};
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::broker::{
    Broker, Catalog, close_idle_segments, is_ledger_key, rebalance, sweep_closed_segments,
};
use crate::records::NodeInfo;
use crate::settings::{Settings, Topology};
use crate::{grpc, http, pulsar};

/// Without a quorum nothing can be handed over, and the node leaves after this long.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(9);
const UPKEEP_INTERVAL: Duration = Duration::from_millis(250);
const LISTEN_BACKLOG: u32 = 1024;

pub async fn serve(settings: Settings, topology: Topology) -> Result<()> {
    start_logging(&settings);
    let metrics = http::install_recorder()?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    // Ports first, so that a second node started by mistake leaves no directory behind.
    let grpc_port = Port::bind(settings.bind, settings.grpc_port, "listen.grpc_port")?;
    let pulsar_port = Port::bind(settings.bind, settings.pulsar_port, "listen.pulsar_port")?;
    let peer_port = Port::bind(settings.bind, topology.peer_port, "listen.peer_port")?;
    let http_port = Port::bind(settings.bind, settings.http_port, "listen.http_port")?;
    let dir = tokio::select! {
        dir = open_data_dir(&settings, &topology) => Arc::new(dir?),
        _ = terminate.recv() => return Ok(()),
        _ = interrupt.recv() => return Ok(()),
    };
    let config = ReplicaConfig {
        address: topology.peer_address.clone(),
        peers: topology.peers.clone(),
        join: settings.join.clone(),
        session_timeout: settings.session_timeout,
        election_timeout: settings.election_timeout,
        snapshot_interval: settings.snapshot_interval,
    };
    let (replica, bookie) = tokio::try_join!(
        Replica::open(dir.clone(), config),
        Bookie::open(dir.clone(), settings.reserve_bytes)
    )?;
    let bookie_service = BookieService::new(bookie.clone());
    let node = http::Node { replica: Arc::new(replica), broker: Arc::default(), metrics };
    let replica = &node.replica;

    let mut servers = JoinSet::new();
    servers.spawn(serve_grpc(peer_port.listen()?, bookie_service.add_to(replica.service())));
    let http_server = axum::serve(http_port.listen()?, http::router(node.clone()));
    servers.spawn(async { Ok(http_server.await?) });

    let run = async {
        let metadata = replica.join().await?;
        let storage = Storage::start(metadata.clone(), bookie.clone(), is_ledger_key).await?;
        bookie_service.serve_as(metadata.me().clone());
        servers.spawn(storage.clone().maintain(settings.repair).map(Ok));
        let grpc_listener = grpc_port.listen()?;
        let client = Client::connect(&dialable(grpc_listener.local_addr()?).to_string()).await?;
        let pulsar_listener = pulsar_port.listen()?;
        let address = |port| format!("{}:{port}", topology.host);
        let info = NodeInfo {
            grpc_address: address(settings.grpc_port),
            pulsar_address: address(settings.pulsar_port),
            http_address: address(settings.http_port),
        };
        let catalog = Catalog(metadata.clone());
        catalog.initialise().await?;
        let session = Session::open(metadata.clone(), info.to_stored()).await?;
        let cluster = metadata.me().cluster.clone();
        let broker =
            Arc::new(Broker::new(settings.clone(), info.clone(), metadata, storage, session));
        let (routes, health) = grpc::routes(broker.clone(), client)?;
        servers.spawn(serve_grpc(grpc_listener, routes));
        servers.spawn(pulsar::serve(pulsar_listener, broker.clone()).map(Ok));
        servers.spawn(catalog.reap_deleted_topics().map(Ok));
        servers.spawn(broker.watchers.clone().notify(broker.metadata.clone()).map(Ok));
        servers.spawn(close_idle_segments(broker.clone()).map(Ok));
        servers.spawn(sweep_closed_segments(broker.clone()).map(Ok));
        servers.spawn(rebalance(broker.clone()).map(Ok));
        servers.spawn(upkeep(broker.clone(), health, node.metrics.clone()));
        _ = node.broker.set(broker);
        tracing::info!(
            node = dir.member().node,
            cluster,
            grpc = info.grpc_address,
            pulsar = info.pulsar_address,
            http = info.http_address,
            "serving"
        );
        tokio::select! {
            error = replica.failure() => Err::<(), _>(anyhow!(error)),
            Some(ended) = servers.join_next() => ended?.context("a listener failed"),
        }
    };
    let hung = |what| {
        anyhow!("the disk has hung: a sync of the {what} took over {:?}", settings.sync_timeout)
    };
    tokio::select! {
        outcome = run => return outcome,
        error = bookie.failure() => return Err(error.into()),
        () = bookie.stalled(settings.sync_timeout) => return Err(hung("journal")),
        () = replica.stalled(settings.sync_timeout) => return Err(hung("metadata store")),
        removal = replica.removal() => { removal?;
            tracing::info!("this node has left the cluster; its data directory can be deleted");
            return Ok(());
        }
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }

    tracing::info!("shutting down");
    let hand_over = async {
        replica.step_down().await;
        match node.broker.get() {
            Some(broker) => broker.hand_over().await,
            None => Ok(()),
        }
    };
    match tokio::time::timeout(HANDOVER_TIMEOUT, hand_over).await {
        Ok(Ok(())) => tracing::info!("handed over"),
        _ => tracing::warn!("could not hand over; the next owners will recover this node's topics"),
    }
    replica.shut_down().await;
    Ok(())
}

/// A node that joins without an id takes its directory's, or else asks the cluster for one.
async fn open_data_dir(settings: &Settings, topology: &Topology) -> Result<DataDir> {
    let path = settings.data_dir.clone();
    let look = move || {
        make_room_to_start(&path);
        DataDir::owner(&path)
    };
    let node = match (topology.node.or(blocking(look).await), &settings.join) {
        (Some(node), _) => node,
        (None, join) => {
            reserve_id(join.as_deref().unwrap_or_default(), &topology.peer_address).await?
        }
    };
    let path = settings.data_dir.clone();
    Ok(blocking(move || DataDir::open(&path, node)).await?)
}

/// Bound but not yet listening, so that until the node can answer, callers are refused at once
/// and try another.
struct Port {
    socket: TcpSocket,
    refusal: String,
}

impl Port {
    fn bind(ip: IpAddr, port: u16, setting: &str) -> Result<Self> {
        let address = SocketAddr::new(ip, port);
        let refusal = format!("cannot listen on {address} ({setting})");
        let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).context(refusal.clone())?;
        Ok(Self { socket, refusal })
    }

    fn listen(self) -> Result<TcpListener> {
        self.socket.listen(LISTEN_BACKLOG).context(self.refusal)
    }
}

fn dialable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

async fn serve_grpc(listener: TcpListener, routes: Routes) -> Result<()> {
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    Ok(transport::server().add_routes(routes).serve_with_incoming(incoming).await?)
}

async fn upkeep(
    broker: Arc<Broker>,
    health: grpc::Health,
    metrics: PrometheusHandle,
) -> Result<()> {
    let (mut was_ready, mut last_in_touch) = (None, Instant::now());
    loop {
        if broker.metadata.leader().is_some() {
            last_in_touch = Instant::now();
        }
        let is_cut_off = last_in_touch.elapsed() > broker.settings.session_timeout;
        broker.is_cut_off.send_if_modified(|was| std::mem::replace(was, is_cut_off) != is_cut_off);
        let is_ready = broker.readiness().is_ok();
        if was_ready.replace(is_ready) != Some(is_ready) {
            health.set(is_ready).await;
        }
        // Histogram samples pile up until this drains them.
        metrics.run_upkeep();
        tokio::time::sleep(UPKEEP_INTERVAL).await;
    }
}

fn start_logging(settings: &Settings) {
    // openraft logs each failed call to a node that is down; the node reports that once itself.
    let libraries =
        if settings.log_level >= LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(libraries).with_target("geminga", settings.log_level);
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let registry = tracing_subscriber::registry().with(filter);
    match settings.log_json {
        true => registry.with(format.json()).init(),
        false => registry.with(format.with_ansi(std::io::stderr().is_terminal())).init(),
    }
}
