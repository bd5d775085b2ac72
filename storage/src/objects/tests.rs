//! Objects written to, and read from, a store in memory.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use geminga_proto::{ErrorKind, Result};
use object_store::ObjectStoreExt;

use super::fuzz::read_object;
use super::simulated::{SimulatedObjectStore, StoreWeather};
use super::writer::Writer;
use super::{ObjectConfig, ObjectId, Objects};
use crate::pb::Part;
use crate::pb::object_directory::Listed;

const OBJECT: ObjectId = ObjectId(0x0123_4567_89ab_cdef);
const BLOCK_BYTES: usize = 4 << 10;
const CACHE_BYTES: usize = 1 << 20;

struct Fixture {
    store: SimulatedObjectStore,
    objects: Objects,
    /// By ledger id.
    ledgers: Vec<(Part, Vec<Bytes>)>,
}

fn entries(ledger: usize, count: usize, size: usize) -> Vec<Bytes> {
    (0..count).map(|number| format!("{ledger}:{number:<size$}").into()).collect()
}

fn open(store: &SimulatedObjectStore, block_bytes: usize) -> Objects {
    let config = ObjectConfig { block_bytes, part_bytes: 16 * block_bytes, ..Default::default() };
    Objects::new(store.open(1), "cluster", config, CACHE_BYTES)
}

impl Fixture {
    async fn new(block_bytes: usize, all: Vec<Vec<Bytes>>) -> Self {
        let store = SimulatedObjectStore::default();
        let objects = open(&store, block_bytes);
        let (mut writer, mut ledgers) = (Writer::new(&objects, OBJECT), Vec::new());
        for (id, entries) in (0..).zip(all) {
            let mut part = writer.begin_part(id);
            writer.add(&mut part, entries.clone()).await.unwrap();
            let listed = Listed { key: format!("key {id}"), id, part: None };
            ledgers.push((writer.end_part(part, listed), entries));
        }
        writer.finish().await.unwrap();
        store.faults.tally.lock().clear();
        Self { store, objects, ledgers }
    }

    async fn small() -> Self {
        Self::new(100, vec![entries(0, 9, 10), entries(1, 1, 300), entries(2, 5, 0)]).await
    }

    /// Of 4 MB.
    async fn large() -> Self {
        Self::new(BLOCK_BYTES, vec![entries(0, 4000, 1000), entries(1, 400, 1000)]).await
    }

