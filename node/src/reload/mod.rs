//! Takes up new settings, certificates, keys and users, on SIGHUP or when one of their files changes.

mod files;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use geminga_proto::transport::split_address;
use geminga_proto::{Error, Result};
use geminga_raft::blocking;
use tokio::signal::unix::Signal;
use tracing::level_filters::LevelFilter;

use crate::broker::Broker;
use crate::frontend::listen::Credentials;
use crate::settings::{Settings, Sources, Topology};
use files::WatchedFiles;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub type SetLogLevel = Box<dyn Fn(LevelFilter) + Send>;

pub struct Reloader {
    pub credentials: Arc<Credentials>,
    sources: Sources,
    /// The settings as they were at the start.
    started: Settings,
    /// As the sources last gave them without being refused.
    accepted: Settings,
    /// Those under which others dial this node.
    hosts: [String; 2],
    files: WatchedFiles,
    set_log_level: SetLogLevel,
}

impl Reloader {
    /// Loads the credentials for the first time. Blocks.
    pub fn load(
        sources: Sources,
        settings: Settings,
        topology: &Topology,
        set_log_level: SetLogLevel,
    ) -> Result<Self> {
        let mut files = WatchedFiles::default();
        files.watch(sources.file.iter().chain(settings.security.files()));
        let peer_host = split_address(&topology.peer_address).unwrap_or_default().0;
        Ok(Self {
            credentials: Arc::new(Credentials::load(&settings.security)?),
            sources,
            started: settings.clone(),
            accepted: settings,
            hosts: [topology.host.clone(), peer_host.to_owned()],
            files,
            set_log_level,
        })
    }

    /// `broker` is set once the node has joined its cluster.
    pub async fn run(mut self, mut hangups: Signal, broker: Arc<OnceLock<Arc<Broker>>>) {
        loop {
            let is_hangup = tokio::select! {
                Some(()) = hangups.recv() => true,
                () = tokio::time::sleep(POLL_INTERVAL), if !self.files.is_empty() => false,
                else => return,
            };
            let broker = broker.clone();
            let turn = move || {
                if is_hangup {
                    tracing::info!("SIGHUP: reloading");
                } else if let Some(path) = self.files.changed() {
                    tracing::info!("{} has changed: reloading", path.display());
                } else {
                    return self;
                }
                self.reload();
                if let Some(broker) = broker.get() {
                    broker.recheck_permissions();
                }
                self
            };
            self = blocking(turn).await;
        }
    }

    /// A bad file leaves in use what was there, and holds up no file of another kind. Blocks.
    fn reload(&mut self) {
        self.files = WatchedFiles::default();
        self.files.watch(&self.sources.file);
        // The other layers cannot change.
        let of_settings = self.sources.file.is_some().then(|| ("settings", self.reload_settings()));
        self.files.watch(self.credentials.auth.settings().files());
        let of_credentials = self.credentials.reload(&self.hosts);
        let outcomes = Vec::from_iter(of_settings.into_iter().chain(of_credentials));
        let refusals = outcomes.iter().filter(|(_, outcome)| outcome.is_err()).count();
        metrics::gauge!("geminga_reload_refusals").set(refusals as f64);
        metrics::counter!("geminga_reloads_total").increment(1);
        for (what, outcome) in outcomes {
            match outcome {
                Ok(()) => tracing::info!("reloaded the {what}"),
                Err(error) => {
                    tracing::error!(%error, "cannot reload the {what}; the old stay in use")
                }
            }
        }
    }

    /// Takes all that can change, or none. Blocks.
    fn reload_settings(&mut self) -> Result<()> {
        // A pipe would now read as empty, which would pass for the defaults.
        if self.sources.file.as_ref().is_some_and(|it| it.exists() && !it.is_file()) {
            return Err(Error::invalid("--config names no regular file"));
        }
        let next = self.sources.clone().resolve()?;
        // Even if they are refused, so that mending one has the settings tried again.
        self.files.watch(next.security.files());
        let security = self.started.security.changed_to(&next.security)?;
        if security != *self.credentials.auth.settings() {
            self.credentials.replace(&security, &self.hosts)?;
        }
        (self.set_log_level)(next.log_level);
        let taken = self.accepted.given.live_changes(&next.given).join(", ");
        if !taken.is_empty() {
            tracing::info!("these settings have changed: {taken}");
        }
        let waiting = self.started.given.changes_for_restart(&next.given).join(", ");
        if !waiting.is_empty() {
            tracing::warn!("these settings change only with a restart: {waiting}");
        }
        self.accepted = next;
        Ok(())
    }
}
