//! Accepts requests whose `:authority` is a socket's path.
//!
//! The kubelet sends the registration socket's path there, raw before 1.29 and percent-encoded since, and the `h2`
//! crate resets such a stream. No server here reads the field, so each request's header block is decoded and written
//! again with `localhost` in its place. All other frames pass through untouched.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use loona_hpack::{Decoder, encoder::encode_integer_into};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tonic::transport::server::Connected;

const PREFACE_LEN: usize = 24;
const FRAME_HEAD_LEN: usize = 9;
const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
/// The most that a header block may hold, before and after decoding. Every server takes a frame of this size.
const MAX_BLOCK: usize = 16 * 1024;
/// The size of the HPACK table that the server announces.
const TABLE_SIZE: usize = 4096;

/// A client's connection, with every `:authority` replaced.
pub(crate) struct AnyAuthority {
    stream: UnixStream,
    rewriter: Rewriter,
}

impl AnyAuthority {
    pub(crate) fn new(stream: UnixStream) -> Self {
        Self { stream, rewriter: Rewriter::new() }
    }
}

struct Rewriter {
    input: BytesMut,
    output: BytesMut,
    /// Bytes of the preface or of another kind of frame that are still to pass.
    passing: usize,
    /// The header block that awaits its last frame.
    open: Option<Block>,
    decoder: Decoder<'static>,
}

struct Block {
    stream: [u8; 4],
    end_stream: u8,
    fields: Vec<u8>,
}

