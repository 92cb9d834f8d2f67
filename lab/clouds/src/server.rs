//! A stand-in's HTTP server, on a free loopback port.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::Response;
use axum::serve::{Listener, ListenerExt};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use unmoor_providers::shared::ring_provider;

/// Serves until it is stopped or dropped.
pub struct Server {
    pub address: SocketAddr,
    /// In DER. Empty without TLS.
    pub certificate: Vec<u8>,
    task: AbortHandle,
}

impl Server {
    pub async fn start(router: Router) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let task = tokio::spawn(axum::serve(listener, router).into_future()).abort_handle();
        Ok(Self { address, certificate: Vec::new(), task })
    }

    /// Also returns, as PEM, the new authority behind its certificate.
    pub async fn start_tls(router: Router) -> Result<(Self, String)> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "stand-in authority");
        let (authority, key) =
            (CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?, KeyPair::generate()?);
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;
        let config = ServerConfig::builder_with_provider(ring_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.der().clone()],
                PrivateKeyDer::Pkcs8(key.serialize_der().into()),
            )?;
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = tcp.local_addr()?;
        let listener =
            TlsListener { tcp, acceptor: Arc::new(config).into(), handshakes: JoinSet::new() };
        let task = tokio::spawn(axum::serve(listener, router).into_future()).abort_handle();
        Ok((Self { address, certificate: certificate.der().to_vec(), task }, authority.pem()))
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.certificate.is_empty() { "http" } else { "https" }, self.address)
    }

    pub fn stop(&self) {
        self.task.abort();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

struct TlsListener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<io::Result<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.tcp) => {
                    let _ = stream.set_nodelay(true);
                    let handshake = self.acceptor.accept(stream);
                    self.handshakes.spawn(async move { Ok((handshake.await?, peer)) });
                }
                Some(handshake) = self.handshakes.join_next() => if let Ok(Ok(accepted)) = handshake {
                    return accepted;
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

/// A loopback port for a program that cannot pick its own.
pub fn free_port() -> io::Result<u16> {
    Ok(std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// A response that breaks the connection instead of arriving.
pub fn lost_reply() -> Response {
    Response::new(Body::from_stream(futures::stream::iter([Err::<Bytes, _>(io::Error::other(
        "lost",
    ))])))
}

/// Carries a request out even if its sender hangs up, as a real platform does.
pub async fn to_the_end(handling: impl Future<Output = Response> + Send + 'static) -> Response {
    tokio::spawn(handling).await.unwrap_or_else(|_| lost_reply())
}
