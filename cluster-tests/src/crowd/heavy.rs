//! Requests that are small to make and large to serve: peeks, schema uploads and compactions.

use std::time::{Duration, Instant};

use futures::future::join_all;
use geminga_client::{Admin, Compression, Message, Place};
use geminga_proto::entry::{Origin, pack};
use geminga_proto::pulsar::{self, Command, Frame};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::{Bare, Cluster, in_time};

const PEEKED: &str = "peeked";
const PEEKED_BYTES: usize = 60 << 20;
const COMPACTED: &str = "compacted";
/// With each schema taking 24 KB, a topic's versions then take 2.4 MB.
const VERSIONS_PER_TOPIC: usize = 100;
const BYTES_PER_BATCH: usize = 256 << 10;

#[derive(Default)]
pub struct Heavy {
    pub peekers: usize,
    pub schema_uploaders: usize,
    pub compacted_partitions: u32,
    pub keys_per_partition: usize,
    pub key_bytes: usize,
}

/// What was asked for, and found to be done.
#[derive(Debug)]
pub struct Done {
    pub peeks: usize,
    pub schemas: usize,
    pub compactions: usize,
}

impl Heavy {
    /// Publishes what is to be peeked at and compacted.
    pub async fn prepare(&self, cluster: &Cluster) {
        let admin = cluster.client().await.admin();
        // The subscriptions keep retention from deleting anything.
        if self.peekers > 0 {
            admin.create_topic(PEEKED).await.unwrap();
            admin.create_subscription(PEEKED, "keeper", Place::Earliest).await.unwrap();
            publish_batches(cluster, PEEKED, [vec![Message::new(vec![b'x'; PEEKED_BYTES])]]).await;
        }
        if self.compacted_partitions > 0 {
            admin.create_partitioned_topic(COMPACTED, self.compacted_partitions).await.unwrap();
            admin.create_subscription(COMPACTED, "keeper", Place::Earliest).await.unwrap();
        }
        for partition in 0..self.compacted_partitions {
            // Every tenth key has an older value, which must go.
            let old = (0..self.keys_per_partition).step_by(10).map(|it| (it, "old"));
            let mut messages = old
                .chain((0..self.keys_per_partition).map(|it| (it, "new")))
                .map(|(number, value)| Message::new(value).with_key(self.key(number)))
                .peekable();
            let size = BYTES_PER_BATCH.div_ceil(self.key(0).len() + 16);
            let batches = std::iter::from_fn(|| {
                messages.peek().is_some().then(|| messages.by_ref().take(size).collect())
            });
            publish_batches(cluster, &format!("{COMPACTED}-partition-{partition}"), batches).await;
        }
    }

    fn key(&self, number: usize) -> String {
        format!("{number:08}") + &"k".repeat(self.key_bytes.saturating_sub(8))
    }

    /// Each client works at least once, and again until `end`. Panics if any answer is wrong.
    pub async fn press(&self, cluster: &Cluster, end: Instant) -> Done {
        let peek = async |_| repeat_until(end, async |_| peek(cluster).await).await;
        let upload = async |number| upload_schemas(cluster, number, end).await;
        let admin = cluster.client().await.admin();
        let compact_all = async {
            match self.compacted_partitions {
                0 => 0,
                count => {
                    count as usize
                        * repeat_until(end, async |_| compact(&admin, COMPACTED).await).await
                }
            }
        };
        let (peeks, schemas, compactions) = tokio::join!(
            join_all((0..self.peekers).map(peek)),
            join_all((0..self.schema_uploaders).map(upload)),
            compact_all
        );
        Done { peeks: peeks.into_iter().sum(), schemas: schemas.into_iter().sum(), compactions }
    }

    /// Panics unless each partition's compacted copy has every key's latest value, and nothing else.
    pub async fn check_compacted(&self, cluster: &Cluster) {
        let client = cluster.client().await;
        for partition in 0..self.compacted_partitions {
            let reader = client.reader(&format!("{COMPACTED}-partition-{partition}"));
            let mut reader =
                reader.start_at(Place::Earliest).read_compacted(true).subscribe().await.unwrap();
            for number in 0..self.keys_per_partition {
                let message =
                    in_time("a compacted message", reader.receive()).await.unwrap().message;
                let is_expected =
                    message.key == Some(self.key(number).into()) && message.payload == "new";
                assert!(is_expected, "partition {partition} at key {number}");
            }
        }
    }
}

/// Returns how many times it ran.
async fn repeat_until(end: Instant, mut work: impl AsyncFnMut(usize)) -> usize {
    let mut count = 0;
    while count == 0 || Instant::now() < end {
        work(count).await;
        count += 1;
    }
    count
}

