//! The peer's requests, from when they are decoded to their one answer.

use std::collections::VecDeque;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::output::Outgoing;
use super::{Event, InboundId, Request};
use crate::wire::{ChunkId, FrameLimits, Message};

/// What parking an arrival costs besides its content, so that empty ones are bounded too.
const ARRIVAL_OVERHEAD: usize = size_of::<Arrival>();

/// An upload is not held whole, but its handler will buffer some of it.
const MAX_UPLOAD_WEIGHT: u64 = 1 << 20;

/// Error texts are cut to this, well within any sensible limit of the peer's.
const MAX_ERROR_LEN: usize = 16 * 1024;

pub(super) struct Inbound<P> {
    last_id: u64,
    /// Decoded, but not handed out for lack of room.
    parked: VecDeque<Arrival>,
    parked_weight: usize,
    /// Handed out and not answered.
    pending: FxHashMap<InboundId, (ReplyTo, usize)>,
    /// The order in which stream answers must leave, and those that came ahead of their turn.
    stream_order: VecDeque<InboundId>,
    early_streams: FxHashMap<InboundId, Outgoing<P>>,
    /// Of `pending` and `early_streams` together.
    pending_weight: usize,
    /// The unanswered upload whose data is being handed out.
    upload: Option<InboundId>,
}

/// Something from the peer that is not an answer.
pub(super) enum Arrival {
    Request(ReplyTo, Request),
    OneWay(Bytes),
    UploadData(Bytes),
    UploadEnd,
}

/// How the wire ties an answer to its request.
#[derive(Debug)]
pub(super) enum ReplyTo {
    /// An RPC or an upload.
    Rpc(i64),
    MergedBlockMeta(i64),
    Chunk(ChunkId),
    Stream(String),
}

impl<P> Inbound<P> {
    pub(super) fn new() -> Self {
        Self {
            last_id: 0,
            parked: VecDeque::new(),
            parked_weight: 0,
            pending: FxHashMap::default(),
            stream_order: VecDeque::new(),
            early_streams: FxHashMap::default(),
            pending_weight: 0,
            upload: None,
        }
    }

    /// Hands `arrival` out, or parks it if there is no room or others are waiting.
    pub(super) fn offer(&mut self, arrival: Arrival, has_room: bool) -> Option<Event> {
        if self.parked.is_empty() && (has_room || arrival.continues_upload()) {
            return self.hand_out(arrival);
        }
        self.parked_weight += arrival.parked_weight();
        self.parked.push_back(arrival);
        None
    }

    /// Hands out the next parked arrival, if it can go.
    pub(super) fn unpark(&mut self, has_room: bool) -> Option<Event> {
        while has_room || self.parked.front()?.continues_upload() {
            let arrival = self.parked.pop_front()?;
            self.parked_weight -= arrival.parked_weight();
            if self.parked.is_empty() {
                self.parked.shrink_to_fit();
            }
            if let Some(event) = self.hand_out(arrival) {
                return Some(event);
            }
        }
        None
    }

    /// Claims the right to answer `id`.
    pub(super) fn take(&mut self, id: InboundId) -> Option<ReplyTo> {
        let (reply_to, weight) = self.pending.remove(&id)?;
        self.pending_weight -= weight;
        self.upload.take_if(|upload| *upload == id);
        Some(reply_to)
    }

    /// Holds the answer to stream request `id` until [`Self::next_stream_answer`] yields it.
    pub(super) fn hold_stream_answer(&mut self, id: InboundId, answer: Outgoing<P>) {
        self.pending_weight += answer.weight();
        self.early_streams.insert(id, answer);
    }

    pub(super) fn next_stream_answer(&mut self) -> Option<Outgoing<P>> {
        let answer = self.early_streams.remove(self.stream_order.front()?)?;
        self.stream_order.pop_front();
        self.pending_weight -= answer.weight();
        Some(answer)
    }

    pub(super) fn pending_len(&self) -> usize {
        self.pending.len() + self.early_streams.len()
    }

    pub(super) fn pending_weight(&self) -> usize {
        self.pending_weight
    }

    pub(super) fn parked_weight(&self) -> usize {
        self.parked_weight
    }

