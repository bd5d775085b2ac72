//! What must hold of schemas of every type, whatever a client or an admin sends.

use geminga_proto::v1::policies::SchemaCompatibility as Rule;
use geminga_proto::{Result, build, v1};
use serde_json::json;

use super::forms::{from_text, to_text, type_name};
use super::rules::{Check, fingerprint};
use crate::model::records::Schema;

/// No UTF-8 has it, nor the length of -1 that the C++ client sends.
const SEPARATOR: u8 = 0xfe;

/// As the broker does it, with the estimate first.
fn run(check: &Check) -> Result<()> {
    check.cost().and_then(|_| check.run())
}

fn name_of(number: u8) -> String {
    type_name(&Schema { r#type: number.into(), ..Schema::default() }).to_owned()
}

/// The input is the numbers of a type and of its halves' types, and then one definition or two. Each is
/// taken as a client's, and as an admin's.
pub fn versions(input: &[u8]) {
    let Some((&[kind, key, value], definitions)) = input.split_first_chunk::<3>() else { return };
    let mut valid = Vec::new();
    for definition in definitions.split(|&it| it == SEPARATOR).take(2) {
        let halves = [("key.schema.type", key), ("value.schema.type", value)];
        let sent = Schema {
            r#type: kind.into(),
            definition: definition.to_vec(),
            properties: halves.map(|(name, number)| (name.to_owned(), name_of(number))).into(),
            ..Schema::default()
        };
        let text = build!(v1::Schema {
            r#type: name_of(kind),
            definition: String::from_utf8_lossy(definition).into_owned(),
            properties: sent.properties.clone()
        });
        if let Ok(uploaded) = from_text("t", text)
            && is_valid(&uploaded)
        {
            assert_eq!(from_text("t", to_text(uploaded.clone())).as_ref(), Ok(&uploaded));
            valid.push(uploaded);
        }
        _ = to_text(sent.clone());
        valid.extend(Some(sent).filter(is_valid));
    }
    if let [earlier, .., new] = &valid[..] {
        for check in Check::all_for(Rule::Full, earlier, new).unwrap() {
            assert!(run(&check).is_err() || type_name(earlier) == type_name(new));
        }
    }
}

/// One that is valid can read itself, and keeps its fingerprint with a space after it.
fn is_valid(schema: &Schema) -> bool {
    let own = fingerprint(schema);
    if run(&Check::IsValid(schema.clone())).is_err() {
        return false;
    }
    assert_eq!(run(&Check::CanRead { writer: schema.clone(), reader: schema.clone() }), Ok(()));
    let mut spaced = schema.clone();
    spaced.definition.push(b' ');
    assert_eq!(fingerprint(&spaced), own);
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    const STRING: u8 = 1;
    const AVRO: u8 = 4;
    const KEY_VALUE: u8 = 15;
    const PROTOBUF_NATIVE: u8 = 20;
    let old = json!({ "type": "record", "name": "a.R$1", "doc": "d", "fields": [
        { "name": "n", "type": ["null", "int"] },
        { "name": "e", "type": { "type": "enum", "name": "E", "symbols": ["X", "Y"] } },
    ]});
    let new = json!({ "type": "record", "name": "S", "namespace": "a", "aliases": ["T"], "fields": [
        { "name": "m", "aliases": ["n"], "type": ["null", "long"] },
        { "name": "next", "type": ["null", "S"], "default": null },
        { "name": "f", "type": { "type": "map", "values": { "type": "fixed", "name": "F", "size": 4 } }, "default": {} },
    ]});
    let decimal = json!({ "type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2 });
    let list = json!({ "type": "array", "items": decimal });
    let native = json!({ "rootMessageTypeName": "a.M", "fileDescriptorSet": "CgFiCgFh" });
    let halves = json!({ "key": "", "value": old }).to_string();
    let on_the_wire = from_text("t", v1::Schema::new("KEY_VALUE", halves.clone())).unwrap();
    let seed = |kind: u8, first: &[u8], second: &[u8]| {
        [&[kind, STRING, AVRO][..], first, &[SEPARATOR][..], second].concat()
    };
    let [old, new, list, native] = [old, new, list, native].map(|it| it.to_string().into_bytes());
    vec![
        seed(STRING, b"", b"any"),
        seed(2, &old, &old),
        seed(3, &list, &list),
        seed(AVRO, &old, &new),
        seed(KEY_VALUE, halves.as_bytes(), &on_the_wire.definition),
        seed(PROTOBUF_NATIVE, &native, &native),
    ]
}
