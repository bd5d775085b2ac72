//! The local replica's state in memory, and notice of its changes.

use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{broadcast, watch};

use super::roster;
use super::state::State;
use crate::{Event, Roster, Watch};

/// A watcher that falls this many changes behind is told to read everything again.
const WATCH_BACKLOG: usize = 16 << 10;

/// What this replica has applied so far.
pub struct Applied {
    pub state: RwLock<State>,
    /// Decoded once, since every call to a peer and every new ledger looks at it.
    pub roster: watch::Sender<Arc<Roster>>,
    index: watch::Sender<Option<u64>>,
    events: broadcast::Sender<Event>,
}

impl Applied {
    pub fn new(state: State) -> io::Result<Self> {
        let roster = Roster::decode(state.get(roster::KEY).as_ref()).map_err(io::Error::other)?;
        Ok(Self {
            roster: watch::Sender::new(Arc::new(roster)),
            index: watch::Sender::new(state.progress.applied.map(|id| id.index)),
            state: RwLock::new(state),
            events: broadcast::Sender::new(WATCH_BACKLOG),
        })
    }

    pub fn watch(&self, prefix: String) -> Watch {
        Watch::new(prefix, self.events.subscribe())
    }

    /// Returns once the entry at `index` has been applied here.
    pub async fn reached(&self, index: u64) {
        _ = self.index.subscribe().wait_for(|&applied| applied >= Some(index)).await;
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.roster.borrow().clone()
    }

    /// Call it after each change of the state.
    pub fn announce(&self, events: impl IntoIterator<Item = Event>) -> io::Result<()> {
        let record = self.state.read().get(roster::KEY);
        if record.as_ref().map_or(0, |record| record.stat.version) != self.roster().version {
            let roster = Roster::decode(record.as_ref()).map_err(io::Error::other)?;
            self.roster.send_replace(Arc::new(roster));
        }
        for event in events {
            _ = self.events.send(event);
        }
        self.index.send_replace(self.state.read().progress.applied.map(|id| id.index));
        Ok(())
    }
}
