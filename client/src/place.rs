//! Places in a topic.

use geminga_proto::v1::place::Place as Wire;
use geminga_proto::{MessageId, v1};

/// A place in a topic. The message there is the next to be delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// The oldest message that retention has kept.
    Earliest,
    /// After the last message stored so far.
    #[default]
    Latest,
    /// This message, or the first after it, in its own partition.
    Id(MessageId),
    /// The first message published at or after this time, in milliseconds since the Unix epoch.
    PublishTime(u64),
}

#[doc(hidden)]
impl From<Place> for v1::Place {
    fn from(place: Place) -> Self {
        let place = match place {
            Place::Earliest => Wire::Earliest(v1::Empty {}),
            Place::Latest => Wire::Latest(v1::Empty {}),
            Place::Id(id) => Wire::Id(id.into()),
            Place::PublishTime(time) => Wire::PublishTime(time),
        };
        Self { place: Some(place) }
    }
}

#[doc(hidden)]
impl From<v1::Place> for Place {
    fn from(place: v1::Place) -> Self {
        match place.place {
            Some(Wire::Earliest(_)) => Self::Earliest,
            Some(Wire::Latest(_)) | None => Self::Latest,
            Some(Wire::Id(id)) => Self::Id(id.into()),
            Some(Wire::PublishTime(time)) => Self::PublishTime(time),
        }
    }
}
