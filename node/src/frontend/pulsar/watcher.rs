//! One watcher of a Pulsar connection, which is told when topics that match its pattern come or go.

use std::sync::Arc;
use std::time::Duration;

use geminga_proto::pulsar::{self, Command};
use geminga_proto::{Domain, Error, Namespace, Result};
use tokio::time::{Instant, sleep};

use super::client::Client;
use super::connection::{Inbox, finish};
use super::translate::{code, failure, success};
use crate::broker::{Need, Pattern, TopicList};
use crate::quota::Payer;

/// Between two listings. A slow listing is followed by a longer one, so that a namespace that never
/// stops changing keeps a watcher busy for at most a fifth of the time.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE_PER_LISTING: u32 = 4;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// About what a name takes in a list, beyond its text.
pub const NAME_BYTES: usize = 64;

pub fn pause_after_listing(started: Instant) -> Duration {
    LEAST_PAUSE.max(started.elapsed() * PAUSE_PER_LISTING)
}

pub async fn serve(client: Arc<Client>, request: pulsar::WatchTopics, mut inbox: Inbox) {
    let request_id = request.request_id;
    let watched = async {
        let namespace: Namespace = request.namespace.parse()?;
        let need = Need::List(namespace.clone());
        client.broker.authorize(&client.caller, &need).await?;
        let watcher = Watcher {
            client: &client,
            id: request.watcher_id,
            pattern: Pattern::new(&request.pattern)?,
            namespace,
        };
        tokio::select! {
            last_words = watcher.run(request, &mut inbox) => Ok(last_words),
            // The protocol has no way to say so. The client learns of it when it next asks for the list.
            _ = client.broker.lapse(&client.caller, &need) => Ok(None),
        }
    };
    let last_words =
        watched.await.unwrap_or_else(|error| Some(failure(request_id, code(&error), &error)));
    finish(&client, inbox, last_words).await;
}

struct Watcher<'a> {
    client: &'a Client,
    id: u64,
    namespace: Namespace,
    pattern: Pattern,
}

impl Watcher<'_> {
    async fn run(&self, first: pulsar::WatchTopics, inbox: &mut Inbox) -> Option<Command> {
        let Client { broker, outbox, account, .. } = self.client;
        let mut changes = broker.watchers.watch_topics(&self.namespace);
        let watched = (first.namespace.clone(), first.pattern.clone());
        let mut request = Some(first);
        let mut known = Arc::<TopicList>::default();
        let mut _charge = None;
        loop {
            let started = Instant::now();
            let asked = request.take();
            let pause = match self.news(asked.as_ref(), &known).await {
                Ok((list, news)) => {
                    _charge =
                        Some(account.charge_standing(list.bytes + NAME_BYTES * list.names.len()));
                    known = list;
                    outbox.send_all(news.into_iter().map(Into::into).collect()).await;
                    Some(pause_after_listing(started))
                }
                Err(error) => match asked {
                    Some(asked) => return Some(failure(asked.request_id, code(&error), &error)),
                    None => None,
                },
            };
            let change = async {
                sleep(
                    pause.unwrap_or(PAUSE_AFTER_FAILURE.max(started.elapsed() * PAUSE_PER_LISTING)),
                )
                .await;
                if pause.is_some() {
                    changes.changed().await;
                }
            };
            tokio::select! {
                () = change => {}
                queued = inbox.recv() => match queued?.0.command {
                    Command::CloseWatcher(close) => return Some(success(close.request_id)),
                    Command::WatchTopics(other) if (&other.namespace, &other.pattern) != (&watched.0, &watched.1) => {
                        let error = Error::invalid(format!("watcher {} watches other topics", self.id));
                        return Some(failure(other.request_id, code(&error), &error));
                    }
                    Command::WatchTopics(again) => request = Some(again),
                    _ => {}
                },
            }
        }
    }

    /// The list as it is now, with the answer to a request for it, or else with how it has changed.
    async fn news(
        &self,
        asked: Option<&pulsar::WatchTopics>,
        known: &Arc<TopicList>,
    ) -> Result<(Arc<TopicList>, Option<Command>)> {
        let broker = &self.client.broker;
        let list = broker
            .list_matching(&self.namespace, &[Domain::Persistent], Some(self.pattern.clone()))
            .await?;
        let (watcher_id, asked, known) = (self.id, asked.cloned(), known.clone());
        let bytes = 2 * (list.bytes + known.bytes);
        let compare = move || {
            let hash = list.hash.clone();
            let news = match asked {
                Some(asked) => {
                    let topics =
                        list.names.iter().filter(|_| asked.hash() != hash).cloned().collect();
                    Some(Command::WatchedTopics(pulsar::WatchedTopics {
                        request_id: asked.request_id,
                        watcher_id,
                        topics,
                        hash,
                    }))
                }
                None => (list.names != known.names).then(|| {
                    let added = list.names.difference(&known.names).cloned().collect();
                    let removed = known.names.difference(&list.names).cloned().collect();
                    Command::TopicsChanged(pulsar::TopicsChanged {
                        watcher_id,
                        added,
                        removed,
                        hash,
                    })
                }),
            };
            Ok((list, news))
        };
        broker.workers.run(&Payer::from(&self.namespace), bytes, compare).await
    }
}
