//! The JSON of each frame. No I/O.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use chrono::DateTime;
use geminga_client::{Message, Received};
use geminga_proto::pulsar::MessageIdData;
use geminga_proto::{Error, ErrorKind, MessageId, Position, Result};
use prost::Message as _;
use serde::Deserialize;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::model::time::rfc3339;

/// Beyond this, a send's JSON could take many times its size once parsed.
const MAX_FIELD_BYTES: usize = 64 << 10;

/// Pulsar's numbers for what went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Subscribe = 2,
    BadJson = 3,
    Authentication = 5,
    Authorization = 6,
    BadPayload = 7,
    Unknown = 8,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Fault(pub Code, pub String);

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Unauthenticated => Code::Authentication,
            ErrorKind::PermissionDenied => Code::Authorization,
            _ => Code::Unknown,
        };
        Self(code, error.to_string())
    }
}

pub fn bad_json(cause: impl std::fmt::Display) -> Fault {
    Fault(Code::BadJson, format!("the frame is invalid: {cause}"))
}

/// Pulsar takes a number or a boolean for text, and its manual's examples send one as `context`.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
struct Text(String);

impl TryFrom<Box<RawValue>> for Text {
    type Error = String;

    fn try_from(raw: Box<RawValue>) -> Result<Self, String> {
        match raw.get().as_bytes() {
            text if text.len() > MAX_FIELD_BYTES => {
                Err(format!("a field is over {MAX_FIELD_BYTES} bytes"))
            }
            [b'"', ..] => serde_json::from_str(raw.get()).map(Self).map_err(|it| it.to_string()),
            [b'[' | b'{', ..] | b"null" => Err("expected text".to_owned()),
            _ => Ok(Self(raw.get().to_owned())),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Send<'a> {
    payload: Option<String>,
    #[serde(borrow)]
    properties: Option<&'a RawValue>,
    key: Option<Text>,
    #[serde(rename = "context")]
    _context: Option<Text>,
    event_time: Option<Text>,
    deliver_at: Option<i64>,
    deliver_after_ms: Option<i64>,
    #[serde(borrow)]
    replication_clusters: Option<&'a RawValue>,
    disable_replication: Option<bool>,
}

fn small<'a, T: Deserialize<'a> + Default>(
    name: &str,
    raw: Option<&'a RawValue>,
) -> Result<T, Fault> {
    match raw.map(RawValue::get) {
        None => Ok(T::default()),
        Some(text) if text.len() > MAX_FIELD_BYTES => {
            Err(bad_json(format_args!("`{name}` is over {MAX_FIELD_BYTES} bytes")))
        }
        Some(text) => {
            serde_json::from_str(text).map_err(|it| bad_json(format_args!("in `{name}`, {it}")))
        }
    }
}

/// A producer's frame: its `context`, and its message.
pub fn parse_send(text: &str, now: u64) -> (Option<String>, Result<Message, Fault>) {
    #[derive(Deserialize)]
    struct OnlyContext {
        context: Option<Text>,
    }
    let context = serde_json::from_str::<OnlyContext>(text).ok().and_then(|it| Some(it.context?.0));
    (context, serde_json::from_str(text).map_err(bad_json).and_then(|it| message(it, now)))
}

fn message(send: Send, now: u64) -> Result<Message, Fault> {
    let bad_payload = |cause: String| Fault(Code::BadPayload, cause);
    let payload = send.payload.ok_or_else(|| bad_payload("`payload` is missing".to_owned()))?;
    let payload = STANDARD_PAD_INDIFFERENT.decode(payload);
    let mut message =
        Message::new(payload.map_err(|it| bad_payload(format!("`payload` is not Base64: {it}")))?);
    let properties: BTreeMap<String, Text> = small("properties", send.properties)?;
    message.properties = properties.into_iter().map(|(name, Text(value))| (name, value)).collect();
    message.key = send.key.map(|Text(key)| key.into());
    if let Some(Text(time)) = send.event_time {
        let time = DateTime::parse_from_rfc3339(&time)
            .ok()
            .and_then(|it| it.timestamp_millis().try_into().ok());
        let unfit =
            || bad_payload("`eventTime` must be a time such as 2030-01-31T12:00:00Z".to_owned());
        message.event_time = Some(time.ok_or_else(unfit)?);
    }
    let positive = |number: Option<i64>| number.filter(|&it| it > 0).map(i64::unsigned_abs);
    message.deliver_at =
        positive(send.deliver_after_ms).map(|delay| now + delay).or(positive(send.deliver_at));
    message.replicate_to = small("replicationClusters", send.replication_clusters)?;
    Ok(if send.disable_replication == Some(true) { message.without_replication() } else { message })
}

pub fn receipt(outcome: Result<String, Fault>, context: Option<String>) -> String {
    let mut frame = match outcome {
        Ok(id) => json!({ "result": "ok", "messageId": id }),
        Err(Fault(code, cause)) => {
            json!({ "result": format!("send-error:{}", code as u8), "errorCode": code as u8, "errorMsg": cause })
        }
    };
    if let Some(context) = context {
        frame["context"] = context.into();
    }
    frame.to_string()
}

pub fn delivery(received: Received, has_partitions: bool) -> String {
    let Received { id, message, publish_time, redelivery_count, .. } = received;
    let mut frame = json!({
        "messageId": encode_id(Some(id), has_partitions),
        "properties": message.properties,
        "publishTime": rfc3339(publish_time),
        "redeliveryCount": redelivery_count,
    });
    frame["payload"] = Value::String(STANDARD.encode(&message.payload));
    if let Some(key) = message.key {
        // As on Pulsar's wire, a key that is not text is in Base64.
        frame["key"] =
            str::from_utf8(&key).map_or_else(|_| STANDARD.encode(&key), str::to_owned).into();
    }
    if let Some(time) = message.event_time.filter(|&it| it > 0) {
        frame["eventTime"] = rfc3339(time).into();
    }
    frame.to_string()
}

pub fn end_of_topic(has_ended: bool) -> String {
    json!({ "endOfTopic": has_ended }).to_string()
}

/// A consumer's or a reader's frame.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    pub r#type: Option<String>,
    pub message_id: Option<String>,
    pub permit_messages: Option<u32>,
}

/// With no id, as for a duplicate, it is (-1, -1).
pub fn encode_id(id: Option<MessageId>, has_partitions: bool) -> String {
    let in_batch = id.filter(|it| it.batch_size > 1);
    let data = MessageIdData {
        ledger: id.map_or(u64::MAX, |it| it.position.ledger),
        entry: id.map_or(u64::MAX, |it| it.position.entry),
        partition: id.filter(|it| has_partitions || it.segment > 0).map(|it| it.segment as i32),
        batch_index: in_batch.map(|it| it.batch_index as i32),
        batch_size: in_batch.map(|it| it.batch_size as i32),
        ..Default::default()
    };
    STANDARD.encode(data.encode_to_vec())
}

/// An id with a batch index but no size has the size 0. `partition` is that of the session's topic.
pub fn decode_id(text: &str, partition: Option<u32>) -> Result<MessageId> {
    // A query's `+` arrives as a space, unless the client has encoded it.
    let bytes = STANDARD_PAD_INDIFFERENT
        .decode(text.replace(' ', "+"))
        .ok()
        .filter(|it| (1..MAX_FIELD_BYTES).contains(&it.len()));
    let data: Option<MessageIdData> = bytes.and_then(|it| MessageIdData::decode(&it[..]).ok());
    let data = data.ok_or_else(|| Error::invalid("messageId is not a message's id in Base64"))?;
    let number = |field: Option<i32>| field.and_then(|it| u32::try_from(it).ok());
    let (index, size) =
        number(data.batch_index).map_or((0, 1), |it| (it, number(data.batch_size).unwrap_or(0)));
    let position = Position { ledger: data.ledger, entry: data.entry };
    Ok(MessageId::new(
        number(data.partition).or(partition).unwrap_or(0).into(),
        position,
        index,
        size,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_have_pulsars_form_and_come_back_whole() {
        let position = Position { ledger: 0, entry: 3 };
        assert_eq!(encode_id(Some(MessageId::new(0, position, 0, 1)), false), "CAAQAw==");
        for (segment, index, size) in [(0, 0, 1), (0, 4, 5), (7, 0, 1), (7, 0, 2)] {
            let id =
                MessageId::new(segment, Position { ledger: 1 << 40, entry: 0xfbfb }, index, size);
            assert_eq!(decode_id(&encode_id(Some(id), false).replace('+', " "), None), Ok(id));
        }
        assert!(["", "?", "AAAA"].iter().all(|it| decode_id(it, None).is_err()));
    }

    #[test]
    fn a_send_is_read_as_pulsar_reads_it() {
        let text = r#"{"payload": "aGk", "context": 5, "key": "k", "properties": {"n": 1, "é": "\u00e9"},
            "eventTime": "1970-01-01T01:00:01+01:00", "deliverAt": 9, "deliverAfterMs": 5, "replicationClusters": ["here"]}"#;
        let message =
            Message::new("hi").with_key("k").with_property("n", "1").with_property("é", "é");
        let expected =
            message.with_event_time(1000).with_deliver_at(105).with_replicate_to(["here"]);
        assert_eq!(parse_send(text, 100), (Some("5".to_owned()), Ok(expected)));
    }

    #[test]
    fn a_bad_send_is_refused_with_its_cause_and_keeps_its_context() {
        let large =
            format!(r#""payload": "", "properties": {{"a": "{}"}}"#, "a".repeat(MAX_FIELD_BYTES));
        for (fields, code, cause) in [
            (r#""key": "k""#, Code::BadPayload, "`payload` is missing"),
            (r#""payload": "h i""#, Code::BadPayload, "not Base64"),
            (r#""payload": "", "eventTime": 5"#, Code::BadPayload, "`eventTime`"),
            (
                r#""payload": "", "properties": {"a": []}"#,
                Code::BadJson,
                "in `properties`, expected text",
            ),
            (r#""payload": "", "encryptionParam": "x""#, Code::BadJson, "encryptionParam"),
            (
                r#""payload": "", "replicationClusters": "far""#,
                Code::BadJson,
                "`replicationClusters`",
            ),
            (&large, Code::BadJson, "`properties` is over"),
        ] {
            let (context, outcome) = parse_send(&format!(r#"{{"context": "c", {fields}}}"#), 0);
            let Fault(given, text) = outcome.unwrap_err();
            assert_eq!((context.as_deref(), given), (Some("c"), code), "{text}");
            assert!(text.contains(cause), "{text}");
        }
    }
}
