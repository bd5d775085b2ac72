//! Pulsar's conventions for bodies and status codes.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use geminga_proto::v1::Empty;
use geminga_proto::{Error, ErrorKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::audit::MAX_TEXT_BYTES;
use crate::model::text;

const BODY_TIME: Duration = Duration::from_secs(30);

pub type Reply<T> = Result<Json<T>, Refusal>;
pub type Done = Result<StatusCode, Refusal>;

pub struct Refusal(pub StatusCode, pub String);

/// A refusal's, in its response, for the audit log.
#[derive(Clone)]
pub struct Reason(pub String);

/// In a request that is audited: where the start of its body is to be put.
#[derive(Clone)]
pub struct BodyStart(pub Arc<OnceLock<String>>);

pub fn done(outcome: Result<Empty, Error>) -> Done {
    Ok(outcome.map(|_| StatusCode::NO_CONTENT)?)
}

/// A policy that is not set reads as an empty 204.
pub fn optional<T: Serialize>(value: Option<T>) -> Result<Response, Refusal> {
    Ok(value.map_or(StatusCode::NO_CONTENT.into_response(), |value| Json(value).into_response()))
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::AlreadyExists
            | ErrorKind::NotEmpty
            | ErrorKind::TopicMigrated
            | ErrorKind::IncompatibleSchema
            | ErrorKind::TransactionCommitted
            | ErrorKind::Terminated => StatusCode::CONFLICT,
            ErrorKind::InvalidArgument | ErrorKind::Busy => StatusCode::PRECONDITION_FAILED,
            ErrorKind::Unsupported => StatusCode::NOT_IMPLEMENTED,
            ErrorKind::Unavailable | ErrorKind::Timeout => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        let body = Json(serde_json::json!({ "reason": self.1 }));
        (self.0, challenge, Extension(Reason(self.1)), body).into_response()
    }
}

/// A body that is text, in UTF-8 however it came.
pub struct Raw(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for Raw {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let late = |_| {
            Refusal(
                StatusCode::REQUEST_TIMEOUT,
                format!("the body did not come within {BODY_TIME:?}"),
            )
        };
        let audited = request.extensions().get::<BodyStart>().cloned();
        let bytes = tokio::time::timeout(BODY_TIME, Bytes::from_request(request, state))
            .await
            .map_err(late)?
            .map_err(|it| Refusal(it.status(), it.body_text()))?;
        let bytes = Bytes::from(text::to_utf8(&bytes));
        if let Some(BodyStart(start)) = audited {
            _ = start
                .set(String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into());
        }
        Ok(Self(bytes))
    }
}

/// JSON, whatever the content type says, since Pulsar's clients use several. No body is `null`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let Raw(bytes) = Raw::from_request(request, state).await?;
        serde_json::from_slice(if bytes.is_empty() { b"null" } else { &bytes })
            .map(Self)
            .map_err(malformed)
    }
}

/// A part of a body.
pub fn parse<T: DeserializeOwned>(value: serde_json::Value) -> Result<T, Refusal> {
    serde_json::from_value(value).map_err(malformed)
}

fn malformed(error: serde_json::Error) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, format!("the body is invalid: {error}"))
}
