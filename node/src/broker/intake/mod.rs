//! Takes in one stream from a peer. The node that the peer has called rewrites the entries for this
//! cluster, and passes them on to the owners of the topic's segments.

mod dividing;
mod opening;
mod target;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, TryFutureExt};
use geminga_proto::entry::Entry;
use geminga_proto::v1::replicate_request::{Copies, Copy, Request, SchemaVersion};
use geminga_proto::v1::{Mark, ReplicateResponse};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};

use super::{Author, Broker};
use crate::model::Topic;
use crate::model::records::Schema;
use crate::quota::Payer;
use dividing::Divider;
use target::Target;

/// Twice what a topic can have, as it may have deleted some.
const MAX_SCHEMAS: usize = 2000;

pub type Answer = BoxFuture<'static, Result<ReplicateResponse>>;

pub struct Intake {
    broker: Arc<Broker>,
    /// The whole topic.
    topic: Topic,
    /// `None` if another node has rewritten the entries already.
    origin: Option<String>,
    /// This cluster's number for each of the origin's schema versions.
    schemas: BTreeMap<u64, u64>,
    /// One for each segment that takes the stream.
    targets: Vec<Target>,
    /// If the topic is scalable.
    divider: Option<Arc<Divider>>,
}

fn parse_copy(copy: Copy) -> Result<(Mark, Entry)> {
    Ok((copy.mark.unwrap_or_default(), Entry::parse(copy.entry)?.without_properties()))
}

impl Intake {
    /// Queues the request's work, in order. Its answer comes once that is durable.
    pub async fn take(&mut self, request: Request) -> Result<Answer> {
        match request {
            Request::Copies(copies) => self.take_copies(copies).await,
            Request::Schema(schema) => {
                self.take_schema(schema).await.map(|()| async { Ok(Default::default()) }.boxed())
            }
            Request::Subscription(_) if self.divider.is_some() => {
                let refusal = "a scalable topic has no replicated subscriptions".to_owned();
                Ok(async { Ok(ReplicateResponse { refusal, ..Default::default() }) }.boxed())
            }
            Request::Subscription(update) => self.targets[0].merge(update),
            Request::Open(_) | Request::Join(_) => {
                Err(Error::invalid("only a call's first request may open or join"))
            }
        }
    }

    async fn take_schema(
        &mut self,
        SchemaVersion { version, record }: SchemaVersion,
    ) -> Result<()> {
        if record.is_empty() {
            return Ok(());
        }
        if self.schemas.len() >= MAX_SCHEMAS {
            return Err(Error::unavailable(format!(
                "a call may carry {MAX_SCHEMAS} schema versions"
            )));
        }
        let own = self
            .broker
            .register_schema(&self.topic, &Schema::from_stored(&record)?, Author::Peer)
            .await?;
        self.schemas.insert(version, own);
        Ok(())
    }

    /// Gives each entry its origin's name, and this cluster's number for its schema.
    fn rewrite(&self, copies: &mut [Copy]) -> Result<()> {
        let Some(origin) = self.origin.as_deref() else { return Ok(()) };
        for Copy { entry, mark } in copies {
            let original = Entry::parse_foreign(entry.clone())?;
            let version = original.schema_version().and_then(|it| self.schemas.get(&it).copied());
            *entry = original.as_copy(Some(origin), version)?;
            // Only this cluster's own dividing may say that a batch is stored in part.
            mark.get_or_insert_default().through_slot = None;
        }
        Ok(())
    }

    async fn take_copies(
        &mut self,
        Copies { after, mut copies, dropped }: Copies,
    ) -> Result<Answer> {
        self.rewrite(&mut copies)?;
        let Some(divider) = self.divider.clone() else {
            return self.targets[0].store(&self.broker, Copies { after, copies, dropped }).await;
        };
        let copies: Vec<_> = copies.into_iter().map(parse_copy).collect::<Result<_>>()?;
        let bytes = copies.iter().map(|(_, it)| it.unpacking_bytes()).max().unwrap_or(0);
        let shares = self
            .broker
            .workers
            .run(&Payer::from(&self.topic.name), bytes, move || Ok(divider.divide(copies)))
            .await?;
        let mut answers = Vec::new();
        for (index, (target, mut copies)) in self.targets.iter_mut().zip(shares).enumerate() {
            // The first alone counts the gap, or the topic's stats would have it several times.
            let mut dropped = if index == 0 { dropped } else { 0 };
            while !copies.is_empty() || dropped > 0 {
                let rest = copies.split_off(dividing::first_request_length(&copies));
                let share = Copies {
                    after: target.next,
                    copies: std::mem::replace(&mut copies, rest),
                    dropped: std::mem::take(&mut dropped),
                };
                answers.push(target.store(&self.broker, share).await?);
            }
        }
        Ok(try_join_all(answers).map_ok(|_| ReplicateResponse::default()).boxed())
    }
}
