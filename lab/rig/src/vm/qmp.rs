//! QEMU's monitor protocol, one connection for each command.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::api::Json;
use crate::wait::secs;

pub fn execute(socket: &Path, command: &str, arguments: &Value) -> Result<Value> {
    let mut stream = UnixStream::connect(socket).context("cannot reach the guest's monitor")?;
    stream.set_read_timeout(Some(secs(60)))?;
    let mut lines = BufReader::new(stream.try_clone()?).lines();
    let mut exchange = |request: Value| {
        stream.write_all(format!("{request}\n").as_bytes())?;
        for line in lines.by_ref() {
            let mut reply: Value = serde_json::from_str(&line?)?;
            if reply["error"].is_object() {
                bail!("QEMU refused {command}: {}", reply.text("/error/desc"));
            }
            if let Some(result) = reply.get_mut("return") {
                return Ok(result.take());
            }
        }
        bail!("QEMU ended before it answered {command}")
    };
    exchange(json!({"execute": "qmp_capabilities"}))?;
    exchange(json!({"execute": command, "arguments": arguments}))
}
