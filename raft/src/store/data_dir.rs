//! A node's data directory: its lock, and the identity that belongs to it.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use geminga_proto::versioned::check_version;
use geminga_proto::{Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Ballast, FeatureLevel, MemberId, NodeId, Recipient, pb};

const IDENTITY: &str = "IDENTITY";
const IDENTITY_DRAFT: &str = "IDENTITY.new";
const LOCK: &str = "LOCK";
/// Present while a restore fills the directory. It holds the new cluster's id.
const RESTORING: &str = "RESTORING";
const KEPT_BY_FILESYSTEMS: &str = "lost+found";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Identity {
    /// The feature level that a release needs to open the directory.
    format: u32,
    node: NodeId,
    incarnation: u64,
    cluster: Option<String>,
    /// How often the directory has been opened. It makes request ids rise across restarts.
    boots: u64,
    /// The last start that the cluster is known to have registered.
    start_count: u64,
    start_token: u64,
    /// The other members' addresses, for when the metadata store cannot tell them.
    peers: Vec<String>,
    /// The metadata store on disk is a former incarnation's, and must be set aside.
    has_stale_store: bool,
    /// The token for the next start. It is saved before it is proposed, so a crash between the
    /// two is not mistaken for a restored copy.
    next_token: u64,
}

/// A locked data directory.
#[derive(Debug)]
pub struct DataDir {
    path: PathBuf,
    identity: Mutex<Identity>,
    /// Held while saving, so that readers of `identity` never wait for the disk.
    saving: Mutex<()>,
    _lock: File,
}

impl DataDir {
    /// Locks `path`, and gives it an identity if it is empty. Blocks.
    pub fn open(path: &Path, node: NodeId) -> Result<Self> {
        let opened = match path.join(RESTORING).exists() {
            true => Err(Error::invalid("a restore into it has not finished; run that again")),
            false => Self::lock_and_load(path, node),
        };
        opened.map_err(|error| error.context(format_args!("data directory {}", path.display())))
    }

    /// For a directory that is empty, or has what an unfinished restore left. No node opens it until
    /// [`Self::finish_restoring`]. Also returns the new cluster's id, which is the same each time. Blocks.
    pub fn open_to_restore(path: &Path, node: NodeId) -> Result<(Self, String)> {
        let open = || {
            create_durably(path).map_err(io_error)?;
            let is_ours = |name: &OsString| {
                [LOCK, RESTORING, KEPT_BY_FILESYSTEMS].iter().any(|&it| name == it)
            };
            let names = || {
                fs::read_dir(path)?.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>()
            };
            let marker = path.join(RESTORING);
            if !marker.exists() && !names().map_err(io_error)?.iter().all(is_ours) {
                return Err(Error::invalid("it is not empty, and a restore replaces nothing"));
            }
            let lock = lock(path)?;
            let earlier =
                fs::read_to_string(&marker).ok().filter(|id| id.len() == new_cluster_id().len());
            let cluster = earlier.unwrap_or_else(new_cluster_id);
            let clear = || {
                fs::write(&marker, &cluster)?;
                File::open(&marker)?.sync_all()?;
                File::open(path)?.sync_all()?;
                let mut leftovers =
                    names()?.into_iter().filter(|it| !is_ours(it)).map(|it| path.join(it));
                leftovers.try_for_each(|it| {
                    if it.is_dir() { fs::remove_dir_all(it) } else { fs::remove_file(it) }
                })
            };
            clear().map_err(io_error)?;
            Ok((Self::load(path, node, lock)?, cluster))
        };
        open().map_err(|error| error.context(format_args!("data directory {}", path.display())))
    }

    /// Blocks.
    pub fn finish_restoring(&self) -> Result<()> {
        let finish = || {
            fs::remove_file(self.path.join(RESTORING))
                .and_then(|()| File::open(&self.path)?.sync_all())
        };
        finish().map_err(|error| io_error(error).context(self.path.display()))
    }

    /// The node that the directory at `path` belongs to, if any. Blocks.
    pub fn owner(path: &Path) -> Option<NodeId> {
        Some(decode(&fs::read(path.join(IDENTITY)).ok()?).ok()?.node)
    }

    fn lock_and_load(path: &Path, node: NodeId) -> Result<Self> {
        create_durably(path).map_err(io_error)?;
        refuse_foreign_files(path)?;
        Self::load(path, node, lock(path)?)
    }

