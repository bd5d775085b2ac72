//! The connections to other clusters. Each node greets each peer now and then, and links use only the
//! addresses that have answered. So however many topics wait for a peer that is down, it costs one probe.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use geminga_proto::transport::{Channel, Connector, Dialer, split_address};
use geminga_proto::v1::replication_client::ReplicationClient;
use geminga_proto::v1::{ClusterData, Empty, Greeting};
use geminga_proto::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::remote::{Hosts, Remote, Rest};
use crate::catalog::{Catalog, or_report};
use crate::model::keys::Key;
use crate::quota::FairBudget;

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// Each has a window of its own, so a peer behind one address gets several.
const LEAST_CONNECTIONS: usize = 3;

/// A connection carries only about half its window in a round trip.
const SPARE_CONNECTIONS: usize = 7;

/// One of a peer's addresses.
#[derive(Clone)]
pub struct Way {
    pub address: String,
    pub channel: Channel,
    /// They connect only once a link needs more lanes.
    pub spares: Arc<[Channel]>,
}

impl Way {
    fn new(dialer: &Dialer, address: &str) -> Result<Self> {
        let spares = (0..SPARE_CONNECTIONS).map(|_| dialer.dial(address)).collect::<Result<_>>()?;
        Ok(Self { address: address.to_owned(), channel: dialer.dial(address)?, spares })
    }
}

/// The addresses that answer.
type Reach = Result<Vec<Way>>;

#[derive(Clone)]
pub struct Peer {
    /// `None` before the first probe.
    reach: watch::Receiver<Option<Reach>>,
    /// For the copies that it has yet to answer.
    pub budget: FairBudget,
}

struct Probed {
    data: ClusterData,
    peer: Peer,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct Peers {
    by_name: Mutex<BTreeMap<String, Probed>>,
    /// For the simulator.
    pub connector: Option<Connector>,
}

impl Peer {
    /// `None` before the first probe.
    pub fn health(&self) -> Option<Result<()>> {
        self.reach.borrow().as_ref().map(|it| it.as_ref().map(drop).map_err(Error::clone))
    }

    /// One of its addresses. Different numbers spread over them.
    pub async fn connection(&self, number: u64) -> Result<Way> {
        let mut reach = self.reach.clone();
        let reach = reach.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        let all = reach
            .unwrap_or_else(|| Err(Error::unavailable("the cluster's description has changed")))?;
        Ok(all[number as usize % all.len()].clone())
    }

    /// Returns once a probe says other than `health`, or its description has changed.
    pub async fn until_not(&self, health: &Result<()>) {
        let is_other = |reach: &Option<Reach>| {
            reach.as_ref().is_some_and(|it| it.as_ref().err() != health.as_ref().err())
        };
        _ = self.reach.clone().wait_for(is_other).await;
    }

    /// Returns once it has been deleted, or its description has changed.
    pub async fn replaced(&self) {
        _ = self.reach.clone().wait_for(|_| false).await;
    }
}

impl Peers {
    pub fn get(&self, name: &str) -> Option<Peer> {
        self.by_name.lock().get(name).map(|it| it.peer.clone())
    }

    pub fn all(&self) -> Vec<(String, Peer)> {
        self.by_name.lock().iter().map(|(name, it)| (name.clone(), it.peer.clone())).collect()
    }

    /// Keeps a probe going for each of the catalog's peers. Never returns.
    pub async fn follow(&self, catalog: &Catalog) {
        let mut events = catalog.metadata.watch(Key::Peer(""));
        loop {
            self.refresh(catalog);
            events.next().await;
        }
    }

