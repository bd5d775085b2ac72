//! Acks that are not yet confirmed, merged so that their size follows the entries, not the calls.

use std::collections::BTreeMap;

use futures::FutureExt;
use futures::future::Shared;
use geminga_proto::transport::CLIENT_FRAME_TARGET_BYTES;
use geminga_proto::unacked::Unacked;
use geminga_proto::v1::consume_request::{Ack, EntryAck};
use geminga_proto::{MessageId, Position, Result};
use tokio::sync::oneshot;

pub type Confirmation = Shared<oneshot::Receiver<Result<()>>>;

/// Which messages some acks cover.
#[derive(Clone, Default)]
pub struct Acked {
    entries: BTreeMap<Position, Unacked>,
    all_before: Option<Position>,
}

impl Acked {
    pub fn add(&mut self, id: MessageId, cumulative: bool) {
        if cumulative && Some(id.position) > self.all_before {
            self.all_before = Some(id.position);
            self.entries = self.entries.split_off(&id.position);
        }
        let first = if cumulative { 0 } else { id.batch_index };
        let unacked =
            self.entries.entry(id.position).or_insert_with(|| Unacked::all(id.batch_size));
        unacked.ack(first..id.batch_index + 1);
    }

    /// The part that is about one entry.
    pub fn of_entry(&self, position: Position) -> Self {
        let entries = self.entries.get(&position).map(|unacked| (position, unacked.clone()));
        Self { entries: entries.into_iter().collect(), all_before: self.all_before }
    }

    pub fn covers(&self, id: MessageId) -> bool {
        Some(id.position) < self.all_before
            || self
                .entries
                .get(&id.position)
                .is_some_and(|unacked| !unacked.contains(id.batch_index))
    }
}

/// Acks that are sent, and confirmed, together.
pub struct AckGroup {
    pub acked: Acked,
    pub is_awaited: bool,
    confirm: oneshot::Sender<Result<()>>,
    confirmation: Confirmation,
}

impl Default for AckGroup {
    fn default() -> Self {
        let (confirm, confirmation) = oneshot::channel();
        let confirmation = confirmation.shared();
        Self { acked: Acked::default(), is_awaited: false, confirm, confirmation }
    }
}

impl AckGroup {
    pub fn add(&mut self, id: MessageId, cumulative: bool) -> Confirmation {
        self.acked.add(id, cumulative);
        self.confirmation.clone()
    }

    /// The group as requests of about a frame each. Acks may be sent any number of times.
    pub fn requests(&self) -> Vec<Ack> {
        let mut requests =
            in_frames(self.acked.entries.iter().map(|(&position, unacked)| (position, unacked, 0)));
        if let Some(first) = requests.first_mut() {
            first.all_before = self.acked.all_before.map(Into::into);
        }
        requests
    }

    pub fn finish(self, outcome: Result<()>) {
        _ = self.confirm.send(outcome);
    }
}

/// Packs acks into requests of about a frame each. An entry comes with what is left unacked of it,
/// and with its batch size, which only a transaction needs.
pub fn in_frames<'a>(entries: impl Iterator<Item = (Position, &'a Unacked, u32)>) -> Vec<Ack> {
    const ENTRY_BYTES: usize = 32;
    let (mut requests, mut request, mut bytes) = (Vec::new(), Ack::default(), 0);
    for (position, unacked, batch_size) in entries {
        if bytes >= CLIENT_FRAME_TARGET_BYTES {
            requests.push(std::mem::take(&mut request));
            bytes = 0;
        }
        bytes += ENTRY_BYTES + size_of_val(unacked.words());
        request.entries.push(EntryAck {
            position: Some(position.into()),
            unacked: unacked.words().to_vec(),
            batch_size,
        });
    }
    requests.extend((bytes > 0).then_some(request));
    requests
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(entry: u64, index: u32, size: u32) -> MessageId {
        MessageId::new(0, Position { ledger: 1, entry }, index, size)
    }

    #[test]
    fn acks_merge_by_entry_and_a_cumulative_one_covers_earlier_ones() {
        let mut group = AckGroup::default();
        for (id, cumulative) in
            [(id(1, 0, 1), false), (id(5, 3, 4), false), (id(5, 1, 4), true), (id(9, 0, 1), false)]
        {
            drop(group.add(id, cumulative));
        }
        let [request] = &group.requests()[..] else { panic!("one request was enough") };
        let entries: Vec<_> = request
            .entries
            .iter()
            .map(|ack| (ack.position.unwrap().entry, &ack.unacked[..]))
            .collect();
        assert_eq!(request.all_before.unwrap().entry, 5);
        assert_eq!(entries, [(5, &[0b0100][..]), (9, &[])]);
    }

    #[test]
    fn a_large_group_is_split_without_losing_an_ack() {
        let mut group = AckGroup::default();
        (0..100_000).for_each(|entry| drop(group.add(id(entry, 0, 1), false)));
        let sizes: Vec<_> = group.requests().iter().map(|request| request.entries.len()).collect();
        assert_eq!((sizes.len(), sizes.iter().sum()), (27, 100_000));
    }
}
