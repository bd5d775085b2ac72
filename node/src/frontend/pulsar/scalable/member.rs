//! A member of a stream subscription or a checkpoint group, which is told its share of the segments.

use std::sync::Arc;

use geminga_proto::pulsar::Command;
use geminga_proto::pulsar::scalable::{Assignment, AssignmentUpdate, Join, Joined};
use geminga_proto::{Domain, Error, ErrorKind, Result, TopicName};

use super::{admit, describe, hang_up_if_cut_off, hang_up_on_lapse, may_pass, outlast};
use crate::broker::{Membership, Need, Presence};
use crate::catalog::with_quorum;
use crate::frontend::pulsar::client::Client;
use crate::frontend::pulsar::connection::{Inbox, finish};
use crate::frontend::pulsar::translate::{consumer_code, failure, success, text};
use crate::model::keys::GroupKind;

enum End {
    /// The client has asked to leave, by the request with this id.
    Left(u64),
    Refused(Error),
}

/// Until the member leaves, or the inbox is closed.
pub async fn serve(client: Arc<Client>, request: Join, mut inbox: Inbox) {
    let mut presence = None;
    let end = tokio::select! {
        biased;
        queued = inbox.recv() => match queued.map(|(frame, _)| frame.command) {
            Some(Command::Leave(leave)) => End::Left(leave.request_id),
            _ => return,
        },
        () = hang_up_if_cut_off(&client) => return,
        Err(error) = take_part(&client, &request, &mut presence) => End::Refused(error),
    };
    let last_words = match (end, presence) {
        (End::Refused(error), _) => Command::Joined(Joined {
            request_id: request.request_id,
            error: Some(consumer_code(&error) as i32),
            message: Some(text(&error)),
            assignment: None,
        }),
        (End::Left(request_id), None) => success(request_id),
        (End::Left(request_id), Some(presence)) => match presence.leave().await {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                failure(request_id, consumer_code(&error), &error)
            }
            _ => success(request_id),
        },
    };
    finish(&client, inbox, [last_words]).await;
}

/// Returns only the refusal of the request.
async fn take_part(client: &Client, request: &Join, presence: &mut Option<Presence>) -> Result<()> {
    let name: TopicName = request.topic.parse()?;
    let need = Need::Subscribe(name.clone(), request.subscription.clone());
    outlast(|| admit(client, &need)).await?;
    let presence = presence.insert(outlast(|| join(client, request, &name)).await?);
    let mut sent = next_assignment(presence).await?;
    let joined = Joined {
        request_id: request.request_id,
        assignment: Some(sent.clone()),
        ..Default::default()
    };
    client.outbox.send(Command::Joined(joined)).await;
    let follow = async {
        loop {
            presence.changed().await;
            // The topic is gone, or the group is full and has no place left for it.
            let nothing = || Assignment { epoch: sent.epoch, segments: Vec::new() };
            let assignment = next_assignment(presence).await.unwrap_or_else(|_| nothing());
            if assignment != sent {
                sent = assignment.clone();
                let update = AssignmentUpdate { consumer_id: request.consumer_id, assignment };
                client.outbox.send(Command::AssignmentUpdate(update)).await;
            }
        }
    };
    tokio::select! {
        () = follow => Ok(()),
        () = hang_up_on_lapse(client, &need) => Ok(()),
    }
}

/// It creates no subscription, since only the SUBSCRIBE that follows says where that is to start.
async fn join(client: &Client, request: &Join, name: &TopicName) -> Result<Presence> {
    let kind = match request.r#type {
        0 => GroupKind::Stream,
        1 => GroupKind::Checkpoint,
        other => return Err(Error::unsupported(format!("consumer type {other} is not supported"))),
    };
    // A layout watch has come first, which creates a scalable topic if its client wants that.
    let topic = match name.domain() {
        Domain::Persistent => client.broker.open_topic(name).await?,
        _ => with_quorum(client.broker.catalog.find(name)).await?,
    };
    let (group, member) = (request.subscription.clone(), request.consumer_name.clone());
    Membership::of_pulsar(client.broker.clone(), topic, kind, group, member)?.join().await
}

async fn next_assignment(presence: &mut Presence) -> Result<Assignment> {
    loop {
        match presence.assignment().await {
            Err(error) if may_pass(&error) => presence.changed().await,
            outcome => return outcome.map(|(topic, share)| describe::assignment(&topic, &share)),
        }
    }
}
