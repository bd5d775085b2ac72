//! Where a cursor is to start.

use geminga_proto::entry::MAX_BATCH_MESSAGES;
use geminga_proto::unacked::Unacked;
use geminga_proto::v1::place::Place;
use geminga_proto::{Error, Position, Result, v1};

use super::Cursor;
use crate::segment::data_log::DataLog;

#[derive(Clone, Debug)]
pub enum Target {
    Earliest,
    Latest,
    /// This entry or the first after it. Unless the set is empty, only those messages of it.
    Position(Position, Unacked),
    /// Finding these two takes reading, so the runtime turns them into others first.
    PublishTime(u64),
    /// That message of a batch of unknown size, or the next entry if there is none.
    InBatch(Position, u32),
    Offset(u64),
}

impl Target {
    pub(super) fn cursor_in(self, data: &DataLog) -> Cursor {
        match self {
            // Before the log's start, where compaction may have kept entries.
            Self::Earliest => Cursor::default(),
            // So that it gets all of whatever is committed later.
            Self::Latest | Self::PublishTime(_) => Cursor::starting_at(data.view().end()),
            Self::InBatch(position, _) => {
                Self::Position(position, Unacked::default()).cursor_in(data)
            }
            Self::Offset(offset) => Cursor::starting_at(offset),
            Self::Position(position, unacked) => {
                let kept = data.compacted.as_ref().and_then(|copy| copy.seek(position));
                let offset = data.index.seek(position).min(kept.unwrap_or(u64::MAX));
                let mut cursor = Cursor::starting_at(offset);
                if !unacked.is_empty() && data.compacted_view().position(offset) == Some(position) {
                    cursor.ack(offset, unacked);
                }
                cursor
            }
        }
    }
}

impl TryFrom<Option<v1::Place>> for Target {
    type Error = Error;

    fn try_from(place: Option<v1::Place>) -> Result<Self> {
        Ok(match place.and_then(|place| place.place) {
            None | Some(Place::Latest(_)) => Self::Latest,
            Some(Place::Earliest(_)) => Self::Earliest,
            Some(Place::PublishTime(time)) => Self::PublishTime(time),
            Some(Place::Id(id)) if id.batch_size == 0 && id.batch_index > 0 => {
                Self::InBatch(Position { ledger: id.ledger, entry: id.entry }, id.batch_index)
            }
            Some(Place::Id(id)) => {
                let mut unacked = Unacked::default();
                if id.batch_index > 0 {
                    if id.batch_index >= id.batch_size || id.batch_size > MAX_BATCH_MESSAGES {
                        return Err(Error::invalid(
                            "the message id's batch index is not within its batch size",
                        ));
                    }
                    unacked = Unacked::all(id.batch_size);
                    unacked.ack(0..id.batch_index);
                }
                Self::Position(Position { ledger: id.ledger, entry: id.entry }, unacked)
            }
        })
    }
}
