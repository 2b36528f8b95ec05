//! The peer's requests, from when they are decoded to their one answer.

use std::collections::VecDeque;

use bytes::Bytes;

use super::id_map::IdMap;
use super::output::Outgoing;
use super::{InboundId, Request, RequestId, SessionEvent};
use crate::wire::{ChunkId, FrameLimits, Message};

/// What parking an arrival costs besides its content, so that empty ones are bounded too.
pub(super) const ARRIVAL_OVERHEAD: usize = size_of::<Arrival>();

/// An upload is not held whole, but its handler will buffer some of it.
const MAX_UPLOAD_WEIGHT: u64 = 1 << 20;

/// Error texts are cut to this, well within any sensible limit of the peer's.
const MAX_ERROR_LEN: usize = 16 * 1024;

pub(super) struct Inbound<P> {
    last_id: u64,
    has_been_asked: bool,
    /// Decoded, but not taken on for lack of room.
    parked: VecDeque<Arrival>,
    parked_weight: usize,
    /// Taken on and not answered, with the weight of each.
    pending: IdMap<InboundId, (ReplyTo, usize)>,
    /// The pending requests for chunks and streams that have yet to be handed out. They are called
    /// lookups, because the caller has to find their data.
    lookups: VecDeque<(InboundId, Request)>,
    /// How many more of those requests may be handed out before one is answered.
    lookups_allowed: usize,
    /// The one-way messages that the caller is working on, with the weight of each.
    one_ways: IdMap<InboundId, usize>,
    /// The order in which stream answers must leave, and those that were given early.
    stream_order: VecDeque<InboundId>,
    early_streams: IdMap<InboundId, Outgoing<P>>,
    /// Of `pending`, `one_ways` and `early_streams` together.
    pending_weight: usize,
    /// The unanswered upload whose data is being handed out.
    upload: Option<InboundId>,
    /// The latest urgent RPC that was parked and then taken on.
    urgent: Option<InboundId>,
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
    pub(super) fn new(max_concurrent_chunks: usize) -> Self {
        Self {
            last_id: 0,
            has_been_asked: false,
            parked: VecDeque::new(),
            parked_weight: 0,
            pending: IdMap::default(),
            lookups: VecDeque::new(),
            lookups_allowed: max_concurrent_chunks,
            one_ways: IdMap::default(),
            stream_order: VecDeque::new(),
            early_streams: IdMap::default(),
            pending_weight: 0,
            upload: None,
            urgent: None,
        }
    }

    /// Takes `arrival` on, or parks it if there is no room or others are waiting.
    #[inline]
    pub(super) fn offer<T>(&mut self, arrival: Arrival, has_room: bool) -> Option<SessionEvent<T>> {
        self.has_been_asked |= matches!(arrival, Arrival::Request(..));
        if self.parked.is_empty() && (has_room || arrival.continues_upload()) {
            return self.take_on(arrival);
        }
        self.parked_weight += arrival.parked_weight();
        match arrival.is_urgent() {
            true => self.parked.push_front(arrival),
            false => self.parked.push_back(arrival),
        }
        None
    }

    /// Whether an urgent RPC is parked, and may have the one place that is kept for such RPCs beyond
    /// the limits on pending requests.
    pub(super) fn has_urgent_due(&self) -> bool {
        self.parked.front().is_some_and(Arrival::is_urgent)
            && (self.urgent).is_none_or(|id| !self.pending.contains_key(&id))
    }

    pub(super) fn can_unpark(&self, has_room: bool) -> bool {
        (self.parked.front()).is_some_and(|arrival| has_room || arrival.continues_upload())
    }

    /// Takes the oldest parked arrival on.
    pub(super) fn unpark<T>(&mut self) -> Option<SessionEvent<T>> {
        let arrival = self.parked.pop_front()?;
        self.parked_weight -= arrival.parked_weight();
        if self.parked.is_empty() {
            self.parked.shrink_to_fit();
        }
        let takes_spare_place = arrival.is_urgent();
        let event = self.take_on(arrival);
        if takes_spare_place {
            self.urgent = Some(InboundId(self.last_id));
        }
        event
    }

    /// Whether a lookup waits for nothing but room in the output.
    pub(super) fn has_lookup_due(&self) -> bool {
        self.lookups_allowed > 0 && !self.lookups.is_empty()
    }

    /// Whether lookups wait for the caller to answer an earlier one.
    pub(super) fn has_lookups_held_up(&self) -> bool {
        self.lookups_allowed == 0 && !self.lookups.is_empty()
    }

    pub(super) fn start_lookup<T>(&mut self) -> Option<SessionEvent<T>> {
        let (id, request) = self.lookups.pop_front()?;
        self.lookups_allowed -= 1;
        Some(SessionEvent::Request { id, request })
    }

    pub(super) fn finish_one_way(&mut self, id: InboundId) {
        self.pending_weight -= self.one_ways.remove(&id).unwrap_or(0);
    }

    /// Claims the right to answer `id`.
    pub(super) fn take(&mut self, id: InboundId) -> Option<ReplyTo> {
        let (reply_to, weight) = self.pending.remove(&id)?;
        self.pending_weight -= weight;
        self.lookups_allowed += usize::from(reply_to.is_lookup());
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

    /// How many messages count against the limit on pending requests.
    pub(super) fn load(&self) -> usize {
        self.pending_len() + self.one_ways.len()
    }

    /// Whether the caller holds a message that has wholly arrived.
    pub(super) fn is_being_handled(&self) -> bool {
        self.load() > self.lookups.len() + usize::from(self.upload.is_some())
    }

    pub(super) fn has_been_asked(&self) -> bool {
        self.has_been_asked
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
        self.load() == 0 && self.parked.is_empty()
    }

    #[inline]
    fn take_on<T>(&mut self, arrival: Arrival) -> Option<SessionEvent<T>> {
        let weight = arrival.weight();
        match arrival {
            Arrival::Request(reply_to, request) => self.take_on_request(reply_to, request, weight),
            Arrival::OneWay(body) => {
                let id = self.next_id();
                self.pending_weight += weight;
                self.one_ways.insert(id, weight);
                Some(SessionEvent::OneWay { id, body })
            }
            Arrival::UploadData(data) => {
                (self.upload).map(|id| SessionEvent::UploadData { id, data })
            }
            Arrival::UploadEnd => (self.upload.take()).map(|id| SessionEvent::UploadEnd { id }),
        }
    }

    fn take_on_request<T>(
        &mut self,
        reply_to: ReplyTo,
        request: Request,
        mut weight: usize,
    ) -> Option<SessionEvent<T>> {
        let id = self.next_id();
        match request {
            Request::Stream(_) => self.stream_order.push_back(id),
            Request::Upload { len, .. } => {
                self.upload = Some(id);
                weight += len.min(MAX_UPLOAD_WEIGHT) as usize;
            }
            _ => {}
        }
        self.pending_weight += weight;
        let is_lookup = reply_to.is_lookup();
        self.pending.insert(id, (reply_to, weight));
        if is_lookup {
            self.lookups.push_back((id, request));
            return None;
        }
        Some(SessionEvent::Request { id, request })
    }

    fn next_id(&mut self) -> InboundId {
        self.last_id += 1;
        InboundId(self.last_id)
    }
}

impl Arrival {
    /// `None` for an answer.
    #[inline]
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

    fn is_urgent(&self) -> bool {
        matches!(self, Self::Request(ReplyTo::Rpc(id), Request::Rpc(_)) if RequestId(*id).is_urgent())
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
    pub(super) fn is_lookup(&self) -> bool {
        matches!(self, Self::Chunk(_) | Self::Stream(_))
    }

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
