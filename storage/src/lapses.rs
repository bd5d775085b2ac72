//! Counts the times that a bookie was found unfit.
//!
//! A log that finds a member unfit waits to be told of a change, by a watcher that looks once a second. If
//! the bookie failed and recovered between two looks, only this count shows it.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub struct Lapses(AtomicU64);

impl Lapses {
    /// Returns `is_fit`.
    pub fn note(&self, is_fit: bool) -> bool {
        if !is_fit {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
        is_fit
    }

    /// What the watcher compares. It stays the same while the bookie is unfit, or every look would wake
    /// every log.
    pub fn mark(&self, is_fit: bool) -> Option<u64> {
        is_fit.then(|| self.0.load(Ordering::Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lapse_between_two_looks_shows_but_a_lasting_one_shows_once() {
        let lapses = Lapses::default();
        let before = lapses.mark(true);
        assert!(lapses.note(true));
        assert_eq!(lapses.mark(true), before);
        assert!(!lapses.note(false));
        assert_ne!(lapses.mark(true), before);

        let while_unfit = lapses.mark(false);
        lapses.note(false);
        assert_eq!(lapses.mark(false), while_unfit);
    }
}
