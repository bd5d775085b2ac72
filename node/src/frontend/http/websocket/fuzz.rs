//! What must hold of a session's frames and URL, whatever a client sends.

use std::collections::BTreeMap;

use axum::extract::Query;
use axum::http::Uri;
use serde_json::Value;

use super::authorization_in;
use super::frames::{decode_id, encode_id, parse_send, receipt};
use super::options::Options;

const NOW: u64 = 1_800_000_000_000;

/// A send is no larger than its frame, and its receipt has its context. An id survives being written.
pub fn frame(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (context, outcome) = parse_send(&text, NOW);
    if let Ok(message) = &outcome {
        let properties = message.properties.iter().map(|(name, value)| name.len() + value.len());
        assert!(message.payload.len() + properties.sum::<usize>() <= text.len());
        assert_ne!(message.deliver_at, Some(0));
    }
    let is_sent = outcome.is_ok();
    let answer = receipt(outcome.map(|_| encode_id(None, false)), context.clone());
    let answer: Value = serde_json::from_str(&answer).unwrap();
    assert_eq!(
        (answer["result"] == "ok", answer["context"].as_str()),
        (is_sent, context.as_deref())
    );

    if let Ok(id) = decode_id(&text, None) {
        let again = decode_id(&encode_id(Some(id), false), None).unwrap();
        assert_eq!((again.segment, again.position), (id.segment, id.position));
        assert!(id.batch_size <= 1 || again == id);
    }
}

pub fn frame_seeds() -> Vec<Vec<u8>> {
    [
        r#"{"payload":"aGk","context":5,"key":"k","properties":{"n":1,"é":"\u00e9"},"deliverAfterMs":5}"#,
        r#"{"payload":"aGk=","eventTime":"2030-01-31T12:00:00+01:00","replicationClusters":["a"],"deliverAt":9}"#,
        "CAAQAw==",
        "CAcQAxgCIAQwBQ==",
    ]
    .map(Vec::from)
    .into()
}

/// A parameter is refused until it has been taken, and a token is only ever a bearer's.
pub fn url(input: &[u8]) {
    let Ok(uri) = Uri::try_from(input) else { return };
    assert!(authorization_in(&uri).is_none_or(|it| it.as_bytes().starts_with(b"Bearer ")));
    let Ok(Query(query)) = Query::<BTreeMap<String, String>>::try_from_uri(&uri) else { return };
    let mut options = Options::new(query.clone());
    for (name, given) in query.iter().filter(|(name, _)| *name != "token") {
        assert!(options.refuse_the_rest().is_err());
        if name.ends_with("Millis") {
            let expected = given.parse::<u32>().ok().map(u128::from);
            assert_eq!(options.millis(name).ok().flatten().map(|it| it.as_millis()), expected);
        } else {
            assert_eq!(options.flag(name) == Ok(true), given.eq_ignore_ascii_case("true"));
        }
    }
    assert!(options.refuse_the_rest().is_ok());
}

pub fn url_seeds() -> Vec<Vec<u8>> {
    ["/?token=Bearer+a.b%0A&pullMode=TRUE", "/?ackTimeoutMillis=1000&consumerName=a%20b&x="]
        .map(Vec::from)
        .into()
}
