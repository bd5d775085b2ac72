//! The bank's transactions over three topics, while an admin reshapes and looks into those.

mod pulsar;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use geminga_bank::{Bank, Book, Event, Fault, Slip, TELLERS};
use geminga_client::admin::Policies;
use geminga_client::{Place, SubscriptionType};
use geminga_proto::{Result, TransactionId};
use geminga_raft::FeatureLevel;
use parking_lot::Mutex;
use rand::{random_bool, random_range};

use super::{User, check, check_eq};
use crate::sim::plan::{pick, some_of};
use crate::sim::trace;

/// A subscription to the credits that is read only at the end, so that it shows all that is stored.
const ARCHIVE: &str = "archive";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Unload,
    Reshape,
    Migrate,
    Compact,
    Peek,
    ReadCompacted,
    Inspect,
    RepeatOldCommit,
}

struct Round<'a> {
    user: &'a User,
    bank: Bank,
    events: Arc<Mutex<Vec<Event>>>,
    changes: Vec<Change>,
    has_archive: bool,
}

pub async fn run(user: &User) -> Result<()> {
    use Change::*;
    use SubscriptionType::{Exclusive, Failover, KeyShared, Shared, Stream};

    let events = Arc::<Mutex<Vec<Event>>>::default();
    let recorded = events.clone();
    let bank = Bank {
        client: user.client.clone(),
        topics: ["", "-debits", "-credits"].map(|suffix| format!("{}{suffix}", user.topic)),
        kind: pick(&[Exclusive, Failover, Shared, Shared, KeyShared, Stream]),
        has_restless_tellers: random_bool(0.3),
        record: Arc::new(move |event| recorded.lock().push(event)),
    };
    let changes = some_of(
        &[Unload, Reshape, Migrate, Compact, Peek, ReadCompacted, Inspect, RepeatOldCommit],
        pick(&[0.0, 0.4, 0.8]),
    );
    let has_level = user.world.plan.level >= FeatureLevel::V2;
    let pulsar_tellers =
        if has_level && matches!(bank.kind, Shared | KeyShared) { random_range(0..3) } else { 0 };
    let round = Round { user, bank, events, changes, has_archive: random_bool(0.6) };
    round.set_up(pulsar_tellers > 0).await;

    let bank = &round.bank;
    let banks = Vec::from_iter(
        (0..random_range(1..4)).map(|_| Bank { client: user.world.client(), ..bank.clone() }),
    );
    let staff = async {
        tokio::join!(
            join_all(banks.iter().map(Bank::serve_as_teller)),
            join_all((0..pulsar_tellers).map(|number| pulsar::serve_as_teller(user, bank, number))),
            join_all([Book::Debits, Book::Credits].map(|book| bank.audit(book))),
        )
    };
    let work = async {
        let goes_on = |committed| user.world.is_storming() || (has_level && committed == 0);
        let pause = Duration::from_millis(pick(&[300, 1500]));
        tokio::join!(bank.order_transfers(pause, goes_on), round.administer());
        user.eventually(async || {
            let unsettled = bank.try_to_settle().await.unwrap_or_else(|it| Some(it.to_string()))?;
            Some(format!("{unsettled}, with the faults {:#?}", round.faults()))
        })
        .await;
    };
    tokio::select! {
        () = work => {}
        _ = staff => unreachable!("they never stop by themselves"),
    }
    round.check_events();
    if round.has_archive {
        round.read_archive().await?;
        round.check_events();
    }
    Ok(())
}

