//! A teller that uses the SDK.

use std::collections::BTreeMap;
use std::time::Duration;

use geminga_client::{Consumer, Producer, Received, Result, SubscriptionType};
use rand::{random_bool, random_range};
use tokio::time::{sleep, timeout};

use crate::staff::{Ending, PAUSE_AFTER_FAILURE};
use crate::{Bank, Book, Slip, TELLERS};

/// It commits on a timer too, since after a split no more may come until it has.
const GATHERING_TIME: Duration = Duration::from_millis(30);
const PATIENCE_OF_THE_RESTLESS: Duration = Duration::from_secs(2);

struct Desk {
    orders: Consumer,
    books: [(Book, Producer); 2],
    acks_cumulatively: bool,
}

impl Bank {
    /// Carries out orders, for as long as it is polled.
    pub async fn serve_as_teller(&self) {
        loop {
            if let Err(error) = self.work_a_shift().await {
                self.note_error("a teller's shift", &error);
                // Two tellers may each hold one partition of an Exclusive subscription and be refused the
                // other. With equal pauses, that would repeat for ever.
                sleep(PAUSE_AFTER_FAILURE.mul_f64(random_range(0.5..1.5))).await;
            }
        }
    }

    async fn work_a_shift(&self) -> Result<()> {
        let books = [
            (Book::Debits, self.producer(Book::Debits).await?),
            (Book::Credits, self.producer(Book::Credits).await?),
        ];
        let orders =
            self.client.consumer(self.topic(Book::Orders), TELLERS).subscription_type(self.kind);
        let is_shared = matches!(self.kind, SubscriptionType::Shared | SubscriptionType::KeyShared);
        let mut desk = Desk {
            orders: orders.subscribe().await?,
            books,
            acks_cumulatively: !is_shared && random_bool(0.5),
        };
        for _ in 0..random_range(3..60) {
            let patience =
                if self.has_restless_tellers { PATIENCE_OF_THE_RESTLESS } else { Duration::MAX };
            let Ok(first) = timeout(patience, desk.orders.receive()).await else { break };
            let (mut taken, most) = (vec![first?], random_range(1..7));
            while taken.len() < most
                && let Ok(next) = timeout(GATHERING_TIME, desk.orders.receive()).await
            {
                taken.push(next?);
            }
            self.carry_out(&desk, taken).await?;
        }
        // Otherwise it just vanishes.
        if random_bool(0.5) { desk.orders.close().await } else { Ok(()) }
    }

    async fn carry_out(&self, desk: &Desk, taken: Vec<Received>) -> Result<()> {
        let seen = |it: &Received| self.note_seen(Book::Orders, &it.message.payload, it.id);
        let (orders, ending) = (Vec::from_iter(taken.iter().map(seen)), Ending::draw());
        let transaction = self.client.begin_transaction(ending.timeout()).await?;
        let ack = || match desk.acks_cumulatively {
            false => taken.iter().for_each(|it| _ = desk.orders.ack_in(&transaction, it.id)),
            true => {
                let last = BTreeMap::from_iter(taken.iter().map(|it| (it.id.segment, it.id)));
                last.into_values()
                    .for_each(|id| _ = desk.orders.ack_cumulative_in(&transaction, id));
            }
        };
        let acks_first = random_bool(0.5);
        if acks_first {
            ack();
        }
        let mut sent = Vec::new();
        for order in orders {
            for (book, producer) in &desk.books {
                let slip = Slip { transaction: transaction.id().get(), book: *book, ..order };
                let chunked_size = 5 * producer.max_message_size().min(1 << 20) / 2;
                let size = if random_bool(0.03) { chunked_size } else { 0 };
                producer.enqueue_in(&transaction, slip.message(size)).await?;
                sent.push(slip);
            }
        }
        if !acks_first {
            ack();
        }
        let is_committed = self.end(transaction, ending, sent).await;
        // A handle that has been given up cannot rewind the consumer after an abort.
        if !is_committed
            && desk.acks_cumulatively
            && matches!(ending, Ending::Abandon | Ending::HandOver)
        {
            desk.orders.rewind()?;
        }
        Ok(())
    }
}
