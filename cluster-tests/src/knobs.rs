//! The file through which a test turns the shim's faults on and off in a running node.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

// Linking the shim would replace this process's own calls, so only its source is shared.
#[path = "../disk-shim/src/knob.rs"]
mod knob;

use knob::KNOB_COUNT;
pub use knob::{Knob, PEER_PORT, REROUTED_PORT};

/// A node's knobs. They keep their values when it restarts.
pub struct Knobs(File);

impl Knobs {
    pub(crate) fn open(path: &Path) -> Self {
        let file = File::options().write(true).create(true).truncate(false).open(path).unwrap();
        file.set_len((KNOB_COUNT * size_of::<i64>()) as u64).unwrap();
        Self(file)
    }

    pub fn set(&self, knob: Knob, value: i64) {
        self.0.write_all_at(&value.to_ne_bytes(), knob as u64 * size_of::<i64>() as u64).unwrap();
    }

    pub fn reset(&self) {
        self.0.write_all_at(&[0; KNOB_COUNT * size_of::<i64>()], 0).unwrap();
    }
}
