//! A message as applications see it.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::v1;

/// A payload and what describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// The application's bytes.
    pub payload: Bytes,
    /// Messages with the same key stay in order.
    pub key: Option<Bytes>,
    /// Takes the key's place in choosing a Key_Shared consumer.
    pub ordering_key: Option<Bytes>,
    /// The application's own names and values, which travel with the message.
    pub properties: BTreeMap<String, String>,
    /// The application's own time for the message, in milliseconds since the Unix epoch.
    pub event_time: Option<u64>,
    /// A message numbered at or below its producer name's last one is not stored again. If left
    /// unset, the producer gives it the next number. Always set on a received message.
    pub sequence_id: Option<u64>,
    /// Shared and Key_Shared subscriptions hold the message back until this time, in milliseconds
    /// since the Unix epoch.
    pub deliver_at: Option<u64>,
    /// Tells a message with no value from one whose payload is empty.
    pub is_null: bool,
    /// If this names any clusters, only those of a replicated topic's other clusters get a copy.
    pub replicate_to: Vec<String>,
}

impl Message {
    /// A message with this payload, and nothing else set.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self { payload: payload.into(), ..Self::default() }
    }

    /// A message that deletes its key from compacted reads and table views.
    pub fn tombstone(key: impl Into<Bytes>) -> Self {
        Self { is_null: true, ..Self::default() }.with_key(key)
    }

    /// Sets [`Self::ordering_key`].
    pub fn with_ordering_key(mut self, key: impl Into<Bytes>) -> Self {
        self.ordering_key = Some(key.into());
        self
    }

    /// Sets [`Self::deliver_at`].
    pub fn with_deliver_at(mut self, unix_millis: u64) -> Self {
        self.deliver_at = Some(unix_millis);
        self
    }

    /// Sets [`Self::replicate_to`].
    pub fn with_replicate_to(mut self, clusters: impl IntoIterator<Item: Into<String>>) -> Self {
        self.replicate_to = clusters.into_iter().map(Into::into).collect();
        self
    }

    /// Keeps the message in the cluster that it is published to.
    pub fn without_replication(self) -> Self {
        self.with_replicate_to([super::LOCAL_ONLY])
    }

    /// Whether two messages may share an entry. The broker dispatches an entry whole, by its first
    /// message's key and delay.
    #[doc(hidden)]
    pub fn batches_with(&self, other: &Self) -> bool {
        (&self.key, &self.ordering_key, self.deliver_at, &self.replicate_to)
            == (&other.key, &other.ordering_key, other.deliver_at, &other.replicate_to)
    }

    /// Sets [`Self::key`].
    pub fn with_key(mut self, key: impl Into<Bytes>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Adds one of the [`Self::properties`], in place of any with that name.
    pub fn with_property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }

    /// Sets [`Self::event_time`].
    pub fn with_event_time(mut self, unix_millis: u64) -> Self {
        self.event_time = Some(unix_millis);
        self
    }

    /// Sets [`Self::sequence_id`].
    pub fn with_sequence_id(mut self, sequence_id: u64) -> Self {
        self.sequence_id = Some(sequence_id);
        self
    }

    /// An upper bound on the bytes that the message adds to an entry, before compression.
    #[doc(hidden)]
    pub fn encoded_size(&self) -> usize {
        const FIXED_FIELDS: usize = 56;
        const PER_PROPERTY: usize = 16;
        // A key that is not UTF-8 travels as base64.
        let key = self.key.as_ref().map_or(0, |key| key.len().div_ceil(3) * 4);
        let properties: usize = (self.properties.iter())
            .map(|(name, value)| name.len() + value.len() + PER_PROPERTY)
            .sum();
        self.payload.len()
            + key
            + self.ordering_key.as_ref().map_or(0, Bytes::len)
            + properties
            + self.replicate_to.iter().map(|it| it.len() + PER_PROPERTY).sum::<usize>()
            + FIXED_FIELDS
    }
}

#[doc(hidden)]
impl From<v1::Message> for Message {
    fn from(message: v1::Message) -> Self {
        let v1::Message {
            payload,
            key,
            properties,
            event_time,
            sequence_id,
            ordering_key,
            deliver_at,
            is_null,
            replicate_to,
            transaction: _,
        } = message;
        Self {
            payload,
            key,
            properties,
            event_time,
            sequence_id,
            ordering_key,
            deliver_at,
            is_null,
            replicate_to,
        }
    }
}

#[doc(hidden)]
impl From<Message> for v1::Message {
    fn from(message: Message) -> Self {
        let Message {
            payload,
            key,
            properties,
            event_time,
            sequence_id,
            ordering_key,
            deliver_at,
            is_null,
            replicate_to,
        } = message;
        Self {
            payload,
            key,
            properties,
            event_time,
            sequence_id,
            ordering_key,
            deliver_at,
            is_null,
            replicate_to,
            transaction: None,
        }
    }
}
