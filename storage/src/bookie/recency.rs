//! In which order ledgers were last written to here. It is only a hint, since ledgers share slots.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::LedgerId;

/// A prime, as ids can come at even steps.
const SLOTS: u64 = 65_521;

pub struct Recency {
    adds: AtomicU64,
    /// What that count was at a ledger's last add.
    slots: Box<[AtomicU64]>,
}

impl Default for Recency {
    fn default() -> Self {
        Self { adds: AtomicU64::new(1), slots: (0..SLOTS).map(|_| AtomicU64::new(0)).collect() }
    }
}

impl Recency {
    pub fn note_add(&self, ledger: LedgerId) {
        self.slot(ledger).store(self.adds.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }

    /// Higher for a later add, and 0 for none.
    pub fn of(&self, ledger: LedgerId) -> u64 {
        self.slot(ledger).load(Ordering::Relaxed)
    }

    fn slot(&self, ledger: LedgerId) -> &AtomicU64 {
        &self.slots[(ledger % SLOTS) as usize]
    }
}
