//! The leader's record of which sessions are still heard from. It lives in memory only.

use std::collections::HashMap;

use crate::{NodeId, SessionId};

/// The least that a new session is given for its first heartbeat. Its node sends none until its own
/// replica has applied the opening, and that may lag.
const OPENING_TICKS: u32 = 12;

/// Counts silence in ticks rather than in time, so that a leader which was itself paused does
/// not blame the others.
#[derive(Default)]
pub struct Liveness {
    silences: HashMap<SessionId, Silence>,
    /// The leader that this node has followed, and for how many ticks that has been silent.
    followed: Option<(NodeId, u32)>,
    /// Whether this node led at the last tick. If so, a session that was not there then is new.
    was_leading: bool,
}

#[derive(Clone, Copy, Default)]
struct Silence {
    ticks: u32,
    is_opening: bool,
}

impl Liveness {
    pub fn heard(&mut self, session: SessionId) {
        self.silences.insert(session, Silence::default());
    }

    pub fn heard_leader(&mut self, leader: NodeId) {
        self.followed = Some((leader, 0));
    }

    /// A tick in which this node does not lead, and so could have heard nobody but a leader. Every
    /// other session has its full time again.
    pub fn tick_as_follower(&mut self) {
        self.silences.clear();
        self.was_leading = false;
        if let Some((_, ticks)) = &mut self.followed {
            *ticks = ticks.saturating_add(1);
        }
    }

    /// Returns the sessions that have now been silent for more than `limit` ticks. The silence that
    /// cost the last leader its place counts, but leaves it one tick in which to speak.
    pub fn tick(&mut self, open: impl Iterator<Item = SessionId>, limit: u32) -> Vec<SessionId> {
        let followed = self.followed.take();
        let is_opening = std::mem::replace(&mut self.was_leading, true);
        let grown = |session: SessionId| {
            let as_leader = followed.filter(|&(leader, _)| leader == session.node);
            let ticks = as_leader.map_or(0, |(_, ticks)| ticks.min(limit.saturating_sub(1)));
            let before = self.silences.get(&session).copied();
            let before = before.unwrap_or(Silence { ticks, is_opening });
            (session, Silence { ticks: before.ticks.saturating_add(1), ..before })
        };
        self.silences = open.map(grown).collect();
        let is_over =
            |it: &Silence| it.ticks > limit && (!it.is_opening || it.ticks > OPENING_TICKS);
        self.silences.iter().filter(|(_, it)| is_over(it)).map(|(&session, _)| session).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TALKER: SessionId = SessionId { node: 1, version: 5 };
    const SILENT: SessionId = SessionId { node: 2, version: 6 };

    fn tick(liveness: &mut Liveness) -> Vec<SessionId> {
        liveness.heard(TALKER);
        liveness.heard(SessionId { version: 1, ..SILENT });
        liveness.tick([TALKER, SILENT].into_iter(), 2)
    }

    #[test]
    fn only_a_session_that_stays_silent_expires() {
        let mut liveness = Liveness::default();
        assert_eq!([(); 3].map(|()| tick(&mut liveness)), [vec![], vec![], vec![SILENT]]);
    }

    #[test]
    fn silence_while_following_does_not_count() {
        let mut liveness = Liveness::default();
        for _ in 0..3 {
            assert_eq!([(); 2].map(|()| tick(&mut liveness)), [vec![], vec![]]);
            liveness.tick_as_follower();
        }
    }

    #[test]
    fn a_new_session_has_longer_for_its_first_heartbeat_only() {
        let ticks_to_expire = |is_heard| {
            let mut liveness = Liveness::default();
            liveness.tick([].into_iter(), 2);
            if is_heard {
                liveness.heard(SILENT);
            }
            (1..100).find(|_| !liveness.tick([SILENT].into_iter(), 2).is_empty())
        };
        assert_eq!([false, true].map(ticks_to_expire), [Some(OPENING_TICKS + 1), Some(3)]);
    }

    fn after_following(leader: NodeId, silent_ticks: u32) -> Liveness {
        let mut liveness = Liveness::default();
        liveness.heard_leader(leader);
        (0..silent_ticks).for_each(|_| liveness.tick_as_follower());
        liveness
    }

    #[test]
    fn a_replaced_leaders_silence_counts_but_leaves_it_time_to_speak() {
        let expiries =
            |mut liveness: Liveness| [(); 3].map(|()| liveness.tick([SILENT].into_iter(), 2).len());
        assert_eq!(expiries(after_following(SILENT.node, 0)), [0, 0, 1]);
        assert_eq!(expiries(after_following(SILENT.node, 100)), [0, 1, 1]);
        assert_eq!(expiries(after_following(TALKER.node, 100)), [0, 0, 1]);

        let mut spoken = after_following(SILENT.node, 100);
        spoken.heard(SILENT);
        assert_eq!(expiries(spoken), [0, 0, 1]);
    }
}
