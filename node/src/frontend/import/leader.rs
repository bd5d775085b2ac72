//! The Raft leader's part: it copies the catalog, decides a promotion, and clears up at the source.
//! Each step can be repeated, so the next leader simply begins again.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use geminga_proto::v1::ImportNote;
use geminga_proto::{Error, ErrorKind, Namespace, Result, TopicName};
use hyper::Method;
use tokio::time::{Instant, sleep, timeout};

use super::survey::{Depth, Survey};
use super::{MAX_NOTES, Source, note, path_of};
use crate::admin::Admin;
use crate::catalog::with_quorum;
use crate::model::keys::Key;
use crate::model::records::import::State;
use crate::model::records::{self, Import};

const SURVEY_INTERVAL: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A promotion is refused once no further partition has been checked for this long.
const CHECK_TIME: Duration = Duration::from_secs(20);
const AT_ONCE: usize = 16;

pub async fn lead(admin: &Admin) {
    let broker = &admin.broker;
    let mut changes = broker.watchers.watch(Key::Import.into());
    loop {
        let Some(import) = broker.catalog.import().ok().flatten().filter(|it| !it.is_finished)
        else {
            changes.changed().await;
            continue;
        };
        let mut pause = POLL_INTERVAL;
        if broker.metadata.is_leader() && broker.readiness().is_ok() {
            tokio::select! {
                outcome = Box::pin(take_turn(admin, &import)) => match outcome {
                    Ok(()) => pause = SURVEY_INTERVAL,
                    Err(error) => tracing::warn!(%error, "cannot see to the import"),
                },
                () = changes.changed() => continue,
            }
        }
        _ = timeout(pause, changes.changed()).await;
    }
}

async fn take_turn(admin: &Admin, import: &Import) -> Result<()> {
    let work = async {
        let source = Source::new(import.source.clone()).await?;
        match import.state() {
            State::Following => copy_catalog(admin, &source, import, Depth::News).await,
            State::Promoting => find_objections(admin, &source, import).await,
            State::Promoted | State::Cancelled => unsubscribe(admin, &source, import).await,
        }
    };
    let mut notes = work.await.unwrap_or_else(|error| vec![note("the source", error)]);
    notes.truncate(MAX_NOTES);
    let mut next = import.clone();
    match import.state() {
        State::Promoting if notes.is_empty() => {
            (next.state, next.problems) = (State::Promoted.into(), notes)
        }
        State::Promoting => (next.state, next.objections) = (State::Following.into(), notes),
        State::Following => next.problems = notes,
        State::Promoted | State::Cancelled => {
            next.problems = notes;
            if next.problems.is_empty() {
                next.finish();
            }
        }
    }
    if next == *import {
        return Ok(());
    }
    let changed = || Error::unavailable("it has changed meanwhile");
    with_quorum(admin.broker.catalog.update_import(|now| {
        now.filter(|it| it == import).map(|_| next.clone()).ok_or_else(changed)
    }))
    .await
}

/// Returns what could not be copied, but for what the plan left out.
async fn copy_catalog(
    admin: &Admin,
    source: &Source,
    import: &Import,
    depth: Depth,
) -> Result<Vec<ImportNote>> {
    let survey = Survey::take(admin, &source.rest, import, depth).await?;
    let mut problems = apply(admin, &survey, import.id).await;
    problems.extend(
        survey.refused_topics.into_iter().filter(|it| !import.left_out.contains(&it.subject)),
    );
    Ok(problems)
}

/// Creates what is missing, and lays the source's values over the rest. Returns what has failed.
pub async fn apply(admin: &Admin, survey: &Survey, id: u64) -> Vec<ImportNote> {
    let mut problems = Vec::new();
    for (tenant, roles) in &survey.tenants {
        problems.extend(
            with_quorum(put_tenant(admin, tenant, roles)).await.err().map(|it| note(tenant, it)),
        );
    }
    for (namespace, record) in &survey.namespaces {
        problems.extend(
            with_quorum(put_namespace(admin, namespace, record))
                .await
                .err()
                .map(|it| note(namespace, it)),
        );
    }
    let each = Vec::from_iter(
        survey.topics.iter().map(|(name, record)| put_topic(admin, name, record, id)),
    );
    let outcomes: Vec<_> = futures::stream::iter(each).buffered(AT_ONCE).collect().await;
    problems.extend(
        survey
            .topics
            .iter()
            .zip(outcomes)
            .filter_map(|((name, _), outcome)| Some(note(name, outcome.err()?))),
    );
    problems
}

