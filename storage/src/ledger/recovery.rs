//! Finds a safe end for a ledger whose writer is gone, or may be.

use std::ops::Range;

use super::Quorums;
use crate::bookie::Reply;

/// One attempt. The driver sends a fence to every member, then asks for the next [`Step`] after
/// each event.
#[derive(Debug)]
pub struct Recovery {
    quorums: Quorums,
    members: Vec<Member>,
    end: Option<u64>,
    copying: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Member {
    Silent,
    /// Durably fenced, and holding this many entries. No other length counts: an unfenced member
    /// could still help the old writer to a quorum.
    Fenced(u64),
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    /// Read from the start of `entries` on one member, restore that to the other, and report.
    Copy {
        from: usize,
        to: usize,
        entries: Range<u64>,
    },
    /// An ack quorum holds this many entries. Close the ledger there, by compare-and-swap.
    Close(u64),
    /// This attempt cannot finish. Begin another: its end may be different, and as safe.
    GiveUp,
}

impl Recovery {
    pub fn new(quorums: Quorums) -> Self {
        Self { quorums, members: vec![Member::Silent; quorums.copies], end: None, copying: false }
    }

    pub fn on_fence_reply(&mut self, member: usize, reply: Reply) {
        self.members[member] = reply.map_or(Member::Failed, Member::Fenced);
    }

    pub fn on_restore_reply(&mut self, member: usize, reply: Reply) {
        self.copying = false;
        self.members[member] = reply.map_or(Member::Failed, Member::Fenced);
    }

    pub fn on_read_failure(&mut self, member: usize) {
        self.copying = false;
        self.members[member] = Member::Failed;
    }

    pub fn next_step(&mut self) -> Step {
        let stuck = match self.members.contains(&Member::Silent) {
            true => Step::Wait,
            false => Step::GiveUp,
        };
        // If every member that held the end has failed, any other fence quorum's is as safe.
        let longest = self.fenced().map(|(_, length)| length).max();
        if self.end.is_none() || self.end > longest {
            self.end = longest.filter(|_| self.fenced().count() >= self.quorums.fence);
        }
        let Some(end) = self.end else { return stuck };
        let (holders, behind): (Vec<_>, Vec<_>) =
            self.fenced().partition(|&(_, length)| length >= end);
        if holders.len() >= self.quorums.ack {
            return Step::Close(end);
        }
        if self.copying {
            return Step::Wait;
        }
        match (holders.first(), behind.iter().max_by_key(|(_, length)| length)) {
            (None, _) | (_, None) => stuck,
            (Some(&(from, _)), Some(&(to, length))) => {
                self.copying = true;
                Step::Copy { from, to, entries: length..end }
            }
        }
    }

    /// Whether the member is known to hold that many entries.
    pub fn holds(&self, member: usize, length: u64) -> bool {
        matches!(self.members[member], Member::Fenced(held) if held >= length)
    }

    /// The members that have not answered, or have failed.
    pub fn missing(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|&member| !matches!(self.members[member], Member::Fenced(_)))
    }

    fn fenced(&self) -> impl Iterator<Item = (usize, u64)> {
        self.members.iter().enumerate().filter_map(|(index, member)| match member {
            Member::Fenced(length) => Some((index, *length)),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bookie::Refusal;

    fn fenced(lengths: [u64; 2]) -> Recovery {
        let mut recovery = Recovery::new(Quorums::new(3, 2));
        recovery.on_fence_reply(0, Ok(lengths[0]));
        assert_eq!(recovery.next_step(), Step::Wait);
        recovery.on_fence_reply(1, Ok(lengths[1]));
        recovery
    }

    #[test]
    fn the_longer_prefix_is_copied_until_a_quorum_holds_it() {
        let mut recovery = fenced([2, 9]);
        assert_eq!(recovery.next_step(), Step::Copy { from: 1, to: 0, entries: 2..9 });
        assert_eq!(recovery.next_step(), Step::Wait);
        recovery.on_restore_reply(0, Ok(6));
        assert_eq!(recovery.next_step(), Step::Copy { from: 1, to: 0, entries: 6..9 });
        recovery.on_restore_reply(0, Ok(9));
        assert_eq!(recovery.next_step(), Step::Close(9));
    }

    #[test]
    fn a_late_answer_does_not_move_the_end() {
        let mut recovery = fenced([2, 9]);
        recovery.next_step();
        recovery.on_fence_reply(2, Ok(12));
        assert_eq!(recovery.next_step(), Step::Close(9));
    }

    #[test]
    fn an_unreadable_source_is_left_out_once_the_others_form_a_quorum() {
        let mut recovery = fenced([2, 9]);
        assert!(matches!(recovery.next_step(), Step::Copy { .. }));
        recovery.on_read_failure(1);
        assert_eq!(recovery.next_step(), Step::Wait);
        assert_eq!(recovery.missing().collect::<Vec<_>>(), [1, 2]);
        recovery.on_fence_reply(2, Ok(2));
        assert_eq!(recovery.next_step(), Step::Close(2));
    }

    #[test]
    fn one_answer_is_never_enough() {
        let mut recovery = Recovery::new(Quorums::new(3, 2));
        recovery.on_fence_reply(0, Ok(0));
        recovery.on_fence_reply(1, Err(Refusal::Unreachable));
        recovery.on_fence_reply(2, Err(Refusal::Unreachable));
        assert_eq!(recovery.next_step(), Step::GiveUp);
    }
}
