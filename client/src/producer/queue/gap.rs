//! Sequence ids of the application's own that have failed. Later ones fail too until it goes back to
//! resend, or the broker's mark would pass messages that were never stored.

#[derive(Clone, Copy)]
pub struct Gap {
    first: u64,
    pub last: u64,
    /// The latest failed message's place among all of the producer's.
    order: u64,
}

pub enum Verdict {
    /// It is from before the failure, and leaves the mark below it.
    Precedes,
    Resends,
    Fails,
}

impl Gap {
    pub fn of(id: u64, order: u64) -> Self {
        Self { first: id, last: id, order }
    }

    pub fn union(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).reduce(|one, other| Self {
            first: one.first.min(other.first),
            last: one.last.max(other.last),
            order: one.order.max(other.order),
        })
    }

    /// After a merge, the other segment's messages may be older than the failure, and so no resends.
    pub fn judge(self, id: u64, order: u64) -> Verdict {
        match order < self.order {
            true if id < self.first => Verdict::Precedes,
            false if id <= self.last => Verdict::Resends,
            _ => Verdict::Fails,
        }
    }
}
