//! The client's side of one HTTP/2 connection: frames, streams and flow control. No I/O.
//!
//! The `h2` crate would cost the load generator as much for each call as it costs the broker, on
//! the same cores. With it, the highest rate on two cores is about a fifth lower.

use std::collections::VecDeque;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringmq::wire::Cursor;
use rustc_hash::FxHashMap;

use super::fields::TABLE_BYTES;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEAD_BYTES: usize = 9;
/// The default, which every peer takes.
const LARGEST_FRAME: usize = 16_384;
const DEFAULT_WINDOW: u32 = 65_535;
/// Of the connection and of each stream. It holds the largest reply, 32 bodies of 4 MiB.
const OUR_WINDOW: u32 = 256 << 20;
const LAST_STREAM: u32 = i32::MAX as u32;
const CANCEL: u32 = 8;

mod kind {
    pub const DATA: u8 = 0;
    pub const HEADERS: u8 = 1;
    pub const RESET: u8 = 3;
    pub const SETTINGS: u8 = 4;
    pub const PING: u8 = 6;
    pub const GO_AWAY: u8 = 7;
    pub const WINDOW_UPDATE: u8 = 8;
    pub const CONTINUATION: u8 = 9;
}

mod flag {
    pub const END_STREAM: u8 = 0x1;
    pub const ACK: u8 = 0x1;
    pub const END_HEADERS: u8 = 0x4;
    pub const PADDED: u8 = 0x8;
    pub const PRIORITY: u8 = 0x20;
}

mod setting {
    pub const TABLE_SIZE: u16 = 1;
    pub const ENABLE_PUSH: u16 = 2;
    pub const MAX_STREAMS: u16 = 3;
    pub const INITIAL_WINDOW: u16 = 4;
}

/// What happens on the stream that was opened with a `T`.
pub enum Event<'a, T> {
    Field(&'a mut T, &'a [u8], &'a [u8]),
    Data(&'a mut T, &'a [u8]),
    End(T),
    Reset(T, u32),
}

struct Stream<T> {
    content: T,
    /// What has been sent, less what the server has granted beyond the initial window.
    window_used: i64,
    is_sending: bool,
}

/// Data that waits for a window.
struct Unsent {
    stream: u32,
    bytes: VecDeque<u8>,
    ends_stream: bool,
}

pub struct Http2Connection<T> {
    streams: FxHashMap<u32, Stream<T>>,
    next_stream: u32,
    /// Unknown until the server's settings have come.
    max_streams: Option<usize>,
    initial_window: i64,
    window: i64,
    unsent: VecDeque<Unsent>,
    received_since_update: u32,
    decoder: loona_hpack::Decoder<'static>,
    field_block: Vec<u8>,
    block_ends_stream: bool,
    is_going_away: bool,
}

impl<T> Http2Connection<T> {
    pub fn start(out: &mut Vec<u8>) -> Self {
        out.extend_from_slice(PREFACE);
        put_head(out, 12, kind::SETTINGS, 0, 0);
        for (name, value) in [(setting::ENABLE_PUSH, 0), (setting::INITIAL_WINDOW, OUR_WINDOW)] {
            out.extend(name.to_be_bytes().into_iter().chain(value.to_be_bytes()));
        }
        put_number(out, kind::WINDOW_UPDATE, 0, OUR_WINDOW - DEFAULT_WINDOW);
        Self {
            streams: FxHashMap::default(),
            next_stream: 1,
            max_streams: None,
            initial_window: DEFAULT_WINDOW.into(),
            window: DEFAULT_WINDOW.into(),
            unsent: VecDeque::new(),
            received_since_update: 0,
            decoder: loona_hpack::Decoder::new(),
            field_block: Vec::new(),
            block_ends_stream: false,
            is_going_away: false,
        }
    }

    pub fn max_streams(&self) -> Option<usize> {
        self.max_streams
    }

    pub fn open_streams(&self) -> usize {
        self.streams.len()
    }

    /// Whether no stream will ever be opened again.
    pub fn is_spent(&self) -> bool {
        self.is_going_away || self.next_stream > LAST_STREAM
    }

    pub fn can_open(&self) -> bool {
        let is_below_limit = self.max_streams.is_some_and(|most| self.streams.len() < most);
        is_below_limit && self.unsent.is_empty() && !self.is_spent()
    }

