//! Requests to a node's HTTP port, and the metrics that it gives there.

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Cluster, NodeId, eventually};

impl Cluster {
    pub fn http_url(&self, node: NodeId) -> String {
        format!("http://{}:8080", self.ip(node))
    }

    /// The status and the body, or `None` if the node does not answer.
    pub async fn http_get(&self, node: NodeId, path: &str) -> Option<(u16, String)> {
        self.http(node, "GET", path, "").await
    }

    pub async fn http(
        &self,
        node: NodeId,
        method: &str,
        path: &str,
        body: &str,
    ) -> Option<(u16, String)> {
        self.http_as(None, node, method, path, body).await
    }

    pub async fn http_as(
        &self,
        token: Option<&str>,
        node: NodeId,
        method: &str,
        path: &str,
        body: &str,
    ) -> Option<(u16, String)> {
        let mut stream = self.access.connect_to_http(self.ip(node)).await.ok()?;
        let credentials =
            token.map(|it| format!("Authorization: Bearer {it}\r\n")).unwrap_or_default();
        let head =
            format!("{method} {path} HTTP/1.0\r\n{credentials}Content-Length: {}", body.len());
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.ok()?;
        stream.flush().await.ok()?;
        let mut response = String::new();
        stream.read_to_string(&mut response).await.ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
    }

    /// A series, named with its labels if it has any.
    pub async fn metric(&self, node: NodeId, name: &str) -> f64 {
        let value = self.series(node, name).await;
        value.unwrap_or_else(|| panic!("node {node} has no series {name}"))
    }

    /// `None` if the node does not list it. Some series appear only once they have counted something.
    pub async fn series(&self, node: NodeId, name: &str) -> Option<f64> {
        // A node that has its limit of HTTP connections refuses a scrape too.
        let scrape = async || self.http_get(node, "/metrics").await.filter(|it| it.0 != 503);
        let (_, body) = eventually("/metrics", scrape).await;
        let value = body.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.map(|it| it.parse().unwrap())
    }

    /// The sum of a series over the running nodes that list it.
    pub async fn count(&self, name: &str) -> f64 {
        let each = self.running().map(|node| self.series(node, name));
        join_all(each).await.into_iter().flatten().sum()
    }

    /// The sum of a series over the running nodes, each of which must list it.
    pub async fn total(&self, name: &str) -> f64 {
        let each = self.running().map(|node| self.metric(node, name));
        join_all(each).await.into_iter().sum()
    }
}
