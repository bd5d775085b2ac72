//! A namespace watch: the scalable topics that have certain properties, as they come and go.

use std::collections::BTreeSet;
use std::sync::Arc;

use geminga_proto::pulsar::Command;
use geminga_proto::pulsar::scalable::namespace_update::{Changes, Snapshot};
use geminga_proto::pulsar::scalable::{NamespaceUpdate, WatchNamespace};
use geminga_proto::{ErrorKind, Namespace, Result};
use tokio::time::{Instant, sleep};

use super::{admit, hang_up_if_cut_off, hang_up_on_lapse, outlast};
use crate::broker::Need;
use crate::frontend::pulsar::client::Client;
use crate::frontend::pulsar::connection::Inbox;
use crate::frontend::pulsar::translate::error_fields;
use crate::frontend::pulsar::watcher::{NAME_BYTES, pause_after_listing};

/// Until the inbox is closed.
pub async fn serve(client: Arc<Client>, request: WatchNamespace, mut inbox: Inbox) {
    let outcome = tokio::select! {
        biased;
        _ = inbox.recv() => return,
        () = hang_up_if_cut_off(&client) => return,
        outcome = watch(&client, &request) => outcome,
    };
    let (error, message) = error_fields(&outcome);
    let update = NamespaceUpdate { id: request.id, error, message, ..Default::default() };
    client.outbox.send(Command::NamespaceUpdate(update)).await;
}

/// Returns only a refusal. The whole list comes first, whatever the client has already.
async fn watch(client: &Client, request: &WatchNamespace) -> Result<()> {
    let broker = &client.broker;
    let namespace = request.namespace.parse::<Namespace>()?;
    let need = Need::List(namespace.clone());
    outlast(|| admit(client, &need)).await?;
    let wanted =
        Vec::from_iter(request.properties.iter().map(|it| (it.key.clone(), it.value.clone())));
    let mut changes = broker.watchers.watch_topics(&namespace);
    let follow = async {
        let mut known = None::<BTreeSet<String>>;
        let mut charge = client.account.charge_standing(0);
        loop {
            let started = Instant::now();
            let names = match outlast(|| broker.list_scalable(&namespace, wanted.clone())).await {
                // A consumer may start before its namespace is there.
                Err(error) if error.kind() == ErrorKind::NotFound => BTreeSet::new(),
                listed => BTreeSet::from_iter(listed?),
            };
            charge.set(names.iter().map(|name| NAME_BYTES + name.len()).sum());
            let update = NamespaceUpdate {
                id: request.id,
                snapshot: known
                    .is_none()
                    .then(|| Snapshot { topics: names.iter().cloned().collect() }),
                changes: known.as_ref().filter(|known| **known != names).map(|known| Changes {
                    added: names.difference(known).cloned().collect(),
                    removed: known.difference(&names).cloned().collect(),
                }),
                ..Default::default()
            };
            let pause = pause_after_listing(started);
            if update.snapshot.is_some() || update.changes.is_some() {
                client.outbox.send(Command::NamespaceUpdate(update)).await;
            }
            known = Some(names);
            sleep(pause).await;
            changes.changed().await;
        }
    };
    tokio::select! {
        refusal = follow => refusal,
        () = hang_up_on_lapse(client, &need) => Ok(()),
    }
}
