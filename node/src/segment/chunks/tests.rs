use geminga_proto::entry::{Compression, Message, Origin, Split};
use geminga_storage::LogIndex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::segment::{Cursor, View};

fn message(number: u64, count: usize) -> Vec<Entry> {
    let mut split = Split::new(&Message::new(vec![0; count * 10]), Compression::None, 10).unwrap();
    split.stamp(Origin { producer_name: "p", publish_time: 0 }, number);
    (0..split.count()).map(|index| Entry::parse(split.chunk(index)).unwrap()).collect()
}

fn append(chunks: &mut Chunks, offset: u64, entry: &Entry) -> Result<Envelope> {
    let links = chunks.append(offset, entry.chunk().unwrap(), entry, entry.bytes().len(), 1)?;
    Ok(Envelope {
        message_count: links.is_some().into(),
        links,
        broker_time: 1,
        ..Default::default()
    })
}

/// a0 b0 a1 c0 b1, and c stays open.
fn interleaved() -> Chunks {
    let (mut chunks, [a, b, c]) = (Chunks::default(), [0, 1, 2].map(|number| message(number, 2)));
    for (entry, offset) in [&a[0], &b[0], &a[1], &c[0], &b[1]].into_iter().zip(0..) {
        append(&mut chunks, offset, entry).unwrap();
    }
    chunks.confirm(5);
    chunks
}

#[test]
fn trimming_and_cursors_respect_the_links() {
    let chunks = interleaved();
    assert_eq!([0, 1, 2, 3, 4, 5].map(|offset| chunks.reach_back(offset)), [0, 0, 0, 1, 1, 5]);
    assert_eq!([0, 1, 2, 3, 4, 5].map(|offset| chunks.clear_of(offset)), [0, 3, 5, 5, 5, 5]);
    assert_eq!(chunks.open_from(), Some(3));
    let mut cursor = Cursor::default();
    View::new(LogIndex::volatile(1, 1), chunks.early.clone()).pass_never_sent(&mut cursor);
    assert_eq!(cursor.first_unacked(), 1);
    cursor.ack(2, Default::default());
    View::new(LogIndex::volatile(1, 5), chunks.early.clone()).pass_never_sent(&mut cursor);
    assert_eq!(cursor.first_unacked(), 4);
}

#[test]
fn an_early_chunk_stands_for_its_message_unless_that_is_named_too() {
    let chunks = interleaved();
    assert_eq!(chunks.messages_named(vec![0]), [2]);
    assert_eq!(chunks.messages_named(vec![1, 4]), [4]);
}

#[test]
fn a_silent_message_is_abandoned_and_so_is_the_oldest_of_too_many() {
    let mut chunks = interleaved();
    chunks.expire(1, 0);
    assert_eq!(chunks.open_from(), None);
    assert_eq!(append(&mut chunks, 5, &message(2, 2)[1]).unwrap_err().kind(), ErrorKind::Abandoned);
    for number in 10..11 + MAX_OPEN_MESSAGES as u64 {
        append(&mut chunks, number, &message(number, 2)[0]).unwrap();
    }
    assert_eq!((chunks.open.len(), chunks.open_from()), (MAX_OPEN_MESSAGES, Some(11)));
}

#[test]
fn after_a_crash_at_any_point_resends_complete_every_message_once() {
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let messages: Vec<_> =
            (0..5).map(|number| message(number, random.random_range(2..6))).collect();
        let (mut chunks, mut log, mut records) =
            (Chunks::default(), Vec::<(Entry, Envelope)>::new(), Vec::new());
        let (mut next, mut confirmed, mut saved) = ([0; 5], 0, 0);
        while next.iter().zip(&messages).any(|(next, message)| *next < message.len()) {
            let end = log.len() as u64;
            match random.random_range(0..12) {
                0 | 1 => {
                    confirmed = random.random_range(confirmed..=end);
                    chunks.confirm(confirmed);
                }
                2 => {
                    records.extend(chunks.save(saved..confirmed));
                    saved = confirmed;
                }
                3 => {
                    // The producer table's record, which follows, may be lost.
                    if random.random() {
                        records.extend(chunks.save(saved..confirmed));
                    }
                    confirmed = random.random_range(confirmed..=end);
                    log.truncate(confirmed as usize);
                    chunks = Chunks::default();
                    records.iter().for_each(|record| chunks.restore(record.clone()).unwrap());
                    for ((entry, envelope), offset) in log.iter().zip(0..).skip(saved as usize) {
                        chunks.replay(offset, entry.chunk().unwrap(), entry, envelope);
                    }
                    chunks.confirm(confirmed);
                    next = [0; 5];
                }
                _ => {
                    let number = random.random_range(0..5);
                    let Some(entry) = messages[number].get(next[number]) else { continue };
                    next[number] += 1;
                    let chunk = entry.chunk().unwrap();
                    if chunks.find_in_open(chunk).or(chunks.find_in_whole(chunk, end)).is_none() {
                        log.push((entry.clone(), append(&mut chunks, end, entry).unwrap()));
                    }
                }
            }
        }
        assert_eq!(log.len(), messages.iter().map(Vec::len).sum::<usize>(), "seed {seed}");
        for ((last, envelope), offset) in log.iter().zip(0..) {
            assert_eq!(chunks.early.contains(offset), envelope.links.is_none(), "seed {seed}");
            let Some(links) = &envelope.links else { continue };
            let linked: Vec<_> = links
                .distances
                .iter()
                .map(|distance| log[(offset - distance) as usize].0.bytes())
                .collect();
            let sent = &messages[last.first_sequence_id() as usize];
            assert!(
                linked.iter().copied().eq(sent[..sent.len() - 1].iter().map(Entry::bytes)),
                "seed {seed}"
            );
            assert_eq!(
                links.bytes,
                linked.iter().map(|it| it.len() as u64).sum::<u64>(),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn an_impossible_record_is_refused_and_a_message_past_the_logs_end_is_abandoned() {
    let with_open = |bytes| {
        let open = chunks::Open { count: 2, offsets: vec![9], bytes, ..Default::default() };
        records::Chunks {
            open: Some(chunks::OpenSet { messages: vec![open] }),
            ..Default::default()
        }
    };
    let whole = vec![chunks::Whole { first: 2, last: 1, ..Default::default() }];
    let mut restored = Chunks::default();
    assert!(restored.restore(records::Chunks { whole, ..Default::default() }).is_err());
    assert!(restored.restore(with_open(u64::MAX)).is_err());
    restored.restore(with_open(10)).unwrap();
    restored.confirm(5);
    assert_eq!(restored.open_from(), None);
}
