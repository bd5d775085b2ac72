//! Routes for schemas.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use geminga_proto::{Domain, Error, ErrorKind, TopicName, v1};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Node;
use super::parameters::Number;
use super::reply::{Body, Refusal, Reply};
use crate::admin::Admin;

pub fn routes() -> OpenApiRouter<Node> {
    OpenApiRouter::new()
        .routes(routes!(latest_schema, upload_schema, delete_schemas))
        .routes(routes!(schema_version))
        .routes(routes!(all_schemas))
        .routes(routes!(check_compatibility))
        .routes(routes!(find_version))
}

/// A partition's name stands for its topic, which need not exist.
#[derive(Deserialize, IntoParams)]
struct Named {
    tenant: String,
    namespace: String,
    topic: String,
}

impl Named {
    /// These routes name no domain. They mean the non-persistent topic only if there is no other.
    async fn name(&self, admin: &Admin) -> Result<String, Error> {
        let name: TopicName =
            format!("{}/{}/{}", self.tenant, self.namespace, self.topic).parse()?;
        let catalog = &admin.broker.catalog;
        let namesake = name.with_domain(Domain::NonPersistent);
        catalog.catch_up().await?;
        let exists = |name| catalog.schema_holder(name).is_ok_and(|it| it.is_some());
        Ok(if !exists(&name) && exists(&namesake) {
            namesake.to_string()
        } else {
            name.to_string()
        })
    }

    async fn with(&self, admin: &Admin, payload: Payload) -> Result<v1::SchemaRequest, Error> {
        let mut schema = v1::Schema::new(payload.r#type, payload.schema.unwrap_or_default());
        schema.properties = payload.properties.unwrap_or_default();
        Ok(v1::SchemaRequest { topic: self.name(admin).await?, schema: Some(schema) })
    }
}

#[derive(Deserialize, ToSchema)]
struct Payload {
    /// Such as STRING, JSON, AVRO, PROTOBUF_NATIVE or KEY_VALUE.
    r#type: String,
    /// The definition.
    schema: Option<String>,
    properties: Option<BTreeMap<String, String>>,
}

#[derive(Serialize, ToSchema)]
struct SchemaInfo {
    version: u64,
    r#type: String,
    timestamp: u64,
    /// The definition.
    data: String,
    properties: BTreeMap<String, String>,
}

impl From<v1::Schema> for SchemaInfo {
    fn from(it: v1::Schema) -> Self {
        Self {
            version: it.version,
            r#type: it.r#type,
            timestamp: it.creation_time,
            data: it.definition,
            properties: it.properties,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AllVersions {
    get_schema_responses: Vec<SchemaInfo>,
}

/// -1 is none.
#[derive(Serialize, ToSchema)]
struct Version {
    version: i64,
}

impl From<Option<u64>> for Version {
    fn from(version: Option<u64>) -> Self {
        Self { version: version.map_or(-1, |it| it as i64) }
    }
}

#[derive(Serialize, ToSchema)]
struct Uploaded {
    version: Version,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Compatibility {
    compatibility: bool,
    schema_compatibility_strategy: &'static str,
    /// Why not.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

fn unprocessable_if_invalid(error: Error) -> Refusal {
    match error.kind() {
        ErrorKind::InvalidArgument => Refusal(StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
        _ => error.into(),
    }
}

#[utoipa::path(get, path = "/schemas/{tenant}/{namespace}/{topic}/schema", params(Named), responses((status = 200, body = SchemaInfo), (status = 404)))]
async fn latest_schema(admin: Admin, Path(named): Path<Named>) -> Reply<SchemaInfo> {
    let request = v1::GetSchemaRequest { topic: named.name(&admin).await?, version: None };
    Ok(Json(admin.get_schema(request).await?.into()))
}

#[utoipa::path(get, path = "/schemas/{tenant}/{namespace}/{topic}/schema/{number}", params(Named, Number), responses((status = 200, body = SchemaInfo), (status = 404)))]
async fn schema_version(
    admin: Admin,
    Path(named): Path<Named>,
    Path(version): Path<Number>,
) -> Reply<SchemaInfo> {
    let request =
        v1::GetSchemaRequest { topic: named.name(&admin).await?, version: Some(version.number) };
    Ok(Json(admin.get_schema(request).await?.into()))
}

#[utoipa::path(get, path = "/schemas/{tenant}/{namespace}/{topic}/schemas", params(Named), responses((status = 200, body = AllVersions), (status = 404)))]
async fn all_schemas(admin: Admin, Path(named): Path<Named>) -> Reply<AllVersions> {
    let all = admin.get_all_schemas(&named.name(&admin).await?.parse()?).await?;
    Ok(Json(AllVersions { get_schema_responses: all.into_iter().map(Into::into).collect() }))
}

/// An equal schema keeps its number.
#[utoipa::path(post, path = "/schemas/{tenant}/{namespace}/{topic}/schema", params(Named), request_body = Payload, responses((status = 200, body = Uploaded), (status = 409), (status = 422)))]
async fn upload_schema(
    admin: Admin,
    Path(named): Path<Named>,
    Body(payload): Body<Payload>,
) -> Reply<Uploaded> {
    let request = named.with(&admin, payload).await?;
    let uploaded = admin.upload_schema(request).await.map_err(unprocessable_if_invalid)?;
    Ok(Json(Uploaded { version: uploaded.version.into() }))
}

/// Deletes every version, with or without `force`. Their numbers are not used again.
#[utoipa::path(delete, path = "/schemas/{tenant}/{namespace}/{topic}/schema", params(Named), responses((status = 200, body = Version), (status = 404)))]
async fn delete_schemas(admin: Admin, Path(named): Path<Named>) -> Reply<Version> {
    let request = v1::TopicRequest { topic: named.name(&admin).await? };
    Ok(Json(admin.delete_schemas(request).await?.version.into()))
}

#[utoipa::path(post, path = "/schemas/{tenant}/{namespace}/{topic}/compatibility", params(Named), request_body = Payload, responses((status = 202, body = Compatibility), (status = 422)))]
async fn check_compatibility(
    admin: Admin,
    Path(named): Path<Named>,
    Body(payload): Body<Payload>,
) -> Result<(StatusCode, Json<Compatibility>), Refusal> {
    let reason = match admin.check_schema(named.with(&admin, payload).await?).await {
        Ok(_) => None,
        Err(error) if error.kind() == ErrorKind::IncompatibleSchema => Some(error.to_string()),
        Err(error) => return Err(unprocessable_if_invalid(error)),
    };
    let schema_compatibility_strategy =
        admin.schema_rule(&named.name(&admin).await?.parse()?).await?.name();
    Ok((
        StatusCode::ACCEPTED,
        Json(Compatibility {
            compatibility: reason.is_none(),
            schema_compatibility_strategy,
            reason,
        }),
    ))
}

/// Of an equal schema.
#[utoipa::path(post, path = "/schemas/{tenant}/{namespace}/{topic}/version", params(Named), request_body = Payload, responses((status = 200, body = Version), (status = 422)))]
async fn find_version(
    admin: Admin,
    Path(named): Path<Named>,
    Body(payload): Body<Payload>,
) -> Reply<Version> {
    let request = named.with(&admin, payload).await?;
    Ok(Json(admin.find_schema(request).await.map_err(unprocessable_if_invalid)?.into()))
}
