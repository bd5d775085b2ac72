//! Keeps a Go producer's stale sends from passing the ones that were dropped.
//!
//! That client queues sends apart from requests. So when it attaches again, its request can overtake
//! sends that it had queued before, and those then arrive ahead of the resends. Stored, they would be
//! out of order, and with deduplication the resends would be receipted as duplicates.
//!
//! Resends start with the oldest send that has no receipt. Any other first send is stale, unless the
//! client has given that one up or sent it elsewhere. Either way it is safe to hang up, since the next
//! connection has nothing queued.
//!
//! It also matches receipts by sequence id, which a message's chunks share. If resends began in the middle
//! of a message, their receipts would pass for those of its later chunks. That is hung up on too.

use std::collections::{BTreeMap, VecDeque};

use geminga_proto::TransactionId;
use geminga_proto::entry::Entry;
use geminga_proto::pulsar::{Command, Frame};
use parking_lot::Mutex;

use super::transactions;
use crate::quota::{Account, Charge};

const ROW_BYTES: usize = 160;

/// By producer id, while it is attached or a send of its lacks a receipt.
#[derive(Default)]
pub struct SendsSeen(Mutex<BTreeMap<u64, Row>>);

/// A sequence id, and the index of a chunk.
type Place = (u64, u32);

struct Row {
    count: u64,
    /// With their numbers.
    unreceipted: VecDeque<(u64, Place)>,
    /// Of those, each with the number of its last.
    transactions: BTreeMap<TransactionId, u64>,
    /// If the last was a chunk that more must follow.
    next_chunk: Option<Place>,
    is_given_up: bool,
    charge: Charge,
}

/// How a send stands to its producer's earlier ones on the connection.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    pub number: u64,
    passes_an_older: bool,
    breaks_a_message: bool,
}

impl Arrival {
    /// `is_first` of its attachment.
    pub fn is_out_of_step(self, is_first: bool) -> bool {
        if is_first { self.passes_an_older } else { self.breaks_a_message }
    }
}

impl Row {
    fn new(account: &Account) -> Self {
        let charge = account.charge_standing(ROW_BYTES);
        Self {
            count: 0,
            unreceipted: VecDeque::new(),
            transactions: BTreeMap::new(),
            next_chunk: None,
            is_given_up: false,
            charge,
        }
    }

    fn add(&mut self, place: Place, has_successor: bool) -> Arrival {
        let arrival = Arrival {
            number: self.count,
            passes_an_older: self.unreceipted.front().is_some_and(|&(_, oldest)| oldest != place),
            breaks_a_message: self.next_chunk.map_or(place.1 > 0, |next| next != place),
        };
        self.unreceipted.push_back((self.count, place));
        self.count += 1;
        self.next_chunk = has_successor.then_some((place.0, place.1 + 1));
        self.charge_for_queue();
        arrival
    }

    fn charge_for_queue(&mut self) {
        let items = self.unreceipted.capacity() + self.transactions.len();
        self.charge.set(ROW_BYTES + items * size_of::<(u64, Place)>());
    }
}

impl SendsSeen {
    /// For every frame in the order of arrival, those that are dropped too.
    pub fn note(&self, frame: &Frame, account: &Account) -> Arrival {
        match &frame.command {
            Command::Publish(send) => {
                let chunk = || Entry::parse(frame.entry.clone()).ok()?.chunk();
                let chunk = send.is_chunk().then(chunk).flatten();
                let place = (send.sequence_id, chunk.map_or(0, |it| it.index));
                let mut rows = self.0.lock();
                let row = rows.entry(send.producer_id).or_insert_with(|| Row::new(account));
                row.transactions
                    .extend(transactions::of_send(send).ok().flatten().map(|id| (id, row.count)));
                row.add(place, chunk.is_some_and(|it| !it.is_last()))
            }
            Command::Producer(request) => {
                let mut rows = self.0.lock();
                if rows.get(&request.producer_id).is_some_and(|row| row.is_given_up) {
                    rows.remove(&request.producer_id);
                }
                Arrival::default()
            }
            _ => Arrival::default(),
        }
    }

    /// The sends before that number have their receipts, or have come again.
    pub fn settle(&self, producer_id: u64, number: u64) {
        if let Some(row) = self.0.lock().get_mut(&producer_id) {
            while row.unreceipted.pop_front_if(|it| it.0 < number).is_some() {}
            row.transactions.retain(|_, last| *last >= number);
        }
    }

    /// Those with sends that lack a receipt. The client would commit them even after failing those.
    pub fn transactions(&self, producer_id: u64) -> Vec<TransactionId> {
        self.0
            .lock()
            .get(&producer_id)
            .iter()
            .flat_map(|row| row.transactions.keys().copied())
            .collect()
    }

    pub fn end_attachment(&self, producer_id: u64) {
        let mut rows = self.0.lock();
        match rows.get_mut(&producer_id) {
            Some(row) if !row.unreceipted.is_empty() => {
                row.unreceipted.truncate(1);
                row.unreceipted.shrink_to_fit();
                row.charge_for_queue();
            }
            _ => drop(rows.remove(&producer_id)),
        }
    }

    /// The client is about to fail all that it has pending, and will have by its next request.
    pub fn give_up(&self, producer_id: u64, account: &Account) {
        self.0.lock().entry(producer_id).or_insert_with(|| Row::new(account)).is_given_up = true;
    }
}
