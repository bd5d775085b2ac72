//! Splits, merges and migrations, and a watch on creation times.

use std::ops::Range;
use std::time::Duration;

use rand::RngExt;

use super::{PAUSE_AFTER_FAILURE, Role};
use crate::chaos::history::Event;

const MAX_ACTIVE_SEGMENTS: usize = 3;

/// Splits or merges after each pause, which is in milliseconds.
pub async fn reshape(mut role: Role, topic: &'static str, pauses: Range<u64>) {
    let (admin, history) = (role.clients.sdk.admin(), role.clients.history.clone());
    loop {
        let pause = role.millis(pauses.clone());
        if !role.pause(pause).await {
            return;
        }
        let Ok(layout) =
            history.call(format!("get the layout of {topic}"), admin.scalable_layout(topic)).await
        else {
            continue;
        };
        for segment in &layout.segments {
            let of = format!("segment {} of {topic}", segment.id);
            history.record(Event::CreationTime { of, millis: segment.creation_time });
        }
        let active = layout.active();
        _ = if active.len() == 1 || (active.len() < MAX_ACTIVE_SEGMENTS && role.rng.random()) {
            let id = active[role.rng.random_range(0..active.len())].id;
            history.call(format!("split {topic}"), admin.split_segment(topic, id)).await
        } else {
            let left = role.rng.random_range(0..active.len() - 1);
            history
                .call(
                    format!("merge {topic}"),
                    admin.merge_segments(topic, active[left].id, active[left + 1].id),
                )
                .await
        };
    }
}

/// Forces off any stock client. The topic is then reshaped now and again.
pub async fn migrate(mut role: Role, topic: &'static str) {
    let (admin, history) = (role.clients.sdk.admin(), role.clients.history.clone());
    let mut pause = role.millis(5000..70_000);
    while role.pause(pause).await {
        match history.call(format!("migrate {topic}"), admin.migrate_to_scalable(topic, true)).await
        {
            Err(failure) if failure.kind != "AlreadyExists" => pause = PAUSE_AFTER_FAILURE,
            _ => return reshape(role, topic, 5000..30_000).await,
        }
    }
}

/// From the metadata and from the owner's stats, which must agree.
pub async fn watch_creation_time(role: Role, topic: &'static str) {
    let (admin, history) = (role.clients.sdk.admin(), &role.clients.history);
    let mut is_last = false;
    loop {
        let described = history.call(format!("get {topic}"), admin.topic(topic)).await;
        let stats = history.call(format!("get the stats of {topic}"), admin.stats(topic)).await;
        let times =
            [described.map(|it| it.creation_time), stats.map(|it| it.topic_creation_time_stamp)];
        for millis in times.into_iter().flatten() {
            history.record(Event::CreationTime { of: topic.to_owned(), millis });
        }
        if is_last {
            return;
        }
        is_last = !role.pause(Duration::from_secs(3)).await;
    }
}
