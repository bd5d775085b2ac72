//! How far a chunked message has got.

use std::sync::Arc;

use parking_lot::Mutex;

/// Follows a producer's or a consumer's chunked messages, for a progress bar.
#[derive(Clone, Debug, Default)]
pub struct ChunkProgress(Arc<Mutex<Option<(u64, u64)>>>);

impl ChunkProgress {
    /// Returns the bytes so far, and the bytes in all, of the message whose chunk was last
    /// receipted or received. It is `None` once that message is complete.
    pub fn get(&self) -> Option<(u64, u64)> {
        *self.0.lock()
    }

    pub(crate) fn set(&self, done: u64, total: u64) {
        *self.0.lock() = (done < total).then_some((done, total));
    }
}
