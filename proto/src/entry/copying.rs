//! An entry on its way to another cluster.

use bytes::Bytes;

use super::Entry;
use super::transaction::{LEAST_BITS, MOST_BITS};
use crate::Result;

/// In a message's `replicate_to`, it keeps the message in its own cluster.
pub const LOCAL_ONLY: &str = "__local__";

const REPLICATED_FROM: u32 = 5;
const SCHEMA_VERSION: u32 = 16;

#[doc(hidden)]
impl Entry {
    pub fn is_marker(&self) -> bool {
        self.metadata.marker_type.is_some()
    }

    pub fn replicated_from(&self) -> Option<&str> {
        self.metadata.replicated_from.as_deref()
    }

    /// Whether its producer lets that cluster have a copy.
    pub fn may_go_to(&self, cluster: &str) -> bool {
        let has = |name: &str| self.metadata.replicate_to.iter().any(|it| it == name);
        self.metadata.replicate_to.is_empty() || (has(cluster) && !has(LOCAL_ONLY))
    }

    pub fn schema_version(&self) -> Option<u64> {
        self.metadata.schema_version().try_into().ok().map(u64::from_be_bytes)
    }

    /// As another cluster stores it: in no transaction, and with that cluster's number for its schema.
    pub fn as_copy(&self, origin: Option<&str>, schema_version: Option<u64>) -> Result<Bytes> {
        let mut replaced = vec![LEAST_BITS, MOST_BITS];
        replaced.extend(origin.map(|_| REPLICATED_FROM));
        replaced.extend(self.schema_version().map(|_| SCHEMA_VERSION));
        let mut metadata = self.metadata_without(&replaced)?;
        if let Some(origin) = origin {
            prost::encoding::string::encode(REPLICATED_FROM, &origin.to_owned(), &mut metadata);
        }
        if let Some(version) = schema_version {
            let version = version.to_be_bytes().to_vec();
            prost::encoding::bytes::encode(SCHEMA_VERSION, &version, &mut metadata);
        }
        Ok(self.with_metadata(&metadata))
    }
}

#[cfg(test)]
mod tests {
    use super::super::frame;
    use super::*;
    use crate::pulsar::MessageMetadata;

    fn foreign(metadata: MessageMetadata) -> Entry {
        Entry::parse_foreign(frame(&metadata, 2, |out| out.extend(b"hi"))).unwrap()
    }

    #[test]
    fn a_copy_has_its_origin_and_its_new_schema_version_and_no_transaction() {
        let entry = foreign(MessageMetadata {
            replicated_from: Some("forged".into()),
            schema_version: Some(3u64.to_be_bytes().into()),
            txn_most_bits: Some(9),
            txn_least_bits: Some(1),
            event_time: Some(77),
            ..Default::default()
        });
        let copy = Entry::parse(entry.as_copy(Some("east"), Some(8)).unwrap()).unwrap();
        assert_eq!((copy.replicated_from(), copy.schema_version()), (Some("east"), Some(8)));
        assert_eq!((copy.transaction(), copy.metadata.event_time), (None, Some(77)));
        assert_eq!(copy.raw_payload(), "hi");
        let copy = Entry::parse(entry.as_copy(None, None).unwrap()).unwrap();
        assert_eq!((copy.replicated_from(), copy.schema_version()), (Some("forged"), None));
    }

    #[test]
    fn a_message_goes_only_where_its_producer_lets_it() {
        for (named, goes) in
            [(&[][..], true), (&["b", "c"], true), (&["c"], false), (&["b", LOCAL_ONLY], false)]
        {
            let replicate_to = named.iter().map(ToString::to_string).collect();
            let entry = foreign(MessageMetadata { replicate_to, ..Default::default() });
            assert_eq!(entry.may_go_to("b"), goes, "{named:?}");
        }
    }
}