    /// `fields` is an HPACK block that fits one frame.
    pub fn open(
        &mut self,
        out: &mut Vec<u8>,
        content: T,
        fields: &[u8],
        data: &[u8],
        ends_stream: bool,
    ) {
        let id = self.next_stream;
        self.next_stream += 2;
        put_head(out, fields.len(), kind::HEADERS, flag::END_HEADERS, id);
        out.extend_from_slice(fields);
        self.streams.insert(id, Stream { content, window_used: 0, is_sending: true });
        let sent = self.put_data(out, id, data, ends_stream);
        if sent < data.len() {
            self.unsent.push_back(Unsent {
                stream: id,
                bytes: data[sent..].to_vec().into(),
                ends_stream,
            });
        }
    }

    /// Returns how much of `data` the windows let through. A closed stream takes it all.
    fn put_data(&mut self, out: &mut Vec<u8>, id: u32, data: &[u8], ends_stream: bool) -> usize {
        let Some(stream) = self.streams.get_mut(&id) else { return data.len() };
        let room = self.window.min(self.initial_window - stream.window_used);
        let length = data.len().min(room.max(0) as usize);
        let mut left = data.len();
        for chunk in data[..length].chunks(LARGEST_FRAME) {
            left -= chunk.len();
            stream.is_sending = left > 0 || !ends_stream;
            let flags = if stream.is_sending { 0 } else { flag::END_STREAM };
            put_head(out, chunk.len(), kind::DATA, flags, id);
            out.extend_from_slice(chunk);
        }
        self.window -= length as i64;
        stream.window_used += length as i64;
        length
    }

    fn put_unsent(&mut self, out: &mut Vec<u8>) {
        while let Some(mut unsent) = self.unsent.pop_front() {
            let data = unsent.bytes.make_contiguous();
            let sent = self.put_data(out, unsent.stream, data, unsent.ends_stream);
            unsent.bytes.drain(..sent);
            if !unsent.bytes.is_empty() {
                return self.unsent.push_front(unsent);
            }
        }
    }

    /// Resets the streams that `is_given_up` picks, and returns what they were opened with.
    pub fn cancel(&mut self, out: &mut Vec<u8>, is_given_up: impl Fn(&T) -> bool) -> Vec<T> {
        let mut cancelled = Vec::new();
        for (id, stream) in self.streams.extract_if(|_, stream| is_given_up(&stream.content)) {
            put_number(out, kind::RESET, id, CANCEL);
            cancelled.push(stream.content);
        }
        self.put_unsent(out);
        cancelled
    }

