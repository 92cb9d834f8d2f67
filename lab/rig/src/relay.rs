//! Reaches a Unix socket on a node of either kind.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use crate::{Lab, Node, Task, inside};

impl Lab {
    /// A socket in the lab whose connections lead, one at a time, to `socket` on the node.
    pub async fn relay(&self, node: &Node, socket: &str) -> Result<PathBuf> {
        let path = self.dir.join(format!("{}-relay.sock", node.name));
        let (near, far) = (UnixListener::bind(&path)?, TcpListener::bind("127.0.0.1:0").await?);
        let address = format!("{}:{}", node.host(), far.local_addr()?.port());
        node.start("relay", inside::program("relay")?.args([&address, socket])).await?;
        self.keep(Task::spawn(async move {
            while let (Ok((mut client, _)), Ok((mut server, _))) =
                (near.accept().await, far.accept().await)
            {
                let _ = server.set_nodelay(true);
                let _ = copy_bidirectional(&mut client, &mut server).await;
            }
        }));
        Ok(path)
    }
}

/// The node's end. It serves one connection, and the node's daemon starts it again.
pub(crate) async fn run(lab: &str, socket: &Path) -> Result<()> {
    let (mut server, mut client) =
        (UnixStream::connect(socket).await?, TcpStream::connect(lab).await?);
    client.set_nodelay(true)?;
    Ok(copy_bidirectional(&mut client, &mut server).await.map(drop)?)
}
