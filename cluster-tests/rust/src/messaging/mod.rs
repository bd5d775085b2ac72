mod acks;
mod publishing;
mod reading;
mod subscriptions;

use crate::scenario::{Scenario, group};

pub const GROUP: &[Scenario] = group![
    subscriptions::exclusive_refuses_a_second,
    subscriptions::failover_takes_over,
    subscriptions::shared_spreads_and_hands_back,
    subscriptions::key_shared_keeps_keys_together,
    subscriptions::pattern_finds_new_topics,
    subscriptions::non_persistent_keeps_nothing,
    acks::acked_batches_stay_acked,
    acks::nacks_end_in_dead_letters,
    acks::unacked_message_comes_again,
    publishing::keys_keep_to_partitions,
    publishing::each_compression,
    publishing::repeated_sequence_ids_are_dropped,
    publishing::exclusive_access_is_handed_on,
    publishing::delayed_message_is_overtaken,
    publishing::refused_send_leaves_producer_usable,
    reading::reader_starts_at_an_id,
    reading::reader_seeks,
    reading::compaction_keeps_latest_values,
];
