//! A gRPC client that costs one write and a read or two for each call.
//!
//! The lab is built without optimisation, where tonic's client would take longer than the driver that is being timed.

use std::io::{BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
/// END_STREAM, or on SETTINGS and PING, ACK.
const LAST: u8 = 1;
const END_HEADERS: u8 = 4;

pub struct Stopwatch {
    socket: BufReader<UnixStream>,
    next_stream: u32,
}

fn frame(kind: u8, flags: u8, stream: u32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), body].concat()
}

impl Stopwatch {
    pub fn connect(path: &Path) -> Result<Self> {
        let mut socket = UnixStream::connect(path)?;
        socket.set_read_timeout(Some(lab_rig::secs(120)))?;
        let window = frame(WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes());
        socket.write_all(
            &[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(SETTINGS, 0, 0, &[])[..], &window]
                .concat(),
        )?;
        Ok(Self { socket: BufReader::new(socket), next_stream: 1 })
    }

    /// Calls a method of the Node service, and gives the milliseconds from the request's first byte to the answer's last.
    pub fn time(&mut self, method: &str, request: &impl prost::Message) -> Result<f64> {
        let (stream, path) = (self.next_stream, format!("/csi.v1.Node/{method}"));
        self.next_stream += 2;
        let fields = [
            (":method", "POST"),
            (":scheme", "http"),
            (":path", &path),
            (":authority", "localhost"),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            ("grpc-timeout", "120S"),
        ];
        let literal = |(name, value): (&str, &str)| {
            [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()]
                .concat()
        };
        let message =
            [&[0][..], &(request.encoded_len() as u32).to_be_bytes(), &request.encode_to_vec()]
                .concat();
        let bytes = [
            frame(HEADERS, END_HEADERS, stream, &fields.map(literal).concat()),
            frame(DATA, LAST, stream, &message),
        ]
        .concat();

        let (start, mut answered) = (Instant::now(), false);
        self.socket.get_mut().write_all(&bytes)?;
        loop {
            let mut head = [0; 9];
            self.socket.read_exact(&mut head)?;
            let mut body = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            self.socket.read_exact(&mut body)?;
            match (head[3], head[4] & LAST != 0) {
                (DATA, _) => answered = true,
                (HEADERS, true) => break,
                (SETTINGS, false) => {
                    self.socket.get_mut().write_all(&frame(SETTINGS, LAST, 0, &[]))?
                }
                (PING, false) => self.socket.get_mut().write_all(&frame(PING, LAST, 0, &body))?,
                (RST_STREAM | GOAWAY, _) => bail!("the driver broke off {method}"),
                _ => {}
            }
        }
        // A call that fails has a status and no message.
        ensure!(answered, "{method} failed: see the driver's log");
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }
}
