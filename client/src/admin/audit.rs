//! Reading the audit log.

use geminga_proto::{Result, v1};

use super::{Admin, AuditRecord, stub};

const PAGE_RECORDS: usize = 1000;

/// Which audit records are wanted. A record must match all that is set.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter(v1::ReadAuditRequest);

impl AuditFilter {
    /// Keeps the records from this time on, in milliseconds since the Unix epoch.
    pub fn since(mut self, time: u64) -> Self {
        self.0.since = Some(time);
        self
    }

    /// Keeps the records up to and including this time, in milliseconds since the Unix epoch.
    pub fn until(mut self, time: u64) -> Self {
        self.0.until = Some(time);
        self
    }

    /// Keeps the records of this role.
    pub fn role(mut self, role: impl Into<String>) -> Self {
        self.0.role = role.into();
        self
    }

    /// Keeps the records with this [`AuditRecord::kind`].
    pub fn kind(mut self, kind: impl Into<String>) -> Self {
        self.0.kind = kind.into();
        self
    }

    /// Keeps the records with this [`AuditRecord::outcome`].
    pub fn outcome(mut self, outcome: impl Into<String>) -> Self {
        self.0.outcome = outcome.into();
        self
    }

    /// Keeps the records whose [`AuditRecord::action`] contains the text.
    pub fn action_contains(mut self, text: impl Into<String>) -> Self {
        self.0.action = text.into();
        self
    }

    /// Keeps the records whose [`AuditRecord::target`] contains the text.
    pub fn target_contains(mut self, text: impl Into<String>) -> Self {
        self.0.target = text.into();
        self
    }

    /// Keeps the records whose [`AuditRecord::address`] contains the text.
    pub fn address_contains(mut self, text: impl Into<String>) -> Self {
        self.0.address = text.into();
        self
    }
}

impl Admin {
    /// Returns the last `limit` records that match, in the order stored. It needs a super-user, or
    /// a role in the nodes' `auth.audit_roles`.
    pub async fn audit(&self, filter: AuditFilter, limit: usize) -> Result<Vec<AuditRecord>> {
        let AuditFilter(mut request) = filter;
        let mut records = Vec::new();
        while records.len() < limit {
            request.limit = PAGE_RECORDS.min(limit - records.len()) as u32;
            let page = call!(self.read_audit, request)?;
            records.extend(page.records);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        records.reverse();
        Ok(records)
    }
}
