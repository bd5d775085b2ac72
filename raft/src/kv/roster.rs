//! Who belongs to the cluster. It is one key, so a transaction can rest on all of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use tokio::sync::watch;

pub use crate::pb::roster::seat::Standing;
use crate::{FeatureLevel, MemberId, Metadata, NodeId, Record, Txn, pb};

pub(crate) const KEY: &str = "/roster";

impl Versioned for pb::Roster {
    const NAME: &'static str = "roster";
    const VERSION: u8 = FeatureLevel::NEWEST.number();
}

/// One member. A node that was emptied has two seats until its former self's ledgers have moved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    pub member: MemberId,
    /// Of its peer port.
    pub address: String,
    pub standing: Standing,
    /// Its disk has been damaged, so it cannot vouch for ledgers with ids up to this.
    pub doubts_up_to: u64,
    /// It has yet to list those ledgers for repair.
    pub is_damaged: bool,
    /// Empty if it has none.
    pub zone: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    /// Zero until the cluster has one.
    pub version: u64,
    /// Oldest first.
    pub seats: Vec<Seat>,
    pub(crate) reserved: BTreeMap<String, NodeId>,
    pub(crate) level: FeatureLevel,
}

impl Seat {
    pub fn new(member: MemberId, address: String, standing: Standing) -> Self {
        Self { member, address, standing, doubts_up_to: 0, is_damaged: false, zone: String::new() }
    }

    /// Whether it takes topics and ledgers.
    pub fn is_active(&self) -> bool {
        self.standing == Standing::Active
    }

    /// Whether its copy of the ledger may be damaged, with nothing yet on record to say so.
    pub fn has_yet_to_list(&self, ledger: u64) -> bool {
        self.is_damaged && ledger <= self.doubts_up_to
    }

    /// Whether it is to be retired once nothing rests on it.
    pub fn is_departing(&self) -> bool {
        matches!(self.standing, Standing::Leaving | Standing::Lost)
    }
}

impl Roster {
    pub fn seat(&self, member: MemberId) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.member == member)
    }

    pub fn seat_mut(&mut self, member: MemberId) -> Option<&mut Seat> {
        self.seats.iter_mut().find(|seat| seat.member == member)
    }

    /// The node's newest seat.
    pub fn node(&self, node: NodeId) -> Option<&Seat> {
        self.seats.iter().rfind(|seat| seat.member.node == node)
    }

    /// Whether the member has a seat, and no later self has taken its node's id.
    pub fn is_current(&self, member: MemberId) -> bool {
        self.node(member.node).is_some_and(|seat| seat.member == member)
    }

    /// Each node's newest seat.
    pub fn current(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| self.is_current(seat.member))
    }

    pub fn active(&self) -> impl Iterator<Item = MemberId> {
        self.seats.iter().filter(|seat| seat.is_active()).map(|seat| seat.member)
    }

    pub fn is_active(&self, member: MemberId) -> bool {
        self.seat(member).is_some_and(Seat::is_active)
    }

    pub fn zone(&self, member: MemberId) -> Option<&str> {
        self.seat(member).map(|seat| &*seat.zone).filter(|zone| !zone.is_empty())
    }

    /// Does nothing below feature level 2, where an older node would drop the zone again.
    pub(crate) fn set_zone(&mut self, member: MemberId, zone: &str) {
        let has_zones = self.level >= FeatureLevel::V2;
        if let Some(seat) = self.seat_mut(member).filter(|_| has_zones) {
            zone.clone_into(&mut seat.zone);
        }
    }

    /// Whether the key of a failed condition is the roster's.
    pub fn has_key(key: &str) -> bool {
        key == KEY
    }

    pub(crate) fn decode(record: Option<&Record>) -> Result<Self> {
        let Some(record) = record else { return Ok(Self::default()) };
        let stored = pb::Roster::from_stored(&record.value)?;
        let seat = |seat: pb::roster::Seat| {
            Ok(Seat {
                member: seat.member.unwrap_or_default().into(),
                standing: (seat.standing.try_into())
                    .map_err(|_| Error::unsupported("the roster is from a newer release"))?,
                address: seat.address,
                doubts_up_to: seat.doubts_up_to,
                is_damaged: seat.is_damaged,
                zone: seat.zone,
            })
        };
        Ok(Self {
            version: record.stat.version,
            seats: stored.seats.into_iter().map(seat).collect::<Result<_>>()?,
            reserved: stored.reserved,
            level: FeatureLevel::new(record.value[0].into()),
        })
    }
}

impl Txn {
    /// Requires the roster to be as it was read.
    pub fn if_roster(self, roster: &Roster) -> Self {
        self.if_version(KEY, roster.version)
    }

    /// Stores a changed copy of the roster, if the roster is still the one that was copied.
    pub fn replace_roster(self, roster: Roster) -> Self {
        self.if_roster(&roster).put(KEY, roster.encode())
    }
}

impl Roster {
    pub(crate) fn encode(self) -> Bytes {
        let seats = self.seats.into_iter().map(|seat| pb::roster::Seat {
            member: Some(seat.member.into()),
            address: seat.address,
            standing: seat.standing.into(),
            doubts_up_to: seat.doubts_up_to,
            is_damaged: seat.is_damaged,
            zone: seat.zone,
        });
        let stored = pb::Roster { seats: seats.collect(), reserved: self.reserved };
        stored.to_stored_as(self.level.number())
    }
}

impl Metadata {
    /// From the local replica.
    pub fn roster(&self) -> Arc<Roster> {
        self.applied.roster()
    }

    pub fn watch_roster(&self) -> watch::Receiver<Arc<Roster>> {
        self.applied.roster.subscribe()
    }

    /// Applies `change` by compare-and-swap, again if the roster has changed meanwhile.
    pub async fn update_roster<T>(&self, change: impl Fn(&mut Roster) -> Result<T>) -> Result<T> {
        loop {
            let old = self.roster();
            let mut new = Roster::clone(&old);
            let outcome = change(&mut new)?;
            if new == *old || self.commit(Txn::new().replace_roster(new)).await?.is_ok() {
                return Ok(outcome);
            }
        }
    }

    /// Changes this member's seat, unless it has none any more.
    pub async fn update_own_seat(&self, change: impl Fn(&mut Seat)) -> Result<()> {
        let change = |roster: &mut Roster| Ok(roster.seat_mut(self.me().member).map(&change));
        self.update_roster(change).await.map(drop)
    }

    /// Gives this member's seat the zone, if the feature level allows.
    pub async fn declare_zone(&self, zone: &str) -> Result<()> {
        let declare = |roster: &mut Roster| {
            roster.set_zone(self.me().member, zone);
            Ok(())
        };
        self.update_roster(declare).await
    }

    /// Whether the member holds a session.
    pub fn is_live(&self, member: MemberId) -> bool {
        self.roster().is_current(member) && self.session_of(member.node).is_some()
    }
}