fn malformed(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl Rewriter {
    fn new() -> Self {
        let mut decoder = Decoder::new();
        decoder.set_max_allowed_table_size(TABLE_SIZE);
        Self {
            input: BytesMut::new(),
            output: BytesMut::new(),
            passing: PREFACE_LEN,
            open: None,
            decoder,
        }
    }

    fn feed(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.input.extend_from_slice(bytes);
        loop {
            let passed = self.passing.min(self.input.len());
            self.output.extend_from_slice(&self.input[..passed]);
            self.input.advance(passed);
            self.passing -= passed;
            let Some(&[a, b, c, kind, flags, ref stream @ ..]) =
                self.input.first_chunk::<FRAME_HEAD_LEN>()
            else {
                return Ok(());
            };
            let (length, stream) = (u32::from_be_bytes([0, a, b, c]) as usize, *stream);
            match (kind, &self.open) {
                (HEADERS, None) => {}
                (CONTINUATION, Some(block)) if block.stream == stream => {}
                (CONTINUATION, None) | (_, Some(_)) => {
                    return Err(malformed("a header block is broken off"));
                }
                _ => {
                    self.passing = FRAME_HEAD_LEN + length;
                    continue;
                }
            }
            if length + self.open.as_ref().map_or(0, |block| block.fields.len()) > MAX_BLOCK {
                return Err(malformed("a header block is too large"));
            }
            if self.input.len() < FRAME_HEAD_LEN + length {
                return Ok(());
            }
            let frame = self.input.split_to(FRAME_HEAD_LEN + length);
            let payload = &frame[FRAME_HEAD_LEN..];
            let fields =
                if kind == HEADERS { without_padding(payload, flags) } else { Some(payload) };
            let mut block = self.open.take().unwrap_or(Block {
                stream,
                end_stream: flags & END_STREAM,
                fields: vec![],
            });
            block.fields.extend_from_slice(
                fields.ok_or_else(|| malformed("a frame is shorter than its padding"))?,
            );
            if flags & END_HEADERS == 0 {
                self.open = Some(block);
            } else {
                self.rewrite(&block)?;
            }
        }
    }

    /// Writes `block` as one frame of literal fields, which leave the server's HPACK table empty.
    fn rewrite(&mut self, block: &Block) -> io::Result<()> {
        let mut fields = Vec::with_capacity(256);
        let literal = |name: &[u8], value: &[u8], fields: &mut Vec<u8>| {
            fields.push(0);
            for text in [name, if name == b":authority" { b"localhost" } else { value }] {
                let _never_fails = encode_integer_into(text.len(), 7, 0, fields);
                fields.extend_from_slice(text);
            }
        };
        self.decoder
            .decode_with_cb(&block.fields, |name, value| {
                if fields.len() <= MAX_BLOCK {
                    literal(&name, &value, &mut fields);
                }
            })
            .map_err(|_| malformed("a header block cannot be decoded"))?;
        if fields.len() > MAX_BLOCK {
            return Err(malformed("a header block is too large"));
        }
        self.output.put_uint(fields.len() as u64, 3);
        self.output.put_slice(&[HEADERS, END_HEADERS | block.end_stream]);
        self.output.put_slice(&block.stream);
        self.output.put_slice(&fields);
        Ok(())
    }
}

/// The fields of a HEADERS frame, less its padding and priority.
fn without_padding(mut payload: &[u8], flags: u8) -> Option<&[u8]> {
    if flags & PADDED != 0 {
        let (&padding, rest) = payload.split_first()?;
        payload = rest.get(..rest.len().checked_sub(padding.into())?)?;
    }
    payload.get(if flags & PRIORITY != 0 { 5 } else { 0 }..)
}

impl AsyncRead for AnyAuthority {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, rewriter } = self.get_mut();
        while rewriter.output.is_empty() {
            let mut space = [std::mem::MaybeUninit::uninit(); 4096];
            let mut read = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut *stream).poll_read(cx, &mut read))?;
            if read.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
            rewriter.feed(read.filled())?;
        }
        let length = rewriter.output.len().min(buf.remaining());
        buf.put_slice(&rewriter.output[..length]);
        rewriter.output.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for AnyAuthority {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl Connected for AnyAuthority {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use loona_hpack::Encoder;

    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    fn rewritten(frames: &[Vec<u8>], step: usize) -> io::Result<Vec<u8>> {
        let mut rewriter = Rewriter::new();
        [PREFACE, &frames.concat()]
            .concat()
            .chunks(step)
            .try_for_each(|chunk| rewriter.feed(chunk))?;
        Ok(rewriter.output[PREFACE_LEN..].to_vec())
    }

    #[test]
    fn a_split_padded_block_is_rewritten_however_the_bytes_arrive() {
        let block =
            Encoder::new().encode([(&b":authority"[..], &b"/a/b.sock"[..]), (b"te", b"trailers")]);
        let first = [&[2][..], &[0; 5], &block[..4], &[0, 0]].concat();
        let data = frame(0, END_STREAM, b"body");
        let sent = [
            frame(HEADERS, PADDED | PRIORITY, &first),
            frame(CONTINUATION, END_HEADERS, &block[4..]),
            data.clone(),
        ];
        let expected = [
            frame(HEADERS, END_HEADERS, b"\0\x0a:authority\x09localhost\0\x02te\x08trailers"),
            data,
        ]
        .concat();
        for step in [1, 2, 7, 1000] {
            assert_eq!(rewritten(&sent, step).unwrap(), expected);
        }
    }

    #[test]
    fn oversized_and_broken_blocks_end_the_connection() {
        let mut bomb = Encoder::new().encode([(&b"x"[..], &[b'y'; 3000][..])]);
        bomb.extend([0x80 | 62; 2000]);
        let cases = [
            vec![frame(HEADERS, END_HEADERS, &bomb)],
            vec![frame(HEADERS, 0, &[0; MAX_BLOCK]), frame(CONTINUATION, 0, &[0])],
            vec![frame(HEADERS, 0, &[]), frame(0, 0, b"data")],
            vec![frame(CONTINUATION, END_HEADERS, &[])],
            vec![frame(HEADERS, END_HEADERS | PADDED, &[9, 0])],
            vec![frame(HEADERS, END_HEADERS, &[0xff, 0xff])],
            vec![frame(HEADERS, END_HEADERS, &[0x3f, 0xff, 0xff, 0x7f, 0x82])],
        ];
        for (case, frames) in cases.iter().enumerate() {
            assert!(rewritten(frames, 4096).is_err(), "case {case}");
        }
    }
}
