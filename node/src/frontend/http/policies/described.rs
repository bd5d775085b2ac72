//! OpenAPI descriptions for routes that are made from a table.

use axum::routing::MethodRouter;
use utoipa::PartialSchema;
use utoipa::ToSchema;
use utoipa::openapi::path::{HttpMethod, OperationBuilder, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::{Content, Paths, RefOr, Required, Response, ResponseBuilder, Schema};
use utoipa_axum::router::UtoipaMethodRouter;

use crate::frontend::http::Node;

const JSON: &str = "application/json";

/// The type of a body, with those that it refers to.
#[derive(Clone)]
pub struct Described {
    schema: RefOr<Schema>,
    referred: Vec<(String, RefOr<Schema>)>,
}

impl Described {
    pub fn of<B: ToSchema>() -> Self {
        let mut referred = Vec::new();
        B::schemas(&mut referred);
        Self { schema: B::schema(), referred }
    }

    /// A policy's route, which reads it, writes it by POST or PUT, and clears it.
    pub fn route(
        self,
        path: &str,
        note: &str,
        handlers: MethodRouter<Node>,
    ) -> UtoipaMethodRouter<Node> {
        let content = || Content::new(Some(self.schema.clone()));
        let parameter = |name: &str, place, required, schema| {
            ParameterBuilder::new()
                .name(name)
                .parameter_in(place)
                .required(required)
                .schema(Some(schema))
                .build()
        };
        let operation = || {
            let names =
                path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
            let parameters = names
                .map(|name| parameter(name, ParameterIn::Path, Required::True, String::schema()));
            OperationBuilder::new().description(Some(note)).parameters(Some(parameters))
        };
        let read = operation()
            .parameter(parameter("applied", ParameterIn::Query, Required::False, bool::schema()))
            .response("200", ResponseBuilder::new().content(JSON, content()).build())
            .response("204", Response::new("Not set"));
        let write = operation()
            .request_body(Some(RequestBodyBuilder::new().content(JSON, content()).build()))
            .response("204", Response::new(""))
            .response("412", Response::new("Not a valid value"));
        let mut paths = Paths::new();
        paths.add_path_operation(path, vec![HttpMethod::Get], read);
        paths.add_path_operation(path, vec![HttpMethod::Post, HttpMethod::Put], write);
        paths.add_path_operation(
            path,
            vec![HttpMethod::Delete],
            operation().response("204", Response::new("")),
        );
        (self.referred, paths, handlers)
    }
}
