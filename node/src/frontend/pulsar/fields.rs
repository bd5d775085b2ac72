//! Every field of every command that clients send: honoured, refused by name, or of no effect in
//! Pulsar either. No pattern here leaves a field out, so a new one does not compile until it has
//! been placed. A cluster test holds `commands.proto` to the fields that the Java client has.

use geminga_proto::pulsar::{self, Command};
use geminga_proto::{Error, Result};

fn refuse_if(is_asked: bool, what: &str) -> Result<()> {
    if is_asked { Err(Error::unsupported(format!("{what} not supported"))) } else { Ok(()) }
}

/// A proxy's own role would stand in for its clients'. Without authentication, no role matters.
fn refuse_proxy(original: [&Option<String>; 3], authenticates: bool) -> Result<()> {
    let is_proxied = original.into_iter().flatten().any(|it| !it.is_empty());
    refuse_if(
        is_proxied && authenticates,
        "acting for an original_principal, as Pulsar's proxy does, is",
    )
}

pub fn check_connect(connect: &pulsar::Connect, authenticates: bool) -> Result<()> {
    let pulsar::Connect {
        auth_method_number,
        original_principal,
        original_auth_data,
        original_auth_method,
        features,
        // Honoured.
        client_version: _,
        auth_data: _,
        protocol_version: _,
        auth_method,
        proxy_to_broker_url: _,
        // Pulsar only shows it.
        proxy_version: _,
    } = connect;
    let pulsar::connect::Features {
        // Honoured.
        auth_refresh: _,
        broker_entry_metadata: _,
        scalable_topics: _,
        // These change nothing that a client is sent unless it asks.
        partial_producer: _,
        topic_watchers: _,
        metadata_without_auto_creation: _,
        replication_deduplication: _,
        watcher_reconciliation: _,
        coordinator_discovery: _,
    } = features.unwrap_or_default();
    let is_numbered = auth_method.is_none() && auth_method_number.is_some_and(|it| it != 0);
    refuse_if(is_numbered && authenticates, "a method of authentication that has no name is")?;
    refuse_proxy([original_principal, original_auth_data, original_auth_method], authenticates)
}

pub fn check_send(send: &pulsar::Publish) -> Result<()> {
    let pulsar::Publish {
        is_marker,
        message_id,
        // Honoured.
        txn_least_bits: _,
        txn_most_bits: _,
        producer_id: _,
        sequence_id: _,
        highest_sequence_id: _,
        // The entry says the same, and is believed.
        message_count: _,
        is_chunk: _,
    } = *send;
    refuse_if(is_marker == Some(true), "a marker of Pulsar's own geo-replication is")?;
    refuse_if(message_id.is_some(), "shadow topics, whose sends have a message_id, are")
}

pub fn check_ack(ack: &pulsar::Ack) -> Result<()> {
    let pulsar::Ack {
        properties,
        // Honoured.
        txn_least_bits: _,
        txn_most_bits: _,
        consumer_id: _,
        r#type: _,
        message_ids: _,
        validation_error: _,
        request_id: _,
    } = ack;
    let pulsar::MessageIdData {
        // Honoured.
        ledger: _,
        entry: _,
        ack_set: _,
        batch_size: _,
        // Only clients go by these.
        partition: _,
        batch_index: _,
        first_chunk: _,
    } = Default::default();
    refuse_if(!properties.is_empty(), "an ack with properties for the cursor is")
}

pub fn check_subscribe(request: &pulsar::Subscribe) -> Result<()> {
    let pulsar::Subscribe {
        key_shared,
        // Honoured.
        replicate_subscription_state: _,
        topic: _,
        subscription: _,
        r#type: _,
        consumer_id: _,
        request_id: _,
        consumer_name: _,
        priority: _,
        durable: _,
        start_message_id: _,
        metadata: _,
        read_compacted: _,
        schema: _,
        initial_position: _,
        create_topic: _,
        rollback_seconds: _,
        subscription_properties: _,
        consumer_epoch: _,
    } = request;
    if let Some(pulsar::subscribe::KeyShared {
        mode,
        ranges: _,
        allow_out_of_order: _,
        shares_buckets: _,
    }) = key_shared
    {
        refuse_if(!matches!(mode, 0 | 1), "that Key_Shared mode is")?;
    }
    Ok(())
}

