//! Bursts of sends and of deliveries, on a topic whose rates are far too low for them.

use std::time::Duration;

use futures::future::join_all;
use geminga_client::admin::policies::Rate;
use geminga_client::admin::{Policies, Policy, Scope};
use geminga_client::{Admin, Error, Place, SubscriptionType};
use tokio::time::Instant;

use super::{PAUSE_AFTER_FAILURE, Role};
use crate::chaos::clients::{Clients, Library, Producer, Style};
use crate::chaos::history::{Event, Limit};
use crate::chaos::{GaveUp, audit};

const TOPIC: &str = "limited";
/// Nothing is acked on it, so each consumer finds a backlog.
const SUBSCRIPTION: &str = "backlog";
/// Messages a second.
const RATE: u64 = 5;
/// Each load of the topic grants a second's worth anew. So a burst could pass within a second only if
/// the topic were loaded four times in it.
const BURST: u64 = 5 * RATE;
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn create_topic(admin: &Admin) {
    admin.create_topic(TOPIC).await.unwrap();
    admin.create_subscription(TOPIC, SUBSCRIPTION, Place::Earliest).await.unwrap();
    let rates = (Policies::default().with_publish_rate(Some(RATE), None))
        .with_subscription_dispatch_rate(Rate::new(Some(RATE), None, 1));
    admin.set_policies(Scope::Topic(TOPIC), rates).await.unwrap();
}

pub(super) async fn run(role: Role) {
    while role.pause(PAUSE_AFTER_FAILURE).await {
        if send_burst(&role.clients).await {
            let receive = role.winding_down.run_until_cancelled(receive_burst(&role.clients));
            let receive = async { receive.await.unwrap_or(Ok(())) };
            _ = role.clients.history.call(format!("receive a burst of {TOPIC}"), receive).await;
        }
    }
}

/// Returns whether all of it was receipted.
async fn send_burst(clients: &Clients) -> bool {
    let create = Producer::create(clients, TOPIC, Library::Sdk, Style::Plain, SEND_TIMEOUT);
    let Ok(mut producer) = create.await else { return false };
    let (start, mut sends) = (Instant::now(), Vec::new());
    for _ in 0..BURST {
        sends.push(producer.send(0, 0).await);
    }
    let is_receipted = join_all(sends).await.into_iter().all(|it| it.unwrap());
    if is_receipted {
        let (took, admin) = (start.elapsed(), clients.sdk.admin());
        let stats = clients.history.call(format!("get the stats of {TOPIC}"), admin.stats(TOPIC));
        let was_held = stats.await.is_ok_and(|it| it.publish_rate_limited_times > 0);
        clients.history.record(Event::Burst { limit: Limit::Publish, took, was_held });
    }
    producer.close().await;
    is_receipted
}

async fn receive_burst(clients: &Clients) -> Result<(), Error> {
    let (start, admin, mut was_held) = (Instant::now(), clients.sdk.admin(), false);
    let consumer = clients.app.consumer(TOPIC, SUBSCRIPTION);
    let mut consumer = consumer.subscription_type(SubscriptionType::Shared).subscribe().await?;
    for count in 1..=BURST {
        consumer.receive().await?;
        if !was_held && count.is_multiple_of(RATE) {
            let findings = admin.explain(TOPIC, SUBSCRIPTION).await?.findings;
            was_held = findings.iter().any(|it| it.cause == "RATE_LIMIT");
        }
    }
    let took = start.elapsed();
    clients.history.record(Event::Burst { limit: Limit::Dispatch, took, was_held });
    consumer.close().await
}

/// Records all that the topic holds, which the dispatch rate would make a matter of minutes.
pub async fn lift_and_read(clients: &Clients) -> Result<(), GaveUp> {
    let admin = clients.sdk.admin();
    let lift = admin.clear_policies(Scope::Topic(TOPIC), &[Policy::SubscriptionDispatchRate]);
    audit::within(format!("the rate of {TOPIC} to be lifted"), lift).await?;
    audit::read_log(clients, TOPIC).await.map(drop)
}
