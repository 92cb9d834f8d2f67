//! The HTTPS address that the product is given for a simulator.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio_rustls::rustls::{self, ServerConfig};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::server::{lost_reply, to_the_end};
use crate::{Fault, Traffic, Verdict};

#[expect(deprecated, reason = "the lab needs no post-quantum key exchange")]
fn ring() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// For plain HTTP on loopback.
pub fn client() -> Result<reqwest::Client> {
    let _ = ring().install_default();
    Ok(reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0).build()?)
}

pub struct Exchange {
    pub method: Method,
    /// With its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Exchange {
    pub async fn forward(&self, client: &reqwest::Client, url: &str) -> Result<(StatusCode, HeaderMap, String)> {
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

pub struct Front {
    pub address: SocketAddr,
    task: AbortHandle,
}

impl Front {
    /// Writes the authority that signed its certificate to `ca_file`.
    pub async fn start(platform: Arc<dyn Platform>, ca_file: &Path) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let handle = |method, uri: Uri, headers, body| {
            to_the_end(pass(platform, Exchange { method, path: uri.to_string(), headers, body }))
        };
        let serving = axum::serve(Https(listener, acceptor(ca_file)?), Router::new().fallback(handle));
        Ok(Self { address, task: tokio::spawn(serving.into_future()).abort_handle() })
    }

    pub fn stop(&self) {
        self.task.abort();
    }
}

async fn pass(platform: Arc<dyn Platform>, request: Exchange) -> Response {
    let (operation, mutates) = platform.operation(&request);
    match platform.traffic().serve(&operation, mutates, platform.answer(&request)).await {
        Verdict::Reply(Ok(response)) => response,
        Verdict::Reply(Err(error)) => (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response(),
        Verdict::Fault(Fault::LoseReply) => lost_reply(),
        Verdict::Fault(fault) => platform.refusal(fault),
    }
}

fn acceptor(ca_file: &Path) -> Result<TlsAcceptor> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "unmoor lab");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let names = ["127.0.0.1".to_owned(), "localhost".to_owned()];
    let certificate = CertificateParams::new(names)?.signed_by(&key, &authority)?;
    std::fs::write(ca_file, authority.pem())?;
    std::fs::write(ca_file.with_file_name("server.der"), certificate.der())?;
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(ring().into()).with_safe_default_protocol_versions()?.with_no_client_auth();
    Ok(Arc::new(config.with_single_cert(vec![certificate.der().clone()], key)?).into())
}

struct Https(TcpListener, TlsAcceptor);

impl axum::serve::Listener for Https {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut self.0).await;
            let _ = stream.set_nodelay(true);
            // A client that was frozen in mid-handshake must not keep the others out.
            let handshake = tokio::time::timeout(std::time::Duration::from_secs(5), self.1.accept(stream));
            if let Ok(Ok(stream)) = handshake.await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<Self::Addr> {
        self.0.local_addr()
    }
}