/// Of the commands that belong to no producer or consumer, and those with nothing to refuse.
pub fn check_request(command: &Command, authenticates: bool) -> Result<()> {
    use pulsar::*;
    match command {
        Command::Lookup(Lookup {
            original_principal, original_auth_data, original_auth_method, listener_name,
            // Honoured.
            topic: _, request_id: _,
            // Every answer is final, and only a plug-in of Pulsar's would read the properties.
            authoritative: _, properties: _,
        }) => {
            let has_listener = listener_name.as_ref().is_some_and(|it| !it.is_empty());
            refuse_if(has_listener, "named listeners (see listen.relay) are")?;
            refuse_proxy([original_principal, original_auth_data, original_auth_method], authenticates)
        }
        Command::PartitionedMetadata(PartitionedMetadata {
            original_principal, original_auth_data, original_auth_method,
            // Honoured.
            topic: _, request_id: _, auto_create: _,
        }) => refuse_proxy([original_principal, original_auth_data, original_auth_method], authenticates),
        Command::Producer(Producer {
            // Honoured.
            topic: _, producer_id: _, request_id: _, producer_name: _, encrypted: _, metadata: _, schema: _, epoch: _,
            is_users_name: _, access_mode: _, topic_epoch: _, initial_subscription: _,
            // It only has Pulsar load the topic's transactions first.
            transactions_enabled: _,
        })
        | Command::GetTopics(GetTopics {
            // Honoured.
            request_id: _, namespace: _, mode: _, pattern: _, hash: _,
            // Only a plug-in of Pulsar's would read them.
            properties: _,
        })
        | Command::AuthResponse(AuthResponse {
            // Honoured.
            response: _,
            // They repeat CONNECT's.
            client_version: _, protocol_version: _,
        })
        | Command::WatchNamespace(scalable::WatchNamespace {
            // Honoured.
            id: _, namespace: _, properties: _,
            // It only lets Pulsar leave out a list that the client has.
            hash: _,
        })
        // `scalable` chooses between Pulsar's two kinds of coordinator. Their other fields are honoured.
        | Command::CoordinatorConnect(CoordinatorConnect { request_id: _, coordinator: _, scalable: _ })
        | Command::NewTxn(NewTxn { request_id: _, timeout_millis: _, coordinator: _, scalable: _ })
        | Command::AddPartitionToTxn(AddPartitionToTxn { request_id: _, txn_least_bits: _, txn_most_bits: _, partitions: _, scalable: _ })
        | Command::AddSubscriptionToTxn(AddSubscriptionToTxn { request_id: _, txn_least_bits: _, txn_most_bits: _, subscriptions: _, scalable: _ })
        | Command::EndTxn(EndTxn { request_id: _, txn_least_bits: _, txn_most_bits: _, action: _, scalable: _ })
        // All fields of the rest are honoured.
        | Command::WatchCoordinators(scalable::WatchCoordinators { id: _ })
        | Command::WatchLayout(scalable::WatchLayout { id: _, topic: _, create_if_missing: _ })
        | Command::CloseLayoutWatch(scalable::CloseWatch { id: _ })
        | Command::Join(scalable::Join { request_id: _, topic: _, subscription: _, consumer_name: _, consumer_id: _, r#type: _ })
        | Command::Leave(scalable::Leave { request_id: _, consumer_id: _ })
        | Command::WatchTopics(WatchTopics { request_id: _, watcher_id: _, namespace: _, pattern: _, hash: _ })
        | Command::CloseWatcher(CloseWatcher { request_id: _, watcher_id: _ })
        | Command::GetSchema(GetSchema { request_id: _, topic: _, schema_version: _ })
        | Command::GetOrCreateSchema(GetOrCreateSchema {
            request_id: _, topic: _, schema: _,
            // It only tells Pulsar that a replicator is asking.
            producer_name: _,
        })
        | Command::Flow(Flow { consumer_id: _, permits: _ })
        | Command::Redeliver(Redeliver { consumer_id: _, message_ids: _, consumer_epoch: _ })
        | Command::Unsubscribe(Unsubscribe { consumer_id: _, request_id: _, force: _ })
        | Command::Seek(Seek { consumer_id: _, request_id: _, message_id: _, publish_time: _ })
        | Command::GetLastMessageId(GetLastMessageId { consumer_id: _, request_id: _ })
        | Command::ConsumerStats(ConsumerStats { request_id: _, consumer_id: _ })
        | Command::CloseProducer(Close { id: _, request_id: _ })
        | Command::CloseConsumer(Close { id: _, request_id: _ }) => Ok(()),
        // They have checks of their own above, are refused whole, or are a broker's.
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_field_that_is_not_built_is_refused_by_name() {
        let proxied =
            pulsar::Connect { original_principal: Some("app".into()), ..Default::default() };
        assert_eq!(check_connect(&proxied, false), Ok(()));
        let send = pulsar::Publish::default();
        let lookup = pulsar::Lookup::default;
        for (outcome, name) in [
            (check_connect(&proxied, true), "original_principal"),
            (
                check_connect(
                    &pulsar::Connect { auth_method_number: Some(1), ..Default::default() },
                    true,
                ),
                "no name",
            ),
            (check_send(&pulsar::Publish { is_marker: Some(true), ..send }), "geo-replication"),
            (
                check_send(&pulsar::Publish { message_id: Some(Default::default()), ..send }),
                "shadow",
            ),
            (
                check_ack(&pulsar::Ack {
                    properties: vec![Default::default()],
                    ..Default::default()
                }),
                "properties",
            ),
            (
                check_request(
                    &Command::Lookup(pulsar::Lookup {
                        listener_name: Some("x".into()),
                        ..lookup()
                    }),
                    false,
                ),
                "listeners",
            ),
            (
                check_request(
                    &Command::Lookup(pulsar::Lookup {
                        original_auth_data: Some("x".into()),
                        ..lookup()
                    }),
                    true,
                ),
                "proxy",
            ),
        ] {
            assert!(outcome.unwrap_err().to_string().contains(name), "{name}");
        }
    }
}
