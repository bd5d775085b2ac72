//! The transactions that have a record, as a node keeps track of them: for the limits, the timeouts
//! and listing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result, TransactionId, unix_millis};
use geminga_raft::{Event, Metadata, Record, Watch};
use tokio::time::Instant;

use super::Role;
use crate::catalog::or_report;
use crate::model::keys::{Key, Prefix};
use crate::model::records;
use crate::model::transaction::Status;
use crate::settings::TransactionLimits;

/// Announcements are only shown, so beyond these they are forgotten.
const ANNOUNCED_BYTES_EACH: usize = 64 << 10;
const ANNOUNCED_BYTES_IN_ALL: usize = 4 << 20;
const ANNOUNCEMENT_OVERHEAD: usize = 96;

/// A topic and maybe a subscription, which a Pulsar client has said that it will use.
pub type Announced = (String, Option<String>);

pub struct Open {
    pub role: Role,
    /// By the leader's wall clock.
    pub opened_at: u64,
    pub timeout_ms: u64,
    /// Through this node.
    pub announced: BTreeSet<Announced>,
    announced_bytes: usize,
    deadline: Instant,
}

pub struct Register {
    metadata: Metadata,
    changes: Watch,
    has_read_all: bool,
    open: BTreeMap<TransactionId, Open>,
    by_deadline: BTreeSet<(Instant, TransactionId)>,
    /// With those that this node is opening.
    by_role: BTreeMap<Role, BTreeSet<TransactionId>>,
    /// The number of ids in `by_role`.
    count: usize,
    /// Each with when that was seen here.
    ended: BTreeMap<TransactionId, Instant>,
    announced_bytes: usize,
}

impl Register {
    pub(super) fn new(metadata: Metadata) -> Self {
        Self {
            changes: metadata.watch(Prefix::Transactions.to_string()),
            metadata,
            has_read_all: false,
            open: BTreeMap::new(),
            by_deadline: BTreeSet::new(),
            by_role: BTreeMap::new(),
            count: 0,
            ended: BTreeMap::new(),
            announced_bytes: 0,
        }
    }

    /// Takes up what has changed in the metadata. If any change was missed, it reads all records again.
    pub(super) fn follow(&mut self) {
        while let Some(event) = self.changes.try_next() {
            match event {
                Event::Changed(key) if self.has_read_all => {
                    self.note(&key, self.metadata.get(&key))
                }
                _ => self.has_read_all = false,
            }
        }
        if !std::mem::replace(&mut self.has_read_all, true) {
            self.read_all();
        }
    }

    fn read_all(&mut self) {
        let stored = BTreeMap::from_iter(self.metadata.list(&Prefix::Transactions.to_string()));
        let known =
            self.open.keys().chain(self.ended.keys()).map(|&id| Key::Transaction(id).to_string());
        for key in Vec::from_iter(known.filter(|key| !stored.contains_key(&**key))) {
            self.note(&key, None);
        }
        stored.into_iter().for_each(|(key, record)| self.note(&key, Some(record)));
    }

    fn note(&mut self, key: &str, stored: Option<Record>) {
        let Some(Key::Transaction(id)) = Key::parse(key) else { return };
        let read = |it: Record| {
            Some((
                or_report("transactions", key, records::Transaction::from_stored(&it.value))?,
                it.stat.ctime,
            ))
        };
        match stored.and_then(read) {
            Some((record, opened_at)) if record.status() == Status::Open => {
                self.add(id, record, opened_at)
            }
            Some(_) => {
                self.remove(id);
                self.ended.entry(id).or_insert_with(Instant::now);
            }
            None => {
                self.remove(id);
                self.ended.remove(&id);
            }
        }
    }

