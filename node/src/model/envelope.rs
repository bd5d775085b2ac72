//! A stored entry: `varint envelope size | envelope | the producer's bytes, untouched`.

use bytes::{BufMut, Bytes};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};

use super::records::Envelope;

/// The copy also frees the network buffer that `entry` is a slice of.
pub fn wrap(envelope: &Envelope, entry: &[u8]) -> Bytes {
    let envelope = envelope.to_stored();
    let mut stored = Vec::with_capacity(
        prost::length_delimiter_len(envelope.len()) + envelope.len() + entry.len(),
    );
    prost::encode_length_delimiter(envelope.len(), &mut stored).expect("a Vec grows as needed");
    stored.put_slice(&envelope);
    stored.put_slice(entry);
    stored.into()
}

pub fn unwrap(stored: &Bytes) -> Result<(Envelope, Bytes)> {
    let mut rest = &stored[..];
    let size = prost::decode_length_delimiter(&mut rest).ok();
    let (envelope, entry) = (size.and_then(|size| rest.split_at_checked(size)))
        .ok_or_else(|| Error::corrupt("a stored entry is shorter than its envelope"))?;
    Ok((Envelope::from_stored(envelope)?, stored.slice(stored.len() - entry.len()..)))
}
