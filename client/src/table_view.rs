//! A topic as a map from each key to its latest value.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::{ErrorKind, Result};
use parking_lot::RwLock;
use tokio_util::task::AbortOnDropHandle;

use crate::{Client, Message, Place};

/// Each key's latest value, kept up to date in the background and held whole in memory. A message
/// with an empty or null payload removes its key; one without a key is ignored.
pub struct TableView {
    values: Arc<RwLock<Result<HashMap<Bytes, Bytes>>>>,
    _follower: AbortOnDropHandle<()>,
}

impl TableView {
    pub(crate) async fn open(client: &Client, topic: &str) -> Result<Self> {
        let mut reader =
            client.reader(topic).start_at(Place::Earliest).read_compacted(true).subscribe().await?;
        let mut values = HashMap::new();
        let mut awaited = reader.last_message_ids().await?;
        while !awaited.is_empty() {
            let received = reader.receive().await?;
            awaited.retain(|last| last.segment != received.id.segment || *last > received.id);
            apply(&mut values, received.message);
        }

        let values = Arc::new(RwLock::new(Ok(values)));
        let shared = values.clone();
        let follower = tokio::spawn(async move {
            let error = loop {
                match reader.receive().await {
                    Ok(received) => {
                        _ = shared.write().as_mut().map(|values| apply(values, received.message))
                    }
                    // The view is complete.
                    Err(error) if error.kind() == ErrorKind::Terminated => return,
                    Err(error) => break error,
                }
            };
            *shared.write() = Err(error);
        });
        Ok(Self { values, _follower: AbortOnDropHandle::new(follower) })
    }

    /// Returns the key's latest value, if it has one. It fails once the view can no longer follow
    /// its topic, as when that is deleted.
    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.values.read().as_ref().map_err(Clone::clone)?.get(key).cloned())
    }

    /// Returns a copy of every key and its value. It fails whenever [`Self::get`] would.
    pub fn snapshot(&self) -> Result<HashMap<Bytes, Bytes>> {
        self.values.read().clone()
    }
}

fn apply(values: &mut HashMap<Bytes, Bytes>, message: Message) {
    match message.key {
        Some(key) if message.payload.is_empty() => _ = values.remove(&key),
        // Copied, or the value would keep its whole batch in memory.
        Some(key) => _ = values.insert(key, Bytes::copy_from_slice(&message.payload)),
        None => {}
    }
}
