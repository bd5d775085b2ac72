//! What each cluster must hold. An origin's own log decides which of its messages exist, and in which
//! order, since a send that failed may have been stored all the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use geminga_client::MessageId;

/// Names a message, over all clusters.
pub type Number = usize;
/// An index into the regions.
pub type Place = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Or a change of order, which looks the same until the message comes.
    Loss,
    Repeat,
    FalseAck,
    LostAck,
    /// A message is where it should not be, or is not as it was sent.
    Stray,
    Failure,
}

#[derive(Clone, Debug)]
pub struct Violation(pub Fault, pub String);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0, self.1)
    }
}

pub type Verdict<T = ()> = Result<T, Violation>;

pub fn require(holds: bool, fault: Fault, detail: impl FnOnce() -> String) -> Verdict {
    holds.then_some(()).ok_or_else(|| Violation(fault, detail()))
}

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub origin: Place,
    pub key: u8,
    /// Its one other cluster, or its origin if it is to stay there.
    pub only_to: Option<Place>,
    /// The only cluster in which it is ever acked.
    pub acked_in: Option<Place>,
    pub size: usize,
    pub is_receipted: bool,
    pub is_aborted: bool,
}

impl Sent {
    fn belongs_in(&self, place: Place) -> bool {
        place == self.origin || self.only_to.is_none_or(|it| it == place)
    }
}

#[derive(Default)]
struct Held {
    ids: BTreeMap<Number, MessageId>,
    /// By origin and key.
    orders: BTreeMap<(Place, u8), Vec<Number>>,
}

pub struct Model {
    pub sent: Vec<Sent>,
    held: Vec<Held>,
}

impl Model {
    pub fn new(places: usize) -> Self {
        Self { sent: Vec::new(), held: Vec::from_iter((0..places).map(|_| Held::default())) }
    }

    pub fn on_delivery(&mut self, place: Place, number: Number, id: MessageId) -> Verdict {
        let (sent, held) = (self.sent[number], &mut self.held[place]);
        require(sent.belongs_in(place) && !sent.is_aborted, Fault::Stray, || {
            format!("cluster {place} has {number}, which is {sent:?}")
        })?;
        if let Some(&first) = held.ids.get(&number) {
            return require(first == id, Fault::Repeat, || {
                format!("cluster {place} has {number} at {first} and at {id}")
            });
        }
        held.ids.insert(number, id);
        held.orders.entry((sent.origin, sent.key)).or_default().push(number);
        Ok(())
    }

    /// Fails until every cluster has been seen to hold all that it should.
    pub fn is_copied(&self) -> Verdict {
        for (number, sent) in self.sent.iter().enumerate().filter(|(_, it)| it.is_receipted) {
            require(self.held[sent.origin].ids.contains_key(&number), Fault::Loss, || {
                format!("cluster {} lacks its own {number}", sent.origin)
            })?;
        }
        let orders = BTreeSet::from_iter(self.held.iter().flat_map(|it| it.orders.keys().copied()));
        for (place, order) in
            (0..self.held.len()).flat_map(|it| orders.iter().map(move |o| (it, *o)))
        {
            let of = |place: Place| self.held[place].orders.get(&order).into_iter().flatten();
            let mut expected = of(order.0).filter(|&&it| self.sent[it].belongs_in(place));
            let mut seen = of(place);
            let mut pairs = std::iter::repeat_with(|| (seen.next(), expected.next()));
            let (seen, expected) = pairs.find(|(a, b)| a != b || a.is_none()).unwrap_or_default();
            require(seen == expected, Fault::Loss, || {
                format!("cluster {place} has {seen:?} where cluster {} has {expected:?}", order.0)
            })?;
        }
        Ok(())
    }

    /// Of a new consumer of the replicated subscription, once all is copied and acked.
    pub fn is_all_that_is_unacked(&self, place: Place, received: &BTreeSet<Number>) -> Verdict {
        let is_acked = |number: &&Number| self.sent[**number].acked_in.is_some();
        let missing =
            self.held[place].ids.keys().find(|it| !is_acked(it) && !received.contains(it));
        require(missing.is_none(), Fault::FalseAck, || {
            format!("cluster {place} does not deliver {missing:?}, which nobody acked")
        })?;
        let again = received.iter().find(is_acked);
        require(again.is_none(), Fault::LostAck, || {
            format!("cluster {place} still delivers {:?}", again.map(|&it| (it, self.sent[it])))
        })
    }

    pub fn copies(&self) -> usize {
        let foreign = |(place, held): (Place, &Held)| {
            held.ids.keys().filter(|&&it| self.sent[it].origin != place).count()
        };
        self.held.iter().enumerate().map(foreign).sum()
    }
}
