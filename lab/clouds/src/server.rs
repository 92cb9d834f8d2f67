//! A stand-in's HTTP server, on a free loopback port.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::Response;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::task::AbortHandle;

/// Serves until it is stopped or dropped.
pub struct Server {
    pub address: SocketAddr,
    task: AbortHandle,
}

impl Server {
    pub async fn start(router: Router) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let task = tokio::spawn(axum::serve(listener, router).into_future()).abort_handle();
        Ok(Self { address, task })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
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