    fn load(path: &Path, node: NodeId, lock: File) -> Result<Self> {
        let identity = match fs::read(path.join(IDENTITY)) {
            Ok(stored) => decode(&stored)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Identity {
                format: FeatureLevel::V1.into(),
                node,
                incarnation: rand::random(),
                cluster: None,
                boots: 0,
                start_count: 0,
                start_token: 0,
                peers: Vec::new(),
                has_stale_store: false,
                next_token: rand::random(),
            },
            Err(error) => return Err(io_error(error)),
        };
        if identity.node != node {
            return Err(Error::invalid(format!(
                "it belongs to node {}, but this is node {node}",
                identity.node
            )));
        }
        let dir = Self {
            path: path.to_owned(),
            identity: Mutex::new(identity),
            saving: Mutex::new(()),
            _lock: lock,
        };
        dir.update(|identity| identity.boots += 1)?;
        Ok(dir)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn member(&self) -> MemberId {
        let identity = self.identity.lock();
        MemberId { node: identity.node, incarnation: identity.incarnation }
    }

    /// Whether other nodes hold copies of what this one does.
    pub fn has_peers(&self) -> bool {
        !self.identity.lock().peers.is_empty()
    }

    /// This node's address within its cluster, once it has one.
    pub fn recipient(&self) -> Option<Recipient> {
        let cluster = self.identity.lock().cluster.clone()?;
        Some(Recipient { cluster, member: self.member() })
    }

    /// The path of a store inside the directory, created if need be. Blocks.
    ///
    /// Once the node has joined a cluster, a missing store is an error: an empty one would deny
    /// the votes and entries that this member has confirmed.
    pub fn store(&self, name: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        let is_empty = fs::read_dir(&path).map_or(true, |mut files| files.next().is_none());
        if is_empty && self.recipient().is_some() {
            return Err(Error::corrupt(format!(
                "{} is missing or empty, though this node has used it",
                path.display()
            )));
        }
        create_durably(&path).map_err(|error| io_error(error).context(path.display()))?;
        Ok(path)
    }

    /// Empty until the node belongs to one.
    pub(crate) fn cluster(&self) -> String {
        self.identity.lock().cluster.clone().unwrap_or_default()
    }

    pub(crate) fn known_peers(&self) -> Vec<String> {
        self.identity.lock().peers.clone()
    }

    /// Blocks.
    pub(crate) fn remember_peers(&self, peers: Vec<String>) -> Result<()> {
        self.update(|identity| identity.peers = peers)
    }

    /// Makes this a new member of the same cluster, which has cast no votes. Blocks.
    pub(crate) fn reincarnate(&self) -> Result<()> {
        self.update(|identity| {
            (identity.incarnation, identity.next_token) = rand::random();
            (identity.start_count, identity.start_token) = (0, 0);
            identity.has_stale_store = true;
        })
    }

    /// Sets aside a former incarnation's store, and has `create` make the next. Blocks.
    pub(crate) fn renew_stale_store(
        &self,
        name: &str,
        create: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<()> {
        if !self.identity.lock().has_stale_store {
            return Ok(());
        }
        let (path, aside) = (self.path.join(name), self.path.join(format!("{name}.damaged")));
        let renew = || {
            if path.exists() {
                _ = fs::remove_dir_all(&aside);
                fs::rename(&path, &aside)?;
            }
            create_durably(&path).and_then(|()| create(&path))
        };
        renew().map_err(|error| io_error(error).context(path.display()))?;
        self.update(|identity| identity.has_stale_store = false)
    }

    pub(crate) fn level(&self) -> FeatureLevel {
        FeatureLevel::new(self.identity.lock().format)
    }

    /// Has releases that lack `level` refuse the directory. Blocks.
    pub(crate) fn mark_level(&self, level: FeatureLevel) -> Result<()> {
        self.update(|identity| identity.format = level.into())
    }

    pub(crate) fn boots(&self) -> u64 {
        self.identity.lock().boots
    }

    /// Joins `cluster`, unless the node already belongs to one. Blocks.
    pub(crate) fn adopt_cluster(&self, cluster: String) -> Result<()> {
        self.update(|identity| _ = identity.cluster.get_or_insert(cluster))
    }

    /// The link that extends this directory's chain of starts.
    pub(crate) fn next_start(&self) -> pb::Start {
        let identity = self.identity.lock();
        pb::Start { count: identity.start_count + 1, token: identity.next_token }
    }

    /// Notes that the cluster has registered [`Self::next_start`]. Blocks.
    pub(crate) fn confirm_start(&self) -> Result<()> {
        self.update(|identity| {
            identity.start_count += 1;
            identity.start_token = std::mem::replace(&mut identity.next_token, rand::random());
        })
    }

    /// Fails if the cluster has seen a start of this member that the directory has not.
    pub(crate) fn check_start(&self, registered: pb::Start) -> Result<()> {
        let identity = self.identity.lock().clone();
        let last = pb::Start { count: identity.start_count, token: identity.start_token };
        let next = pb::Start { count: last.count + 1, token: identity.next_token };
        // A replica that is behind may report any earlier link.
        if registered.count < last.count || registered == last || registered == next {
            return Ok(());
        }
        Err(Error::corrupt(format!(
            "data directory {} is an older copy: node {} has run since it was made, so it may \
             lack votes and messages that the node confirmed; empty it, and it will be refilled",
            self.path.display(),
            self.member().node
        )))
    }

    fn update(&self, change: impl FnOnce(&mut Identity)) -> Result<()> {
        let _saving = self.saving.lock();
        let mut identity = self.identity.lock().clone();
        change(&mut identity);
        let save = || {
            let draft = self.path.join(IDENTITY_DRAFT);
            let mut file = File::create(&draft)?;
            file.write_all(encode(&identity)?.as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, self.path.join(IDENTITY))?;
            File::open(&self.path)?.sync_all()
        };
        let saved = Ballast::of(&self.path).until_it_fits(save);
        saved.map_err(|error| io_error(error).context("cannot save the node's identity"))?;
        *self.identity.lock() = identity;
        Ok(())
    }
}

pub(crate) fn new_cluster_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

fn lock(path: &Path) -> Result<File> {
    let lock = File::create(path.join(LOCK)).map_err(io_error)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::internal("it is locked by another geminga process"),
        TryLockError::Error(error) => io_error(error),
    })?;
    Ok(lock)
}

