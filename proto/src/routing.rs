//! Where a key goes. The hash is the murmur3 that Pulsar's clients and brokers use.

fn hash(key: &[u8]) -> u32 {
    murmur3::murmur3_32_of_slice(key, 0) & 0x7fff_ffff
}

/// The slot that decides a key's consumer in a Key_Shared subscription.
pub fn key_slot(key: &[u8]) -> u16 {
    hash(key) as u16
}

/// The slot that decides a key's segment in a scalable topic. It shares no bits with
/// [`key_slot`], so a segment's keys still spread over Key_Shared consumers.
pub fn range_slot(key: &[u8]) -> u32 {
    murmur3::murmur3_32_of_slice(key, 0) >> 16
}

/// As Pulsar's Java client does by default, by the `hashCode` of the key as a string.
pub fn java_partition(key: &[u8], partitions: usize) -> usize {
    use base64::Engine;
    let text = str::from_utf8(key)
        .map_or_else(|_| base64::prelude::BASE64_STANDARD.encode(key), str::to_owned);
    let hash = text
        .encode_utf16()
        .fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    (hash & 0x7fff_ffff) as usize % partitions
}

pub fn key_partition(key: &[u8], partitions: usize) -> usize {
    hash(key) as usize % partitions
}

impl crate::v1::SubscriptionType {
    /// Whether several consumers are served at once.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Shared | Self::KeyShared)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_land_where_pulsar_puts_them() {
        for (key, slot, partition) in
            [("a", 27058, 4), ("hello", 64071, 6), ("key-1", 5536, 6), ("héllo", 41064, 2)]
        {
            assert_eq!(
                (key_slot(key.as_bytes()), key_partition(key.as_bytes(), 7)),
                (slot, partition)
            );
        }
    }
}
