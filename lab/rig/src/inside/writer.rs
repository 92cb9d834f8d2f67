//! The workload: appends numbered, checksummed rows, and acknowledges each after fsync.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub const FILE: &str = "rows";
const PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Where the lab's ledger listens
    ledger: String,
    claim: String,
    dir: PathBuf,
    /// Finish after this many rows
    #[arg(long)]
    rows: Option<u64>,
}

/// A row's number, and the run of the writer that wrote it.
pub type Row = (u64, u32);

#[derive(Serialize, Deserialize)]
pub enum Message {
    Open {
        claim: String,
        pod: String,
        uid: String,
        node: String,
        serial: String,
    },
    /// Every whole row in the file: sent at the start, and in answer to any line from the ledger.
    Found(Vec<Row>),
    Acknowledged(Row),
}

pub fn run(args: &Args) -> Result<()> {
    extern "C" fn end(signal: libc::c_int) {
        // SAFETY: _exit may be called from a signal handler.
        unsafe { libc::_exit(128 + signal) }
    }
    // SAFETY: the handler only exits. A container's first process would otherwise ignore SIGTERM.
    unsafe { libc::signal(libc::SIGTERM, end as *const () as libc::sighandler_t) };

    let path = args.dir.join(FILE);
    let mut file = File::options().create(true).append(true).open(&path)?;
    let mut ledger = TcpStream::connect(&args.ledger)?;
    ledger.set_nodelay(true)?;
    ledger.set_read_timeout(Some(PAUSE))?;
    let mut questions = BufReader::new(ledger.try_clone()?);
    let mut tell = |message: Message| -> Result<()> {
        Ok(ledger.write_all(format!("{}\n", serde_json::to_string(&message)?).as_bytes())?)
    };
    tell(Message::Open {
        claim: args.claim.clone(),
        pod: std::env::var("POD_NAME")?,
        uid: std::env::var("POD_UID")?,
        node: std::env::var("NODE_NAME")?,
        serial: serial_under(&args.dir)?,
    })?;

    File::open(&args.dir)?.sync_all()?;
    let found = parse(&std::fs::read(&path)?);
    let first = found.last().map_or(1, |(number, _)| number + 1);
    tell(Message::Found(found))?;
    let run = fastrand::u32(..);
    for number in (first..).take(args.rows.map_or(usize::MAX, |rows| rows as usize)) {
        file.write_all(line((number, run)).as_bytes())?;
        file.sync_data()?;
        tell(Message::Acknowledged((number, run)))?;
        match questions.read_line(&mut String::new()) {
            Ok(0) => anyhow::bail!("the ledger has gone"),
            Ok(_) => tell(Message::Found(parse(&std::fs::read(&path)?)))?,
            Err(_) => {}
        }
    }
    Ok(())
}

/// Empty when the folder is not on a plugged disk.
fn serial_under(dir: &Path) -> Result<String> {
    let device = dir.metadata()?.dev();
    let sys = format!("/sys/dev/block/{}", crate::light::device_number(device));
    let read = |file| std::fs::read_to_string(Path::new(&sys).join(file)).ok();
    Ok(read("serial").or_else(|| read("device/serial")).unwrap_or_default().trim().to_owned())
}

/// It starts a new line, so that a row torn by a power cut does not spoil the next.
fn line((number, run): Row) -> String {
    let body = format!("{number} {run}");
    format!("\n{body} {:08x}", crc32fast::hash(body.as_bytes()))
}

pub fn parse(bytes: &[u8]) -> Vec<Row> {
    let row = |text: &str| {
        let mut fields = text.split(' ');
        let row = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        (line(row)[1..] == *text.trim_end_matches('\0')).then_some(row)
    };
    String::from_utf8_lossy(bytes).lines().filter_map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn torn_and_altered_rows_do_not_count_and_spoil_no_others() {
        let torn = &line((2, 7))[..9];
        let altered = line((4, 7)).replacen('4', "5", 1);
        let file = format!("{}\0\0{torn}{}{altered}", line((1, 7)), line((3, 8)));
        assert_eq!(parse(file.as_bytes()), [(1, 7), (3, 8)]);
    }
}
