//! A node's metadata, straight from its RocksDB: to see what is stored, and to plant bad records.

use std::collections::BTreeMap;

use prost::Message;
use rocksdb::{DB, Options};

use crate::{Cluster, NodeId, eventually};

const FAMILIES: [&str; 3] = ["default", "log", "state"];
/// What the row of a key starts with.
const VALUE_ROW: &str = "k";

/// Values by key.
pub type Records = BTreeMap<String, Vec<u8>>;

/// As in `raft.proto`.
#[derive(Message)]
struct StoredValue {
    #[prost(uint64, tag = "1")]
    version: u64,
    #[prost(uint64, tag = "2")]
    created: u64,
    #[prost(uint64, tag = "3")]
    ctime: u64,
    #[prost(uint64, tag = "4")]
    mtime: u64,
    #[prost(bytes, tag = "5")]
    value: Vec<u8>,
}

fn read(db: &DB) -> BTreeMap<String, StoredValue> {
    let rows = db.prefix_iterator_cf(db.cf_handle("state").unwrap(), VALUE_ROW);
    let record = |(row, stored): (Box<[u8]>, Box<[u8]>)| {
        let key = String::from_utf8(row.strip_prefix(VALUE_ROW.as_bytes())?.to_vec()).unwrap();
        Some((key, StoredValue::decode(&*stored).unwrap()))
    };
    rows.map(Result::unwrap).map_while(record).collect()
}

impl Cluster {
    /// The node may be running, and may then have applied a little more.
    pub async fn stored_keys(&self, node: NodeId) -> Vec<String> {
        let path = self.data_dir(node).join("metadata");
        // It fails if the node removes a file meanwhile.
        let open =
            async || DB::open_cf_for_read_only(&Options::default(), &path, FAMILIES, false).ok();
        read(&eventually("the metadata store to open", open).await).into_keys().collect()
    }

    pub async fn until_no_key(&self, node: NodeId, what: &str, is_meant: impl Fn(&str) -> bool) {
        eventually(what, async || {
            (!self.stored_keys(node).await.iter().any(|key| is_meant(key))).then_some(())
        })
        .await
    }

    /// Changes and adds records of a node that is stopped. Added ones are as old as can be.
    pub fn edit_store(&self, node: NodeId, edit: impl FnOnce(&mut Records)) {
        let path = self.data_dir(node).join("metadata");
        let db = DB::open_cf(&Options::default(), path, FAMILIES).unwrap();
        let mut before = read(&db);
        let mut records = before.iter().map(|(key, it)| (key.clone(), it.value.clone())).collect();
        edit(&mut records);
        for (key, value) in records {
            let oldest = StoredValue { version: 1, created: 1, ..Default::default() };
            let stored = StoredValue { value, ..before.remove(&key).unwrap_or(oldest) };
            let (state, row) = (db.cf_handle("state").unwrap(), format!("{VALUE_ROW}{key}"));
            db.put_cf(state, row, stored.encode_to_vec()).unwrap();
        }
        assert!(before.is_empty(), "records cannot be removed");
    }
}
