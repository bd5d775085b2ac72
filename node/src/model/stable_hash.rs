//! Hashes on which nodes of different releases must agree. `DefaultHasher` may change with Rust.
//!
//! They are SipHash-1-3 with a zero key. A text is its bytes and then 0xff, and a number is eight
//! bytes, least significant first.

use std::hash::Hasher;

use geminga_proto::TopicName;
use geminga_raft::NodeId;
use siphasher::sip::SipHasher13;

/// Of the nodes that could own a segment, the one with the highest score does.
pub fn owner_score(topic: &TopicName, segment: u64, node: NodeId) -> u64 {
    // Not the name's scheme, which a migration changes.
    hash(&[&topic.namespace().to_string(), topic.local()], &[segment, node])
}

/// For a producer whose name a broker made up, so that it is the same one on every node.
pub fn producer_instance(name: &str) -> u64 {
    hash(&[name], &[0])
}

/// Names a segment's log to other clusters. A namesake of the topic or of the cluster has another.
pub fn stream(cluster_id: &str, topic_id: u64, segment: u64) -> u64 {
    hash(&[cluster_id], &[topic_id, segment])
}

fn hash(texts: &[&str], numbers: &[u64]) -> u64 {
    let mut hasher = SipHasher13::new();
    for text in texts {
        hasher.write(text.as_bytes());
        hasher.write(&[0xff]);
    }
    numbers.iter().for_each(|number| hasher.write(&number.to_le_bytes()));
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_values_are_those_of_the_first_release() {
        let score =
            |topic: &str, segment, node| owner_score(&topic.parse().unwrap(), segment, node);
        assert_eq!(score("orders", 0, 1), 0xacc27d89653a7930);
        assert_eq!(score("topic://public/default/orders", 0, 2), 0xdee896596924a767);
        assert_eq!(score("a/b/größe-partition-7", 7, 65535), 0x87a1f50791be671c);
        assert_eq!(producer_instance("standalone-0123456789abcdef"), 0x105484d4a8f8a167);
        assert_eq!(producer_instance("p"), 0xa8ff4011b7ef8a3c);
    }
}
