//! A bad sector on one disk goes unnoticed by readers. One on every disk is reported as damage.

use geminga_client::Message;
use geminga_proto::{ErrorKind, Result};
use rand::random_bool;

use super::{RECOVERY_TIME, User, check, check_eq};
use crate::sim::plan::pick;

pub async fn run(user: &User) -> Result<()> {
    let (world, text) = (&user.world, format!("the message of {}", user.namespace));
    user.create_topic().await;
    user.create_subscription("s").await;
    let producer = user.producer().await?;
    user.send(&producer, Message::new(text.clone())).await?;
    user.call("close", producer.close()).await?;
    user.call("unload", user.admin.unload_topic(&user.topic)).await?;
    user.call("peek", user.admin.peek(&user.topic, "s", 1)).await?;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;

    let (since, is_everywhere) = (world.now(), random_bool(0.5));
    let disks = if is_everywhere { world.disks.to_vec() } else { vec![pick(&world.disks)] };
    tracing::info!("fault: {} disks cannot read {text}", disks.len());
    disks.iter().for_each(|disk| disk.spoil_sectors_with(text.as_bytes()));
    let peeked = user.admin.peek(&user.topic, "s", 1).await;
    let was_calm = world.is_calm_since(since.saturating_sub(RECOVERY_TIME));
    match peeked {
        Ok(peeked) => check_eq!(user, *peeked.message.payload, *text.as_bytes(), "what was read"),
        Err(error) if is_everywhere && error.kind() == ErrorKind::Corrupt => {
            tracing::info!("{}: damage is reported: {error}", user.topic)
        }
        Err(error) => check!(user, !was_calm, "a bad sector was reported as {error:?}"),
    }

    // With no good copy left, only a deletion lets the cluster count as whole again.
    user.delete("delete", async || user.admin.delete_topic(&user.topic, true).await).await;
    disks.iter().for_each(|disk| disk.mend_sectors());
    Ok(())
}