    /// By the local replica.
    pub fn refresh(&self, catalog: &Catalog) {
        let mut by_name = self.by_name.lock();
        let mut old = std::mem::take(&mut *by_name);
        for name in catalog.peers() {
            let Some(data) =
                or_report("clusters", &Key::Peer(&name).to_string(), catalog.peer(&name))
            else {
                continue;
            };
            let probed = old.remove(&name).filter(|it| it.data == data).unwrap_or_else(|| {
                let (sender, reach) = watch::channel(None);
                let own_id = catalog.metadata.me().cluster.clone();
                let probe = Probe {
                    name: name.clone(),
                    own_id,
                    data: data.clone(),
                    connector: self.connector.clone(),
                    sender,
                };
                let peer = Peer { reach, budget: FairBudget::new(catalog.memory.peer_bytes()) };
                Probed { data, peer, _task: AbortOnDropHandle::new(tokio::spawn(probe.run())) }
            });
            by_name.insert(name, probed);
        }
    }
}

struct Probe {
    name: String,
    own_id: String,
    data: ClusterData,
    connector: Option<Connector>,
    sender: watch::Sender<Option<Reach>>,
}

impl Probe {
    async fn run(self) {
        loop {
            let Err(error) = self.stay_in_touch().await;
            self.report(Err(error));
            sleep(PROBE_INTERVAL).await;
        }
    }

    fn report(&self, reach: Reach) {
        let was = self.sender.borrow().as_ref().map(|it| it.as_ref().err().cloned());
        match reach.as_ref().err() {
            now if was.as_ref().is_some_and(|was| was.as_ref() == now) => {}
            Some(error) => tracing::warn!(cluster = self.name, %error, "a peer is out of reach"),
            None => tracing::info!(cluster = self.name, "a peer is within reach"),
        }
        self.sender.send_replace(Some(reach));
    }

    /// Ends when no address answers. Its files and its addresses are then looked up again.
    async fn stay_in_touch(&self) -> Result<std::convert::Infallible> {
        let remote = Remote::new(&self.data).await?;
        let Hosts { addresses, has_tls } = match remote.described.grpc.clone() {
            Some(hosts) => hosts,
            None => self.discover(&remote).await?,
        };
        let dialer = Dialer { connector: self.connector.clone(), ..remote.dialer(has_tls) };
        let addresses = addresses.iter().cycle().take(addresses.len().max(LEAST_CONNECTIONS));
        let all: Vec<_> = addresses.map(|it| Way::new(&dialer, it)).collect::<Result<_>>()?;
        loop {
            let greetings =
                join_all(Vec::from_iter(all.iter().map(|it| self.greet(&it.address, &it.channel))))
                    .await;
            let answering = all.iter().zip(&greetings).filter(|(_, greeting)| greeting.is_ok());
            let answering = Vec::from_iter(answering.map(|(it, _)| it.clone()));
            if answering.is_empty() {
                let first = greetings.into_iter().find_map(Result::err);
                return Err(first.unwrap_or_else(|| Error::unavailable("it has no live node")));
            }
            self.report(Ok(answering));
            sleep(PROBE_INTERVAL).await;
        }
    }

    async fn discover(&self, remote: &Remote) -> Result<Hosts> {
        let rest = Rest::new(remote)?;
        let greeting: Greeting =
            rest.get("cluster/greeting").await.map_err(|error| match error.kind() {
                ErrorKind::NotFound => error.context("only another Geminga cluster can be a peer"),
                _ => error,
            })?;
        self.check(&greeting)?;
        let mut addresses = greeting.grpc_addresses;
        if let Some(first) = addresses.first().filter(|_| greeting.is_relayed) {
            let (_, port) = split_address(first)?;
            let with_port = |address: &String| Ok(format!("{}:{port}", split_address(address)?.0));
            addresses = rest.hosts.addresses.iter().map(with_port).collect::<Result<_>>()?;
        }
        Ok(Hosts { addresses, has_tls: rest.hosts.has_tls || greeting.uses_tls })
    }

    async fn greet(&self, address: &str, channel: &Channel) -> Result<()> {
        let greeting =
            timeout(PROBE_TIMEOUT, ReplicationClient::new(channel.clone()).greet(Empty {})).await;
        let greeting =
            greeting.map_err(|_| Error::unavailable("it does not answer")).and_then(|it| Ok(it?));
        greeting.and_then(|it| self.check(it.get_ref())).map_err(|error| error.context(address))
    }

    fn check(&self, greeting: &Greeting) -> Result<()> {
        if greeting.cluster_id == self.own_id {
            Err(Error::invalid("that is this very cluster"))
        } else if greeting.cluster != self.name {
            Err(Error::invalid(format!(
                "its cluster.name is {:.255?}, and not {:?}",
                greeting.cluster, self.name
            )))
        } else {
            Ok(())
        }
    }
}
