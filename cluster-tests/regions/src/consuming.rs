//! The two subscriptions' consumers. They return only with a violation.

use std::collections::BTreeSet;
use std::time::Duration;

use geminga_client::{Received, Result, SubscriptionType};
use tokio::time::timeout;

use crate::model::{Fault, Number, Place, Verdict, Violation};
use crate::producing::payload;
use crate::{AUDIT, POLL_INTERVAL, REPLICATED, Shape, Workload, excuse, pause};

/// After this long without a message, a consumer takes it that it has had all, and gives way to a new one.
const SILENCE: Duration = Duration::from_secs(2);

impl Workload<'_> {
    /// A message that is not as it was sent is a violation.
    fn number_of(&self, place: Place, received: &Received) -> Verdict<Number> {
        let text = String::from_utf8_lossy(&received.message.payload);
        let is_intact = |&number: &Number| {
            self.model.borrow().sent.get(number).is_some_and(|sent| {
                let origin = (sent.origin != place).then(|| &*self.regions[sent.origin].name);
                text == payload(number, sent.size) && received.replicated_from.as_deref() == origin
            })
        };
        let number = text.trim().parse().ok().filter(is_intact);
        number.ok_or_else(|| Violation(Fault::Stray, format!("cluster {place} has {received:?}")))
    }

    async fn for_ever(&self, mut session: impl AsyncFnMut() -> Result<Verdict>) -> Verdict {
        let what = format!("{}: consuming", self.plan.topic);
        loop {
            session().await.unwrap_or_else(|error| excuse(&what, &error))?;
            pause(POLL_INTERVAL).await;
        }
    }

    pub(crate) async fn audit(&self, place: Place) -> Verdict {
        let (client, topic) = (&self.regions[place].client, &self.plan.topic);
        let kind = match self.plan.shape {
            Shape::Scalable => SubscriptionType::Stream,
            _ => SubscriptionType::Exclusive,
        };
        let session = async || {
            let builder = client.consumer(topic, AUDIT).subscription_type(kind).name(AUDIT);
            let mut consumer = builder.subscribe().await?;
            loop {
                let it = consumer.receive().await?;
                let verdict = self.number_of(place, &it).and_then(|number| {
                    tracing::info!("{topic}: cluster {place} has {number} at {}", it.id);
                    self.model.borrow_mut().on_delivery(place, number, it.id)
                });
                if verdict.is_err() {
                    return Ok(verdict);
                }
                drop(consumer.ack(it.id));
            }
        };
        self.for_ever(session).await
    }

    pub(crate) async fn ack(&self, place: Place) -> Verdict {
        if self.plan.shape == Shape::Scalable {
            return Ok(());
        }
        let (client, topic) = (&self.regions[place].client, &self.plan.topic);
        let session = async || {
            let (is_judged, mut received) = (self.is_copied.get(), BTreeSet::new());
            let builder = client.consumer(topic, REPLICATED).replicated(true);
            let mut consumer = builder.subscribe().await?;
            while let Ok(next) = timeout(SILENCE, consumer.receive()).await {
                let it = next?;
                let number = match self.number_of(place, &it) {
                    Ok(number) => number,
                    Err(violation) => return Ok(Err(violation)),
                };
                received.insert(number);
                if self.model.borrow().sent[number].acked_in == Some(place) {
                    tracing::info!("{topic}: cluster {place} acks {number} at {}", it.id);
                    drop(consumer.ack(it.id));
                }
            }
            if is_judged {
                let verdict = self.model.borrow().is_all_that_is_unacked(place, &received);
                self.ack_verdicts.borrow_mut()[place] = verdict;
            }
            consumer.close().await.map(Ok)
        };
        self.for_ever(session).await
    }
}
