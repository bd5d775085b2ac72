//! Divides the limit on open files, so that connections are refused before a store lacks a file.

use geminga_proto::{Error, Result};
use geminga_raft::files_per_store;

const LEAST_FILES: usize = 128;
/// For the listeners, the journal and its readers, the locks and the runtime.
const FIXED_FILES: usize = 72;
/// The metadata store and the bookie's index.
const STORES: usize = 2;
/// Clients, HTTP and peers each have limits of their own, so that none crowds out another.
const KINDS: usize = 3;
const MAX_PEER_CONNECTIONS: usize = 1024;
const MAX_HTTP_CONNECTIONS: usize = 4096;
const MAX_REFUSALS: usize = 64;

/// How many connections of each kind there are files for, all at once.
#[derive(Clone, Copy, Debug)]
pub struct FileShares {
    pub clients: usize,
    pub http: usize,
    pub peers: usize,
    /// Of each kind: those over its limit that are kept for a moment, to be told so.
    pub refusals: usize,
}

impl FileShares {
    pub fn of(files: usize, relays: bool) -> Result<Self> {
        if files < LEAST_FILES {
            return Err(Error::invalid(format!(
                "the limit on open files is {files}, and a node needs at least {LEAST_FILES} (ulimit -n)"
            )));
        }
        let sockets = files - FIXED_FILES - STORES * files_per_store(files);
        let peers = MAX_PEER_CONNECTIONS.min(sockets / 8).max(4);
        let http = MAX_HTTP_CONNECTIONS.min(sockets / 8);
        let refusals = MAX_REFUSALS.min(sockets / 16);
        // This node dials its peers as often as they dial it, and dials for each relayed client.
        let left = sockets - 2 * peers - http - KINDS * refusals;
        Ok(Self { clients: if relays { left / 2 } else { left }, http, peers, refusals })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_has_a_share_and_together_they_leave_the_stores_their_files() {
        for files in (LEAST_FILES..70_000).chain([1 << 30, usize::MAX]) {
            let FileShares { clients, http, peers, refusals } =
                FileShares::of(files, true).unwrap();
            assert!(clients.min(http).min(peers).min(refusals) > 0, "{files}");
            let sockets = 2 * (clients + peers) + http + KINDS * refusals;
            assert!(files - sockets >= FIXED_FILES + STORES * files_per_store(files), "{files}");
        }
        assert!(FileShares::of(65_536, true).unwrap().clients >= 20_000);
        assert!(FileShares::of(100, false).unwrap_err().to_string().contains("ulimit -n"));
    }
}
