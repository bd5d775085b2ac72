//! A teller that speaks Pulsar's protocol, as its clients do: it resends its sends and its commit, but no ack.

use geminga_bank::{Bank, Book, Event, Slip, TELLERS};
use geminga_client::{Compression, MessageId};
use geminga_proto::entry::{self, Entry, Origin};
use geminga_proto::pulsar::{self, Code, Command, Frame};
use geminga_proto::unacked::Unacked;
use geminga_proto::{Error, Result, unix_millis};
use rand::random_bool;

use crate::sim::plan::pick;
use crate::sim::pulsar_client::{Connection, PulsarProducer, flow, unexpected};
use crate::sim::workloads::User;

const ATTEMPTS: usize = 20;

struct Teller<'a> {
    user: &'a User,
    bank: &'a Bank,
    name: String,
    /// For the debits and the credits.
    outlets: [PulsarProducer; 2],
    sequence_id: u64,
}

pub async fn serve_as_teller(user: &User, bank: &Bank, number: usize) {
    let mut teller = Teller {
        user,
        bank,
        name: format!("teller {number}"),
        outlets: Default::default(),
        sequence_id: 0,
    };
    loop {
        if let Err(error) = teller.work_a_shift().await {
            user.world.note_error(&user.topic, "a shift of Pulsar's teller", &error);
            user.world.pause(500).await;
        }
    }
}

impl Teller<'_> {
    /// After any failure it subscribes again, and so gets back what it had not acked.
    async fn work_a_shift(&mut self) -> Result<()> {
        let subscribe = pulsar::Subscribe {
            topic: self.bank.topic(Book::Orders).to_owned(),
            subscription: TELLERS.into(),
            r#type: self.bank.kind.into(),
            ..Default::default()
        };
        let mut orders = Connection::subscribe(&self.user.world, subscribe).await?;
        let mut owed = 1;
        loop {
            // It takes one entry at a time, so nothing else comes while it awaits an ack's answer.
            orders.send(flow(owed)).await?;
            let Frame { command, entry } = orders.next().await?;
            let Command::Delivery(delivery) = command else { return Err(unexpected(command)) };
            let entry = Entry::parse(entry)?;
            let sent = Unacked::from_words(delivery.ack_set.iter().map(|&it| it as u64).collect());
            let messages = (0..)
                .zip(entry.messages()?)
                .filter(|(index, _)| sent.is_empty() || sent.contains(*index));
            let messages = Vec::from_iter(messages);
            owed = messages.len() as u32;
            for (batch_index, message) in messages {
                let position = geminga_proto::Position {
                    ledger: delivery.message_id.ledger,
                    entry: delivery.message_id.entry,
                };
                let id = MessageId::new(0, position, batch_index, entry.message_count());
                self.carry_out(
                    &mut orders,
                    id,
                    self.bank.note_seen(Book::Orders, &message.payload, id),
                )
                .await?;
            }
        }
    }

    async fn carry_out(
        &mut self,
        orders: &mut Connection,
        id: MessageId,
        order: Slip,
    ) -> Result<()> {
        let begin =
            pulsar::NewTxn { timeout_millis: Some(pick(&[300, 5000, 5000])), ..Default::default() };
        let transaction = match self.ask_coordinator(Command::NewTxn(begin)).await? {
            Command::NewTxnResponse(it) if it.error.is_none() => it.txn_least_bits(),
            other => return Err(unexpected(other)),
        };
        let sent = [Book::Debits, Book::Credits].map(|book| Slip { transaction, book, ..order });
        let work = async {
            for slip in sent {
                self.send(slip).await?;
            }
            ack(orders, transaction, id).await
        };
        let outcome = work.await;
        let is_commit = outcome.is_ok() && random_bool(0.85);
        if is_commit {
            (self.bank.record)(Event::Committing { transaction, sent: sent.into() });
        }
        let end = pulsar::EndTxn {
            txn_least_bits: Some(transaction),
            action: Some((!is_commit).into()),
            ..Default::default()
        };
        let is_committed = match self.ask_coordinator(Command::EndTxn(end)).await? {
            Command::EndTxnResponse(it) if it.error.is_none() => is_commit,
            Command::EndTxnResponse(it) if it.error() == Code::InvalidTxnStatus as i32 => {
                !is_commit
            }
            other => return Err(unexpected(other)),
        };
        (self.bank.record)(Event::Ended { transaction, is_committed });
        if is_committed {
            tracing::info!("{}: a teller of Pulsar's has committed {transaction}", self.user.topic);
        }
        outcome
    }

    async fn ask_coordinator(&self, command: Command) -> Result<Command> {
        let mut outcome = Err(Error::unavailable("nobody was asked"));
        for _ in 0..ATTEMPTS {
            outcome = async {
                Connection::to_any_node(&self.user.world).await?.ask(command.clone()).await
            }
            .await;
            if outcome.is_ok() {
                break;
            }
            self.user.world.pause(300).await;
        }
        outcome
    }

    /// As Go's client does, it names the transaction only in the command.
    async fn send(&mut self, slip: Slip) -> Result<()> {
        self.sequence_id += 1;
        let origin = Origin { producer_name: &self.name, publish_time: unix_millis() };
        let entry = entry::pack(
            origin,
            Compression::None,
            &[slip.message(0).with_sequence_id(self.sequence_id)],
        );
        let send = pulsar::Publish {
            sequence_id: self.sequence_id,
            txn_least_bits: Some(slip.transaction),
            ..Default::default()
        };
        let request =
            pulsar::Producer { topic: self.bank.topic(slip.book).to_owned(), ..Default::default() };
        let outlet = &mut self.outlets[slip.book as usize - 1];
        for _ in 0..ATTEMPTS {
            let frame = Frame { command: Command::Publish(send), entry: entry.clone() };
            let answer = async {
                outlet
                    .attached(&self.user.world, &self.name, request.clone())
                    .await?
                    .ask(frame)
                    .await
            };
            match answer.await {
                Ok(Command::SendReceipt(_)) => return Ok(()),
                Ok(refusal @ Command::SendError(_)) => return Err(unexpected(refusal)),
                _ => outlet.connection = None,
            }
            self.user.world.pause(300).await;
        }
        Err(Error::unavailable("a send had no receipt"))
    }
}

/// As Java's client does, it clears just that message's bit.
async fn ack(orders: &mut Connection, transaction: u64, id: MessageId) -> Result<()> {
    let mut left = Unacked::all(id.batch_size);
    left.ack(id.batch_index..id.batch_index + 1);
    let named = pulsar::MessageIdData {
        ledger: id.position.ledger,
        entry: id.position.entry,
        ack_set: left.words().iter().map(|&it| it as i64).collect(),
        batch_size: Some(id.batch_size as i32),
        ..Default::default()
    };
    let ack = pulsar::Ack {
        message_ids: vec![named],
        txn_least_bits: Some(transaction),
        request_id: Some(1),
        ..Default::default()
    };
    match orders.ask(Command::Ack(ack)).await? {
        Command::AckResponse(it) if it.error.is_none() => Ok(()),
        other => Err(unexpected(other)),
    }
}
