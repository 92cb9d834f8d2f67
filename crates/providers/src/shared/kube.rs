//! Requests to a Kubernetes API server.

use serde::Deserialize;

use crate::{Error, Map, Result};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub labels: Map,
    pub annotations: Map,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
}

/// Reads a Node of the cluster that this process runs in.
pub async fn own_node(name: &str) -> Result<Node> {
    let failed = |error: String| Error::unreachable(format!("reading Node {name}: {error}"));
    super::tls::choose_cryptography();
    let client = kube::Client::try_default().await.map_err(|e| failed(e.to_string()))?;
    let request = http::Request::get(format!("/api/v1/nodes/{name}")).body(Vec::new());
    client
        .request(request.map_err(|e| failed(e.to_string()))?)
        .await
        .map_err(|e| failed(e.to_string()))
}