impl Round<'_> {
    async fn set_up(&self, has_pulsar_tellers: bool) {
        let user @ User { admin, .. } = self.user;
        let shapes = Book::ALL.map(|_| {
            pick(&[(0, false), (if has_pulsar_tellers { 0 } else { 2 }, false), (0, true)])
        });
        let mut policies = Policies::default().with_deduplication(random_bool(0.5));
        policies.classic_clients = has_pulsar_tellers.then_some(true);
        user.set_namespace_policies(pick(&[policies, policies.with_retention(Some(0), Some(0))]))
            .await;
        for (book, (partitions, is_scalable)) in Book::ALL.into_iter().zip(shapes) {
            let topic = self.bank.topic(book);
            let create = async || match is_scalable {
                true => admin.create_scalable_topic(topic, random_range(1..3)).await.map(drop),
                false => admin.create_partitioned_topic(topic, partitions).await,
            };
            user.create("create", create).await;
            let archive = Some(ARCHIVE).filter(|_| self.has_archive && book == Book::Credits);
            for name in archive.into_iter().chain([book.subscription()]) {
                let subscribe =
                    async || admin.create_subscription(topic, name, Place::Earliest).await;
                user.create("create a subscription", subscribe).await;
            }
        }
    }

    fn faults(&self) -> Vec<(Fault, String)> {
        geminga_bank::check(&*self.events.lock())
    }

    fn check_events(&self) {
        let found = self.faults();
        check!(self.user, found.is_empty(), "{found:#?}");
        let lost = trace::lines_with("an outcome is lost", 0);
        check!(self.user, lost.is_empty(), "{lost:#?}");
    }

    async fn administer(&self) {
        let pace = pick(&[800, 3000]);
        while self.user.world.is_storming() && !self.changes.is_empty() {
            self.user.world.pause(pace).await;
            let (change, book) = (pick(&self.changes), pick(&Book::ALL));
            // Many do not apply to the topic as it is now, and are refused.
            _ = self.user.call(&format!("{change:?} {book:?}"), self.make(change, book)).await;
        }
    }

    async fn make(&self, change: Change, book: Book) -> Result<()> {
        let (User { admin, client, .. }, topic) = (self.user, self.bank.topic(book));
        match change {
            Change::Unload => admin.unload_topic(topic).await,
            Change::Migrate => admin.migrate_to_scalable(topic, true).await.map(drop),
            Change::Compact => admin.compact_topic(topic).await,
            Change::Reshape => match &admin.scalable_layout(topic).await?.active()[..] {
                [first, second, ..] if random_bool(0.5) => {
                    admin.merge_segments(topic, first.id, second.id).await.map(drop)
                }
                active if active.len() < 3 => {
                    admin.split_segment(topic, pick(active).id).await.map(drop)
                }
                _ => Ok(()),
            },
            Change::Peek => {
                let name = if self.has_archive && book == Book::Credits {
                    ARCHIVE
                } else {
                    book.subscription()
                };
                let peeked = admin.peek(topic, name, random_range(1..20)).await?;
                self.bank.note_seen(book, &peeked.message.payload, peeked.id);
                Ok(())
            }
            Change::ReadCompacted => {
                let mut reader = client
                    .reader(topic)
                    .read_compacted(true)
                    .start_at(Place::Earliest)
                    .subscribe()
                    .await?;
                let mut last = reader.last_message_ids().await?;
                while !last.is_empty()
                    && let Ok(received) =
                        tokio::time::timeout(Duration::from_secs(1), reader.receive()).await
                {
                    let received = received?;
                    self.bank.note_seen(book, &received.message.payload, received.id);
                    last.retain(|id| id.segment != received.id.segment || *id > received.id);
                }
                Ok(())
            }
            Change::RepeatOldCommit => {
                let ended = |event: &Event| match event {
                    Event::Ended { transaction, .. } => TransactionId::new(*transaction),
                    _ => None,
                };
                let ended = Vec::from_iter(self.events.lock().iter().filter_map(ended));
                if !ended.is_empty() {
                    self.bank.commit(&client.transaction(pick(&ended))).await;
                }
                Ok(())
            }
            Change::Inspect => {
                _ = admin.explain(self.bank.topic(Book::Orders), TELLERS).await;
                for open in
                    admin.list_transactions(Some(topic), Duration::ZERO, 0).await?.transactions
                {
                    admin.transaction(open.id.parse()?).await?;
                }
                Ok(())
            }
        }
    }

    /// Its backlog counts just what the auditor has seen, and it gets just that.
    async fn read_archive(&self) -> Result<()> {
        let (user @ User { admin, client, .. }, topic) =
            (self.user, self.bank.topic(Book::Credits));
        let credit = |event: &Event| match event {
            Event::Seen { slip, .. } if slip.book == Book::Credits => Some(*slip),
            _ => None,
        };
        let mut credits: BTreeSet<Slip> = self.events.lock().iter().filter_map(credit).collect();
        if random_bool(0.5) {
            user.call("unload", admin.unload_topic(topic)).await?;
        }
        let mut consumer = user
            .subscribe(client.consumer(topic, ARCHIVE).subscription_type(SubscriptionType::Shared))
            .await?;
        let mut unacked = credits.len() as u64;
        let must_ack_all = unacked >= user.world.plan.settings.max_unacked;
        loop {
            let stats = user.call("stats", admin.stats(topic)).await?;
            check_eq!(
                user,
                stats.subscriptions[ARCHIVE].msg_backlog,
                unacked,
                "the archive's backlog"
            );
            if credits.is_empty() {
                return Ok(());
            }
            for _ in 0..random_range(1..=credits.len()) {
                let received = user.receive(&mut consumer).await?;
                let is_new = credits.remove(&self.bank.note_seen(
                    Book::Credits,
                    &received.message.payload,
                    received.id,
                ));
                if is_new && (must_ack_all || random_bool(0.7)) {
                    user.call("ack", consumer.ack(received.id)).await?;
                    unacked -= 1;
                }
            }
        }
    }
}
