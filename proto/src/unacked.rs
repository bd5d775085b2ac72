//! Which messages of a batch are still unacked, in the form that Pulsar calls `ack_set`.

use std::ops::Range;

/// Bit `i`, low bit first, is set while message `i` is unacked. Trailing zero words are dropped,
/// so a batch that is wholly acked has no words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unacked(Vec<u64>);

impl Unacked {
    /// A batch of which nothing is acked.
    pub fn all(batch_size: u32) -> Self {
        let mut words = vec![u64::MAX; batch_size as usize / 64];
        words.push((1 << (batch_size % 64)) - 1);
        Self::from_words(words)
    }

    pub fn from_words(words: Vec<u64>) -> Self {
        let mut unacked = Self(words);
        unacked.trim();
        unacked
    }

    pub fn words(&self) -> &[u64] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    /// The index of the first unacked message.
    pub fn first(&self) -> Option<u32> {
        let (place, word) = self.words().iter().enumerate().find(|(_, word)| **word != 0)?;
        Some(place as u32 * u64::BITS + word.trailing_zeros())
    }

    pub fn contains(&self, index: u32) -> bool {
        (self.0.get(index as usize / 64)).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    pub fn ack(&mut self, indexes: Range<u32>) {
        let below = |bound: u32, base: u32| match bound.saturating_sub(base) {
            64.. => u64::MAX,
            bits => (1 << bits) - 1,
        };
        let words = self.0.iter_mut().zip((0..indexes.end).step_by(64));
        for (word, base) in words.skip(indexes.start as usize / 64) {
            *word &= !below(indexes.end, base) | below(indexes.start, base);
        }
        self.trim();
    }

    /// Adds the acks in `other` to these.
    pub fn intersect(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        for (word, other) in self.0.iter_mut().zip(&other.0) {
            *word &= other;
        }
        self.trim();
    }

    /// The messages of a batch of that size that are acked.
    pub fn inverse(&self, batch_size: u32) -> Self {
        let mut acked = Self::all(batch_size);
        acked.0.iter_mut().zip(&self.0).for_each(|(word, unacked)| *word &= !unacked);
        acked.trim();
        acked
    }

    /// Whether every message that this has, `other` has too.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.len() <= other.0.len() && self.0.iter().zip(&other.0).all(|(own, it)| own & !it == 0)
    }

    /// The smallest batch that could have these unacked, and any acked.
    pub fn least_batch_size(&self) -> u32 {
        let unused = self.0.last().map_or(0, |word| word.leading_zeros());
        let span = self.0.len() as u32 * u64::BITS - unused;
        span + u32::from(self.count() == span)
    }

    fn trim(&mut self) {
        while self.0.last() == Some(&0) {
            self.0.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_follow_pulsars_order() {
        let mut unacked = Unacked::all(66);
        unacked.ack(0..2);
        unacked.ack(64..65);
        assert_eq!(unacked.words(), [!0b11, 0b10]);
        assert_eq!(unacked.count(), 63);
        assert!(unacked.contains(65) && !unacked.contains(64) && !unacked.contains(900));
    }

    #[test]
    fn separate_acks_add_up_to_the_whole_batch() {
        for size in [1, 63, 64, 65, 128] {
            let (mut low, mut high) = (Unacked::all(size), Unacked::all(size));
            assert_eq!(low.count(), size);
            low.ack(0..size / 2);
            high.ack(size / 2..size);
            assert!(!low.is_empty());
            low.intersect(&high);
            assert!(low.is_empty());
        }
    }
}
