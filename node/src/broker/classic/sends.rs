//! A classic producer's sends that have no receipt yet. Each gets one in its turn, once all of its
//! parts are stored.

use std::collections::{BTreeMap, VecDeque};

use geminga_proto::entry::Entry;
use geminga_proto::{Error, Position};
use tokio::sync::oneshot;

use super::routes::Region;
use crate::quota::Taken;
use crate::segment::{Published, Receipt};

/// Beyond this many, chunked messages that were begun and never ended are forgotten.
const MAX_BEGUN: usize = 1024;

/// Sends are numbered from 0.
pub type Number = u64;

/// Entries that the front end has taken in together.
pub struct Batch {
    pub entries: Vec<Entry>,
    /// Why the entry after those was refused, if it was.
    pub refusal: Option<Error>,
    pub reply: oneshot::Sender<Published>,
    pub budget: Taken,
}

struct Waiter {
    count: usize,
    reply: oneshot::Sender<Published>,
    _budget: Taken,
}

struct Pending {
    entry: Entry,
    /// Those that have their part of it.
    stored: Vec<Region>,
    /// How many parts are under way. `None` while it has yet to be divided among today's lanes.
    awaited: Option<usize>,
    position: Option<Position>,
    /// Why any part was not stored.
    passed_over: Option<Error>,
}

#[derive(Default)]
pub struct Sends {
    first: Number,
    pending: VecDeque<Pending>,
    waiters: VecDeque<Waiter>,
    /// The next to be divided.
    next: Number,
    /// The first that will get no receipt, and why.
    refusal: Option<(Number, Error)>,
    /// The segment that has the start of each chunked message whose end is not stored.
    begun: BTreeMap<u64, u64>,
}

impl Sends {
    fn end(&self) -> Number {
        self.first + self.pending.len() as u64
    }

    fn get(&mut self, number: Number) -> Option<&mut Pending> {
        self.pending.get_mut(number.checked_sub(self.first)? as usize)
    }

    pub fn add(&mut self, Batch { entries, refusal, reply, budget }: Batch) {
        self.waiters.push_back(Waiter { count: entries.len(), reply, _budget: budget });
        let pending = |entry| Pending {
            entry,
            stored: Vec::new(),
            awaited: None,
            position: None,
            passed_over: None,
        };
        self.pending.extend(entries.into_iter().map(pending));
        refusal.into_iter().for_each(|cause| self.refuse(None, cause));
    }

    /// From that send on or, with `None`, from the next to come.
    pub fn refuse(&mut self, number: Option<Number>, cause: Error) {
        let number = number.unwrap_or(self.end());
        if self.refusal.as_ref().is_none_or(|(earliest, _)| number < *earliest) {
            self.refusal = Some((number, cause));
        }
    }

    pub fn is_refusing(&self) -> bool {
        self.refusal.is_some()
    }

    fn limit(&self) -> Number {
        self.refusal.as_ref().map_or(self.end(), |(number, _)| *number)
    }

    /// Whether all that are to be stored are.
    pub fn is_settled(&self) -> bool {
        self.stored_in_a_row() as u64 == self.limit() - self.first
    }

    fn stored_in_a_row(&self) -> usize {
        let unrefused = self.pending.iter().take((self.limit() - self.first) as usize);
        unrefused.take_while(|it| it.awaited == Some(0)).count()
    }

    /// The next that needs dividing, with the regions that have their parts of it.
    pub fn next_to_divide(&mut self) -> Option<(Number, &Entry, &[Region])> {
        let needs_it =
            |number: &Number| self.pending[(number - self.first) as usize].awaited.is_none();
        let number = (self.next.max(self.first)..self.limit()).find(needs_it)?;
        self.next = number;
        self.get(number).map(|it| (number, &it.entry, &it.stored[..]))
    }

    pub fn on_divided(&mut self, number: Number, parts: usize) {
        self.get(number).into_iter().for_each(|it| it.awaited = Some(parts));
    }

    pub fn on_stored(&mut self, number: Number, region: &Region, position: Option<Position>) {
        let Some(pending) = self.get(number) else { return };
        pending.stored.push(region.clone());
        pending.awaited = pending.awaited.map(|count| count - 1);
        pending.position = pending.position.or(position);
        match pending.entry.chunk() {
            Some(chunk) if chunk.is_last() => _ = self.begun.remove(&chunk.message),
            Some(chunk) => {
                if self.begun.len() >= MAX_BEGUN {
                    self.begun.pop_first();
                }
                self.begun.insert(chunk.message, region.segment);
            }
            None => {}
        }
    }

    pub fn on_passed_over(&mut self, number: Number, region: &Region, cause: Error) {
        self.on_stored(number, region, None);
        self.get(number).into_iter().for_each(|it| it.passed_over = Some(cause.clone()));
    }

    /// The lanes are gone, so what they had not confirmed is to be divided again. It is the whole
    /// entry that is, since two parts with one sequence id must not meet in a merged segment.
    pub fn start_over(&mut self) {
        self.next = self.first;
        self.pending.iter_mut().for_each(|it| it.awaited = it.awaited.filter(|&count| count == 0));
    }

