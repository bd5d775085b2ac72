//! Something scarce, such as threads or bytes, that is lent to tenants and their topics in turn.
//!
//! A topic may hold half of it and a tenant three quarters, so a newcomer seldom waits at all. One
//! that holds nothing may ask for more than that, or it could never do its work.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use geminga_proto::{Namespace, TopicName};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Whom work is done for. A topic's partitions count as one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Payer {
    /// Empty for the cluster's operators.
    tenant: Arc<str>,
    topic: Arc<str>,
}

impl Payer {
    /// For one kind of work that spans tenants.
    pub fn operators(work: &str) -> Self {
        Self { topic: work.into(), ..Self::default() }
    }
}

impl From<&TopicName> for Payer {
    fn from(name: &TopicName) -> Self {
        let topic = format!("{}/{}", name.namespace(), name.local());
        Self { tenant: name.namespace().tenant().into(), topic: topic.into() }
    }
}

impl From<&Namespace> for Payer {
    fn from(namespace: &Namespace) -> Self {
        Self { tenant: namespace.tenant().into(), topic: namespace.to_string().into() }
    }
}

#[derive(Clone)]
pub struct Share(Arc<Mutex<State>>);

struct State {
    size: usize,
    lent: usize,
    lent_to_tenants: HashMap<Arc<str>, usize>,
    lent_to_topics: HashMap<Payer, usize>,
    /// Tenants in the order of their turns, each with its topics in theirs. No line is empty.
    waiting: VecDeque<VecDeque<Line>>,
}

/// One topic's requests, oldest first. It needs no bound of its own, since whoever waits is a call or a
/// task that is counted already.
struct Line {
    payer: Payer,
    requests: VecDeque<(usize, oneshot::Sender<Loan>)>,
}

/// Part of a share, until this is dropped.
pub struct Loan {
    share: Share,
    payer: Payer,
    amount: usize,
}

impl Share {
    pub fn new(size: usize) -> Self {
        Self(Arc::new(Mutex::new(State {
            size,
            lent: 0,
            lent_to_tenants: HashMap::new(),
            lent_to_topics: HashMap::new(),
            waiting: VecDeque::new(),
        })))
    }

    pub fn lent(&self) -> usize {
        self.0.lock().lent
    }

    /// Waits for `amount`, or for the whole share if that is less. The caller must hold none of
    /// this share meanwhile, since callers that did could wait for each other.
    pub async fn borrow(&self, payer: &Payer, amount: usize) -> Loan {
        let (reply, granted) = oneshot::channel();
        self.update(|state| state.enqueue(payer, amount.clamp(1, state.size), reply));
        granted.await.expect("a request is kept for as long as somebody waits for it")
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let grants: Vec<_> = {
            let mut state = self.0.lock();
            change(&mut state);
            std::iter::from_fn(|| state.grant_next()).collect()
        };
        // Outside the lock, since a loan that nobody takes is returned at once.
        for (payer, amount, reply) in grants {
            _ = reply.send(Loan { share: self.clone(), payer, amount });
        }
    }
}

impl State {
    fn enqueue(&mut self, payer: &Payer, amount: usize, reply: oneshot::Sender<Loan>) {
        let lines =
            find_or_add(&mut self.waiting, |it| it[0].payer.tenant == payer.tenant, VecDeque::new);
        let new_line = || Line { payer: payer.clone(), requests: VecDeque::new() };
        let requests = &mut find_or_add(lines, |it| it.payer == *payer, new_line).requests;
        if requests.len() == requests.capacity() {
            requests.retain(|(_, reply)| !reply.is_closed());
        }
        requests.push_back((amount, reply));
    }

    fn grant_next(&mut self) -> Option<(Payer, usize, oneshot::Sender<Loan>)> {
        loop {
            let (tenant, topic) = self.next_in_turn()?;
            let (amount, reply) = &self.waiting[tenant][topic].requests[0];
            // Nobody overtakes it, or small requests could keep a large one waiting for ever.
            if self.lent + amount > self.size && !reply.is_closed() {
                return None;
            }
            let mut lines = self.waiting.remove(tenant)?;
            let mut line = lines.remove(topic)?;
            let payer = line.payer.clone();
            let (amount, reply) = line.requests.pop_front()?;
            lines.extend((!line.requests.is_empty()).then_some(line));
            self.waiting.extend((!lines.is_empty()).then_some(lines));
            if !reply.is_closed() {
                self.lent += amount;
                *self.lent_to_tenants.entry(payer.tenant.clone()).or_default() += amount;
                *self.lent_to_topics.entry(payer.clone()).or_default() += amount;
                return Some((payer, amount, reply));
            }
        }
    }

