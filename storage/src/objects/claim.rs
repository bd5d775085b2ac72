//! Proves that the store is this cluster's own, and that no copy of the cluster has used it since.
//!
//! A copy of the data directories has the same cluster id and older metadata. It would take the
//! original's newer objects for orphans. So whoever is about to delete a copy of anything first raises
//! a number, in the metadata and then in the store, where only one can create each. A cluster
//! that finds a number which it did not write changes nothing more there.

use std::cmp::Ordering;

use futures::TryStreamExt;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, ErrorKind, Result, unix_millis};
use geminga_raft::{Metadata, Record, Txn};
use object_store::PutMode;
use object_store::path::Path;

use super::client::Client;
use crate::pb::Claim;

const KEY: &str = "/objects/claim";
const FOLDER: &str = "claims";
/// An operator creates this to give the store to a cluster that is behind it.
const ADOPT: &str = "adopt";
const RENEWAL_MILLIS: u64 = 60_000;
/// There are one or two.
const MOST_LISTED: usize = 1000;

impl Versioned for Claim {
    const NAME: &'static str = "claim on the object store";
}

pub struct Claims<'a> {
    pub metadata: &'a Metadata,
    pub client: &'a Client,
}

/// The metadata and the store as of one moment.
struct Standing {
    own: Claim,
    version: u64,
    listed: Vec<u64>,
    is_offered: bool,
}

impl Claims<'_> {
    /// For adding to the store.
    pub async fn check(&self) -> Result<()> {
        match self.look().await? {
            Standing { own, is_offered: false, .. } if own.is_stored => Ok(()),
            _ => self.raise().await,
        }
    }

    /// So that a copy of the data directories soon falls behind, even if nothing is deleted.
    pub async fn renew(&self) -> Result<()> {
        let is_old = |it: Record| unix_millis().abs_diff(it.stat.mtime) >= RENEWAL_MILLIS;
        if self.metadata.get(KEY).is_some_and(is_old) { self.raise().await } else { Ok(()) }
    }

    /// For deleting from it, or relying on it. Any node's new number will do.
    pub async fn raise(&self) -> Result<()> {
        self.metadata.catch_up().await;
        let before = self.own()?.0.number;
        loop {
            let Standing { own, version, listed, is_offered } = self.look().await?;
            let next = match own {
                _ if is_offered || own.number == 0 => {
                    listed.iter().fold(own.number, |a, &b| a.max(b)) + 1
                }
                Claim { is_stored: false, .. } => {
                    self.store(own, version, &listed).await?;
                    continue;
                }
                _ if own.number > before => return Ok(()),
                _ => own.number + 1,
            };
            let claim = Claim { number: next, token: rand::random(), is_stored: false };
            let txn = Txn::new().if_version(KEY, version).put(KEY, claim.to_stored());
            if let Ok(stat) = self.metadata.commit(txn).await?
                && self.store(claim, stat.version, &listed).await?
            {
                let offer = is_offered.then(|| self.client.path(FOLDER, ADOPT));
                self.client.delete(Vec::from_iter(offer)).await?;
                // Another copy may have had that number, and deleted it for a higher one.
                return self.look().await.map(drop);
            }
        }
    }

    /// Returns false if the store has that number already, which the next look judges.
    async fn store(&self, claim: Claim, version: u64, listed: &[u64]) -> Result<bool> {
        let token = claim.token.to_le_bytes().to_vec();
        match self.client.put(&self.path(claim.number), token.into(), PutMode::Create).await {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            Err(_) if !self.has_token(claim).await? => return Ok(false),
            _ => {}
        }
        let stored = Claim { is_stored: true, ..claim }.to_stored();
        _ = self.metadata.commit(Txn::new().if_version(KEY, version).put(KEY, stored)).await?;
        let older = listed.iter().filter(|&&it| it < claim.number);
        self.client.delete(older.map(|&it| self.path(it)).collect()).await.map(|()| true)
    }

    /// Fails unless the store's latest number is this cluster's.
    async fn look(&self) -> Result<Standing> {
        loop {
            self.metadata.catch_up().await;
            let (own, version) = self.own()?;
            let names = std::pin::pin!(self.client.list(FOLDER, MOST_LISTED)).try_next().await?;
            let names = names.unwrap_or_default();
            let listed = Vec::from_iter(names.iter().filter_map(|name| name.parse().ok()));
            let is_offered = names.iter().any(|name| name == ADOPT);
            let latest = listed.iter().copied().max().unwrap_or(0);
            let used_by_another = "another copy of this cluster has used the object store since";
            let fault = match latest.cmp(&own.number) {
                _ if is_offered => None,
                Ordering::Equal if latest == 0 || self.has_token(own).await? => None,
                Ordering::Less if latest + 1 == own.number && !own.is_stored => None,
                Ordering::Less => {
                    Some("the object store is not the one that this cluster has used")
                }
                Ordering::Equal | Ordering::Greater => Some(used_by_another),
            };
            let Some(fault) = fault else {
                return Ok(Standing { own, version, listed, is_offered });
            };
            // Another node may have raised it meanwhile.
            self.metadata.catch_up().await;
            if self.own()?.1 == version {
                metrics::counter!("geminga_object_store_errors_total", "operation" => "claim")
                    .increment(1);
                return Err(Error::unavailable(format!(
                    "{fault}; check object_store.url, or create {} to use it all the same",
                    self.client.path(FOLDER, ADOPT)
                )));
            }
        }
    }

    async fn has_token(&self, claim: Claim) -> Result<bool> {
        match self.client.get_small(&self.path(claim.number), size_of::<u64>() as u64).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            token => Ok(*token? == claim.token.to_le_bytes()),
        }
    }

    fn own(&self) -> Result<(Claim, u64)> {
        let Some(record) = self.metadata.get(KEY) else { return Ok(Default::default()) };
        Ok((Claim::from_stored(&record.value)?, record.stat.version))
    }

    fn path(&self, number: u64) -> Path {
        self.client.path(FOLDER, &number.to_string())
    }
}
