//! The names under which Pulsar 5's clients attach to one segment: `segment://T/N/X/0000-7fff-1`.

use std::fmt;
use std::str::FromStr;

use crate::v1::SegmentInfo;
use crate::{Domain, Error, Result, TopicName};

const SCHEME: &str = "segment://";

/// Whatever a command of Pulsar's protocol names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addressed {
    /// With a segment, the whole topic.
    pub topic: TopicName,
    pub segment: Option<SegmentAddress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentAddress {
    pub id: u64,
    pub first_slot: u32,
    pub last_slot: u32,
}

impl From<&SegmentInfo> for SegmentAddress {
    fn from(&SegmentInfo { id, first_slot, last_slot, .. }: &SegmentInfo) -> Self {
        Self { id, first_slot, last_slot }
    }
}

impl SegmentAddress {
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.splitn(3, '-');
        let mut slot = || u16::from_str_radix(numbers.next()?, 16).ok().map(u32::from);
        let (first_slot, last_slot) = (slot()?, slot()?);
        let address = Self { id: numbers.next()?.parse().ok()?, first_slot, last_slot };
        // One segment has one name.
        (address.to_string() == text).then_some(address)
    }
}

impl fmt::Display for SegmentAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}-{:04x}-{}", self.first_slot, self.last_slot, self.id)
    }
}

impl Addressed {
    pub fn segment_of(topic: &TopicName, segment: &SegmentInfo) -> Self {
        let topic = topic.with_partition(None).with_domain(Domain::Scalable);
        Self { topic, segment: Some(segment.into()) }
    }
}

impl From<TopicName> for Addressed {
    fn from(topic: TopicName) -> Self {
        Self { topic, segment: None }
    }
}

impl FromStr for Addressed {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(path) = text.strip_prefix(SCHEME) else {
            return text.parse::<TopicName>().map(Self::from);
        };
        let malformed = || {
            Error::invalid(
                "a segment's name is segment://TENANT/NAMESPACE/NAME/FIRST-LAST-ID, with four \
                 lower-case hex digits for each slot",
            )
        };
        let (topic, address) = path.rsplit_once('/').ok_or_else(malformed)?;
        let segment = SegmentAddress::parse(address).ok_or_else(malformed)?;
        let topic: TopicName = format!("{}://{topic}", Domain::Scalable.scheme()).parse()?;
        match topic.partition() {
            None => Ok(Self { topic, segment: Some(segment) }),
            Some(_) => Err(Error::invalid("a partition has no segments")),
        }
    }
}

impl fmt::Display for Addressed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.segment {
            Some(it) => write!(f, "{SCHEME}{}/{}/{it}", self.topic.namespace(), self.topic.local()),
            None => self.topic.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segments_name_gives_its_topic_its_slots_and_its_id() {
        let name: Addressed = "segment://a/b/t-1/0000-7fff-12".parse().unwrap();
        assert_eq!(name.topic.to_string(), "topic://a/b/t-1");
        assert_eq!(name.segment, Some(SegmentAddress { id: 12, first_slot: 0, last_slot: 0x7fff }));
        assert_eq!("t".parse::<Addressed>().unwrap().segment, None);
    }

    #[test]
    fn other_spellings_are_refused() {
        for tail in [
            "t",
            "t/",
            "t/0-7fff-1",
            "t/0000-7FFF-1",
            "t/0000-7fff-01",
            "t/0000-10000-1",
            "t/0000-7fff--1",
            "t/u/0000-7fff-1",
            "t-partition-1/0000-7fff-1",
        ] {
            assert!(format!("segment://a/b/{tail}").parse::<Addressed>().is_err(), "{tail}");
        }
    }
}
