//! What clients have been told of a topic's schemas. No answer may contradict an earlier one.

use std::collections::BTreeMap;

use rand::random_range;
use serde_json::{Value, json};

use crate::sim::workloads::{User, check, check_eq};

const MOST_OPTIONAL_FIELDS: u8 = 7;

/// An Avro record. Under every rule that is used here, two are compatible just if their ids have
/// the same type. So the first version, whichever wins that race, decides about all others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record {
    pub has_numeric_id: bool,
    optional_fields: u8,
}

impl Record {
    pub fn draw(has_numeric_id: bool) -> Self {
        Self { has_numeric_id, optional_fields: random_range(0..=MOST_OPTIONAL_FIELDS) }
    }

    fn json(self) -> Value {
        let id_type = if self.has_numeric_id { "long" } else { "string" };
        let mut fields = vec![json!({ "name": "id", "type": id_type })];
        for number in 0..self.optional_fields {
            let name = format!("f{number}");
            fields.push(json!({ "name": name, "type": "int", "default": 0 }));
        }
        json!({ "type": "record", "name": "Order", "fields": fields })
    }

    /// With or without white space, which must make no difference.
    pub fn definition(self) -> String {
        if rand::random() { format!("{:#}", self.json()) } else { self.json().to_string() }
    }

    fn with_definition(definition: &[u8]) -> Option<Self> {
        let json: Value = serde_json::from_slice(definition).ok()?;
        let both = |optional_fields| {
            [false, true].map(|has_numeric_id| Self { has_numeric_id, optional_fields })
        };
        (0..=MOST_OPTIONAL_FIELDS).flat_map(both).find(|it| it.json() == json)
    }
}

pub struct Model<'a> {
    user: &'a User,
    /// The kind of record that the topic takes, once any answer has shown that.
    pub takes_numeric_ids: Option<bool>,
    pub versions: BTreeMap<u64, Record>,
    /// The version that each message's producer was given, by the message's number.
    pub sent: BTreeMap<u64, u64>,
    pub receipted: Vec<u64>,
}

impl<'a> Model<'a> {
    pub fn new(user: &'a User) -> Self {
        Self {
            user,
            takes_numeric_ids: None,
            versions: BTreeMap::new(),
            sent: BTreeMap::new(),
            receipted: Vec::new(),
        }
    }

    pub fn on_verdict(&mut self, record: Record, is_accepted: bool) {
        let verdict = if is_accepted { "accepted" } else { "refused" };
        tracing::info!("{}: {record:?} is {verdict}", self.user.topic);
        let implied = record.has_numeric_id == is_accepted;
        let known = *self.takes_numeric_ids.get_or_insert(implied);
        check!(self.user, implied == known, "{record:?} was {verdict} beside {:?}", self.versions);
    }

    /// With no `version`, the record was refused.
    pub fn on_answer(&mut self, record: Record, version: Option<u64>) {
        self.on_verdict(record, version.is_some());
        let Some(version) = version else { return };
        let known = *self.versions.entry(version).or_insert(record);
        check_eq!(self.user, record, known, format!("version {version}"));
        let count = self.versions.values().filter(|&&it| it == record).count();
        check!(self.user, count == 1, "{record:?} has two versions: {:?}", self.versions);
    }

    /// Of a version that a node has confirmed or listed before it was looked up.
    pub fn on_look_up(&mut self, version: u64, definition: Option<Vec<u8>>) {
        let topic = &self.user.topic;
        let definition = definition.unwrap_or_else(|| panic!("{topic}: version {version} is gone"));
        let record = Record::with_definition(&definition).unwrap_or_else(|| {
            let text = String::from_utf8_lossy(&definition);
            panic!("{topic}: nobody registered version {version}, which is {text}")
        });
        self.on_answer(record, Some(version));
    }

    pub fn on_delivery(&self, number: u64, version: Option<u64>) {
        let given = self.sent.get(&number).copied();
        check!(self.user, given.is_some(), "nobody sent message {number}");
        check_eq!(self.user, version, given, format!("the version of message {number}"));
    }
}
