//! Turns one direction's bytes into frames, and finds its place again after a gap or a fault.

use std::io;
use std::mem;
use std::time::Duration;

use bytes::{Buf, Bytes};
use flintwire_protocol::wire::{
    ChunkId, Decoded, Decoder, Fault, ForeignProtocol, FrameLimits, Message,
};

use super::event::{Data, Finding, Frame, Note};
use super::search::{self, Found};

/// What a listing wants from every connection.
#[derive(Clone, Copy)]
pub(super) struct Options {
    pub(super) limits: FrameLimits,
    pub(super) keeps_data: bool,
}

pub(super) struct Framer {
    options: Options,
    state: State,
    /// Whether a frame has been found, or the lack of any has been reported.
    has_reported: bool,
    pub(super) findings: Vec<Finding>,
}

enum State {
    Searching(Search),
    /// At a frame, of which the decoder has taken `held` bytes.
    Frame {
        decoder: Decoder,
        held: u64,
    },
    /// In the data of a frame, whose known length lets a gap be crossed without a search.
    Data {
        frame: Frame,
        data: Data,
        remaining: u64,
    },
}

#[derive(Default)]
struct Search {
    /// The last few bytes, which may be the start of a header.
    tail: Bytes,
    skipped: u64,
    began: Option<Duration>,
}

impl Framer {
    /// Starts by searching, since a capture may begin anywhere.
    pub(super) fn new(options: Options) -> Self {
        Self {
            options,
            state: State::Searching(Search::default()),
            has_reported: false,
            findings: Vec::new(),
        }
    }

    /// After a SYN, the first byte starts a frame.
    pub(super) fn expect_frame(&mut self) {
        let decoder = Decoder::new(self.options.limits).chunks_in_pieces();
        self.state = State::Frame { decoder, held: 0 };
    }

    /// Takes bytes off `input`, up to the end of one frame at most: a cipher may start there.
    pub(super) fn step(
        &mut self,
        input: &mut Bytes,
        time: Duration,
        was_requested: impl Fn(ChunkId) -> bool,
    ) -> io::Result<()> {
        match &mut self.state {
            State::Searching(_) if !self.has_reported && search::is_tls(input) => {
                self.note(Note::Encrypted("TLS"));
            }
            State::Searching(search) => {
                let began = *search.began.get_or_insert(time);
                if search.advance(input, was_requested) {
                    let skipped = search.skipped;
                    self.report_skipped(skipped);
                    self.expect_frame();
                } else if !self.has_reported && time.saturating_sub(began) > SEARCH_PATIENCE {
                    let skipped = search.skipped;
                    self.report_no_frames(skipped);
                }
            }
            State::Frame { decoder, held } => {
                let available = input.len();
                let decoded = decoder.decode(input);
                *held += (available - input.len()) as u64;
                match decoded {
                    Ok(Some(item)) => self.start(item),
                    Ok(None) => {}
                    Err(error) => {
                        if *held == 0 {
                            // Skip a byte, or the search would find the same bad header again.
                            input.advance(1);
                        }
                        self.fail(error.fault);
                    }
                }
            }
            State::Data {
                data, remaining, ..
            } => {
                let piece = input.split_to((input.len() as u64).min(*remaining) as usize);
                if data.captured + *remaining == data.len {
                    data.push(&piece)?;
                }
                *remaining -= piece.len() as u64;
            }
        }
        self.end_complete_data();
        Ok(())
    }

    pub(super) fn gap(&mut self, len: u64) {
        self.note(Note::Gap(len));
        match &mut self.state {
            State::Data { remaining, .. } if len <= *remaining => {
                *remaining -= len;
                self.end_complete_data();
            }
            State::Searching(search) => search.skipped += mem::take(&mut search.tail).len() as u64,
            _ => drop(self.abandon()),
        }
    }

    /// Reports whatever is unfinished, since no more bytes are expected.
    pub(super) fn finish(&mut self) {
        match self.abandon() {
            State::Frame { decoder, .. } => match decoder.finish() {
                Ok(()) => self.expect_frame(),
                Err(error) => self.fail(error.fault),
            },
            State::Searching(Search { tail, skipped, .. }) => match skipped + tail.len() as u64 {
                len @ 1.. if !self.has_reported => self.report_no_frames(len),
                len => self.report_skipped(len),
            },
            State::Data { .. } => {}
        }
    }

    pub(super) fn is_mid_message(&self) -> bool {
        matches!(
            self.state,
            State::Data { .. } | State::Frame { held: 1.., .. }
        )
    }

    pub(super) fn memory(&self) -> u64 {
        match &self.state {
            State::Searching(_) => 0,
            State::Frame { held, .. } => *held,
            State::Data { frame, data, .. } => frame.memory() + data.memory(),
        }
    }

    fn start(&mut self, item: Decoded) {
        self.has_reported = true;
        let (frame, len) = match item {
            Decoded::ChunkStart { chunk, len } => (Frame::Chunk(chunk), len),
            Decoded::Message(
                message @ (Message::StreamResponse { byte_count, .. }
                | Message::UploadStream { byte_count, .. }),
            ) => (Frame::Message(message), byte_count),
            Decoded::Message(message) => {
                (self.findings).push(Finding::Frame(Frame::Message(message), None));
                return self.expect_frame();
            }
            // The decoder is replaced before it reaches any data.
            _ => return,
        };
        self.state = State::Data {
            frame,
            data: Data::new(len, self.options.keeps_data),
            remaining: len,
        };
    }

    fn end_complete_data(&mut self) {
        if let State::Data { remaining: 0, .. } = self.state {
            self.abandon();
            self.expect_frame();
        }
    }

    /// Goes back to searching. A frame whose data had begun is listed; any other state is returned.
    fn abandon(&mut self) -> State {
        match mem::replace(&mut self.state, State::Searching(Search::default())) {
            State::Data { frame, data, .. } => {
                self.findings.push(Finding::Frame(frame, Some(data)));
                State::Searching(Search::default())
            }
            other => other,
        }
    }

    fn fail(&mut self, fault: Fault) {
        self.abandon();
        self.note(match fault {
            Fault::Foreign(ForeignProtocol::Tls) if !self.has_reported => Note::Encrypted("TLS"),
            Fault::Foreign(protocol) if !self.has_reported => Note::Foreign(protocol),
            fault => Note::Fault(fault),
        });
    }

    fn report_skipped(&mut self, len: u64) {
        if len > 0 {
            self.note(Note::Skipped(len));
        }
    }

    fn report_no_frames(&mut self, len: u64) {
        self.has_reported = true;
        self.note(Note::NoFrames(len));
    }

    fn note(&mut self, note: Note) {
        self.findings.push(Finding::Note(note));
    }
}

impl Search {
    /// Leaves `input` at the start of a frame and returns true, or takes all of it.
    fn advance(&mut self, input: &mut Bytes, was_requested: impl Fn(ChunkId) -> bool) -> bool {
        let segment_start = self.tail.len();
        if segment_start > 0 {
            *input = [mem::take(&mut self.tail), mem::take(input)]
                .concat()
                .into();
        }
        let found = search::first_frame(input, segment_start, was_requested);
        let (Found::Frame(at) | Found::NothingBefore(at)) = found;
        self.skipped += at as u64;
        input.advance(at);
        if let Found::NothingBefore(_) = found {
            self.tail = Bytes::copy_from_slice(&mem::take(input));
        }
        !input.is_empty()
    }
}

/// A live capture of a connection that AES hides would otherwise say nothing until it closes.
const SEARCH_PATIENCE: Duration = Duration::from_secs(5);
