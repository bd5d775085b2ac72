//! A node's life: binding, opening its stores, joining, serving, and handing over.

use std::io::IsTerminal;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use futures::future::try_join;
use geminga_client::Client;
use geminga_proto::Error;
use geminga_proto::transport::Dialer;
use geminga_proto::versioned::Versioned;
use geminga_raft::{DataDir, Replica, ReplicaConfig, Session, blocking, reserve_id};
use geminga_storage::backup::until_founded;
use geminga_storage::{Bookie, BookieService, Objects, Storage, make_room_to_start};
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::auth::open_object_store;
use crate::broker::Broker;
use crate::catalog::Catalog;
use crate::cluster::{Forwarding, Ownership, probe_by_tcp};
use crate::frontend::listen::{self, Ports};
use crate::frontend::{grpc, http, import, pulsar};
use crate::model::keys::{is_ledger_key, reading_of};
use crate::quota::{Budget, Memory, Workers};
use crate::reload::{Reloader, SetLogLevel};
use crate::runtime::Runtime;
use crate::services;
use crate::settings::{Settings, Sources, Topology};

/// Without a quorum nothing can be handed over, and the node leaves after this long.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(9);
const UPKEEP_INTERVAL: Duration = Duration::from_millis(250);

/// `sources` are where the settings came from, to be read again.
pub async fn serve(
    sources: Sources,
    settings: Settings,
    topology: Topology,
    hangups: Signal,
) -> Result<()> {
    let set_log_level = start_logging(&settings);
    let metrics = http::install_recorder()?;
    // A signal cuts any step of the start short. That is safe, since each must survive kill -9 too.
    let mut stop = pin!(stop_signal()?);

    let load = {
        let (settings, topology) = (settings.clone(), topology.clone());
        move || Reloader::load(sources, settings, &topology, set_log_level)
    };
    let reloader = tokio::select! {
        loaded = blocking(load) => loaded?,
        () = &mut stop => return Ok(()),
    };
    let credentials = reloader.credentials.clone();
    let broker = Arc::new(OnceLock::new());
    tokio::spawn(reloader.run(hangups, broker.clone()));
    tokio::spawn(credentials.auth.clone().follow_issuers());
    warn_if_exposed(&settings);
    let memory = blocking(move || Memory::new(settings.limits.memory_bytes)).await;
    let of_objects = settings.object_store.clone();
    let object_store = blocking(move || open_object_store(&of_objects)).await?;
    let budget = Budget::new(memory.in_flight_bytes());
    // Ports first, so that a second node started by mistake leaves no directory behind.
    let ports = Ports::bind(&settings, &topology, credentials.tls.as_ref(), memory, &budget)?;
    let dialer = credentials.peer_dialer();
    let dir = tokio::select! {
        dir = open_data_dir(&settings, &topology, &dialer) => Arc::new(dir?),
        () = &mut stop => return Ok(()),
    };
    settings.security.check(dir.has_peers())?;
    let config = replica_config(&settings, &topology, dialer);
    let stores = try_join(
        Replica::open(dir.clone(), config),
        Bookie::open(dir.clone(), settings.reserve_bytes),
    );
    let (replica, bookie) = tokio::select! {
        stores = stores => stores?,
        () = &mut stop => return Ok(()),
    };
    let bookie_service = BookieService::new(bookie.clone());
    let node = http::Node {
        replica: Arc::new(replica),
        broker,
        auth: credentials.auth.clone(),
        settings: Arc::new(settings.clone()),
        metrics,
        replication_wait: Arc::default(),
    };
    let replica = &node.replica;

    let mut servers = JoinSet::new();
    let peer_routes = bookie_service.add_to(replica.service());
    servers.spawn(grpc::serve_peers(ports.peer.listen()?, peer_routes, credentials.clone()));
    for port in ports.http {
        servers.spawn(http::serve(port.listen()?, node.clone()).map(Ok));
    }

    let run = async {
        let metadata = replica.join().await?;
        let needs_origin =
            until_founded(&metadata, &topology.peers.keys().copied().collect()).await?;
        if needs_origin && object_store.is_none() {
            return Err(Error::invalid("this cluster has been restored, and needs object_store.url until it has copied the backup").into());
        }
        let objects = object_store.map(|store| {
            Objects::new(
                store,
                &metadata.me().cluster,
                settings.object_store.config,
                memory.object_cache_bytes(),
            )
        });
        let storage =
            Storage::start(metadata.clone(), bookie.clone(), objects, is_ledger_key).await?;
        bookie_service.serve_as(metadata.me().clone());
        servers.spawn(storage.clone().maintain(settings.repair).map(Ok));
        _ = credentials.auth.metadata.set(metadata.clone());
        let info = listen::describe(&settings, &topology, &credentials.auth);
        let grpc_listener = ports.grpc.listen()?;
        let own_address = listen::own_grpc_address(&settings, &info);
        // The broker limits its memory, by topic.
        let client = Client::builder(&own_address)
            .memory_limit(i32::MAX as usize)
            .connect_lazily(credentials.grpc_dialer())?;
        let pulsar_listeners: Vec<_> =
            ports.pulsar.into_iter().map(|port| port.listen()).collect::<Result<_>>()?;
        let catalog = Catalog::new(metadata.clone(), memory);
        catalog.initialise().await?;
        let session = Session::open(metadata.clone(), info.to_stored()).await?;
        let cluster = metadata.me().cluster.clone();
        let ownership = Ownership { metadata, storage, probe: Arc::new(probe_by_tcp) };
        let forwarding =
            Forwarding::new(dir.member().node, credentials.auth.clone(), credentials.grpc_dialer());
        let workers = Workers::start(memory)?;
        let runtime = Runtime::new(
            settings.clone(),
            info.clone(),
            catalog,
            ownership,
            session,
            forwarding,
            workers,
        );
        let broker = Arc::new(Broker::new(Arc::new(runtime), credentials.auth.clone(), client));
        let (routes, health) = grpc::routes(broker.clone())?;
        servers.spawn(grpc::serve_clients(grpc_listener, routes, broker.clone()));
        servers.spawn(
            pulsar::serve(pulsar_listeners, broker.clone(), credentials.tls.clone()).map(Ok),
        );
        for task in broker.background_tasks() {
            servers.spawn(task.map(Ok));
        }
        servers.spawn(crate::admin::watch_storage_quotas(broker.clone()).map(Ok));
        servers.spawn(import::run(broker.clone()).map(Ok));
        servers.spawn(upkeep(broker.clone(), budget.clone(), health, node.metrics.clone()));
        _ = node.broker.set(broker);
        tracing::info!(
            node = dir.member().node,
            cluster,
            grpc = info.grpc_address,
            pulsar = info.any_pulsar_address(),
            http = info.any_http_address(),
            memory_mib = memory.total_bytes() >> 20,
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
        removal = replica.removal() => {
            removal?;
            tracing::info!("this node has left the cluster; its data directory can be deleted");
            return Ok(());
        }
        () = stop => {}
    }

    tracing::info!("shutting down");
    let hand_over = async {
        // Before the handover too, after which no node may be left to store the records.
        credentials.auth.audit.flush().await;
        replica.step_down().await;
        match node.broker.get() {
            Some(broker) => services::hand_over(broker).await,
            None => Ok(()),
        }
    };
    match tokio::time::timeout(HANDOVER_TIMEOUT, hand_over).await {
        Ok(Ok(())) => tracing::info!("handed over"),
        _ => tracing::warn!("could not hand over; the next owners will recover this node's topics"),
    }
    credentials.auth.audit.flush().await;
    replica.shut_down().await;
    Ok(())
}

pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A node that joins without an id takes its directory's, or else asks the cluster for one.
async fn open_data_dir(
    settings: &Settings,
    topology: &Topology,
    dialer: &Dialer,
) -> Result<DataDir> {
    let path = settings.data_dir.clone();
    let look = move || {
        make_room_to_start(&path);
        DataDir::owner(&path)
    };
    let node = match (topology.node.or(blocking(look).await), &settings.join) {
        (Some(node), _) => node,
        (None, join) => {
            reserve_id(dialer, join.as_deref().unwrap_or_default(), &topology.peer_address).await?
        }
    };
    let path = settings.data_dir.clone();
    Ok(blocking(move || DataDir::open(&path, node)).await?)
}

fn replica_config(settings: &Settings, topology: &Topology, dialer: Dialer) -> ReplicaConfig {
    ReplicaConfig {
        address: topology.peer_address.clone(),
        zone: settings.zone.clone(),
        peers: topology.peers.clone(),
        join: settings.join.clone(),
        dialer,
        session_timeout: settings.session_timeout,
        election_timeout: settings.election_timeout,
        snapshot_interval: settings.snapshot_interval,
        max_level: settings.max_feature_level,
        readings: reading_of,
    }
}

fn warn_if_exposed(settings: &Settings) {
    let (bind, security) = (settings.bind, &settings.security);
    if bind.is_loopback() {
        return;
    }
    if !security.authenticates() {
        tracing::warn!(
            "listening on {bind} without authentication: whoever reaches it can do anything"
        );
    } else if security.has_plaintext() {
        tracing::warn!(
            "listening on {bind} without TLS: whoever sees the traffic can take its tokens and passwords"
        );
    }
}

async fn upkeep(
    broker: Arc<Broker>,
    budget: Arc<Budget>,
    health: grpc::Health,
    metrics: PrometheusHandle,
) -> Result<()> {
    let mut was_ready = None;
    loop {
        let is_ready = broker.readiness().is_ok();
        if was_ready.replace(is_ready) != Some(is_ready) {
            health.set(is_ready).await;
        }
        metrics::gauge!("geminga_in_flight_bytes").set(budget.used() as f64);
        // Histogram samples pile up until this drains them.
        metrics.run_upkeep();
        tokio::time::sleep(UPKEEP_INTERVAL).await;
    }
}

fn start_logging(settings: &Settings) -> SetLogLevel {
    let (filter, handle) = tracing_subscriber::reload::Layer::new(log_filter(settings.log_level));
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let registry = tracing_subscriber::registry().with(filter);
    match settings.log_json {
        true => registry.with(format.json()).init(),
        false => registry.with(format.with_ansi(std::io::stderr().is_terminal())).init(),
    }
    Box::new(move |level| handle.reload(log_filter(level)).expect("the logger is never dropped"))
}

fn log_filter(level: LevelFilter) -> Targets {
    // openraft logs each failed call to a node that is down; the node reports that once itself.
    let libraries = if level >= LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    Targets::new().with_default(libraries).with_target("geminga", level)
}