    pub(super) fn parked_weight_before_latest(&self) -> usize {
        self.parked_weight - self.parked.back().map_or(0, Arrival::parked_weight)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty() && self.parked.is_empty()
    }

    fn hand_out(&mut self, arrival: Arrival) -> Option<Event> {
        let mut weight = arrival.weight();
        let (reply_to, request) = match arrival {
            Arrival::Request(reply_to, request) => (reply_to, request),
            Arrival::OneWay(body) => return Some(Event::OneWay(body)),
            Arrival::UploadData(data) => {
                return Some(Event::UploadData {
                    id: self.upload?,
                    data,
                });
            }
            Arrival::UploadEnd => {
                return Some(Event::UploadEnd {
                    id: self.upload.take()?,
                });
            }
        };
        self.last_id += 1;
        let id = InboundId(self.last_id);
        match request {
            Request::Stream(_) => self.stream_order.push_back(id),
            Request::Upload { len, .. } => {
                self.upload = Some(id);
                weight += len.min(MAX_UPLOAD_WEIGHT) as usize;
            }
            _ => {}
        }
        self.pending_weight += weight;
        self.pending.insert(id, (reply_to, weight));
        Some(Event::Request { id, request })
    }
}

impl Arrival {
    /// `None` for an answer.
    pub(super) fn of(message: Message) -> Option<Self> {
        let (reply_to, request) = match message {
            Message::OneWayMessage { body } => return Some(Self::OneWay(body)),
            Message::RpcRequest { request_id, body } => {
                (ReplyTo::Rpc(request_id), Request::Rpc(body))
            }
            Message::ChunkFetchRequest { chunk } => (ReplyTo::Chunk(chunk), Request::Chunk(chunk)),
            Message::StreamRequest { stream_name } => (
                ReplyTo::Stream(stream_name.clone()),
                Request::Stream(stream_name),
            ),
            Message::UploadStream {
                request_id,
                meta,
                byte_count,
            } => (
                ReplyTo::Rpc(request_id),
                Request::Upload {
                    meta,
                    len: byte_count,
                },
            ),
            Message::MergedBlockMetaRequest { request_id, block } => (
                ReplyTo::MergedBlockMeta(request_id),
                Request::MergedBlockMeta(block),
            ),
            _ => return None,
        };
        Some(Self::Request(reply_to, request))
    }

    /// The rest of an upload needs no room of its own: its handler cannot finish without it.
    fn continues_upload(&self) -> bool {
        matches!(self, Self::UploadData(_) | Self::UploadEnd)
    }

    fn parked_weight(&self) -> usize {
        self.weight() + ARRIVAL_OVERHEAD
    }

    fn weight(&self) -> usize {
        match self {
            Self::Request(_, Request::Rpc(bytes) | Request::Upload { meta: bytes, .. })
            | Self::OneWay(bytes)
            | Self::UploadData(bytes) => bytes.len(),
            // The name is kept for the answer as well.
            Self::Request(_, Request::Stream(name)) => 2 * name.len(),
            Self::Request(_, Request::MergedBlockMeta(block)) => block.app_id.len(),
            Self::Request(_, Request::Chunk(_)) | Self::UploadEnd => 0,
        }
    }
}

impl ReplyTo {
    /// Cuts `error` so that a peer with the same `limits` takes the frame.
    pub(super) fn failure(&self, error: &str, limits: &FrameLimits) -> Message {
        let bare = self.failure_with(String::new());
        let room = limits
            .of(bare.message_type())
            .saturating_sub(bare.head_len());
        let end = (0..=room.min(MAX_ERROR_LEN).min(error.len()))
            .rfind(|&end| error.is_char_boundary(end));
        self.failure_with(error[..end.unwrap_or(0)].to_owned())
    }

    fn failure_with(&self, error: String) -> Message {
        match *self {
            Self::Rpc(request_id) | Self::MergedBlockMeta(request_id) => {
                Message::RpcFailure { request_id, error }
            }
            Self::Chunk(chunk) => Message::ChunkFetchFailure { chunk, error },
            Self::Stream(ref name) => Message::StreamFailure {
                stream_name: name.clone(),
                error,
            },
        }
    }
}