    /// Passes over the tenants and the topics that hold their part already.
    fn next_in_turn(&self) -> Option<(usize, usize)> {
        let stays_within = |held: Option<&usize>, line: &Line, part| {
            held.is_none_or(|held| held + line.requests[0].0 <= part)
        };
        self.waiting.iter().enumerate().find_map(|(tenant, lines)| {
            let topic = lines.iter().position(|it| {
                stays_within(self.lent_to_topics.get(&it.payer), it, self.size / 2)
            })?;
            let held = self.lent_to_tenants.get(&lines[topic].payer.tenant);
            stays_within(held, &lines[topic], self.size * 3 / 4).then_some((tenant, topic))
        })
    }

    fn take_back(&mut self, payer: &Payer, amount: usize) {
        self.lent -= amount;
        reduce(&mut self.lent_to_tenants, &payer.tenant, amount);
        reduce(&mut self.lent_to_topics, payer, amount);
    }
}

fn find_or_add<T>(
    items: &mut VecDeque<T>,
    is_wanted: impl Fn(&T) -> bool,
    make: impl FnOnce() -> T,
) -> &mut T {
    let index = items.iter().position(is_wanted).unwrap_or_else(|| {
        items.push_back(make());
        items.len() - 1
    });
    &mut items[index]
}

fn reduce<K: Eq + std::hash::Hash>(lent: &mut HashMap<K, usize>, key: &K, amount: usize) {
    match lent.get_mut(key) {
        Some(held) if *held > amount => *held -= amount,
        _ => _ = lent.remove(key),
    }
}

impl Loan {
    /// Returns whatever it has beyond `amount`.
    pub fn shrink_to(&mut self, amount: usize) {
        let spare = self.amount.saturating_sub(amount);
        if spare > 0 {
            self.amount = amount;
            self.share.update(|state| state.take_back(&self.payer, spare));
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::BoxFuture;

    use super::*;

    fn payer(tenant: &str, topic: &str) -> Payer {
        Payer::from(&format!("persistent://{tenant}/n/{topic}").parse::<TopicName>().unwrap())
    }

    /// A request that has been refused for now, and waits in line.
    fn queue(share: &Share, payer: Payer, amount: usize) -> BoxFuture<'_, Loan> {
        let mut request = async move { share.borrow(&payer, amount).await }.boxed();
        assert!((&mut request).now_or_never().is_none());
        request
    }

    #[test]
    fn a_topic_gets_half_and_a_tenant_three_quarters() {
        let share = Share::new(8);
        let take_all = |tenant, topic| {
            let one = || share.borrow(&payer(tenant, topic), 1).now_or_never();
            Vec::from_iter(std::iter::from_fn(one))
        };
        let loans = [("a", "x"), ("a", "x-partition-3"), ("a", "y"), ("a", "z"), ("b", "x")]
            .map(|(tenant, topic)| take_all(tenant, topic));
        assert_eq!(loans.each_ref().map(Vec::len), [4, 0, 2, 0, 2]);
        drop(loans);
        let state = share.0.lock();
        assert_eq!((state.lent, state.lent_to_topics.len(), state.waiting.len()), (0, 0, 0));
    }

    #[test]
    fn tenants_take_turns_however_many_requests_and_topics_one_has() {
        let share = Share::new(1);
        let mut loan = share.borrow(&payer("a", "x"), 1).now_or_never().unwrap();
        let asked = [("a", "x"), ("a", "x"), ("a", "y"), ("a", "z"), ("b", "x"), ("b", "x")];
        let mut waiting = Vec::from(asked.map(|(a, b)| queue(&share, payer(a, b), 1)));
        let mut served = Vec::new();
        while !waiting.is_empty() {
            drop(loan);
            let ready = |(index, it): (_, &mut BoxFuture<'_, _>)| Some((index, it.now_or_never()?));
            let (index, next) = waiting.iter_mut().enumerate().find_map(ready).unwrap();
            drop(waiting.remove(index));
            loan = next;
            served.push(loan.payer.topic.to_string());
        }
        assert_eq!(served, ["a/n/x", "b/n/x", "a/n/y", "b/n/x", "a/n/z", "a/n/x"]);
    }

    #[test]
    fn a_request_for_everything_is_not_overtaken_and_blocks_nobody_once_given_up() {
        let share = Share::new(100);
        let mut first = share.borrow(&payer("a", "x"), 10).now_or_never().unwrap();
        let (large, mut small) =
            (queue(&share, payer("b", "x"), 999), queue(&share, payer("c", "x"), 1));
        first.shrink_to(5);
        assert!((&mut small).now_or_never().is_none());
        drop(large);
        first.shrink_to(4);
        assert!(small.now_or_never().is_some());
        drop(first);
        assert_eq!(share.borrow(&payer("b", "x"), 999).now_or_never().unwrap().amount, 100);
    }
}