    /// Only the client has all the chunks of such a message.
    pub fn has_begun_chunks_outside(&self, lanes: &[Region]) -> bool {
        self.begun.values().any(|&segment| lanes.iter().all(|lane| lane.segment != segment))
    }

    /// Answers the batches that are stored. One that a refusal follows waits for [`Self::finish`].
    pub fn answer(&mut self) {
        let (mut stored, refused) = (self.stored_in_a_row(), self.refusal.as_ref().map(|it| it.0));
        while let Some(count) = self.waiters.front().map(|it| it.count).filter(|&count| {
            count <= stored && refused.is_none_or(|refused| self.first + (count as u64) < refused)
        }) {
            stored -= count;
            self.reply(count, None);
        }
    }

    /// Answers all the rest. Returns why no more are taken: a send's refusal, if that is its turn.
    pub fn finish(mut self, otherwise: Error) -> Error {
        let cause = self.refusal.clone().filter(|_| self.is_settled()).map_or(otherwise, |it| it.1);
        let mut stored = self.stored_in_a_row();
        while let Some(count) = self.waiters.front().map(|it| it.count) {
            let receipted = count.min(stored);
            stored -= receipted;
            self.reply(receipted, (stored == 0).then(|| cause.clone()));
        }
        cause
    }

    fn reply(&mut self, count: usize, refusal: Option<Error>) {
        self.first += count as u64;
        let receipt = |it: Pending| Receipt {
            sequence_id: it.entry.last_sequence_id(),
            position: it.position,
        };
        let causes = self.pending.iter_mut().take(count).map(|it| it.passed_over.take());
        let passed_over = causes.enumerate().filter_map(|(place, it)| Some((place, it?))).collect();
        let receipts = self.pending.drain(..count).map(receipt).collect();
        if let Some(waiter) = self.waiters.pop_front() {
            _ = waiter.reply.send(Published { receipts, passed_over, refusal });
        }
    }
}

#[cfg(test)]
mod tests {
    use geminga_proto::entry::{Compression, Message, Origin, pack};
    use geminga_proto::v1::SegmentInfo;

    use super::*;
    use crate::quota::FairBudget;

    async fn add(sends: &mut Sends, ids: &[u64], parts: usize) -> oneshot::Receiver<Published> {
        let origin = Origin { producer_name: "p", publish_time: 1 };
        let entry =
            |&id: &u64| pack(origin, Compression::None, &[Message::new("").with_sequence_id(id)]);
        let entries = ids.iter().map(|id| Entry::parse(entry(id)).unwrap()).collect();
        let (budget, (reply, answer)) =
            (FairBudget::new(1 << 20).share_of(0).take(1).await, oneshot::channel());
        sends.add(Batch { entries, refusal: None, reply, budget });
        while let Some((number, ..)) = sends.next_to_divide() {
            sends.on_divided(number, parts);
        }
        answer
    }

    fn store(sends: &mut Sends, numbers: &[Number]) {
        let region = Region::all_of(&SegmentInfo::partition(0, 0)).next().unwrap();
        numbers.iter().for_each(|&number| sends.on_stored(number, &region, None));
        sends.answer();
    }

    fn outcome(answer: &mut oneshot::Receiver<Published>) -> Option<(Vec<u64>, Option<Error>)> {
        let Published { receipts, refusal, .. } = answer.try_recv().ok()?;
        Some((receipts.iter().map(|it| it.sequence_id).collect(), refusal))
    }

    #[tokio::test]
    async fn a_receipt_waits_for_every_part_and_for_its_turn() {
        let mut sends = Sends::default();
        let (mut first, mut second) =
            (add(&mut sends, &[7], 2).await, add(&mut sends, &[8], 2).await);
        store(&mut sends, &[0, 1, 1]);
        assert_eq!((outcome(&mut first), outcome(&mut second)), (None, None));

        sends.start_over();
        let (number, _, stored) = sends.next_to_divide().unwrap();
        assert_eq!((number, stored.len()), (0, 1));
        sends.on_divided(0, 1);
        assert!(sends.next_to_divide().is_none());
        store(&mut sends, &[0]);
        assert_eq!([&mut first, &mut second].map(outcome), [7, 8].map(|id| Some((vec![id], None))));
    }

    #[tokio::test]
    async fn a_refusal_is_given_only_to_its_own_send_once_all_before_it_are_stored() {
        let (refused, gone) = (Error::invalid("refused"), Error::unavailable("gone"));
        for (stored, receipts, cause) in
            [(&[0, 1, 3][..], vec![1, 2], &refused), (&[0, 3], vec![1], &gone)]
        {
            let mut sends = Sends::default();
            let mut answer = add(&mut sends, &[1, 2, 3, 4], 1).await;
            sends.refuse(Some(2), refused.clone());
            store(&mut sends, stored);
            assert_eq!(&sends.finish(gone.clone()), cause);
            assert_eq!(outcome(&mut answer), Some((receipts, Some(cause.clone()))));
        }
    }
}
