//! What a scenario starts with: a client, and a topic's name in a fresh namespace.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Context, Result};
use pulsar::consumer::InitialPosition;
use pulsar::{
    Authentication, ConnectionRetryOptions, ConsumerBuilder, ConsumerOptions,
    OperationRetryOptions, ProducerOptions, Pulsar, PulsarBuilder, SubType, TokioExecutor,
};
use serde_json::{Value, json};

use crate::admin;
use crate::check::{PATIENCE, eventually};

pub type Client = Pulsar<TokioExecutor>;
pub type Producer = pulsar::Producer<TokioExecutor>;
pub type Consumer = pulsar::Consumer<Vec<u8>, TokioExecutor>;
pub type Reader = pulsar::reader::Reader<Vec<u8>, TokioExecutor>;

const SUBSCRIPTION: &str = "sub";
/// The client's own pauses, of up to 30 s, would idle long after a topic is back.
const BACKOFF: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Env {
    pub client: Client,
    pub namespace: String,
    pub topic: String,
}

impl Env {
    pub async fn new(prefix: Option<&str>) -> Result<Self> {
        // Before any admin call: connecting installs the TLS provider that `ureq` then uses.
        let client = super_user(None).await?;
        let namespace = match prefix {
            Some(_) => "public/default".into(),
            None => create_namespace()?,
        };
        let topic = format!("persistent://{namespace}/{}", prefix.unwrap_or("topic"));
        Ok(Self { client, namespace, topic })
    }

    /// The same, but with a client whose tasks are on the caller's runtime.
    pub async fn with_own_client(&self) -> Result<Self> {
        Ok(Self { client: super_user(None).await?, ..self.clone() })
    }

    /// The same, but with a client that reports a busy topic instead of trying for ever.
    pub async fn impatient(&self) -> Result<Self> {
        Ok(Self { client: super_user(Some(0)).await?, ..self.clone() })
    }

    /// The same, on the topic whose name is longer by a suffix.
    pub fn beside(&self, suffix: &str) -> Self {
        Self { topic: format!("{}-{suffix}", self.topic), ..self.clone() }
    }

    pub async fn producer(&self) -> Result<Producer> {
        self.producer_with(ProducerOptions::default()).await
    }

    pub async fn producer_with(&self, options: ProducerOptions) -> Result<Producer> {
        let options = ProducerOptions { block_queue_if_full: true, ..options };
        Ok(self.client.producer().with_topic(&self.topic).with_options(options).build().await?)
    }

    pub fn consumer(&self, kind: SubType) -> ConsumerBuilder<TokioExecutor> {
        let builder = self.client.consumer().with_topic(&self.topic).with_options(earliest());
        builder.with_subscription(SUBSCRIPTION).with_subscription_type(kind)
    }

    pub async fn subscribe(&self, kind: SubType) -> Result<Consumer> {
        Ok(self.consumer(kind).build().await?)
    }

    pub async fn reader(&self, options: ConsumerOptions) -> Result<Reader> {
        Ok(self.client.reader().with_topic(&self.topic).with_options(options).into_reader().await?)
    }

    pub fn on_namespace(&self, method: &str, route: &str, body: Value) -> Result<Value> {
        admin::call(method, &format!("namespaces/{}/{route}", self.namespace), body)
    }

    pub fn on_topic(&self, method: &str, route: &str, body: Value) -> Result<Value> {
        admin::call(method, &format!("{}/{route}", self.topic.replace("://", "/")), body)
    }

    pub fn retain(&self) -> Result<()> {
        let policy = json!({"retentionTimeInMinutes": 60, "retentionSizeInMB": 100});
        self.on_namespace("POST", "retention", policy).map(drop)
    }

    /// The client asks for no receipts, so this is how to know that its acks have arrived.
    pub async fn await_backlog(&self, count: u64) -> Result<()> {
        eventually(&format!("a backlog of {count}"), async || {
            let stats = self.on_topic("GET", "stats?getPreciseBacklog=true", Value::Null)?;
            Ok(stats["subscriptions"][SUBSCRIPTION]["msgBacklog"] == count)
        })
        .await
    }
}

pub fn earliest() -> ConsumerOptions {
    ConsumerOptions::default().with_initial_position(InitialPosition::Earliest)
}

pub fn setting(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("reading {name}"))
}

/// A client without credentials, of the first node: the crate takes no list of hosts.
pub fn anonymous(max_retries: Option<u32>) -> Result<PulsarBuilder<TokioExecutor>> {
    let url = setting("SERVICE_URL")?;
    let connections =
        ConnectionRetryOptions { max_backoff: BACKOFF, max_retries: 300, ..Default::default() };
    let operations =
        OperationRetryOptions { operation_timeout: PATIENCE, retry_delay: BACKOFF, max_retries };
    Ok(Pulsar::builder(url.split(',').next().unwrap_or_default(), TokioExecutor)
        .with_connection_retry_options(connections)
        .with_operation_retry_options(operations))
}

pub fn token(text: String) -> Authentication {
    Authentication { name: "token".into(), data: text.into_bytes() }
}

async fn super_user(max_retries: Option<u32>) -> Result<Client> {
    let mut builder = anonymous(max_retries)?;
    if let Ok(text) = setting("ADMIN_TOKEN") {
        builder =
            builder.with_auth(token(text)).with_certificate_chain_file(setting("CA_FILE")?)?;
    }
    Ok(builder.build().await?)
}

fn create_namespace() -> Result<String> {
    let namespace = format!("public/rust-{:x}", RandomState::new().hash_one(()));
    admin::call("PUT", &format!("namespaces/{namespace}"), json!({}))?;
    Ok(namespace)
}
