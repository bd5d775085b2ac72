//! Layouts and assignments as Pulsar 5's clients take them. No I/O.

use std::collections::HashMap;

use geminga_proto::Addressed;
use geminga_proto::buckets::Buckets;
use geminga_proto::layout::SLOTS;
use geminga_proto::pulsar::scalable::{Assignment, Layout, Segment, assignment};
use geminga_proto::v1::SegmentInfo;

use crate::model::Topic;
use crate::services::groups::Assigned;

/// With more, the children are left out, or a client's frame could not hold the layout. No
/// client goes by them.
const MAX_LINKS_BOTH_WAYS: usize = 1 << 18;

/// It rises with a growth and with the migration too, as some clients take no layout otherwise.
fn epoch_of(topic: &Topic) -> u64 {
    let partitions = topic.former_partitions().unwrap_or(topic.record.partitions);
    u64::from(partitions) + topic.record.layout.as_ref().map_or(0, |layout| layout.epoch)
}

/// About the memory that [`layout`] takes.
pub fn layout_bytes(topic: &Topic) -> usize {
    let migrated = topic.former_partitions().unwrap_or(0) as usize;
    (topic.newest_segment() as usize + 1).min(SLOTS as usize) * 512 + migrated * migrated * 32
}

/// Java takes a partition's number from its name, and compares that in message ids. A checkpoint
/// from before the migration would then pass for the end of the segment. So for Java a partition
/// has its later name from the start.
pub fn layout(topic: &Topic, is_for_java: bool) -> Layout {
    let Some(layout) = &topic.record.layout else {
        let name = |info: &SegmentInfo| match is_for_java && topic.record.partitions > 0 {
            true => Addressed::segment_of(&topic.name, info).to_string(),
            false => topic.segment_key(info.id).name().to_string(),
        };
        let names = topic.segment_infos().iter().map(name).collect();
        return synthetic(epoch_of(topic), names, topic.stat.ctime);
    };
    let mut sealed_at = HashMap::<u64, Vec<usize>>::new();
    let mut segments = Vec::from_iter(layout.segments.iter().map(segment));
    for (index, child) in layout.segments.iter().enumerate() {
        let sealed = sealed_at.get(&child.created_epoch).into_iter().flatten();
        for &parent in sealed.filter(|&&it| layout.segments[it].is_parent_of(child)) {
            segments[index].parents.push(layout.segments[parent].id);
            segments[parent].children.push(child.id);
        }
        if let Some(epoch) = child.sealed_epoch {
            sealed_at.entry(epoch).or_default().push(index);
        }
    }
    if segments.iter().map(|it| it.children.len()).sum::<usize>() > MAX_LINKS_BOTH_WAYS {
        segments.iter_mut().for_each(|it| it.children = Vec::new());
    }
    Layout { epoch: epoch_of(topic), segments }
}

/// A former partition has no `partition_name`, so that even clients with no marker attach as Pulsar 5's.
fn segment(info: &SegmentInfo) -> Segment {
    Segment {
        id: info.id,
        first_slot: info.first_slot,
        last_slot: info.last_slot,
        state: (!info.is_active()).into(),
        created_epoch: info.created_epoch,
        sealed_epoch: info.sealed_epoch,
        creation_time: info.creation_time,
        seal_time: info.seal_time,
        bucket_starts: Buckets::of(info).iter().skip(1).map(|it| (*it.start()).into()).collect(),
        ..Segment::default()
    }
}

/// Of a regular topic, whose keys go by their hash modulo the partitions. The slots only tile.
pub fn synthetic(epoch: u64, names: Vec<String>, creation_time: u64) -> Layout {
    let count = names.len() as u32;
    let partition = |(index, name): (u32, String)| Segment {
        id: index.into(),
        first_slot: index * SLOTS / count,
        last_slot: (index + 1) * SLOTS / count - 1,
        creation_time,
        partition_name: Some(name),
        ..Segment::default()
    };
    Layout { epoch, segments: (0..).zip(names).map(partition).collect() }
}

/// Even a partition goes by a `segment://` name, since Java's members send no marker.
pub fn assignment(topic: &Topic, share: &[Assigned]) -> Assignment {
    let assigned = |Assigned { segment, is_shared }: &Assigned| assignment::Segment {
        id: segment.id,
        first_slot: segment.first_slot,
        last_slot: segment.last_slot,
        name: Addressed::segment_of(&topic.name, segment).to_string(),
        buckets: (Buckets::of(segment).iter().filter(|_| *is_shared))
            .map(|it| assignment::Bucket { first: (*it.start()).into(), last: (*it.end()).into() })
            .collect(),
    };
    Assignment { epoch: epoch_of(topic), segments: share.iter().map(assigned).collect() }
}

#[cfg(test)]
mod tests {
    use geminga_proto::v1::ScalableLayout;
    use prost::Message;

    use super::*;
    use crate::model::{MAX_PARTITIONS, records};

    fn topic(partitions: u32, layout: Option<ScalableLayout>) -> Topic {
        let record = records::Topic { partitions, layout, ..Default::default() };
        let stat = geminga_raft::Stat { version: 1, created: 1, ctime: 0, mtime: 0 };
        Topic::new(&"t".parse().unwrap(), record, stat).unwrap().unwrap()
    }

    fn migrated(partitions: u32) -> ScalableLayout {
        ScalableLayout::migrated(String::new(), partitions, 0, 0)
    }

    #[test]
    fn the_epoch_rises_through_growth_migration_and_splits() {
        let mut split = migrated(3);
        split.split(3, 0).unwrap();
        let stages =
            [topic(2, None), topic(3, None), topic(0, Some(migrated(3))), topic(0, Some(split))];
        let layouts = stages.each_ref().map(|it| layout(it, false));
        assert_eq!(layouts.each_ref().map(|it| it.epoch), [2, 3, 4, 5]);
        let last = &layouts[3].segments;
        assert_eq!((&last[3].parents[..], &last[3].children[..]), (&[0, 1, 2][..], &[6, 7][..]));
        assert_eq!((&last[7].parents[..], &last[0].children[..]), (&[3][..], &[3, 4, 5][..]));
    }

    #[test]
    fn the_layout_of_the_largest_migration_fits_in_a_clients_frame_with_every_parent() {
        let layout = layout(&topic(0, Some(migrated(MAX_PARTITIONS))), false);
        assert!(layout.encoded_len() < 5 << 20, "{}", layout.encoded_len());
        assert_eq!(layout.segments.last().unwrap().parents.len(), MAX_PARTITIONS as usize);
    }
}
