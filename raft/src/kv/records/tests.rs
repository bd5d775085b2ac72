use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn some_key(rng: &mut StdRng) -> String {
    let parts = ["a", "ab", "é", "è", "/", "topic-", "1", "2"];
    (0..rng.random_range(1..5)).map(|_| parts[rng.random_range(0..parts.len())]).collect()
}

fn some_record(rng: &mut StdRng) -> Record {
    let size = if rng.random_ratio(1, 50) { 3 * PAGE_BYTES } else { 100 };
    let value: Vec<u8> = vec![rng.random(); rng.random_range(0..size)];
    let mut number = || [0, u64::MAX, 1000, rng.random()][rng.random_range(0..4)];
    let stat = Stat { version: number(), created: number(), ctime: number(), mtime: number() };
    Record { value: value.into(), stat }
}

#[test]
fn it_answers_as_a_sorted_map_does() {
    for seed in 0..4 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (mut records, mut model) = (Records::default(), BTreeMap::<Arc<str>, Record>::new());
        for step in 0..3000 {
            let (key, is_growing) = (some_key(rng), step < 2000);
            let record = rng.random_bool(if is_growing { 0.9 } else { 0.1 });
            let record = record.then(|| some_record(rng));
            records.set(&key, record.as_ref());
            match record {
                Some(record) => model.insert(key.as_str().into(), record),
                None => model.remove(&*key),
            };
            for key in [key, some_key(rng)] {
                assert_eq!(records.get(&key).as_ref(), model.get(&*key), "{seed}: {key}");
            }
            if step % 20 == 0 {
                let [prefix, after] =
                    [(); 2].map(|()| if rng.random() { some_key(rng) } else { String::new() });
                let mut wanted = model.clone();
                wanted.retain(|key, _| key.starts_with(&prefix) && **key > *after);
                assert!(records.range(&prefix, &after).eq(wanted), "{seed}: {prefix} {after}");
            }
        }
        let mut loader = Loader::default();
        model.iter().for_each(|(key, it)| loader.push(key, it.stat, &it.value).unwrap());
        assert_eq!(loader.finish(), records);
    }
}

#[test]
fn pages_stay_neither_tiny_nor_large_as_keys_come_and_go() {
    let stat = Stat { version: 1, created: 1, ctime: 1, mtime: 1 };
    let record = Record { value: vec![7; 30].into(), stat };
    let key = |number: u32| format!("/topics/public/default/{:08}", number * 7919 % 10_000);
    let check = |records: &Records, count: usize| {
        let pages = Vec::from_iter(records.0.pages_from(Unbounded));
        let bytes: usize = pages.iter().map(|(key, page)| key.len() + page.size).sum();
        assert!(bytes < count * 45, "{count} records take {bytes} bytes");
        assert!(bytes / pages.len() > SMALL_PAGE_BYTES);
        let held: usize = pages.iter().map(|(key, page)| page.held_bytes(key)).sum();
        assert_eq!(records.held_bytes(), held);
        assert!(pages.iter().all(|(_, page)| page.size < PAGE_BYTES + 100));
    };
    let mut records = Records::default();
    (0..10_000).for_each(|number| records.set(&key(number), Some(&record)));
    check(&records, 10_000);
    let held = records.held_bytes();
    assert!(held < 10_000 * 15, "alike as they are, they take {held} bytes");
    (1000..10_000).for_each(|number| records.set(&key(number), None));
    check(&records, 1000);
    (0..1000).for_each(|number| records.set(&key(number), None));
    assert_eq!(records.0.pages_from(Unbounded).count(), 0);
}

#[test]
fn keys_out_of_order_are_not_loaded() {
    let stat = Stat { version: 1, created: 1, ctime: 1, mtime: 1 };
    let mut loader = Loader::default();
    loader.push("b", stat, &[0; PAGE_BYTES]).unwrap();
    assert!(["a", "b"].iter().all(|key| loader.push(key, stat, &[]).is_err()));
}
