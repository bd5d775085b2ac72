//! Subscriptions that follow their namesakes at the source of an import.

use std::ops::Range;
use std::sync::Arc;

use geminga_proto::{Error, Result};

use super::AckSet;
use crate::model::links::IMPORTED;
use crate::model::records::state_record::Record;
use crate::model::{Properties, records};
use crate::segment::context::Context;
use crate::segment::offsets::from_runs;
use crate::segment::pending::{AfterState, AfterWrite};
use crate::segment::subscriptions::{Cursor, Subscriptions};
use crate::segment::{Answer, MetadataWrite, Ticket};

/// In imported offsets. It may be ahead of the copies, and is then given again later.
#[derive(Clone, Debug)]
pub struct SourceCursor {
    pub name: Arc<str>,
    /// All below it are acked.
    pub floor: u64,
    pub acked: Vec<Range<u64>>,
    /// It has lost acks since the last look, as by a seek.
    pub is_reset: bool,
    pub properties: Properties,
}

impl SourceCursor {
    /// The floor, plus the number of acks above it. Acks only raise that, so a fall shows a seek that
    /// was made while no node was looking.
    fn progress(&self) -> u64 {
        let above = self.acked.iter().map(|it| it.end.saturating_sub(it.start.max(self.floor)));
        above.fold(self.floor, u64::saturating_add)
    }
}

pub(super) fn record(name: &str, progress: Option<u64>) -> Record {
    Record::Followed(records::Followed { name: name.to_owned(), progress })
}

/// The cursor in this log's offsets, and whether it is before the oldest message that is still known here.
fn translate(cx: &Context, source: &SourceCursor) -> (Cursor, bool) {
    let Some(stream) = cx.data.copies.get(IMPORTED) else { return (Cursor::default(), false) };
    let end = cx.data.index.end();
    let is_forgotten = source.floor < stream.origin_floor;
    let floor = stream.first_local_from(source.floor).map_or(end, |it| it.min(end));
    let mut cursor = Cursor::starting_at(if is_forgotten { 0 } else { floor });
    let copied = stream.origin_end(end);
    let runs = source.acked.iter().flat_map(|it| stream.to_local(it.start..it.end.min(copied)));
    cursor.add(AckSet { entries: from_runs(runs), ..AckSet::default() });
    (cursor, is_forgotten)
}

impl Subscriptions {
    /// Answered with whether some cursor is before the oldest message that is still known here. A look that
    /// `is_final` also proves that this node is still the owner.
    pub fn follow_source(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        cursors: &[SourceCursor],
        is_final: bool,
    ) {
        match self.follow_all(cx, cursors) {
            Ok(lacks) if is_final || cx.is_writing_metadata() => {
                cx.write_metadata(MetadataWrite::Barrier, AfterWrite::SourceFollowed(ticket, lacks))
            }
            Ok(lacks) => {
                cx.after_state(AfterState::Answer(ticket, Box::new(Answer::Whether(lacks))))
            }
            Err(error) => cx.reply(ticket, Err(error)),
        }
    }

    fn follow_all(&mut self, cx: &mut Context, cursors: &[SourceCursor]) -> Result<bool> {
        if !cx.topic.is_importing {
            return Err(Error::invalid("the import has ended"));
        }
        let mut gone = self.replication.followed.clone();
        let mut lacks_any = false;
        for source in cursors {
            let (cursor, lacks) = translate(cx, source);
            lacks_any |= lacks;
            let followed = self.follow_one(cx, source, gone.remove(&source.name), cursor);
            followed
                .map_err(|error| error.context(format_args!("subscription {:?}", source.name)))?;
        }
        for name in gone.into_keys() {
            if self.get(&name).is_some_and(|it| {
                it.id().is_some() && it.consumers.is_none() && !it.is_replicated()
            }) {
                self.remove(cx, &name, AfterWrite::Nothing);
            }
            self.replication.followed.remove(&name);
            cx.save(vec![record(&name, None)]);
        }
        Ok(lacks_any)
    }

    fn follow_one(
        &mut self,
        cx: &mut Context,
        source: &SourceCursor,
        last_progress: Option<u64>,
        cursor: Cursor,
    ) -> Result<()> {
        let (name, progress) = (&source.name, source.progress());
        let is_reset = source.is_reset || last_progress.is_none_or(|last| progress < last);
        match self.get(name) {
            None => {
                self.check_room(cx)?;
                let record = records::Subscription {
                    properties: source.properties.clone(),
                    ..Default::default()
                };
                self.add_durable(cx, name.clone(), cursor, record);
            }
            Some(own) if !own.is_durable() => return Err(Error::busy("a reader has that name")),
            Some(own) if is_reset && !own.cursor.beyond(&cursor, 0).is_empty() => {
                self.move_cursor(cx, name, cursor);
                self.share_seek(cx, name);
            }
            Some(own) if !cursor.beyond(&own.cursor, 0).is_empty() => {
                self.share_and_apply(cx, name, cursor)
            }
            Some(_) => {}
        }
        // Its consumers are still at the source, so it must not expire.
        self.by_name.entry(name.clone()).and_modify(|it| it.used_at = cx.now.wall);
        if self.replication.followed.insert(name.clone(), progress) != Some(progress) {
            cx.save(vec![record(name, Some(progress))]);
        }
        Ok(())
    }
}
