//! Requests to the object store, each with a deadline, and with errors that name the object.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use geminga_proto::{Error, ErrorKind, Result};
use geminga_raft::Metadata;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutMode, PutPayload};
use tokio::time::timeout;

use super::{ObjectId, records};

/// Enough for a part at 1 Mbit/s.
pub const LONGEST_REQUEST: Duration = Duration::from_secs(60);
const LONGEST_QUESTION: Duration = Duration::from_secs(10);
/// A GET's deadline is later by a second for this much.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;
pub const DATA: &str = "data";

/// A store that has been opened, and a place in it.
#[derive(Clone)]
pub struct ObjectStore {
    store: Arc<dyn object_store::ObjectStore>,
    prefix: Path,
    #[cfg(any(feature = "simulation", test))]
    pub(super) faults: super::simulated::Faults,
}

impl ObjectStore {
    pub(super) fn new(store: Arc<dyn object_store::ObjectStore>, prefix: Path) -> Self {
        Self {
            store,
            prefix,
            #[cfg(any(feature = "simulation", test))]
            faults: Default::default(),
        }
    }
}

/// Works below one cluster's folder.
pub struct Client {
    root: ObjectStore,
    folder: Path,
    /// Says which objects are in another cluster's folder.
    pub metadata: OnceLock<Metadata>,
}

#[derive(Clone, Copy)]
enum Operation {
    Get(u64),
    Put(usize),
    Head,
    List,
    Delete,
}

impl Operation {
    fn name(self) -> &'static str {
        match self {
            Self::Get(_) => "get",
            Self::Put(_) => "put",
            Self::Head => "head",
            Self::List => "list",
            Self::Delete => "delete",
        }
    }

    fn deadline(self) -> Duration {
        match self {
            Self::Get(size) => {
                LONGEST_QUESTION + Duration::from_secs(size / SLOWEST_BYTES_PER_SECOND)
            }
            Self::Head | Self::List => LONGEST_QUESTION,
            Self::Put(_) | Self::Delete => LONGEST_REQUEST,
        }
    }

    fn bytes(self) -> u64 {
        match self {
            Self::Get(size) => size,
            Self::Put(size) => size as u64,
            Self::Head | Self::List | Self::Delete => 0,
        }
    }
}

impl Client {
    pub fn new(root: ObjectStore, cluster: &str) -> Self {
        Self { folder: root.prefix.clone().join(cluster), root, metadata: OnceLock::new() }
    }

    pub fn store(&self) -> ObjectStore {
        self.root.clone()
    }

    pub fn of_cluster(&self, cluster: &str) -> Self {
        Self::new(self.store(), cluster)
    }

    pub fn path(&self, folder: &str, name: &str) -> Path {
        self.folder.clone().join(folder).join(name)
    }

    /// Where to read it.
    pub fn path_of(&self, object: ObjectId) -> Path {
        let record = self.metadata.get().and_then(|it| records::read(it, object).ok()?);
        match record.filter(|(it, _)| !it.origin.is_empty()) {
            Some((record, _)) => self.of_cluster(&record.origin).path_of(object),
            None => self.path(DATA, &object.to_string()),
        }
    }

    /// The names of the store's folders.
    pub async fn clusters(&self) -> Result<Vec<String>> {
        let ObjectStore { store, prefix, .. } = &self.root;
        let found =
            self.call(Operation::List, prefix, store.list_with_delimiter(Some(prefix))).await?;
        Ok(found.common_prefixes.iter().filter_map(|it| it.filename().map(str::to_owned)).collect())
    }

    /// Exactly that range. A missing or short object is `Corrupt`.
    pub async fn get_range(&self, object: ObjectId, range: Range<u64>) -> Result<Bytes> {
        let (path, size) = (self.path_of(object), range.end - range.start);
        let got =
            self.call(Operation::Get(size), &path, self.root.store.get_range(&path, range.clone()));
        let is_short = match got.await {
            Ok(bytes) if bytes.len() as u64 == size => return Ok(bytes),
            Ok(_) => true,
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            // Stores refuse a range past the end, each in its own way.
            Err(error) => match self.size(object).await {
                Ok(size) if size < range.end => true,
                _ => return Err(error),
            },
        };
        let fault = if is_short { "has been cut short" } else { "is missing" };
        Err(Error::corrupt(format!("object {path} {fault}")))
    }