    /// It never gives a wrong entry.
    async fn read(&self, ledger: usize, mut range: Range<u64>) -> Result<()> {
        let ((part, all), next) = (&self.ledgers[ledger], self.ledgers.get(ledger + 1));
        let next = next.map(|it| it.0).filter(|_| range.end == all.len() as u64);
        while !range.is_empty() {
            let read = self.objects.read(ledger as u64, part, range.clone(), next).await?;
            assert!((1..=range.end - range.start).contains(&(read.len() as u64)));
            assert_eq!(read, all[range.start as usize..][..read.len()]);
            assert!(self.objects.cache.bytes() <= CACHE_BYTES as u64);
            range.start += read.len() as u64;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn read_all(&self) -> Result<()> {
        for (ledger, (_, all)) in self.ledgers.iter().enumerate() {
            self.read(ledger, 0..all.len() as u64).await?;
        }
        Ok(())
    }

    /// The GETs and their bytes since the last call.
    fn fetched(&self) -> (u64, u64) {
        self.store.faults.tally.lock().remove("get").unwrap_or_default()
    }

    async fn stored(&self) -> Vec<u8> {
        let object = self.store.memory.get(&self.objects.client.path_of(OBJECT)).await.unwrap();
        object.bytes().await.unwrap().into()
    }

    async fn replace(&mut self, bytes: Vec<u8>) {
        self.store.memory.put(&self.objects.client.path_of(OBJECT), bytes.into()).await.unwrap();
        self.objects = open(&self.store, self.objects.config.block_bytes);
    }

    async fn assert_is_damaged(&self) {
        let error = self.read_all().await.unwrap_err();
        assert!(error.to_string().contains(&format!("cluster/data/{OBJECT}")), "{error}");
        assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
    }
}

#[tokio::test]
async fn every_range_reads_back() {
    let mut fixture = Fixture::small().await;
    for ledger in 0..3 {
        let length = fixture.ledgers[ledger].1.len() as u64;
        for range in (0..length).flat_map(|start| (start + 1..=length).map(move |end| start..end)) {
            fixture.objects = open(&fixture.store, 100);
            fixture.read(ledger, range).await.unwrap();
        }
        let past = fixture.read(ledger, length..length + 1).await.unwrap_err();
        assert!(past.to_string().contains("it lacks entry"), "{past}");
    }
}

#[tokio::test]
async fn any_flipped_bit_cut_or_swap_is_an_error_that_names_the_object() {
    let mut fixture = Fixture::small().await;
    let whole = fixture.stored().await;
    let parts = fixture.ledgers[0].0.position as usize..fixture.ledgers[2].0.range().end as usize;
    for place in parts.clone() {
        let mut flipped = whole.clone();
        flipped[place] ^= 1 << (place % 8);
        for damaged in [flipped, whole[..place].to_vec()] {
            assert!(read_object(OBJECT.0, &damaged).is_err());
            fixture.replace(damaged).await;
            fixture.assert_is_damaged().await;
        }
    }
    // The second and third blocks have the same size.
    let first = fixture.ledgers[0].0;
    let index = &whole[first.index_range().unwrap().start as usize..first.range().end as usize];
    let blocks = super::format::decode_index(0, &first, index).unwrap();
    let mut swapped = whole.clone();
    let both = &mut swapped[blocks[1].bytes.start as usize..blocks[2].bytes.end as usize];
    both.rotate_left(both.len() / 2);
    fixture.replace(swapped).await;
    fixture.assert_is_damaged().await;

    fixture.store.memory.delete(&fixture.objects.client.path_of(OBJECT)).await.unwrap();
    fixture.objects = open(&fixture.store, 100);
    fixture.assert_is_damaged().await;
    assert!(read_object(OBJECT.0 + 1, &whole).is_err());
}

#[tokio::test]
async fn a_read_fetches_little_more_than_it_needs() {
    let mut fixture = Fixture::large().await;
    let size = fixture.stored().await.len() as u64;
    fixture.read_all().await.unwrap();
    let (gets, bytes) = fixture.fetched();
    assert!(bytes < size + size / 50, "{bytes} of {size}");
    assert!(gets < size / (16 * BLOCK_BYTES as u64) + 10, "{gets}");

    let index = u64::from(fixture.ledgers[0].0.index_size);
    fixture.objects = open(&fixture.store, BLOCK_BYTES);
    for hole in (7..4000).step_by(100) {
        fixture.read(0, hole..hole + 1).await.unwrap();
    }
    let (gets, bytes) = fixture.fetched();
    assert_eq!(gets, 1 + 40);
    assert!(bytes < index + 40 * (BLOCK_BYTES as u64 + 1100), "{bytes}");
}

#[tokio::test(start_paused = true)]
async fn readers_share_their_gets_and_the_cache_keeps_to_its_size() {
    let mut fixture = Fixture::large().await;
    let delay = Duration::from_millis(20);
    fixture.store.set_weather(StoreWeather { delay, ..Default::default() });
    join_all((0..200).map(|_| fixture.read(0, 5..6))).await.into_iter().for_each(Result::unwrap);
    assert_eq!(fixture.fetched().0, 2);

    for (readers, each) in [(1, 2000), (2, 2000), (200, 20)] {
        fixture.objects = open(&fixture.store, BLOCK_BYTES);
        let reads = (0..readers).map(|it| fixture.read(0, it * each..(it + 1) * each));
        join_all(reads).await.into_iter().for_each(Result::unwrap);
        let (_, bytes) = fixture.fetched();
        assert!(bytes < 2 * readers * each * 1000, "{readers} readers fetched {bytes}");
    }
}

#[tokio::test(start_paused = true)]
async fn while_the_store_hangs_only_one_read_waits_for_it() {
    let fixture = Fixture::large().await;
    let delay = Duration::from_secs(1_000_000_000);
    fixture.store.set_weather(StoreWeather { delay, ..Default::default() });
    assert!(fixture.read(0, 0..1).await.unwrap_err().is_retryable());
    let started = tokio::time::Instant::now();
    let second = async {
        tokio::task::yield_now().await;
        (fixture.read(1, 0..1).await.is_err(), started.elapsed())
    };
    let (first, second) = tokio::join!(fixture.read(0, 0..1), second);
    assert_eq!((first.is_err(), second), (true, (true, Duration::ZERO)));
    fixture.store.set_weather(StoreWeather::default());
    fixture.read_all().await.unwrap();
}

/// The sample is never replaced. A new format adds another.
#[tokio::test]
async fn an_object_of_format_1_still_reads() {
    let expected = Fixture::small().await;
    let read = read_object(OBJECT.0, include_bytes!("format-1.object")).unwrap();
    let ledgers = expected.ledgers.into_iter().enumerate();
    assert_eq!(read, Vec::from_iter(ledgers.map(|(id, (_, all))| (format!("key {id}"), all))));
}
