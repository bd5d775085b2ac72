//! What must hold of a journal whatever happens to its files. `make fuzz` and the test below call it.

use bytes::Bytes;

use super::format::{FileHeader, Kind, RECORD_HEADER_BYTES, Record, record_checksum};
use super::request::{Op, Request};
use crate::bookie::fakes::Machine;
use crate::pb::Place;

const LEDGERS: u64 = 3;
const ENTRIES: u64 = 6;
const FILE_BYTES: u64 = 400;

pub fn journal(input: &[u8]) {
    parse(input);
    damage(input);
}

/// A header, a record without its checksum, and each kind of edit.
pub fn seeds() -> Vec<Vec<u8>> {
    let header = FileHeader { id: 1, salt: 2, previous_size: 3 }.encode();
    let mut record = Vec::new();
    let entries = vec![entry(1, 2), entry(1, 3)];
    Record { kind: Kind::Entries, ledger: 1, first: 2, entries }
        .encode(Place::default(), &mut record);
    let edits = (0..7).map(|action| vec![action, 1, 40, 20, 1]);
    [header, record.split_off(4)].into_iter().chain(edits).collect()
}

/// A record that is accepted has just one form. It is given its checksum, which no fuzzer finds.
fn parse(bytes: &[u8]) {
    if let Ok(Some(header)) = FileHeader::decode(bytes) {
        assert_eq!(FileHeader::decode(&header.encode()).unwrap(), Some(header));
    }
    let place = Place { file: 1, offset: 40 };
    let checked = Bytes::from([&record_checksum(place, bytes).to_be_bytes(), bytes].concat());
    if let Some(record) = Record::decode(checked.clone(), place) {
        let mut written = Vec::new();
        record.encode(place, &mut written);
        assert!(written.len() >= RECORD_HEADER_BYTES && written == checked);
    }
}

fn entry(ledger: u64, number: u64) -> Bytes {
    format!("{ledger}:{number} ").repeat(number as usize).into()
}

/// Takes `script` for edits to synced files. Then no read gives a wrong entry, and a bookie that
/// starts without a salvage has forgotten none.
fn damage(script: &[u8]) {
    let machine = Machine::default();
    let mut committer = machine.boot(FILE_BYTES).unwrap();
    for first in 0..ENTRIES {
        let add = |ledger| Request {
            ledger,
            op: Op::Add { first, entries: vec![entry(ledger, first)], can_wait: false },
        };
        committer.commit((0..LEDGERS).map(add)).unwrap();
    }
    machine.kill();

    for &[action, file, place, size, value] in script.as_chunks().0.iter().take(8) {
        let files = &mut machine.disk.0.lock().files;
        let Some(&id) = files.keys().nth(usize::from(file) % files.len().max(1)) else { break };
        let bytes = &mut files.get_mut(&id).unwrap().written;
        let start = (usize::from(place) << 1 | usize::from(action >> 7)).min(bytes.len());
        let range = start..bytes.len().min(start + usize::from(size));
        match action % 7 {
            0 => bytes.iter_mut().skip(start).take(1).for_each(|byte| *byte ^= value),
            1 => bytes[range].fill(value),
            2 => bytes.truncate(start),
            3 => bytes.extend_from_within(range),
            4 => bytes.extend(std::iter::repeat_n(value, size.into())),
            5 => files.get_mut(&id).unwrap().bad_sector = Some(start),
            _ => _ = files.remove(&id),
        }
    }

    let is_salvaged = machine.boot(FILE_BYTES).is_err();
    if is_salvaged {
        machine.kill();
        machine.salvage(FILE_BYTES).unwrap();
    }
    for (ledger, number) in
        (0..LEDGERS).flat_map(|ledger| (0..ENTRIES + 1).map(move |number| (ledger, number)))
    {
        let expected = Vec::from_iter((number < ENTRIES).then(|| entry(ledger, number)));
        if let Ok(read) = machine.store().read(ledger, number..number + 1) {
            assert!(
                read == expected || (is_salvaged && read.is_empty()),
                "entry {ledger}:{number} is {read:?}"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn a_record_that_misstates_its_size_is_refused() {
        let mut fence = [0; super::RECORD_HEADER_BYTES - 4];
        (fence[3], fence[4]) = (1, 2);
        super::parse(&fence);
    }

    #[test]
    fn copies_of_earlier_records_cannot_stand_in_for_later_ones() {
        // Cuts a file where a record ends, and refills it from its own middle.
        super::damage(&[51, 193, 190, 255, 63, 255, 255, 87, 239, 255]);
    }

    #[test]
    fn damaged_journals() {
        super::seeds().iter().for_each(|input| super::journal(input));
        for seed in 0..2000 {
            let bytes: [u8; 15] = StdRng::seed_from_u64(seed).random();
            let script = &bytes[..5 * (1 + seed as usize % 3)];
            assert!(std::panic::catch_unwind(|| super::journal(script)).is_ok(), "seed {seed}");
        }
    }
}
