//! A node's process: the product, wired to the simulated store, disk and network.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use geminga_client::Client;
use geminga_proto::Result;
use geminga_proto::transport::Dialer;
use geminga_proto::versioned::Versioned;
use geminga_raft::simulation::Store;
use geminga_raft::{NodeId, Session};
use geminga_storage::{Bookie, BookieService, ObjectStore, Objects, SimulatedDisk, Storage};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tonic::service::Routes;

use super::network::{Network, address_of};
use super::plan::pick;
use crate::broker::Broker;
use crate::catalog::Catalog;
use crate::cluster::{Forwarding, Ownership};
use crate::frontend::listen::{Accepted, Credentials, NODE_AGENT, accept_simulated};
use crate::frontend::{grpc, pulsar};
use crate::model::keys::is_ledger_key;
use crate::model::records::NodeInfo;
use crate::quota::{Budget, Memory, RankedTurns, Workers};
use crate::runtime::Runtime;
use crate::services;
use crate::settings::Settings;

pub const GRPC_PORT: u16 = 6660;
pub const PULSAR_PORT: u16 = 6650;
pub const PEER_PORT: u16 = 6670;
const IN_FLIGHT_BYTES: usize = 64 << 20;
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(9);

pub struct Process {
    pub node: NodeId,
    pub settings: Settings,
    pub network: Network,
    pub store: Store,
    pub disk: SimulatedDisk,
    pub object_store: Option<ObjectStore>,
    pub signals: Rc<Signals>,
}

#[derive(Default)]
pub struct Signals {
    pub terminate: Notify,
    pub has_exited: Cell<bool>,
}

impl Process {
    pub async fn run(self) {
        let bookie = self.disk.start_bookie().expect("a journal that was never damaged opens");
        let mut tasks = JoinSet::new();
        let serve = async {
            let broker = self.start(&bookie, &mut tasks).await.expect("a node starts");
            tracing::info!("serving");
            self.signals.terminate.notified().await;
            if let Ok(Ok(())) =
                tokio::time::timeout(HANDOVER_TIMEOUT, services::hand_over(&broker)).await
            {
                tracing::info!("handed over");
            }
        };
        tokio::select! {
            () = serve => {}
            error = bookie.failure() => tracing::error!(%error, "exiting"),
        }
        self.signals.has_exited.set(true);
    }

    async fn start(&self, bookie: &Bookie, tasks: &mut JoinSet<()>) -> Result<Arc<Broker>> {
        let Self { node, settings, network, .. } = self;
        let credentials = Arc::new(Credentials::load(&settings.security)?);
        let (auth, memory) = (credentials.auth.clone(), Memory::new(settings.limits.memory_bytes));
        let bookie_service = BookieService::new(bookie.clone());
        let (peers, routes) = (self.listen(PEER_PORT), bookie_service.add_to(Routes::default()));
        tasks.spawn(grpc::serve_peers(peers, routes, credentials).map(drop));

        let metadata = self.store.join(*node, network.dialer(*node), tasks).await;
        metadata.declare_zone(&settings.zone).await?;
        let objects = self.object_store.clone().map(|store| {
            let cache_bytes = pick(&[8 << 10, 1 << 20]);
            Objects::new(store, &metadata.me().cluster, settings.object_store.config, cache_bytes)
        });
        let storage =
            Storage::start(metadata.clone(), bookie.clone(), objects, is_ledger_key).await?;
        bookie_service.serve_as(metadata.me().clone());
        tasks.spawn(storage.clone().maintain(settings.repair));
        let info = NodeInfo {
            grpc_address: address_of(*node, GRPC_PORT),
            pulsar_address: address_of(*node, PULSAR_PORT),
            ..NodeInfo::default()
        };
        let (grpc_port, pulsar_port) = (self.listen(GRPC_PORT), self.listen(PULSAR_PORT));
        let catalog = Catalog::new(metadata.clone(), memory);
        catalog.initialise().await?;
        let session = Session::open(metadata.clone(), info.to_stored()).await?;

        let (probing, me) = (network.clone(), *node);
        let probe =
            Arc::new(move |address| probing.connect(me, address).map(|it| it.map(drop)).boxed());
        let dialer = Dialer { agent: Some(NODE_AGENT), ..network.dialer(me) };
        let client = Client::builder(&info.grpc_address).connect_lazily(dialer.clone())?;
        let mut runtime = Runtime::new(
            settings.clone(),
            info,
            catalog,
            Ownership { metadata, storage, probe },
            session,
            Forwarding::new(me, auth.clone(), dialer),
            Workers::without_threads(memory),
        );
        runtime.peers.connector = network.dialer(me).connector;
        if rand::random() {
            runtime.takeovers = RankedTurns::new(1);
        }
        let broker = Arc::new(Broker::new(Arc::new(runtime), auth, client));
        let (routes, _) = grpc::routes(broker.clone())?;
        tasks.spawn(grpc::serve_clients(grpc_port, routes, broker.clone()).map(drop));
        tasks.spawn(pulsar::serve(vec![pulsar_port], broker.clone(), None));
        tasks.extend(broker.background_tasks());
        tasks.spawn(crate::admin::watch_storage_quotas(broker.clone()));
        Ok(broker)
    }

    fn listen(&self, port: u16) -> mpsc::Receiver<Accepted> {
        let (mut streams, budget) =
            (self.network.listen(self.node, port), Budget::new(IN_FLIGHT_BYTES));
        let (sender, accepted) = mpsc::channel(1);
        tokio::spawn(async move {
            while let Some((stream, peer)) = streams.recv().await {
                _ = sender.send(accept_simulated(Box::new(stream), peer, &budget)).await;
            }
        });
        accepted
    }
}
