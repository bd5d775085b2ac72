//! Searching the audit log, from its end.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use geminga_proto::entry::{Entry, MAX_BATCH_MESSAGES};
use geminga_proto::v1::{AuditPage, AuditRecord, ReadAuditRequest};
use geminga_proto::{Error, ErrorKind, Result, build};
use geminga_raft::FeatureLevel;
use tokio::time::Instant;

use super::Admin;
use crate::audit::{self, KINDS, OUTCOMES};
use crate::broker::Need;
use crate::catalog::with_quorum;
use crate::cluster::forwarded;
use crate::model::{envelope, trimmed_meanwhile};
use crate::quota::Payer;
use crate::runtime::{Owner, PATIENCE, SegmentHandle};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;
/// Each is at most a batch of the SDK.
const ENTRIES_PER_STEP: u64 = 32;
/// One call looks at no more records than this.
const RECORDS_PER_CALL: usize = 50_000;
/// Nor does it read on after this long, so that it answers in time however slowly old ledgers are read.
const TIME_PER_CALL: Duration = Duration::from_secs(2);
/// How far the clock of the topic's owner may be behind that of a record's node.
const SKEW_MILLIS: u64 = 600_000;
/// A record's *place* is its entry's offset times this, plus its index there.
const PLACES_PER_ENTRY: u64 = MAX_BATCH_MESSAGES as u64;

impl Admin {
    pub async fn read_audit(&self, request: ReadAuditRequest) -> Result<AuditPage> {
        self.require(Need::Consume(audit::topic())).await?;
        let search = Search::new(request.clone())?;
        self.broker.metadata.require_level(FeatureLevel::V2, "the audit log")?;
        self.broker.auth.audit.catch_up().await;
        let topic = match with_quorum(self.catalog().current(&audit::topic())).await {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            Err(_) if self.broker.auth.audit.is_on() => return Ok(AuditPage::default()),
            Err(_) => return Err(Error::not_found("there is no audit log; turn audit.enabled on")),
            Ok(topic) => topic,
        };
        let call = |owner: Owner<SegmentHandle>, _| {
            let (search, request) = (search.clone(), request.clone());
            async move {
                match owner {
                    Owner::Here(segment) => search.run(&segment).await,
                    Owner::There(mut owner) => {
                        Ok(owner.read_audit(forwarded(request)).await?.into_inner())
                    }
                }
            }
            .boxed()
        };
        self.owners().on_each(topic.segments(), PATIENCE, &call).await.remove(0)
    }
}

#[derive(Clone)]
struct Search {
    filter: ReadAuditRequest,
    found: Vec<AuditRecord>,
    looked_at: usize,
    /// The places from this one on have been looked at.
    before: u64,
}

impl Search {
    fn new(mut filter: ReadAuditRequest) -> Result<Self> {
        for (what, given, known) in
            [("kind", &filter.kind, &KINDS[..]), ("outcome", &filter.outcome, &OUTCOMES)]
        {
            if !given.is_empty() && !known.contains(&&**given) {
                return Err(Error::invalid(format!(
                    "the {what} must be one of {}",
                    known.join(", ")
                )));
            }
        }
        filter.limit = match filter.limit {
            0 => DEFAULT_LIMIT,
            limit @ 1..=MAX_LIMIT => limit,
            _ => return Err(Error::invalid(format!("a page has at most {MAX_LIMIT} records"))),
        };
        let before = match &*filter.page_token {
            "" => u64::MAX,
            token => token
                .parse()
                .map_err(|_| Error::invalid("the page token is not of the audit log"))?,
        };
        Ok(Self { filter, found: Vec::new(), looked_at: 0, before })
    }

    async fn run(mut self, segment: &SegmentHandle) -> Result<AuditPage> {
        let workers = &segment.runtime.workers;
        let payer = Payer::operators("audit");
        let _turn = workers.begin_scan(&payer).await;
        let log = segment.stored_log().await?.log;
        let began = Instant::now();
        loop {
            let end = self.before.div_ceil(PLACES_PER_ENTRY).min(log.end());
            let is_over = end <= log.start();
            let is_spent = self.looked_at >= RECORDS_PER_CALL || began.elapsed() >= TIME_PER_CALL;
            if is_over || self.is_full() || is_spent {
                let next_page_token = if is_over { String::new() } else { self.before.to_string() };
                return Ok(build!(AuditPage { records: self.found, next_page_token }));
            }
            let start = end.saturating_sub(ENTRIES_PER_STEP).max(log.start());
            let mut entries = Vec::new();
            let keep = |offset, stored| {
                entries.push((offset, stored));
                Ok(())
            };
            log.replay(start..end, keep).await.map_err(trimmed_meanwhile)?;
            self =
                workers.run(&payer, 0, move || self.look_through(entries).map(|()| self)).await?;
        }
    }

    fn look_through(&mut self, entries: Vec<(u64, Bytes)>) -> Result<()> {
        for (offset, stored) in entries.into_iter().rev() {
            let (envelope, entry) = envelope::unwrap(&stored)?;
            // A record is stored after it is made, so none before this one is recent enough.
            if envelope.broker_time.saturating_add(SKEW_MILLIS) < self.filter.since() {
                self.before = 0;
                break;
            }
            for (index, message) in Entry::parse(entry)?.messages()?.iter().enumerate().rev() {
                let place = offset * PLACES_PER_ENTRY + index as u64;
                if self.is_full() {
                    return Ok(());
                }
                if place < self.before {
                    let record = serde_json::from_slice(&message.payload).map_err(|error| {
                        Error::corrupt(format!(
                            "entry {offset} of the audit log is no record: {error}"
                        ))
                    })?;
                    self.before = place;
                    self.looked_at += 1;
                    self.found.extend(Some(record).filter(|it| matches(&self.filter, it)));
                }
            }
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.found.len() >= self.filter.limit as usize
    }
}

fn matches(filter: &ReadAuditRequest, record: &AuditRecord) -> bool {
    let is = |wanted: &str, given: &str| wanted.is_empty() || wanted == given;
    (filter.since()..=filter.until.unwrap_or(u64::MAX)).contains(&record.time)
        && is(&filter.role, &record.role)
        && is(&filter.kind, &record.kind)
        && is(&filter.outcome, &record.outcome)
        && record.action.contains(&filter.action)
        && record.target.contains(&filter.target)
        && record.address.contains(&filter.address)
}
