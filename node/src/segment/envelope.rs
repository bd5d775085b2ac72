//! A stored entry: `u8 envelope size | envelope | the producer's bytes, untouched`.

use bytes::{BufMut, Bytes};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};

use crate::records::Envelope;

/// The copy also frees the network buffer that `entry` is a slice of.
pub fn wrap(envelope: &Envelope, entry: &[u8]) -> Bytes {
    let envelope = envelope.to_stored();
    let mut stored = Vec::with_capacity(1 + envelope.len() + entry.len());
    stored.put_u8(envelope.len().try_into().expect("an envelope is a few numbers"));
    stored.put_slice(&envelope);
    stored.put_slice(entry);
    stored.into()
}

pub fn unwrap(stored: &Bytes) -> Result<(Envelope, Bytes)> {
    let envelope = (stored.split_first().and_then(|(&size, rest)| rest.get(..size.into())))
        .ok_or_else(|| Error::corrupt("a stored entry is shorter than its envelope"))?;
    Ok((Envelope::from_stored(envelope)?, stored.slice(1 + envelope.len()..)))
}