/// Panics as soon as the first node has held `mib`, which stops it before it can harm the machine.
pub async fn within_memory<T>(cluster: &Cluster, mib: u64, work: impl Future<Output = T>) -> T {
    let check = || assert!(cluster.peak_memory(1) < mib, "the node has held over {mib} MiB");
    let watch = async {
        loop {
            check();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        outcome = work => { check(); outcome }
        never = watch => never,
    }
}

/// Each becomes one compressed entry. The SDK would not put several keys in one.
pub async fn publish_batches(
    cluster: &Cluster,
    topic: &str,
    batches: impl IntoIterator<Item = Vec<Message>>,
) {
    let mut bare = Bare::connect(cluster).await;
    bare.send(Command::Producer(pulsar::Producer { topic: topic.into(), ..Default::default() }))
        .await;
    let Command::ProducerSuccess(attached) = next_answer(&mut bare).await else {
        panic!("{topic} is refused")
    };
    for (mut messages, sequence_id) in batches.into_iter().zip(0..) {
        messages.iter_mut().for_each(|it| it.sequence_id = Some(sequence_id));
        let entry = pack(
            Origin { producer_name: &attached.producer_name, publish_time: 1 },
            Compression::Zstd,
            &messages,
        );
        let command = Command::Publish(pulsar::Publish { sequence_id, ..Default::default() });
        bare.send(Frame { command, entry }).await;
        let answer = next_answer(&mut bare).await;
        assert!(matches!(answer, Command::SendReceipt(_)), "{answer:?}");
    }
}

async fn next_answer(bare: &mut Bare) -> Command {
    loop {
        match bare.next().await.expect("the node hung up") {
            Command::Ping(ping) => bare.send(Command::Pong(ping)).await,
            answer => return answer,
        }
    }
}

/// Returns once it has succeeded.
pub async fn compact(admin: &Admin, topic: &str) {
    admin.compact_topic(topic).await.unwrap();
    loop {
        let status = admin.compaction_status(topic).await.unwrap();
        if status.status != "RUNNING" {
            return assert_eq!(status.status, "SUCCESS", "{}", status.last_error);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn peek(cluster: &Cluster) {
    let mut socket = TcpStream::connect((cluster.ip(1), 8080)).await.unwrap();
    let request =
        format!("GET /admin/v2/persistent/public/default/{PEEKED}/examinemessage HTTP/1.0\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    let (mut response, mut head) = (BufReader::with_capacity(1 << 20, socket), String::new());
    while !head.ends_with("\r\n\r\n") && response.read_line(&mut head).await.unwrap() > 0 {}
    let size = tokio::io::copy_buf(&mut response, &mut tokio::io::sink()).await.unwrap();
    assert!(head.contains(" 200 ") && size == PEEKED_BYTES as u64, "{size} bytes after {head}");
}

fn record(name: &str, fields: impl IntoIterator<Item = Value>) -> Value {
    json!({"type": "record", "name": name, "fields": Vec::from_iter(fields)})
}

/// About 24 KB. Any version can read any other.
pub fn schema_version(version: usize) -> Value {
    let optional =
        |it| json!({"name": format!("f{it}"), "type": ["null", "string"], "default": null});
    record("R", (version..version + 430).map(optional))
}

/// About 4 KB, with a default that holds 8 to the power of 11 records.
fn schema_of_nested_defaults() -> Value {
    (1..=11).fold(record("R0", []), |inner, level| {
        let kinds = std::iter::once(inner.clone()).chain(vec![inner["name"].clone(); 7]);
        let field = |(kind, name): (_, char)| json!({"name": name, "type": kind, "default": {}});
        record(&format!("R{level}"), kinds.zip('a'..).map(field))
    })
}

pub fn avro(definition: &Value) -> pulsar::Schema {
    pulsar::Schema { r#type: 4, data: definition.to_string().into(), ..Default::default() }
}

/// Its version, or why it was refused.
pub async fn upload_schema(
    bare: &mut Bare,
    topic: &str,
    definition: &Value,
) -> Result<u64, String> {
    let request = pulsar::GetOrCreateSchema {
        request_id: 0,
        topic: topic.into(),
        schema: avro(definition),
        producer_name: None,
    };
    bare.send(Command::GetOrCreateSchema(request)).await;
    match next_answer(bare).await {
        Command::GetOrCreateSchemaResponse(answer) => match answer.schema_version {
            Some(version) => Ok(u64::from_be_bytes(version.try_into().unwrap())),
            None => Err(answer.message.unwrap_or_default()),
        },
        other => panic!("{other:?}"),
    }
}

async fn upload_schemas(cluster: &Cluster, uploader: usize, end: Instant) -> usize {
    let (admin, topic) = (cluster.client().await.admin(), format!("schemas-{uploader}"));
    let mut bare = Bare::connect(cluster).await;
    repeat_until(end, async |count| {
        let version = count % VERSIONS_PER_TOPIC;
        if version == 0 {
            if count > 0 {
                admin.delete_topic(&topic, true).await.unwrap();
            }
            admin.create_topic(&topic).await.unwrap();
        }
        let nested = format!("nested-{uploader}");
        admin.create_topic(&nested).await.unwrap();
        assert_eq!(upload_schema(&mut bare, &nested, &schema_of_nested_defaults()).await, Ok(0));
        admin.delete_topic(&nested, true).await.unwrap();
        assert_eq!(
            upload_schema(&mut bare, &topic, &schema_version(version)).await,
            Ok(version as u64)
        );
    })
    .await
}
