//! Sets of offsets.

use std::ops::Range;

use geminga_proto::{Error, Result};
use roaring::RoaringTreemap;

pub fn count_below(offsets: &RoaringTreemap, offset: u64) -> u64 {
    offset.checked_sub(1).map_or(0, |last| offsets.rank(last))
}

pub fn count_in(offsets: &RoaringTreemap, range: &Range<u64>) -> u64 {
    count_below(offsets, range.end).saturating_sub(count_below(offsets, range.start))
}

/// From `from` on. It takes each run whole, not an offset at a time.
pub fn runs_from(offsets: &RoaringTreemap, from: u64) -> impl Iterator<Item = Range<u64>> {
    let parts = offsets.bitmaps().map(|(high, bitmap)| (u64::from(high) << 32, bitmap));
    parts.filter(move |(base, _)| base >> 32 >= from >> 32).flat_map(move |(base, bitmap)| {
        let mut offsets = bitmap.range(from.saturating_sub(base) as u32..);
        let runs = std::iter::from_fn(move || offsets.next_range());
        runs.map(move |run| base + u64::from(*run.start())..base + u64::from(*run.end()) + 1)
    })
}

pub fn runs_in(offsets: &RoaringTreemap, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let runs = runs_from(offsets, range.start).take_while(move |run| run.start < range.end);
    runs.map(move |run| run.start..run.end.min(range.end))
}

pub fn from_runs(runs: impl Iterator<Item = Range<u64>>) -> RoaringTreemap {
    let mut offsets = RoaringTreemap::new();
    runs.for_each(|run| _ = offsets.insert_range(run));
    offsets
}

pub fn to_bytes(mut offsets: RoaringTreemap) -> Vec<u8> {
    let mut bytes = Vec::new();
    offsets.optimize();
    offsets.serialize_into(&mut bytes).expect("a Vec grows as needed");
    bytes
}

pub fn from_bytes(bytes: &[u8], what: &str) -> Result<RoaringTreemap> {
    if bytes.is_empty() {
        return Ok(RoaringTreemap::new());
    }
    let offsets = RoaringTreemap::deserialize_from(bytes)
        .map_err(|error| Error::corrupt(format!("{what} is damaged: {error}")))?;
    // Its run would have no end.
    if offsets.contains(u64::MAX) { Err(impossible(what)) } else { Ok(offsets) }
}

/// Refuses a stored offset or size that no log here reaches, so that adding to it cannot overflow.
pub fn check_reachable(highest: Option<u64>, what: &str) -> Result<()> {
    if highest > Some(u64::MAX / 2) { Err(impossible(what)) } else { Ok(()) }
}

pub fn impossible(what: &str) -> Error {
    Error::corrupt(format!("{what} is damaged: it has what no log can have"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_number_is_no_offset() {
        let read = |offset: u64| from_bytes(&to_bytes(RoaringTreemap::from_iter([offset])), "it");
        assert_eq!(runs_from(&read(u64::MAX - 1).unwrap(), 0).count(), 1);
        assert!(read(u64::MAX).is_err());
    }
}