fn exists(outcome: &Result<()>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
}

async fn put_tenant(admin: &Admin, tenant: &str, roles: &[String]) -> Result<()> {
    let catalog = &admin.broker.catalog;
    let created = catalog
        .create_tenant(tenant, records::Tenant { admin_roles: roles.to_vec(), peers: Vec::new() })
        .await;
    if !exists(&created) {
        return created;
    }
    let mut all = catalog.tenant(tenant)?.0.admin_roles;
    all.extend(Vec::from_iter(roles.iter().filter(|it| !all.contains(it)).cloned()));
    catalog.update_tenant(tenant, Some(&all), None).await
}

async fn put_namespace(
    admin: &Admin,
    namespace: &Namespace,
    record: &records::Namespace,
) -> Result<()> {
    let created = admin.broker.catalog.create_namespace(namespace, record.clone()).await;
    if exists(&created) {
        admin.broker.catalog.update_namespace(namespace, |it| it.add(record)).await
    } else {
        created
    }
}

async fn put_topic(
    admin: &Admin,
    name: &TopicName,
    record: &records::Topic,
    import: u64,
) -> Result<()> {
    let catalog = &admin.broker.catalog;
    let created =
        with_quorum(catalog.create_as(name, records::Topic { import, ..record.clone() })).await;
    if !exists(&created) {
        return created;
    }
    let own = with_quorum(catalog.find(name)).await?;
    if own.record.import != import {
        return created;
    } else if own.partitions() < record.partitions {
        catalog.grow(name, record.partitions).await?;
    }
    let add = |own: &mut records::Topic| {
        own.policies =
            Some(record.policies.unwrap_or_default().or(own.policies.unwrap_or_default()));
        own.grants.extend(record.grants.clone());
        own.properties.extend(record.properties.clone());
    };
    with_quorum(catalog.update_topic(name, add)).await
}

async fn partitions_of(admin: &Admin, import: &Import) -> Result<Vec<TopicName>> {
    let topics = admin.imported_topics(import).await?;
    Ok(topics.iter().flat_map(|it| it.segments()).map(|key| key.topic).collect())
}

/// Each partition's owner looks at the source afresh, once it has seen this round begin.
async fn find_objections(
    admin: &Admin,
    source: &Source,
    import: &Import,
) -> Result<Vec<ImportNote>> {
    let mut objections = copy_catalog(admin, source, import, Depth::Whole).await?;
    let expected =
        Vec::from_iter(partitions_of(admin, import).await?.iter().map(ToString::to_string));
    let mut most_checked = 0;
    let mut deadline = Instant::now() + CHECK_TIME;
    loop {
        let status = admin.import_progress().await;
        let reports = BTreeMap::from_iter(status.partitions.iter().map(|it| (&it.topic, it)));
        let checked = expected
            .iter()
            .filter_map(|it| reports.get(it))
            .filter(|it| it.checked > import.round)
            .count();
        if checked > most_checked {
            (most_checked, deadline) = (checked, Instant::now() + CHECK_TIME);
        }
        if checked < expected.len() && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
            continue;
        }
        objections.extend(expected.iter().filter_map(|topic| match reports.get(topic) {
            Some(it) if it.checked > import.round => {
                Some(&it.objection).filter(|it| !it.is_empty()).map(|it| note(topic, it))
            }
            Some(it) if !it.last_error.is_empty() => Some(note(topic, &it.last_error)),
            _ => Some(note(topic, "it has not been checked in time")),
        }));
        return Ok(objections);
    }
}

/// Returns what has failed.
async fn unsubscribe(admin: &Admin, source: &Source, import: &Import) -> Result<Vec<ImportNote>> {
    // A follower that had not stopped would subscribe again.
    while !admin.import_progress().await.partitions.is_empty() {
        sleep(POLL_INTERVAL).await;
    }
    let delete = async |topic: TopicName| {
        let path = format!(
            "{}/subscription/{}?force=true",
            path_of("persistent", &topic),
            import.subscription()
        );
        let error = source.rest.call(Method::DELETE, &path).await.err();
        error.filter(|it| it.kind() != ErrorKind::NotFound).map(|it| note(topic, it))
    };
    let each = Vec::from_iter(partitions_of(admin, import).await?.into_iter().map(delete));
    Ok(futures::stream::iter(each).buffered(AT_ONCE).filter_map(std::future::ready).collect().await)
}
