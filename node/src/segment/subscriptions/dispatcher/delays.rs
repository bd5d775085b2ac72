//! The entries whose time has not come.

use std::collections::{BTreeMap, BTreeSet};

use super::{Route, count_step};

#[derive(Default)]
pub struct Delays {
    /// When each falls due, and its route.
    by_offset: BTreeMap<u64, (u64, Route)>,
    by_time: BTreeSet<(u64, u64)>,
}

impl Delays {
    pub fn count(&self) -> usize {
        self.by_offset.len()
    }

    pub fn next_due(&self) -> Option<u64> {
        self.by_time.first().map(|&(due, _)| due)
    }

    pub fn insert(&mut self, offset: u64, due: u64, route: Route) {
        self.by_offset.insert(offset, (due, route));
        self.by_time.insert((due, offset));
    }

    pub fn take_due(&mut self, now: u64) -> Option<(u64, Route)> {
        let &(_, offset) = self.by_time.first().filter(|(due, _)| *due <= now)?;
        Some((offset, self.remove(offset)?))
    }

    pub fn remove(&mut self, offset: u64) -> Option<Route> {
        count_step();
        let (due, route) = self.by_offset.remove(&offset)?;
        self.by_time.remove(&(due, offset));
        Some(route)
    }

    pub fn remove_below(&mut self, end: u64) {
        while let Some((&offset, _)) = self.by_offset.range(..end).next() {
            self.remove(offset);
        }
    }
}
