//! Pulsar's REST API, called as the super-user.

use anyhow::{Result, ensure};
use serde_json::Value;
use ureq::tls::{Certificate, TlsConfig};

use crate::{check::PATIENCE, env::setting};

pub fn call(method: &str, path: &str, body: Value) -> Result<Value> {
    let mut config = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .timeout_global(Some(PATIENCE));
    let mut request = ureq::http::Request::builder()
        .method(method)
        .uri(format!("{}/admin/v2/{path}", setting("ADMIN_URL")?))
        .header("Content-Type", "application/json");
    if let Ok(token) = setting("ADMIN_TOKEN") {
        let authority = Certificate::from_pem(&std::fs::read(setting("CA_FILE")?)?)?;
        config = config.tls_config(TlsConfig::builder().root_certs([authority].into()).build());
        request = request.header("Authorization", format!("Bearer {token}"));
    }

    let agent = config.build().new_agent();
    let mut response = match body {
        Value::Null => agent.run(request.body(())?)?,
        body => agent.run(request.body(body.to_string())?)?,
    };
    let text = response.body_mut().read_to_string()?;
    ensure!(response.status().is_success(), "{method} {path}: {}: {text}", response.status());
    Ok(if text.is_empty() { Value::Null } else { serde_json::from_str(&text)? })
}