    fn add(&mut self, id: TransactionId, record: records::Transaction, opened_at: u64) {
        if self.open.contains_key(&id) {
            return;
        }
        let role = record.role.map(Arc::from);
        let timeout_ms = record.timeout_ms;
        // From here on it goes by the steady clock, so a wall clock that is set cannot prolong it.
        let age = unix_millis().saturating_sub(opened_at);
        let left = timeout_ms.saturating_add(record.ahead_ms).saturating_sub(age);
        let deadline = Instant::now() + Duration::from_millis(left);
        self.count_for(id, &role);
        self.by_deadline.insert((deadline, id));
        let announced = BTreeSet::new();
        let open = Open { role, opened_at, timeout_ms, announced, announced_bytes: 0, deadline };
        self.open.insert(id, open);
    }

    fn remove(&mut self, id: TransactionId) {
        let Some(open) = self.open.remove(&id) else { return };
        self.by_deadline.remove(&(open.deadline, id));
        self.announced_bytes -= open.announced_bytes;
        self.cancel_unless_open(id, &open.role);
    }

    pub(super) fn count_for(&mut self, id: TransactionId, role: &Role) {
        self.count += usize::from(self.by_role.entry(role.clone()).or_default().insert(id));
    }

    /// How many more the role may open.
    pub(super) fn free_places(&self, role: &Role, limits: &TransactionLimits) -> usize {
        self.free_in_cluster(limits).min(self.free_in_role(role, limits))
    }

    fn free_in_cluster(&self, limits: &TransactionLimits) -> usize {
        limits.max_open.saturating_sub(self.count)
    }

    /// A caller without a role has only the cluster's limit.
    fn free_in_role(&self, role: &Role, limits: &TransactionLimits) -> usize {
        if role.is_none() {
            return usize::MAX;
        }
        limits.max_open_per_role.saturating_sub(self.by_role.get(role).map_or(0, BTreeSet::len))
    }

    /// Counts one that is about to be opened.
    pub(super) fn reserve(
        &mut self,
        id: TransactionId,
        role: &Role,
        limits: &TransactionLimits,
    ) -> Result<()> {
        let TransactionLimits { max_open, max_open_per_role, .. } = *limits;
        if self.free_in_role(role, limits) == 0
            && let Some(role) = role
        {
            return Err(Error::limit(format!(
                "role {role:?} has its limit of {max_open_per_role} open transactions (transactions.max_open_per_role)"
            )));
        }
        if self.free_in_cluster(limits) == 0 {
            return Err(Error::limit(format!(
                "the cluster has its limit of {max_open} open transactions (transactions.max_open)"
            )));
        }
        self.count_for(id, role);
        Ok(())
    }

    /// Frees the place that was counted for it, unless it has an open record.
    pub(super) fn cancel_unless_open(&mut self, id: TransactionId, role: &Role) {
        let Some(ids) = self.by_role.get_mut(role).filter(|_| !self.open.contains_key(&id)) else {
            return;
        };
        self.count -= usize::from(ids.remove(&id));
        if ids.is_empty() {
            self.by_role.remove(role);
        }
    }

    pub fn announce(&mut self, id: TransactionId, names: impl IntoIterator<Item = Announced>) {
        let Some(open) = self.open.get_mut(&id) else { return };
        for name in names {
            let bytes =
                ANNOUNCEMENT_OVERHEAD + name.0.len() + name.1.as_ref().map_or(0, String::len);
            if open.announced_bytes + bytes <= ANNOUNCED_BYTES_EACH
                && self.announced_bytes + bytes <= ANNOUNCED_BYTES_IN_ALL
                && open.announced.insert(name)
            {
                open.announced_bytes += bytes;
                self.announced_bytes += bytes;
            }
        }
    }

    pub fn open(&self) -> &BTreeMap<TransactionId, Open> {
        &self.open
    }

    /// Those that are open past their timeouts.
    pub fn overdue(&self) -> impl Iterator<Item = TransactionId> {
        let now = Instant::now();
        self.by_deadline
            .iter()
            .take_while(move |&&(deadline, _)| deadline <= now)
            .map(|&(_, id)| id)
    }

    /// Those that ended at least that long ago, and still have their records.
    pub(super) fn ended_for(&self, time: Duration) -> impl Iterator<Item = TransactionId> {
        let now = Instant::now();
        self.ended.iter().filter(move |&(_, &at)| at + time <= now).map(|(&id, _)| id)
    }
}
