//! Stores this node's audit records in the audit topic, as any producer of the SDK would.

use std::sync::Arc;
use std::time::Duration;

use geminga_client::{Compression, Message};
use geminga_proto::Result;
use geminga_proto::v1::{AuditRecord, Policies};
use geminga_raft::FeatureLevel;

use super::Broker;
use crate::audit;
use crate::auth::Caller;
use crate::catalog::with_quorum;
use crate::model::{ignore_existing, records};

const RECORDS_AT_ONCE: usize = 1000;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Runs for as long as it is polled.
pub async fn keep(broker: Arc<Broker>) {
    let audit = &broker.auth.audit;
    if !audit.is_on() {
        return std::future::pending().await;
    }
    let store = async {
        let mut last_error = None;
        loop {
            audit.waiting(1).await;
            let Err(error) = store(&broker).await;
            if last_error.replace(error.clone()).as_ref() != Some(&error) {
                tracing::warn!(%error, "cannot store audit records; they wait in memory");
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    };
    tokio::join!(store, audit.sum_up_repeats());
}

async fn store(broker: &Broker) -> Result<std::convert::Infallible> {
    // An older node would let clients write to the topic, and delete it.
    broker.metadata.require_level(FeatureLevel::V2, "the audit log")?;
    with_quorum(prepare_topic(broker)).await?;
    let audit = &broker.auth.audit;
    let client = broker.client_for(&Caller::node());
    let producer = client.producer(&audit::topic().to_string()).compression(Compression::Lz4);
    // With no timeout, the SDK resends across any failover, and stores nothing twice.
    let producer = producer.send_timeout(None).create().await?;
    loop {
        let (mut receipts, mut refusal) = (Vec::new(), Ok(()));
        for mut record in audit.waiting(RECORDS_AT_ONCE).await {
            record.node = broker.metadata.me().member.node;
            match producer.enqueue(message_of(record, producer.max_message_size())).await {
                Ok(receipt) => receipts.push(receipt),
                Err(error) => {
                    refusal = Err(error);
                    break;
                }
            }
        }
        // Before any refusal, or those that are stored would be sent again.
        for receipt in receipts {
            receipt.await?;
            audit.on_stored();
        }
        refusal?;
    }
}

/// Its texts are cut further if the cluster takes only small messages.
fn message_of(mut record: AuditRecord, max_bytes: usize) -> Message {
    loop {
        let json = serde_json::to_vec(&record).expect("it has only text and numbers");
        let texts = [&mut record.detail, &mut record.error, &mut record.target];
        match texts.into_iter().max_by_key(|it| it.len()).filter(|it| !it.is_empty()) {
            Some(text) if json.len() > max_bytes => {
                text.truncate(text.floor_char_boundary(text.len() / 2))
            }
            _ => return Message::new(json).with_event_time(record.time),
        }
    }
}

/// Its policies are those of the node that has done this last.
async fn prepare_topic(broker: &Broker) -> Result<()> {
    let catalog = &broker.catalog;
    let topic = audit::topic();
    let settings = broker.settings.security.audit;
    // Each of these overrides a setting by which records could be refused or deleted.
    let policies = Policies::default()
        .with_retention(Some(settings.retention_seconds), Some(settings.retention_bytes))
        .with_inactive_topics(None, None)
        .with_schema_required(false)
        .with_auto_create_topics(None);
    if catalog.cached(&topic)?.is_none() {
        let namespace = records::Namespace { policies: Some(policies), ..Default::default() };
        ignore_existing(catalog.create_tenant(audit::TENANT, Default::default()).await)?;
        ignore_existing(catalog.create_namespace(topic.namespace(), namespace).await)?;
        ignore_existing(catalog.create(&topic, 0, Default::default()).await)?;
    }
    if catalog.namespace_policies(topic.namespace())? != policies {
        catalog.update_namespace_policies(topic.namespace(), |_| policies).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use geminga_proto::build;

    use super::*;

    #[test]
    fn a_record_is_cut_to_fit_a_small_message() {
        let record = build!(AuditRecord { detail: "é\0".repeat(300), target: "orders".into() });
        let message = message_of(record, 500);
        let stored: AuditRecord = serde_json::from_slice(&message.payload).unwrap();
        assert!(
            message.payload.len() <= 500
                && stored.detail.starts_with("é\0")
                && stored.target == "orders"
        );
    }
}