/// One line of JSON, then its CRC32C.
pub(super) fn encode(identity: &Identity) -> io::Result<String> {
    let json = serde_json::to_string(identity)?;
    Ok(format!("{json}\n{:08x}\n", crc32c::crc32c(json.as_bytes())))
}

pub(super) fn decode(stored: &[u8]) -> Result<Identity> {
    #[derive(Deserialize)]
    struct Format {
        format: u32,
    }

    let damaged = || Error::corrupt(format!("its {IDENTITY} file is damaged"));
    let text = str::from_utf8(stored).map_err(|_| damaged())?;
    let (json, checksum) = text.split_once('\n').ok_or_else(damaged)?;
    let Format { format } = serde_json::from_str(json).map_err(|_| damaged())?;
    check_version("directory", format, FeatureLevel::NEWEST.into())?;
    if u32::from_str_radix(checksum.trim_end(), 16) != Ok(crc32c::crc32c(json.as_bytes())) {
        return Err(damaged());
    }
    serde_json::from_str(json).map_err(|_| damaged())
}

fn refuse_foreign_files(path: &Path) -> Result<()> {
    if path.join(IDENTITY).exists() {
        return Ok(());
    }
    for file in fs::read_dir(path).map_err(io_error)? {
        let name = file.map_err(io_error)?.file_name();
        if ![LOCK, IDENTITY_DRAFT, KEPT_BY_FILESYSTEMS].iter().any(|&ours| name == ours) {
            return Err(Error::invalid(format!(
                "it holds {name:?} but no {IDENTITY} file, so it is not Geminga's; \
                 use an empty directory"
            )));
        }
    }
    Ok(())
}

/// Creates a directory and its parents so that they survive a power loss.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|dir| !dir.exists()).count();
    fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn io_error(error: io::Error) -> Error {
    Error::internal(error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(path: &Path, node: NodeId) -> String {
        DataDir::open(path, node).unwrap_err().to_string()
    }

    #[test]
    fn identity_outlives_the_process_but_not_the_directory() {
        let temp = tempfile::tempdir().unwrap();
        let path = temp.path().join("a/b");
        let first = DataDir::open(&path, 2).unwrap().member();
        let reopened = DataDir::open(&path, 2).unwrap();
        assert_eq!((reopened.member(), reopened.boots()), (first, 2));
        drop(reopened);
        fs::remove_dir_all(&path).unwrap();
        assert_ne!(DataDir::open(&path, 2).unwrap().member(), first);
    }

    #[test]
    fn unusable_directories_are_refused_with_the_cause() {
        let temp = tempfile::tempdir().unwrap();
        let path = temp.path();
        let dir = DataDir::open(path, 1).unwrap();
        assert!(refusal(path, 1).contains("locked by another"));
        dir.adopt_cluster("c".into()).unwrap();
        assert!(dir.store("bookie").unwrap_err().to_string().contains("missing or empty"));
        drop(dir);
        assert!(refusal(path, 2).contains("belongs to node 1"));

        let stored = fs::read_to_string(path.join(IDENTITY)).unwrap();
        fs::write(path.join(IDENTITY), stored.replace("\"boots\":1", "\"boots\":0")).unwrap();
        assert!(refusal(path, 1).contains("damaged"));
        fs::write(path.join(IDENTITY), stored.replace("\"format\":1", "\"format\":9")).unwrap();
        assert!(refusal(path, 1).contains("format version 9"));
        fs::rename(path.join(IDENTITY), path.join("photo.jpg")).unwrap();
        assert!(refusal(path, 1).contains("not Geminga's"));
    }

    #[test]
    fn an_older_copy_falls_off_the_chain_of_starts() {
        let (live, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let dir = DataDir::open(live.path(), 1).unwrap();
        fs::copy(live.path().join(IDENTITY), copy.path().join(IDENTITY)).unwrap();
        let first = dir.next_start();
        assert_eq!(dir.check_start(first), Ok(()), "a crash before confirming is harmless");
        dir.confirm_start().unwrap();
        assert_eq!(dir.check_start(first), Ok(()));

        let second = dir.next_start();
        let restored = DataDir::open(copy.path(), 1).unwrap();
        assert!(restored.check_start(second).unwrap_err().to_string().contains("older copy"));
    }
}
