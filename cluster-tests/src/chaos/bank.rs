//! The bank, whose transactions go into the history.

use std::sync::Arc;
use std::time::Duration;

use geminga_bank::{Bank, Book};
use geminga_client::{Place, SubscriptionType};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::history::Event;
use super::{Clients, GaveUp, POLL_INTERVAL};
use crate::PATIENCE;

/// It is to be migrated.
pub const ORDERS: &str = "orders";
/// It is scalable.
pub const DEBITS: &str = "debits";
/// The longest that the customer waits between orders.
pub const ORDER_PAUSE: Duration = Duration::from_millis(400);

/// With its tellers and auditors at work, until it is dropped.
pub struct OpenBank {
    pub bank: Bank,
    _staff: JoinSet<()>,
}

impl OpenBank {
    pub async fn open(
        clients: &Clients,
        kind: SubscriptionType,
        has_restless_tellers: bool,
    ) -> Self {
        let (history, admin) = (clients.history.clone(), clients.sdk.admin());
        let bank = Bank {
            client: clients.app.clone(),
            topics: [ORDERS, DEBITS, "credits"].map(str::to_owned),
            kind,
            has_restless_tellers,
            record: Arc::new(move |event| _ = history.record(Event::Bank(event))),
        };
        let mut staff = JoinSet::new();
        for book in Book::ALL {
            match bank.topic(book) {
                DEBITS => _ = admin.create_scalable_topic(DEBITS, 2).await.unwrap(),
                topic => admin.create_partitioned_topic(topic, 2).await.unwrap(),
            }
            admin
                .create_subscription(bank.topic(book), book.subscription(), Place::Earliest)
                .await
                .unwrap();
        }
        for book in [Book::Debits, Book::Credits] {
            let bank = bank.clone();
            staff.spawn(async move { _ = tokio::join!(bank.audit(book), bank.serve_as_teller()) });
        }
        Self { bank, _staff: staff }
    }

    /// Once the customer has stopped.
    pub async fn until_settled(&self) -> Result<(), GaveUp> {
        let mut objection = String::new();
        let wait = async {
            while let Some(latest) =
                self.bank.try_to_settle().await.unwrap_or_else(|it| Some(it.to_string()))
            {
                objection = latest;
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(PATIENCE, wait)
            .await
            .map_err(|_| GaveUp::on(&format!("the bank to settle: {objection}")))
    }
}
