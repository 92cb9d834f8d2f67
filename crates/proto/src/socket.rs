//! gRPC over Unix sockets.

use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use hyper_util::rt::TokioIo;
use tokio::net::{UnixListener, UnixStream};
use tokio_stream::{StreamExt, wrappers::UnixListenerStream};
use tonic::service::Routes;
use tonic::transport::{Channel, Endpoint, Error, Server};

use crate::authority::AnyAuthority;

/// Connects to the gRPC server at `path`. The channel connects anew if the server restarts.
pub async fn connect(path: impl AsRef<Path>) -> Result<Channel, Error> {
    let path = path.as_ref().to_owned();
    let dial = tower::service_fn(move |_| {
        let path = path.clone();
        async move { UnixStream::connect(path).await.map(TokioIo::new) }
    });
    Endpoint::from_static("http://localhost").connect_with_connector(dial).await
}

/// A listening socket, whose file goes when it is dropped.
#[derive(Debug)]
pub struct Socket {
    listener: UnixListener,
    file: SocketFile,
}

impl Socket {
    /// Listens at `path`, in place of a socket that a dead process left there.
    /// A socket that still answers, or any other file, is an error.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        if let Ok(found) = path.symlink_metadata() {
            if !found.file_type().is_socket() {
                return Err(io::Error::new(
                    ErrorKind::AlreadyExists,
                    "a file that is no socket is in the way",
                ));
            }
            if std::os::unix::net::UnixStream::connect(path).is_ok() {
                return Err(io::Error::new(
                    ErrorKind::AddrInUse,
                    "another process is listening there",
                ));
            }
            std::fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        Ok(Self {
            listener,
            file: SocketFile { inode: path.symlink_metadata()?.ino(), path: path.to_owned() },
        })
    }

    /// Serves `routes` until `stop` resolves and the calls in flight have been answered.
    pub async fn serve(self, routes: Routes, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { listener, file: _file } = self;
        let connections =
            UnixListenerStream::new(listener).map(|accepted| accepted.map(AnyAuthority::new));
        Server::builder().serve_with_incoming_shutdown(routes.prepare(), connections, stop).await
    }
}

#[derive(Debug)]
struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // A successor may have taken the name while this server finished its calls.
        if self.path.symlink_metadata().is_ok_and(|found| found.ino() == self.inode) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
