//! A layout watch: a topic's segments now, and again whenever they change.

use std::sync::Arc;

use geminga_proto::pulsar::Command;
use geminga_proto::pulsar::scalable::{Layout, LayoutUpdate, WatchLayout};
use geminga_proto::{Domain, Result, TopicName};

use super::{admit, describe, hang_up_if_cut_off, hang_up_on_lapse, outlast};
use crate::broker::Need;
use crate::frontend::pulsar::client::Client;
use crate::frontend::pulsar::connection::Inbox;
use crate::frontend::pulsar::translate::error_fields;
use crate::model::Topic;
use crate::model::keys::Key;
use crate::quota::Payer;

/// Until the inbox is closed.
pub async fn serve(client: Arc<Client>, request: WatchLayout, mut inbox: Inbox) {
    let outcome = tokio::select! {
        biased;
        _ = inbox.recv() => return,
        () = hang_up_if_cut_off(&client) => return,
        outcome = watch(&client, &request) => outcome,
    };
    let (error, message) = error_fields(&outcome);
    let update = LayoutUpdate { id: request.id, error, message, ..Default::default() };
    client.outbox.send(Command::LayoutUpdate(update)).await;
}

/// Returns only a refusal.
async fn watch(client: &Client, request: &WatchLayout) -> Result<()> {
    let broker = &client.broker;
    let name = request.topic.parse::<TopicName>()?;
    let need = Need::Look(name.clone());
    outlast(|| admit(client, &need)).await?;
    let mut changes = broker.watchers.watch(Key::topic(&name).into());
    let mut topic = outlast(|| broker.open_to_watch(&name, request.create_if_missing())).await?;
    let follow = async {
        let mut sent = None;
        loop {
            let shape = topic.as_ref().map(Topic::segment_infos);
            if sent.as_ref() != Some(&shape) {
                let update = LayoutUpdate {
                    id: request.id,
                    layout: Some(outlast(|| describe(client, &name, topic.clone())).await?),
                    topic: Some(name.with_domain(Domain::Scalable).to_string()),
                    ..Default::default()
                };
                client.outbox.send(Command::LayoutUpdate(update)).await;
                sent = Some(shape);
            }
            changes.changed().await;
            // A namesake of a deleted topic starts its epochs and its ids again, so it is not sent.
            let is_same =
                |now: &Topic| topic.as_ref().is_none_or(|it| it.stat.created == now.stat.created);
            topic = broker.catalog.cached(&name)?.filter(is_same).or(topic);
        }
    };
    tokio::select! {
        refusal = follow => refusal,
        () = hang_up_on_lapse(client, &need) => Ok(()),
    }
}

async fn describe(client: &Client, name: &TopicName, topic: Option<Topic>) -> Result<Layout> {
    let Some(topic) = topic else { return Ok(describe::synthetic(0, vec![name.to_string()], 0)) };
    let bytes = describe::layout_bytes(&topic);
    let is_java = client.is_java();
    client
        .broker
        .workers
        .run(&Payer::from(name), bytes, move || Ok(describe::layout(&topic, is_java)))
        .await
}
