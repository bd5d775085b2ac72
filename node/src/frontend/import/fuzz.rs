//! What must hold of a look at a partition, whatever the source answers.

use geminga_proto::check_label;
use serde_json::{Value, json};

use super::look::Look;
use crate::model::properties;

const OWN: &str = "geminga-import-1";

/// The input is a list of the stats and the internal stats. Only cursors that can exist here are taken,
/// a second look moves none, and a partition with a backlog is never promoted.
pub fn stats(input: &[u8]) {
    let Ok(answers) = serde_json::from_slice::<Value>(input) else { return };
    let look = Look::new(&answers[0], &answers[1], OWN, &[]);
    assert!(look.backlog == 0 || look.objection.is_some());
    for cursor in &look.cursors {
        assert!(check_label("name", &cursor.name).is_ok() && &*cursor.name != OWN);
        assert!(properties::check(&cursor.properties).is_ok() && !cursor.is_reset);
    }
    let second = Look::new(&answers[0], &answers[1], OWN, &look.cursors);
    let places = |look: &Look| {
        Vec::from_iter(look.cursors.iter().map(|it| (it.name.clone(), it.floor, it.acked.clone())))
    };
    assert_eq!(places(&second), places(&look));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let stats = json!({ "publishers": [], "subscriptions": {
        "a b": { "consumers": [{}], "subscriptionProperties": { "k": "v" } },
        "geminga-import-1": { "msgBacklog": 0 },
    }});
    let internal = json!({ "compactedLedger": { "ledgerId": 3, "entries": 2 }, "cursors": {
        "a+b": { "markDeletePosition": "7:-1", "individuallyDeletedMessages": "[(7:3..7:9],(8:-1..9:20]]" },
        "geminga-import-1": { "markDeletePosition": "-1:-1" },
    }});
    vec![json!([stats, internal]).to_string().into_bytes()]
}
