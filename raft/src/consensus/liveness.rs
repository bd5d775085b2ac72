//! The leader's record of which sessions are still heard from. It lives in memory only.

use std::collections::HashMap;

use crate::SessionId;

/// Counts silence in ticks rather than in time, so that a leader which was itself paused does
/// not blame the others.
#[derive(Default)]
pub struct Liveness {
    silent_ticks: HashMap<SessionId, u32>,
}

impl Liveness {
    pub fn heard(&mut self, session: SessionId) {
        self.silent_ticks.remove(&session);
    }

    /// Gives every session its full time again, for when this node could not have heard them.
    pub fn reset(&mut self) {
        self.silent_ticks.clear();
    }

    /// Returns the sessions that have now been silent for more than `limit` ticks.
    pub fn tick(&mut self, open: impl Iterator<Item = SessionId>, limit: u32) -> Vec<SessionId> {
        let silence = |session| self.silent_ticks.get(&session).map_or(1, |ticks| ticks + 1);
        self.silent_ticks = open.map(|session| (session, silence(session))).collect();
        (self.silent_ticks.extract_if(|_, ticks| *ticks > limit))
            .map(|(session, _)| session)
            .collect()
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
    fn silence_before_a_reset_does_not_count() {
        let mut liveness = Liveness::default();
        for _ in 0..3 {
            assert_eq!([(); 2].map(|()| tick(&mut liveness)), [vec![], vec![]]);
            liveness.reset();
        }
    }
}
