//! Counts the ledgers that have fewer live, complete copies than they should.

use std::collections::{BTreeSet, HashMap};

use geminga_proto::Result;
use geminga_raft::{MemberId, Metadata, Roster, SessionId};
use parking_lot::Mutex;

use super::walk::Walk;
use super::{Note, notes};
use crate::placement::{wanted_copies, wanted_zones, zones_of};
use crate::{Ledger, LedgerId, Storage};

const NOTES_PER_PAGE: usize = 1000;

#[derive(Default)]
pub struct Census {
    /// The open ledgers written here that have left a member behind, with their keys.
    shortfalls: Mutex<HashMap<LedgerId, (String, MemberId)>>,
    /// As they were when every ledger was last seen in its place. While they stay the same,
    /// counting notes is enough. The lock also allows one walk at a time.
    settled: tokio::sync::Mutex<Option<Circumstances>>,
}

/// What can leave a ledger short of copies without a note that says so.
#[derive(PartialEq)]
struct Circumstances {
    roster_version: u64,
    last_lack_of_a_zone: u64,
    sessions: Vec<SessionId>,
}

impl Census {
    pub fn add_shortfall(&self, ledger: LedgerId, key: String, member: MemberId) {
        self.shortfalls.lock().insert(ledger, (key, member));
    }

    /// Once a ledger is closed, notes say which members are short.
    pub fn forget_closed(&self, metadata: &Metadata) {
        self.shortfalls.lock().retain(|&id, (key, _)| {
            metadata
                .get(key)
                .is_some_and(|record| (record.stat.created, record.stat.version) == (id, id))
        });
    }
}

impl Storage {
    /// The under-replicated ledgers that only this node knows of: open ones, whose member is live
    /// but has been left behind.
    pub fn under_replicated_here(&self) -> u64 {
        let live: Vec<_> =
            self.metadata().roster().active().filter(|&it| self.metadata().is_live(it)).collect();
        self.census().forget_closed(self.metadata());
        self.census().shortfalls.lock().values().filter(|(_, member)| live.contains(member)).count()
            as u64
    }

    /// Those that the metadata shows, over the whole cluster.
    pub async fn under_replicated_on_record(&self) -> Result<u64> {
        let metadata = self.metadata();
        let mut settled = self.census().settled.lock().await;
        let roster = metadata.roster();
        let sessions = metadata.live_sessions().into_iter().map(|(session, _)| session).collect();
        let circumstances = Some(Circumstances {
            roster_version: roster.version,
            last_lack_of_a_zone: super::last_lack_of_a_zone(metadata),
            sessions,
        });
        if *settled == circumstances {
            return Ok(count_noted(metadata, &roster).await);
        }
        let live: Vec<_> = roster.active().filter(|&it| metadata.is_live(it)).collect();
        let (mut count, mut is_settled) = (0, live.len() == roster.seats.len());
        let (mut walk, zones) = (Walk::new(self, "census", ""), wanted_zones(&roster));
        while let Some(page) = walk.next_page().await {
            // A count of 0 says that a node may be taken down, which nobody can know of these.
            count += page.unreadable.len() as u64;
            is_settled &= page.unreadable.is_empty();
            for (_, ledger) in page.ledgers {
                let is_sound = |member: &&MemberId| {
                    let seat = roster.seat(**member).filter(|_| live.contains(member));
                    seat.is_some_and(|seat| !seat.has_yet_to_list(ledger.id))
                };
                let sound: Vec<_> = ledger.ensemble.iter().filter(is_sound).collect();
                let is_short = sound.len() < wanted_copies(&roster)
                    || zones_of(&roster, sound.iter().map(|it| **it)) < zones
                    || is_abandoned(metadata, &ledger);
                is_settled &= !is_short;
                count += u64::from(
                    is_short || sound.iter().any(|&&it| Note::is_pending(metadata, it, ledger.id)),
                );
            }
        }
        *settled = circumstances.filter(|_| is_settled);
        Ok(count)
    }
}

/// Until it is recovered, nobody knows what its members hold.
fn is_abandoned(metadata: &Metadata, ledger: &Ledger) -> bool {
    let writer = metadata.session_of(ledger.writer);
    ledger.length().is_none()
        && ledger.ensemble.len() > 1
        && writer.is_none_or(|it| it.version > ledger.id)
}

async fn count_noted(metadata: &Metadata, roster: &Roster) -> u64 {
    let mut ledgers = BTreeSet::new();
    for prefix in roster.active().map(notes::prefix).collect::<Vec<_>>() {
        for page in metadata.pages(&prefix, NOTES_PER_PAGE) {
            ledgers.extend(page.iter().filter_map(|(key, _)| Some(notes::parse(key)?.0)));
            tokio::task::yield_now().await;
        }
    }
    ledgers.len() as u64
}
