//! A client's input that has to wait for news of a transaction holds up that client's later ones, and
//! nobody else's.

use std::collections::{BTreeMap, VecDeque};

use crate::segment::{ClientId, Input};

/// Bounded by each client's requests in flight. No line is empty.
#[derive(Default)]
pub struct Lines(BTreeMap<ClientId, Line>);

#[derive(Default)]
struct Line {
    inputs: VecDeque<Input>,
    awaits_catch_up: bool,
}

impl Lines {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, client: ClientId) -> bool {
        self.0.contains_key(&client)
    }

    pub fn clients(&self) -> Vec<ClientId> {
        self.0.keys().copied().collect()
    }

    pub fn push(&mut self, client: ClientId, input: Input) {
        self.0.entry(client).or_default().inputs.push_back(input);
    }

    /// It stays first, until [`Self::on_caught_up`].
    pub fn put_back(&mut self, client: ClientId, input: Input) {
        let line = self.0.entry(client).or_default();
        line.inputs.push_front(input);
        line.awaits_catch_up = true;
    }

    pub fn on_caught_up(&mut self, client: ClientId) {
        self.0.entry(client).and_modify(|line| line.awaits_catch_up = false);
    }

    pub fn pop_if(
        &mut self,
        client: ClientId,
        is_ready: impl FnOnce(&Input) -> bool,
    ) -> Option<Input> {
        let line = self.0.get_mut(&client).filter(|line| !line.awaits_catch_up)?;
        let input = line.inputs.pop_front_if(|input| is_ready(input));
        if line.inputs.is_empty() {
            self.0.remove(&client);
        }
        input
    }
}