    /// Handles the whole frames at the start of `input`, and returns how many bytes they took.
    pub fn read(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        mut on_event: impl FnMut(Event<'_, T>),
    ) -> Result<usize> {
        let mut rest = input;
        while let Some((&[a, b, c, kind, flags, id @ ..], after)) =
            rest.split_first_chunk::<HEAD_BYTES>()
        {
            let length = u32::from_be_bytes([0, a, b, c]) as usize;
            let is_expected = self.max_streams.is_some() || kind == kind::SETTINGS;
            ensure!(is_expected && length <= LARGEST_FRAME, "it does not speak cleartext HTTP/2");
            let Some((payload, after)) = after.split_at_checked(length) else { break };
            let id = u32::from_be_bytes(id) & LAST_STREAM;
            match id {
                0 => self.on_connection_frame(kind, flags, Cursor(payload), out)?,
                _ => self.on_stream_frame(kind, flags, id, payload, out, &mut on_event)?,
            }
            rest = after;
        }
        if self.received_since_update > OUR_WINDOW / 4 {
            let received = std::mem::take(&mut self.received_since_update);
            put_number(out, kind::WINDOW_UPDATE, 0, received);
        }
        self.put_unsent(out);
        Ok(input.len() - rest.len())
    }

    fn on_connection_frame(
        &mut self,
        kind: u8,
        flags: u8,
        mut payload: Cursor<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match kind {
            kind::SETTINGS if flags & flag::ACK == 0 => {
                self.max_streams.get_or_insert(usize::MAX);
                while let (Some(name), Some(value)) = (payload.u16(), payload.u32()) {
                    match name {
                        setting::MAX_STREAMS => self.max_streams = Some(value as usize),
                        setting::INITIAL_WINDOW => self.initial_window = value.into(),
                        setting::TABLE_SIZE if value < TABLE_BYTES => {
                            bail!("its HPACK table is smaller than the default")
                        }
                        _ => {}
                    }
                }
                put_head(out, 0, kind::SETTINGS, flag::ACK, 0);
            }
            kind::PING if flags & flag::ACK == 0 => {
                put_head(out, payload.0.len(), kind::PING, flag::ACK, 0);
                out.extend_from_slice(payload.0);
            }
            kind::WINDOW_UPDATE => self.window += i64::from(number(&mut payload)?),
            kind::GO_AWAY => {
                let (_last_stream, code) = (number(&mut payload)?, number(&mut payload)?);
                let reason = payload.0.escape_ascii();
                ensure!(code == 0, "the broker ended it with HTTP/2 error {code} {reason}");
                self.is_going_away = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn on_stream_frame(
        &mut self,
        kind: u8,
        flags: u8,
        id: u32,
        payload: &[u8],
        out: &mut Vec<u8>,
        on_event: &mut impl FnMut(Event<'_, T>),
    ) -> Result<()> {
        let mut stream = self.streams.get_mut(&id);
        let mut has_ended = false;
        match kind {
            kind::DATA => {
                self.received_since_update += payload.len() as u32;
                let data = content(kind, flags, payload).context("a frame is too short")?;
                stream.into_iter().for_each(|it| on_event(Event::Data(&mut it.content, data)));
                has_ended = flags & flag::END_STREAM != 0;
            }
            kind::HEADERS | kind::CONTINUATION => {
                if kind == kind::HEADERS {
                    self.field_block.clear();
                    self.block_ends_stream = flags & flag::END_STREAM != 0;
                }
                let part = content(kind, flags, payload).context("a frame is too short")?;
                self.field_block.extend_from_slice(part);
                if flags & flag::END_HEADERS != 0 {
                    // A cancelled stream's fields are decoded too, since they change the table.
                    let decoded = self.decoder.decode_with_cb(&self.field_block, |name, value| {
                        if let Some(stream) = &mut stream {
                            on_event(Event::Field(&mut stream.content, &name, &value));
                        }
                    });
                    decoded.map_err(|error| anyhow!("malformed HPACK: {error:?}"))?;
                    has_ended = self.block_ends_stream;
                }
            }
            kind::WINDOW_UPDATE => {
                let granted = i64::from(number(&mut Cursor(payload))?);
                stream.into_iter().for_each(|stream| stream.window_used -= granted);
            }
            kind::RESET => {
                let code = number(&mut Cursor(payload))?;
                if let Some(stream) = self.streams.remove(&id) {
                    on_event(Event::Reset(stream.content, code));
                }
            }
            _ => {}
        }
        if has_ended && let Some(stream) = self.streams.remove(&id) {
            if stream.is_sending {
                put_number(out, kind::RESET, id, CANCEL);
            }
            on_event(Event::End(stream.content));
        }
        Ok(())
    }
}

/// A payload without its padding and priority.
fn content(kind: u8, flags: u8, payload: &[u8]) -> Option<&[u8]> {
    let mut payload = Cursor(payload);
    let padding = if flags & flag::PADDED == 0 { 0 } else { payload.u8()? };
    if kind == kind::HEADERS && flags & flag::PRIORITY != 0 {
        payload.bytes(5)?;
    }
    payload.bytes(payload.0.len().checked_sub(padding.into())?)
}

fn number(payload: &mut Cursor<'_>) -> Result<u32> {
    payload.u32().context("a frame is too short")
}

fn put_head(out: &mut Vec<u8>, length: usize, kind: u8, flags: u8, stream: u32) {
    let ([_, a, b, c], [d, e, f, g]) = ((length as u32).to_be_bytes(), stream.to_be_bytes());
    out.extend_from_slice(&[a, b, c, kind, flags, d, e, f, g]);
}

fn put_number(out: &mut Vec<u8>, kind: u8, stream: u32, number: u32) {
    put_head(out, 4, kind, 0, stream);
    out.extend_from_slice(&number.to_be_bytes());
}
