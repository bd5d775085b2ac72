//! One schema version after another, and after each one that is incompatible.

use geminga_client::admin::Schema;
use geminga_client::{Error, ErrorKind};

use super::Role;
use crate::chaos::clients::Clients;
use crate::chaos::history::{Answer, Call, Event, Failure};
use crate::chaos::{GaveUp, audit};

const TOPIC: &str = "scalable";
const PRICE: &str = r#"{"name":"price","type":"int","default":0}"#;
const PRICE_AS_TEXT: &str = r#"{"name":"price","type":"string","default":""}"#;

fn record(fields: &str) -> Schema {
    Schema::new("AVRO", format!(r#"{{"type":"record","name":"Order","fields":[{fields}]}}"#))
}

pub(super) async fn run(mut role: Role) {
    let (admin, history) = (role.clients.sdk.admin(), role.clients.history.clone());
    for number in 0_u64.. {
        // Every field has a default, so any of these may follow any other.
        let schema = record(&format!(r#"{PRICE},{{"name":"f{number}","type":"int","default":0}}"#));
        let call = history.begin(Call::UploadSchema { definition: schema.definition.clone() });
        let outcome = admin.upload_schema(TOPIC, schema).await;
        let is_stored = outcome.is_ok();
        history.end(call, outcome.map(Answer::Value).map_err(Failure::from));
        if is_stored {
            let upload = admin.upload_schema(TOPIC, record(PRICE_AS_TEXT));
            history.forbidden("change a field's type", ErrorKind::IncompatibleSchema, upload).await;
        }
        let pause = role.millis(2000..6000);
        if !role.pause(pause).await {
            return;
        }
    }
}

/// Records every version that the topic has.
pub async fn read(clients: &Clients) -> Result<(), GaveUp> {
    let (admin, mut versions) = (clients.sdk.admin(), Vec::new());
    let read = async {
        for Schema { version, .. } in admin.list_schemas(TOPIC).await? {
            versions.push((version, admin.schema(TOPIC, Some(version)).await?.definition));
        }
        Ok::<_, Error>(())
    };
    audit::within(format!("the schemas of {TOPIC}"), read).await?;
    clients.history.record(Event::Schemas(versions));
    Ok(())
}
