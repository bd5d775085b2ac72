//! The one error type that every layer shares, and its form on the wire.

use std::collections::HashMap;
use std::fmt::Display;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::v1::Refusal;
use crate::v1::consume_response::AckConfirmed;
use crate::v1::produce_many_response::Failure;
use crate::v1::produce_response::{Receipt, Receipts};

const DOMAIN: &str = "geminga";

/// The outcome of a call that may fail with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A node or a quorum is out of reach, or the topic is moving. Try again.
    Unavailable,
    /// The time allowed ran out. The request may still take effect.
    Timeout,
    /// Nobody can tell any more whether the message was stored.
    OutcomeUnknown,
    /// The request is wrong. Fix it.
    InvalidArgument,
    /// The message is over the size limit, and was not stored.
    MessageTooLarge,
    /// The broker gave up waiting for the rest of a chunked message, which was not stored.
    Abandoned,
    /// The caller gave no credentials, or ones that are wrong or have expired.
    Unauthenticated,
    /// The caller's role may not do that.
    PermissionDenied,
    /// Something that the request names does not exist.
    NotFound,
    /// What the request would create or start exists already.
    AlreadyExists,
    /// The tenant still has namespaces, or the namespace still has topics.
    NotEmpty,
    /// Other clients hold the subscription, the producer name or the topic.
    Busy,
    /// Another producer has exclusive access. This one can never send again.
    Fenced,
    /// The topic takes no more messages or, for a consumer, has no more.
    Terminated,
    /// The topic is scalable now, which Pulsar's protocol and names of partitions cannot reach.
    TopicMigrated,
    /// The backlog is over its quota, which holds producers back. Try again.
    BacklogFull,
    /// A backlog or a namespace's storage is over its quota, which fails sends.
    QuotaExceeded,
    /// Too few nodes have disk space for the message, which was not stored.
    DiskFull,
    /// The schema, or the lack of one, is against the topic's policy.
    IncompatibleSchema,
    /// The request needs something that this version does not have.
    Unsupported,
    /// The producer or consumer was closed.
    Closed,
    /// Data failed its checksum or could not be decoded.
    Corrupt,
    /// A fault in the node, such as a failing disk.
    Internal,
    /// The transaction was aborted, and nothing of it took effect. Do its work again in another.
    TransactionAborted,
    /// The transaction has been committed, and takes nothing more.
    TransactionCommitted,
    /// The message is acked already, or has an ack in a transaction. The transaction that tried to
    /// ack it again cannot be committed.
    TransactionConflict,
}

/// Each kind's `ErrorInfo` reason and status code.
const WIRE_FORMS: [(ErrorKind, &str, Code); 26] = [
    (ErrorKind::Unavailable, "UNAVAILABLE", Code::Unavailable),
    (ErrorKind::Timeout, "TIMEOUT", Code::DeadlineExceeded),
    (ErrorKind::OutcomeUnknown, "OUTCOME_UNKNOWN", Code::Unknown),
    (ErrorKind::InvalidArgument, "INVALID_ARGUMENT", Code::InvalidArgument),
    (ErrorKind::MessageTooLarge, "MESSAGE_TOO_LARGE", Code::InvalidArgument),
    (ErrorKind::Abandoned, "ABANDONED", Code::Aborted),
    (ErrorKind::Unauthenticated, "UNAUTHENTICATED", Code::Unauthenticated),
    (ErrorKind::PermissionDenied, "PERMISSION_DENIED", Code::PermissionDenied),
    (ErrorKind::NotFound, "NOT_FOUND", Code::NotFound),
    (ErrorKind::AlreadyExists, "ALREADY_EXISTS", Code::AlreadyExists),
    (ErrorKind::Busy, "BUSY", Code::FailedPrecondition),
    (ErrorKind::NotEmpty, "NOT_EMPTY", Code::FailedPrecondition),
    (ErrorKind::Fenced, "FENCED", Code::FailedPrecondition),
    (ErrorKind::Terminated, "TERMINATED", Code::FailedPrecondition),
    (ErrorKind::TopicMigrated, "TOPIC_MIGRATED", Code::FailedPrecondition),
    (ErrorKind::IncompatibleSchema, "INCOMPATIBLE_SCHEMA", Code::FailedPrecondition),
    (ErrorKind::QuotaExceeded, "QUOTA_EXCEEDED", Code::ResourceExhausted),
    (ErrorKind::BacklogFull, "BACKLOG_FULL", Code::ResourceExhausted),
    (ErrorKind::DiskFull, "DISK_FULL", Code::ResourceExhausted),
    (ErrorKind::Unsupported, "UNSUPPORTED", Code::Unimplemented),
    (ErrorKind::Closed, "CLOSED", Code::Cancelled),
    (ErrorKind::Corrupt, "CORRUPT", Code::DataLoss),
    (ErrorKind::Internal, "INTERNAL", Code::Internal),
    (ErrorKind::TransactionAborted, "TRANSACTION_ABORTED", Code::Aborted),
    (ErrorKind::TransactionCommitted, "TRANSACTION_COMMITTED", Code::FailedPrecondition),
    (ErrorKind::TransactionConflict, "TRANSACTION_CONFLICT", Code::Aborted),
];