    pub async fn size(&self, object: ObjectId) -> Result<u64> {
        let path = self.path_of(object);
        Ok(self.call(Operation::Head, &path, self.root.store.head(&path)).await?.size)
    }

    /// Up to `most` bytes of its start.
    pub async fn get_small(&self, path: &Path, most: u64) -> Result<Bytes> {
        self.call(Operation::Get(0), path, self.root.store.get_range(path, 0..most)).await
    }

    /// Fails as `AlreadyExists`, perhaps because of its own first try, if `mode` forbids that.
    pub async fn put(&self, path: &Path, payload: PutPayload, mode: PutMode) -> Result<()> {
        let operation = Operation::Put(payload.content_length());
        self.call(operation, path, self.root.store.put_opts(path, payload, mode.into()))
            .await
            .map(drop)
    }

    pub async fn begin_parts(&self, path: &Path) -> Result<Box<dyn MultipartUpload>> {
        self.call(Operation::Put(0), path, self.root.store.put_multipart(path)).await
    }

    /// Awaits a step of an upload in parts, which sends that much.
    pub async fn send<T>(
        &self,
        path: &Path,
        size: usize,
        step: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        self.call(Operation::Put(size), path, step).await
    }

    /// The names in a folder, a page at a time and in no order.
    pub fn list(&self, folder: &str, page: usize) -> impl Stream<Item = Result<Vec<String>>> {
        let path = self.folder.clone().join(folder);
        let next_page = move |(path, mut all): (Path, BoxStream<'static, _>)| async move {
            let found = (&mut all).take(page).try_collect::<Vec<object_store::ObjectMeta>>();
            let found = self.call(Operation::List, &path, found).await?;
            let names = found.iter().filter_map(|it| it.location.filename().map(str::to_owned));
            Ok((!found.is_empty()).then(|| (names.collect(), (path, all))))
        };
        let all = self.root.store.list(Some(&path)).fuse().boxed();
        futures::stream::try_unfold((path, all), next_page)
    }

    /// One that is not there counts as deleted.
    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let Some(first) = paths.first().cloned() else { return Ok(()) };
        let outcomes = self.root.store.delete_stream(futures::stream::iter(paths).map(Ok).boxed());
        let outcomes = outcomes.map(|outcome| match outcome {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            outcome => outcome.map(drop),
        });
        self.call(Operation::Delete, &first, outcomes.try_collect()).await
    }

    async fn call<T>(
        &self,
        operation: Operation,
        path: &Path,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        #[cfg(any(feature = "simulation", test))]
        let request = self.root.faults.disturb(operation.name(), path, operation.bytes(), request);
        let (name, deadline) = (operation.name(), operation.deadline());
        metrics::counter!("geminga_object_store_requests_total", "operation" => name).increment(1);
        let (kind, cause) = match timeout(deadline, request).await {
            Ok(Ok(answer)) => {
                metrics::counter!("geminga_object_store_bytes_total", "operation" => name)
                    .increment(operation.bytes());
                return Ok(answer);
            }
            Ok(Err(error)) => (kind_of(&error), error.to_string()),
            Err(_) => (ErrorKind::Unavailable, format!("no answer within {deadline:?}")),
        };
        if kind != ErrorKind::AlreadyExists {
            metrics::counter!("geminga_object_store_errors_total", "operation" => name)
                .increment(1);
        }
        Err(Error::new(kind, format!("cannot {name} {path} in the object store: {cause:.500}")))
    }
}

fn kind_of(error: &object_store::Error) -> ErrorKind {
    match error {
        object_store::Error::NotFound { .. } => ErrorKind::NotFound,
        object_store::Error::AlreadyExists { .. } => ErrorKind::AlreadyExists,
        // Wrong keys too: they are not the fault of the client that is waiting.
        _ => ErrorKind::Unavailable,
    }
}
