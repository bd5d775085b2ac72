//! Giving up a segment that has been placed on another node.

use std::collections::HashSet;
use std::time::Duration;

use geminga_proto::{Error, Result};
use parking_lot::Mutex;

use super::{Runtime, SegmentHandle};
use crate::model::SegmentKey;

/// Time for every replica to learn of the close. Until then, look-ups may still lead here.
const TURNING_AWAY_TIME: Duration = Duration::from_secs(1);

/// The segments that this node does not load again just now.
#[derive(Default)]
pub struct Moving(Mutex<HashSet<SegmentKey>>);

/// Takes its segment out of [`Moving`] when dropped.
struct TurningAway<'a> {
    moving: &'a Moving,
    key: SegmentKey,
}

impl Moving {
    pub fn refuse(&self, key: &SegmentKey) -> Result<()> {
        match self.0.lock().contains(key) {
            true => Err(Error::unavailable(format!("{} is moving to another node", key.name()))),
            false => Ok(()),
        }
    }
}

impl Drop for TurningAway<'_> {
    fn drop(&mut self) {
        self.moving.0.lock().remove(&self.key);
    }
}

impl Runtime {
    pub async fn hand_on(&self, segment: SegmentHandle) -> Result<()> {
        let turning_away =
            TurningAway { moving: &self.moving, key: SegmentKey::clone(&segment.key) };
        self.moving.0.lock().insert(turning_away.key.clone());
        segment.unload().await?;
        drop(segment);
        tokio::time::sleep(TURNING_AWAY_TIME).await;
        Ok(())
    }
}
