//! Each member's chain of starts, which exposes a data directory restored from an older copy.

use std::sync::Arc;

use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};

use super::Shared;
use crate::kv::starts::{last_start, start_key};
use crate::{DataDir, Metadata, Txn, blocking, pb};

/// Refuses a vote if the request shows that either side runs on an older copy of its directory.
pub fn check_vote(shared: &Shared, request: &pb::VoteRequest) -> Result<()> {
    request.voters_start.map_or(Ok(()), |start| shared.dir.check_start(start))?;
    let candidate = request.ballot.and_then(|ballot| ballot.candidate).unwrap_or_default();
    match last_start(&shared.applied, candidate.into())? {
        Some(start) if start.count > request.candidates_next_start => {
            Err(Error::unavailable("the candidate's data directory is an older copy"))
        }
        _ => Ok(()),
    }
}

/// Extends this member's chain of starts, or fails if its directory is an older copy.
pub async fn register_start(metadata: &Metadata, dir: &Arc<DataDir>) -> Result<()> {
    let key = start_key(dir.member());
    // A copy knows the token that comes next, so it takes a second link to expose it.
    let mut links_to_add = 2;
    loop {
        let record = metadata.get(&key);
        if let Some(record) = &record {
            let registered = pb::Start::from_stored(&record.value)?;
            dir.check_start(registered)?;
            if registered == dir.next_start() {
                let dir = dir.clone();
                blocking(move || dir.confirm_start()).await?;
            }
        }
        if links_to_add == 0 {
            return Ok(());
        }
        let link = dir.next_start().to_stored();
        let txn = Txn::new().if_unchanged(&key, record.as_ref()).put(&key, link);
        if metadata.commit(txn).await?.is_ok() {
            links_to_add -= 1;
        }
    }
}