impl ErrorKind {
    fn to_wire(self) -> (&'static str, Code) {
        let form = WIRE_FORMS.into_iter().find(|(kind, ..)| *kind == self);
        form.map(|(_, reason, code)| (reason, code)).expect("every kind has a wire form")
    }

    /// A reason from a newer node is at least as specific as its code.
    fn from_wire(reason: &str, code: Code) -> Self {
        let form = (WIRE_FORMS.iter().find(|form| form.1 == reason))
            .or_else(|| WIRE_FORMS.iter().find(|form| form.2 == code));
        form.map_or(Self::Internal, |form| form.0)
    }
}

/// A failure: a kind to act on, and a message that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// Known only on the node that refused.
    is_limit: bool,
}

impl Error {
    /// An error of that kind, whose `message` names the cause.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), is_limit: false }
    }

    #[doc(hidden)]
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    #[doc(hidden)]
    pub fn unauthenticated(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unauthenticated, message)
    }

    #[doc(hidden)]
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    #[doc(hidden)]
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    #[doc(hidden)]
    pub fn busy(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Busy, message)
    }

    /// Busy because a limit is reached, and not because of a rival.
    #[doc(hidden)]
    pub fn limit(message: impl Into<String>) -> Self {
        Self { is_limit: true, ..Self::busy(message) }
    }

    #[doc(hidden)]
    pub fn is_limit(&self) -> bool {
        self.is_limit
    }

    #[doc(hidden)]
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::TransactionConflict, message)
    }

    #[doc(hidden)]
    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    #[doc(hidden)]
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// A connection failure, described by its innermost cause: the outer ones only say
    /// "transport error".
    #[doc(hidden)]
    pub fn from_transport(mut error: &(dyn std::error::Error + 'static)) -> Self {
        while let Some(source) = error.source() {
            error = source;
        }
        Self::unavailable(error.to_string())
    }

    /// The kind of failure, which says what the caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::BacklogFull)
    }

    /// Says what was being done, in front of the cause.
    #[doc(hidden)]
    pub fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

#[doc(hidden)]
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let (reason, code) = error.kind.to_wire();
        let details = ErrorDetails::with_error_info(reason, DOMAIN, HashMap::new());
        Status::with_error_details(code, error.message, details)
    }
}

#[doc(hidden)]
impl From<Status> for Error {
    fn from(status: Status) -> Self {
        if let Some(info) = status.get_details_error_info() {
            return Self::new(ErrorKind::from_wire(&info.reason, status.code()), status.message());
        }
        // Without details, the status comes from the gRPC stack rather than from Geminga.
        match (status.code(), std::error::Error::source(&status)) {
            (Code::OutOfRange, _) => Self::new(ErrorKind::MessageTooLarge, status.message()),
            (Code::Unimplemented, _) => Self::new(
                ErrorKind::Unsupported,
                "the server does not offer this call; is the address a Geminga gRPC port?",
            ),
            (_, Some(source)) => Self::from_transport(source),
            (_, None) => Self::unavailable(status.message()),
        }
    }
}

macro_rules! in_streams {
    ($($form:ident)*) => {$(
        #[doc(hidden)]
        impl From<Error> for $form {
            fn from(error: Error) -> Self {
                let (reason, code) = error.kind.to_wire();
                Self { code: code.into(), message: error.message, reason: reason.to_owned() }
            }
        }

        #[doc(hidden)]
        impl From<$form> for Error {
            fn from($form { code, message, reason }: $form) -> Self {
                Self::new(ErrorKind::from_wire(&reason, code.into()), message)
            }
        }
    )*};
}

in_streams!(Failure Refusal);

impl Receipts {
    /// Each entry's receipt, or why it was passed over.
    pub fn into_outcomes(self) -> impl Iterator<Item = Result<Receipt>> {
        let Self { receipts, mut passed_over, .. } = self;
        let outcome = move |(receipt, place)| {
            passed_over.remove(&place).map_or(Ok(receipt), |it| Err(it.into()))
        };
        receipts.into_iter().zip(0..).map(outcome)
    }
}

impl AckConfirmed {
    pub fn into_outcome(self) -> Result<()> {
        self.refusal.map_or(Ok(()), |it| Err(it.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_survives_the_wire() {
        for (kind, ..) in WIRE_FORMS {
            let error = Error::new(kind, "naïve cause");
            assert_eq!(Error::from(Status::from(error.clone())), error);
            assert_eq!(Error::from(Failure::from(error.clone())), error);
        }
    }

    #[test]
    fn a_broken_stream_is_retryable_whatever_its_code() {
        for status in [Status::unknown("h2"), Status::internal("eof"), Status::cancelled("")] {
            assert!(Error::from(status).is_retryable());
        }
    }

    #[test]
    fn an_unknown_reason_falls_back_to_its_code() {
        let details = ErrorDetails::with_error_info("NEWER", DOMAIN, HashMap::new());
        let status = Status::with_error_details(Code::NotFound, "gone", details);
        assert_eq!(Error::from(status).kind(), ErrorKind::NotFound);
    }
}
