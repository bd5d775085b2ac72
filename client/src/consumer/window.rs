//! Flow control: how much more the broker may send, given what the application has not taken.

use std::ops::{Add, Sub};

use geminga_proto::v1::consume_request::Flow;

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub messages: i64,
    pub bytes: i64,
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { messages: self.messages - other.messages, bytes: self.bytes - other.bytes }
    }
}

/// What an error takes of the window while it waits for the application.
pub const REFUSAL: Amount = Amount { messages: 1, bytes: 0 };

pub struct Window {
    size: Amount,
    /// What the broker may still send on this attachment. One entry may overdraw it.
    allowed: Amount,
    buffered: Amount,
}

impl Window {
    pub fn new(size: Amount) -> Self {
        Self { size, allowed: Amount::default(), buffered: Amount::default() }
    }

    /// A new attachment starts with no allowance.
    pub fn on_attached(&mut self) {
        self.allowed = Amount::default();
    }

    pub fn on_received(&mut self, amount: Amount) {
        self.allowed = self.allowed - amount;
        self.buffered = self.buffered + amount;
    }

    pub fn on_taken(&mut self, amount: Amount) {
        self.buffered = self.buffered - amount;
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffered.bytes.max(0) as usize
    }

    /// Whether the broker may send anything.
    pub fn is_open(&self) -> bool {
        self.allowed.messages > 0 && self.allowed.bytes > 0
    }

    /// For a message that was put together from chunks, which were taken as they came.
    pub fn on_assembled(&mut self, amount: Amount) {
        self.buffered = self.buffered + amount;
    }

    /// The allowance to grant now: nothing until half of the window is free.
    pub fn grant(&mut self) -> Option<Flow> {
        let left = self.size - self.buffered - self.allowed;
        let free = Amount { messages: left.messages.max(0), bytes: left.bytes.max(0) };
        if free.messages * 2 < self.size.messages && free.bytes * 2 < self.size.bytes {
            return None;
        }
        self.allowed = self.allowed + free;
        Some(Flow { messages: free.messages as u64, bytes: free.bytes as u64 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_broker_is_allowed_only_what_the_application_has_taken() {
        let mut window = Window::new(Amount { messages: 10, bytes: 1000 });
        assert_eq!(window.grant(), Some(Flow { messages: 10, bytes: 1000 }));
        window.on_received(Amount { messages: 4, bytes: 100 });
        window.on_received(Amount { messages: 9, bytes: 100 });
        window.on_taken(Amount { messages: 4, bytes: 100 });
        assert_eq!(window.grant(), None);
        window.on_taken(Amount { messages: 9, bytes: 100 });
        assert_eq!(window.grant(), Some(Flow { messages: 13, bytes: 200 }));
    }

    #[test]
    fn what_is_buffered_still_counts_after_a_reconnect() {
        let mut window = Window::new(Amount { messages: 10, bytes: 1000 });
        window.grant();
        window.on_received(Amount { messages: 1, bytes: 5000 });
        window.on_attached();
        assert_eq!(window.grant(), Some(Flow { messages: 9, bytes: 0 }));
        window.on_taken(Amount { messages: 1, bytes: 5000 });
        assert_eq!(window.grant(), Some(Flow { messages: 1, bytes: 1000 }));
    }
}
