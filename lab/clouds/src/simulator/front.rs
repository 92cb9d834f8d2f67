//! The HTTPS address that the product is given for a simulator.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};

use crate::server::{Server, lost_reply, to_the_end};
use crate::{Fault, Traffic, Verdict};

/// For plain HTTP on loopback.
pub fn client() -> Result<reqwest::Client> {
    let _ = unmoor_providers::shared::ring_provider().install_default();
    Ok(reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .pool_max_idle_per_host(0)
        .build()?)
}

pub struct Exchange {
    pub method: Method,
    /// With its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Exchange {
    pub async fn forward(
        &self,
        client: &reqwest::Client,
        url: &str,
    ) -> Result<(StatusCode, HeaderMap, String)> {
        let request = client.request(self.method.clone(), url).headers(self.headers.clone());
        let reply = request.body(self.body.clone()).send().await?;
        let (status, mut headers) = (reply.status(), reply.headers().clone());
        for framing in [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION] {
            headers.remove(framing);
        }
        Ok((status, headers, reply.text().await?))
    }
}

#[async_trait]
pub trait Platform: Send + Sync + 'static {
    fn traffic(&self) -> &Traffic;

    /// The request's name, and whether it changes something.
    fn operation(&self, request: &Exchange) -> (String, bool);

    async fn answer(&self, request: &Exchange) -> Result<Response>;

    /// In the platform's own words.
    fn refusal(&self, fault: Fault) -> Response;
}

/// Writes its certificate to server.der in `dir`, and the authority behind it to ca.pem.
pub async fn serve(platform: Arc<dyn Platform>, dir: &Path) -> Result<Server> {
    let handle = |method, uri: Uri, headers, body| {
        to_the_end(pass(platform, Exchange { method, path: uri.to_string(), headers, body }))
    };
    let (server, authority) = Server::start_tls(Router::new().fallback(handle)).await?;
    std::fs::write(dir.join("ca.pem"), authority)?;
    std::fs::write(dir.join("server.der"), &server.certificate)?;
    Ok(server)
}

async fn pass(platform: Arc<dyn Platform>, request: Exchange) -> Response {
    let (operation, mutates) = platform.operation(&request);
    match platform.traffic().serve(&operation, mutates, platform.answer(&request)).await {
        Verdict::Reply(Ok(response)) => response,
        Verdict::Reply(Err(error)) => {
            (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response()
        }
        Verdict::Fault(Fault::LoseReply) => lost_reply(),
        Verdict::Fault(fault) => platform.refusal(fault),
    }
}
