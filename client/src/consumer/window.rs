//! Flow control: how much more the broker may send, given what the application has not taken.

use geminga_proto::v1::consume_request::Flow;

/// Amounts of messages and of bytes.
pub type Amount = [i64; 2];

/// What an error takes of the window while it waits for the application.
pub const REFUSAL: Amount = [1, 0];

pub struct Window {
    size: Amount,
    /// What the broker may still send on this attachment. One entry may overdraw it.
    allowed: Amount,
    buffered: Amount,
}

impl Window {
    pub fn new(size: Amount) -> Self {
        Self { size, allowed: [0; 2], buffered: [0; 2] }
    }

    /// A new attachment starts with no allowance.
    pub fn on_attached(&mut self) {
        self.allowed = [0; 2];
    }

    pub fn on_received(&mut self, amount: Amount) {
        self.allowed = [0, 1].map(|i| self.allowed[i] - amount[i]);
        self.buffered = [0, 1].map(|i| self.buffered[i] + amount[i]);
    }

    pub fn on_taken(&mut self, amount: Amount) {
        self.buffered = [0, 1].map(|i| self.buffered[i] - amount[i]);
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffered[1].max(0) as usize
    }

    /// Whether the broker may send anything.
    pub fn is_open(&self) -> bool {
        self.allowed.iter().all(|&allowed| allowed > 0)
    }

    /// For a message that was put together from chunks, which were taken as they came.
    pub fn on_assembled(&mut self, amount: Amount) {
        self.buffered = [0, 1].map(|i| self.buffered[i] + amount[i]);
    }

    /// The allowance to grant now: nothing until half of the window is free.
    pub fn grant(&mut self) -> Option<Flow> {
        let free = [0, 1].map(|i| (self.size[i] - self.buffered[i] - self.allowed[i]).max(0));
        if (0..2).all(|i| free[i] * 2 < self.size[i]) {
            return None;
        }
        self.allowed = [0, 1].map(|i| self.allowed[i] + free[i]);
        Some(Flow { messages: free[0] as u64, bytes: free[1] as u64 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_broker_is_allowed_only_what_the_application_has_taken() {
        let mut window = Window::new([10, 1000]);
        assert_eq!(window.grant(), Some(Flow { messages: 10, bytes: 1000 }));
        window.on_received([4, 100]);
        window.on_received([9, 100]);
        window.on_taken([4, 100]);
        assert_eq!(window.grant(), None);
        window.on_taken([9, 100]);
        assert_eq!(window.grant(), Some(Flow { messages: 13, bytes: 200 }));
    }

    #[test]
    fn what_is_buffered_still_counts_after_a_reconnect() {
        let mut window = Window::new([10, 1000]);
        window.grant();
        window.on_received([1, 5000]);
        window.on_attached();
        assert_eq!(window.grant(), Some(Flow { messages: 9, bytes: 0 }));
        window.on_taken([1, 5000]);
        assert_eq!(window.grant(), Some(Flow { messages: 1, bytes: 1000 }));
    }
}
