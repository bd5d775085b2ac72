//! The Raft leader moves closed ledgers onto the roster's active members and into their zones, and retires
//! a departing member once no ledger names it. Open ledgers are closed by their owners, or by the next.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use geminga_proto::Result;
use geminga_raft::{MemberId, Metadata, Roster, Txn};
use tokio::time::{Instant, sleep};

use super::walk::Walk;
use super::{Note, ROUND_PAUSE, last_lack_of_a_zone, notes, scrub};
use crate::peers::Peers;
use crate::placement::complete;
use crate::{Ledger, Storage, garbage};

/// A pass is followed by a pause this many times as long as its walk, if that is more than the
/// usual one. Waits for Raft do not count: they cost nothing, and a move takes several passes.
const REST_FACTOR: u32 = 4;
const KEYS_PER_PURGE: usize = 1000;

pub async fn follow_roster(storage: &Storage) {
    let metadata = storage.metadata();
    let mut settled = None;
    loop {
        let mut walked = Duration::ZERO;
        if metadata.is_leader()
            && settled != Some((metadata.roster().version, last_lack_of_a_zone(metadata)))
        {
            metadata.catch_up().await;
            let (peers, last_lack) = (storage.peers(), last_lack_of_a_zone(metadata));
            match pass(storage, &peers, &mut walked).await {
                Ok(true) => settled = Some((peers.roster.version, last_lack)),
                Ok(false) => {}
                Err(error) => tracing::error!(%error, "cannot plan repairs"),
            }
        }
        sleep((walked * REST_FACTOR).clamp(ROUND_PAUSE / 2, 30 * ROUND_PAUSE)).await;
    }
}

/// Returns whether nothing is left to do for this roster.
async fn pass(storage: &Storage, peers: &Peers, walked: &mut Duration) -> Result<bool> {
    let (metadata, roster) = (storage.metadata(), &*peers.roster);
    let (mut is_settled, mut still_named) = (true, BTreeSet::new());
    let (mut walk, mut resumed) = (Walk::new(storage, "planner", ""), Instant::now());
    let mut has_read_all = true;
    while let Some(page) = walk.next_page().await {
        has_read_all &= page.unreadable.is_empty();
        let mut commits = Vec::new();
        let is_amiss = |it: &Ledger| !it.is_well_placed(roster) || it.lacks_a_zone(roster);
        for (key, ledger) in page.ledgers.into_iter().filter(|(_, ledger)| is_amiss(ledger)) {
            is_settled = false;
            still_named.extend(ledger.ensemble.iter().copied());
            commits
                .extend(next_move(metadata, peers, &key, ledger).map(|txn| metadata.commit(txn)));
        }
        *walked += resumed.elapsed();
        // A conflict is seen to by the next pass.
        try_join_all(commits).await?;
        resumed = Instant::now();
    }
    // A node's oldest seat first, or a former self would become its newest.
    let is_oldest = |member: MemberId| {
        roster
            .seats
            .iter()
            .find(|it| it.member.node == member.node)
            .is_some_and(|it| it.member == member)
    };
    let mut departing =
        roster.seats.iter().filter(|seat| seat.is_departing()).map(|seat| seat.member);
    if let Some(member) =
        departing.find(|&it| is_oldest(it) && !still_named.contains(&it) && !metadata.is_voter(it))
        // A record that was skipped may name it.
        && has_read_all
    {
        retire(metadata, roster, member).await?;
    }
    Ok(is_settled && !roster.seats.iter().any(|seat| seat.is_departing()))
}

/// New members are added first. Departing ones are dropped only once those have their copies.
///
/// A member that stays is never dropped, even from a zone that has two: it would delete its copy,
/// and could not be given the ledger again if another were lost.
fn next_move(metadata: &Metadata, peers: &Peers, key: &str, mut ledger: Ledger) -> Option<Txn> {
    ledger.length()?;
    let roster = &*peers.roster;
    let (staying, departing): (Vec<_>, Vec<_>) =
        ledger.ensemble.iter().partition(|&&it| roster.is_active(it));
    let mut txn = Txn::new().if_roster(roster).if_version(key, ledger.version);
    let id = ledger.id;
    let is_unsure = |&member: &MemberId| {
        Note::is_pending(metadata, member, id)
            || roster.seat(member).is_some_and(|seat| seat.has_yet_to_list(id))
    };
    let mut candidates = peers.ranked(ledger.id as usize);
    // A node's new incarnation takes its own ledgers back.
    candidates.sort_by_key(|it| !departing.iter().any(|old: &MemberId| old.node == it.node));
    let added =
        complete(roster, &staying, &candidates, |it| peers.is_up(it)).split_off(staying.len());
    if !added.is_empty() {
        for member in added {
            // To be verified, since it may have kept a former self's journal.
            txn = Note::verify(member, ledger.id).put(txn, key);
            ledger.ensemble.push(member);
        }
    } else if departing.is_empty() || staying.iter().any(is_unsure) {
        return None;
    } else if let ([last], false) = (&staying[..], ledger.is_last_copy_checked) {
        txn = Note::verify(*last, ledger.id).put(txn, key);
        ledger.is_last_copy_checked = true;
    } else {
        (ledger.ensemble, ledger.is_last_copy_checked) = (staying, false);
    }
    Some(txn.put(key, ledger.encode()))
}

async fn retire(metadata: &Metadata, roster: &Roster, member: MemberId) -> Result<()> {
    let mut next = roster.clone();
    next.seats.retain(|seat| seat.member != member);
    let mut prefixes = vec![notes::prefix(member)];
    if next.node(member.node).is_none() {
        prefixes.extend([garbage::prefix(member.node), scrub::key(member.node)]);
    }
    for prefix in prefixes {
        while let keys = metadata.list_page(&prefix, "", KEYS_PER_PURGE)
            && !keys.is_empty()
        {
            let purge =
                keys.iter().fold(Txn::new().if_roster(roster), |txn, (key, _)| txn.delete(&**key));
            if metadata.commit(purge).await?.is_err() {
                return Ok(());
            }
        }
    }
    if metadata.commit(Txn::new().replace_roster(next)).await?.is_ok() {
        tracing::info!(%member, "retired a member: its ledgers have moved");
    }
    Ok(())
}
