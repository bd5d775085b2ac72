//! Founds a cluster of one node that has records from the start, as a restore does.
//!
//! They are stored as a snapshot with no log before it, so every node that joins is sent them.

use geminga_proto::{Error, Result, unix_millis};

use crate::kv::roster;
use crate::kv::state::State;
use crate::replica::STORE;
use crate::{
    DataDir, FeatureLevel, Reading, Record, Roster, Seat, StallWatch, Standing, Stat, pb, store,
};

#[derive(Default)]
pub struct Seed(State);

impl Seed {
    pub fn put(&mut self, key: &str, record: &Record) {
        self.0.seed(key, record);
    }

    /// The cluster's revisions go on from `revision`. `dir` belongs to no cluster yet. Blocks.
    pub fn plant(
        mut self,
        dir: &DataDir,
        cluster: String,
        level: FeatureLevel,
        revision: u64,
    ) -> Result<()> {
        let (me, now) = (dir.member(), unix_millis());
        // The node gives its address when it starts.
        let seats = vec![Seat::new(me, String::new(), Standing::Active)];
        let value = Roster { seats, level, ..Roster::default() }.encode();
        let stat = Stat { version: revision, created: revision, ctime: now, mtime: now };
        self.put(roster::KEY, &Record { value, stat });

        let id = Some(pb::LogId { term: 1, leader: Some(me.into()), index: 1 });
        let membership = Some(pb::Membership {
            configs: vec![pb::membership::Voters { members: vec![me.into()] }],
            nodes: vec![pb::membership::Node { member: Some(me.into()), address: String::new() }],
        });
        self.0.progress = pb::Progress { applied: id, membership_id: id, membership, revision };

        let path = dir.store(STORE)?;
        let opened = store::open(&path, true, StallWatch::default(), |_| Reading::InPages);
        let planted = opened.and_then(|(_log, machine)| machine.plant(&self.0));
        planted.map_err(|error| Error::internal(format!("{}: {error}", path.display())))?;
        dir.mark_level(level)?;
        dir.adopt_cluster(cluster)
    }
}
