//! Opening a stream: its topic is found, created or grown, and each segment that takes it gives its mark.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use geminga_proto::v1::replicate_request::Open;
use geminga_proto::v1::{Greeting, Mark, ReplicateResponse, SegmentInfo};
use geminga_proto::{Domain, Error, Result, TopicName, build};
use geminga_raft::FeatureLevel;

use super::Intake;
use super::dividing::Divider;
use super::target::Target;
use crate::audit;
use crate::broker::{Broker, attached_in_time};
use crate::catalog::with_quorum;
use crate::model::links::{IMPORTED, reach};
use crate::model::records::{self, SlotsMark};
use crate::model::{Topic, ignore_existing, stable_hash};

fn kind_of(is_scalable: bool, partitions: u32) -> &'static str {
    match (is_scalable, partitions) {
        (true, _) => "scalable",
        (_, 0) => "not partitioned",
        _ => "partitioned",
    }
}

impl Broker {
    pub fn greeting(&self) -> Greeting {
        build!(Greeting {
            cluster: self.settings.cluster_name.clone(),
            cluster_id: self.metadata.me().cluster.clone(),
            grpc_addresses: self
                .ownership
                .live_nodes()
                .into_iter()
                .map(|it| it.info.grpc_address)
                .collect(),
            uses_tls: self.settings.security.has_tls(),
            is_relayed: self.settings.relay,
        })
    }

    async fn topic_for_copies(&self, open: &Open) -> Result<Topic> {
        let name: TopicName = open.topic.parse()?;
        let own = &self.settings.cluster_name;
        if open.destination != *own || open.origin == *own {
            let (origin, destination) = (&open.origin, &open.destination);
            return Err(Error::invalid(format!(
                "this is cluster {own:?}, and the copies are from {origin:.255?} for {destination:.255?}"
            )));
        }
        if name.namespace().tenant() == audit::TENANT
            || name.domain() == Domain::NonPersistent
            || name.partition().is_some()
        {
            return Err(Error::invalid(format!("{name} cannot be replicated")));
        }
        self.metadata.require_level(FeatureLevel::V2, "replication")?;
        self.catalog.catch_up().await?;
        self.catalog.require_allowed(name.namespace().tenant(), &open.origin)?;
        if self.catalog.cached(&name)?.is_none() {
            let create = self.catalog.create(
                &name,
                open.partitions.max(open.scalable_segments),
                Default::default(),
            );
            ignore_existing(with_quorum(create).await)?;
        }
        let topic = with_quorum(self.catalog.find(&name)).await?;
        let here = kind_of(topic.is_scalable(), topic.partitions());
        let there = kind_of(open.scalable_segments > 0, open.partitions);
        if here != there {
            return Err(Error::invalid(format!(
                "{name} is {here} in {own}, and {there} in {}",
                open.origin
            )));
        }
        if topic.partitions() < open.partitions {
            self.catalog.grow(&name, open.partitions).await?;
        }
        if !topic.record.has_copies {
            with_quorum(self.catalog.update_topic(&name, |it| it.has_copies = true)).await?;
        }
        with_quorum(self.catalog.find(&name)).await
    }

    /// The stream's marks in the sealed and the pruned segments. Call it once the active ones are loaded,
    /// since a load has every segment that it follows store its seal, and its marks with that.
    async fn sealed_marks(&self, topic: &Topic, stream: u64) -> Result<Vec<SlotsMark>> {
        self.catalog.catch_up().await?;
        let mut marks = Vec::new();
        for SegmentInfo { id, first_slot, last_slot, .. } in
            topic.segment_infos().into_iter().filter(|it| !it.is_active())
        {
            let record =
                self.catalog.read::<records::Segment>(&topic.segment_key(id).record_key())?;
            let mark = record.and_then(|(it, _)| it.marks.get(&stream).copied());
            marks.extend(mark.map(|_| SlotsMark { stream, mark, first_slot, last_slot }));
        }
        // Read last, so that it has those of a segment which has been pruned meanwhile.
        let now = self.catalog.find_with_id(&topic.name, topic.stat.created).await?;
        marks.extend(now.record.pruned_marks.into_iter().filter(|it| it.stream == stream));
        Ok(marks)
    }
}

impl Intake {
    /// With the answer to `open`. `address` is the caller's.
    pub async fn open(
        broker: Arc<Broker>,
        open: Open,
        address: String,
        is_forwarded: bool,
    ) -> Result<(Self, ReplicateResponse)> {
        attached_in_time(Box::pin(Self::open_now(broker, open, address, is_forwarded))).await
    }

    async fn open_now(
        broker: Arc<Broker>,
        open: Open,
        address: String,
        is_forwarded: bool,
    ) -> Result<(Self, ReplicateResponse)> {
        let from = open.segment.unwrap_or_default();
        if open.stream == IMPORTED || from.first_slot > from.last_slot {
            return Err(Error::invalid("the stream or its segment is invalid"));
        }
        let (topic, origin_address) = match is_forwarded {
            true => (
                broker.catalog.find_with_id(&open.topic.parse()?, open.topic_id).await?,
                open.origin_address.clone(),
            ),
            false => (broker.topic_for_copies(&open).await?, address),
        };
        // A forwarded stream has been divided already.
        let layout = topic.record.layout.as_ref().filter(|_| !is_forwarded);
        let overlaps =
            |it: &SegmentInfo| it.first_slot <= from.last_slot && from.first_slot <= it.last_slot;
        let segments = match layout {
            Some(layout) => layout.active().into_iter().filter(overlaps).collect(),
            None => Vec::from_iter(topic.segment_info(from.id)),
        };
        if segments.is_empty() {
            return Err(Error::unavailable(format!(
                "{} has no segment for the stream yet",
                topic.name
            )));
        }
        let open_target = async |segment: &SegmentInfo| {
            let (topic_id, origin_address) = (topic.stat.created, origin_address.clone());
            let open = Open { segment: Some(*segment), topic_id, origin_address, ..open.clone() };
            Target::open(&broker, &topic.segment_key(segment.id), open, is_forwarded).await
        };
        let (targets, marks): (Vec<_>, Vec<Mark>) =
            try_join_all(Vec::from_iter(segments.iter().map(open_target)))
                .await?
                .into_iter()
                .unzip();
        let (mut highest, mut divider) = (marks[0], None);
        if layout.is_some() {
            let mut known = broker.sealed_marks(&topic, open.stream).await?;
            known.extend(segments.iter().zip(marks).map(|(it, mark)| SlotsMark {
                stream: open.stream,
                mark: Some(mark),
                first_slot: it.first_slot,
                last_slot: it.last_slot,
            }));
            highest = known.iter().filter_map(|it| it.mark).max_by_key(reach).unwrap_or_default();
            divider = Some(Arc::new(Divider { from, segments, marks: known }));
        }
        let opened = ReplicateResponse {
            mark: Some(highest),
            is_divided: divider.is_some(),
            incarnation: stable_hash::stream(&broker.metadata.me().cluster, topic.stat.created, 0),
            ..Default::default()
        };
        let origin = Some(open.origin).filter(|_| !is_forwarded);
        Ok((Self { broker, topic, origin, schemas: BTreeMap::new(), targets, divider }, opened))
    }
}
