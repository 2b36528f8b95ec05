//! The peer's requests, from when they are decoded to their one answer.

use std::collections::VecDeque;

use bytes::Bytes;

use super::id_table::IdTable;
use super::lookups::Lookups;
use super::{ConnectionConfig, InboundId, Request, RequestId, SessionEvent};
use crate::wire::{ChunkId, FrameLimits, Message};

/// What parking an arrival costs besides its content, so that empty ones are bounded too.
pub(super) const ARRIVAL_OVERHEAD: usize = size_of::<Arrival>();

/// An upload is not held whole, but its handler will buffer some of it.
const MAX_UPLOAD_WEIGHT: u64 = 1 << 20;

/// What [deferred](super::Session::defer) requests may weigh together: about 250,000 small ones, which
/// is more than a flintwire peer has outstanding.
const MAX_DEFERRED_WEIGHT: usize = 64 << 20;

/// What a deferred request costs both ends of its handler, besides its content.
const DEFERRED_OVERHEAD: usize = 256;

/// Error texts are cut to this, well within any sensible limit of the peer's.
const MAX_ERROR_LEN: usize = 16 * 1024;

pub(super) struct Inbound<P> {
    last_id: u64,
    has_been_asked: bool,
    /// Decoded, but not taken on for lack of room.
    parked: VecDeque<Arrival>,
    parked_weight: usize,
    /// Taken on and not answered, with the weight of each. Lookups are apart.
    pending: IdTable<InboundId, (ReplyTo, usize)>,
    pub(super) lookups: Lookups<P>,
    /// The one-way messages that the caller is working on, with the weight of each.
    one_ways: IdTable<InboundId, usize>,
    /// Of `pending` and `one_ways` together.
    pending_weight: usize,
    /// Unanswered requests that no longer count as pending.
    deferred: IdTable<InboundId, (ReplyTo, usize)>,
    deferred_weight: usize,
    /// The unanswered upload whose data is being handed out.
    upload: Option<InboundId>,
    /// The latest urgent RPC that was parked and then taken on.
    urgent: Option<InboundId>,
}

/// Something from the peer that is not an answer.
pub(super) enum Arrival {
    Request(ReplyTo, Request),
    Lookup(ReplyTo),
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
    Stream(Box<str>),
}

impl<P> Inbound<P> {
    pub(super) fn new(config: &ConnectionConfig) -> Self {
        Self {
            last_id: 0,
            has_been_asked: false,
            parked: VecDeque::new(),
            parked_weight: 0,
            pending: IdTable::default(),
            lookups: Lookups::new(config.max_concurrent_chunks, config.max_pending_bytes),
            one_ways: IdTable::default(),
            pending_weight: 0,
            deferred: IdTable::default(),
            deferred_weight: 0,
            upload: None,
            urgent: None,
        }
    }

    /// Takes `arrival` on, or parks it if there is no room or others are waiting.
    #[inline(always)]
    pub(super) fn offer<T>(&mut self, arrival: Arrival, has_room: bool) -> Option<SessionEvent<T>> {
        self.has_been_asked |= matches!(arrival, Arrival::Request(..) | Arrival::Lookup(_));
        if self.parked.is_empty() && (has_room || arrival.continues_upload()) {
            return self.take_on(arrival);
        }
        self.park(arrival);
        None
    }

    /// Takes on an RPC with a body of `len` bytes. There must be room, and no backlog.
    #[inline(always)]
    pub(super) fn take_on_rpc(&mut self, request_id: i64, len: usize) -> InboundId {
        self.has_been_asked = true;
        self.add_pending(ReplyTo::Rpc(request_id), len)
    }

    /// Whether anything that arrived earlier may be due to be handed out.
    #[inline(always)]
    pub(super) fn has_backlog(&self) -> bool {
        !self.parked.is_empty() || self.lookups.has_due()
    }

    fn park(&mut self, arrival: Arrival) {
        self.parked_weight += arrival.parked_weight();
        match arrival.is_urgent() {
            true => self.parked.push_front(arrival),
            false => self.parked.push_back(arrival),
        }
    }

    /// Whether an urgent RPC is parked, and may have the one place that is kept for such RPCs beyond
    /// the limits on pending requests.
    pub(super) fn has_urgent_due(&self) -> bool {
        self.parked.front().is_some_and(Arrival::is_urgent)
            && (self.urgent).is_none_or(|id| self.pending.get(id).is_none())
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

    pub(super) fn finish_one_way(&mut self, id: InboundId) {
        self.pending_weight -= self.one_ways.remove(id).unwrap_or(0);
    }

    /// Claims the right to answer `id`.
    #[inline]
    pub(super) fn take(&mut self, id: InboundId) -> Option<ReplyTo> {
        (self.take_pending(id))
            .or_else(|| self.lookups.claim(id))
            .or_else(|| self.take_deferred(id))
    }

    /// The same, if `id` is a pending RPC or upload. Gives its id on the wire.
    #[inline(always)]
    pub(super) fn take_rpc(&mut self, id: InboundId) -> Option<i64> {
        let &(ReplyTo::Rpc(request_id), _) = self.pending.get(id)? else {
            return None;
        };
        self.take_pending(id).map(|_| request_id)
    }

    #[inline(always)]
    fn take_pending(&mut self, id: InboundId) -> Option<ReplyTo> {
        let (reply_to, weight) = self.pending.remove(id)?;
        self.pending_weight -= weight;
        self.upload.take_if(|upload| *upload == id);
        Some(reply_to)
    }

    /// Moves a pending RPC out of the limits on pending requests, if there is room for it.
    pub(super) fn defer(&mut self, id: InboundId) {
        if self.deferred_weight < MAX_DEFERRED_WEIGHT
            && self.upload != Some(id)
            && let Some((reply_to, weight)) = self.pending.remove(id)
        {
            self.pending_weight -= weight;
            self.deferred_weight += weight + DEFERRED_OVERHEAD;
            self.deferred.insert(id, (reply_to, weight));
        }
    }

    fn take_deferred(&mut self, id: InboundId) -> Option<ReplyTo> {
        let (reply_to, weight) = self.deferred.remove(id)?;
        self.deferred_weight -= weight + DEFERRED_OVERHEAD;
        Some(reply_to)
    }

    pub(super) fn pending_len(&self) -> usize {
        self.pending.len() + self.lookups.len() + self.deferred.len()
    }

    /// How many messages count against the limit on pending requests.
    pub(super) fn load(&self) -> usize {
        self.pending.len() + self.lookups.len() + self.one_ways.len()
    }

    /// Whether the caller holds a message that has wholly arrived.
    pub(super) fn is_being_handled(&self) -> bool {
        let held = self.pending.len() + self.one_ways.len() + self.deferred.len();
        held > usize::from(self.upload.is_some()) || self.lookups.has_started()
    }

    pub(super) fn has_been_asked(&self) -> bool {
        self.has_been_asked
    }

    pub(super) fn pending_weight(&self) -> usize {
        self.pending_weight + self.lookups.weight()
    }

    pub(super) fn parked_weight(&self) -> usize {
        self.parked_weight
    }

    pub(super) fn parked_weight_before_latest(&self) -> usize {
        self.parked_weight - self.parked.back().map_or(0, Arrival::parked_weight)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.load() == 0 && self.parked.is_empty() && self.deferred.is_empty()
    }

    #[inline(always)]
    fn take_on<T>(&mut self, arrival: Arrival) -> Option<SessionEvent<T>> {
        let weight = arrival.weight();
        match arrival {
            Arrival::Request(reply_to, request) => self.take_on_request(reply_to, request, weight),
            Arrival::Lookup(reply_to) => {
                let id = self.next_id();
                self.lookups.push(id, reply_to);
                None
            }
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

    #[inline(always)]
    fn take_on_request<T>(
        &mut self,
        reply_to: ReplyTo,
        request: Request,
        weight: usize,
    ) -> Option<SessionEvent<T>> {
        let id = match request {
            Request::Upload { len, .. } => {
                let id = self.add_pending(reply_to, weight + len.min(MAX_UPLOAD_WEIGHT) as usize);
                *self.upload.insert(id)
            }
            _ => self.add_pending(reply_to, weight),
        };
        Some(SessionEvent::Request { id, request })
    }

    #[inline(always)]
    fn add_pending(&mut self, reply_to: ReplyTo, weight: usize) -> InboundId {
        let id = self.next_id();
        self.pending_weight += weight;
        self.pending.insert(id, (reply_to, weight));
        id
    }

    fn next_id(&mut self) -> InboundId {
        self.last_id += 1;
        InboundId(self.last_id)
    }
}

impl Arrival {
    /// `None` for an answer.
    #[inline(always)]
    pub(super) fn of(message: Message) -> Option<Self> {
        let (reply_to, request) = match message {
            Message::OneWayMessage { body } => return Some(Self::OneWay(body)),
            Message::RpcRequest { request_id, body } => {
                (ReplyTo::Rpc(request_id), Request::Rpc(body))
            }
            Message::ChunkFetchRequest { chunk } => {
                return Some(Self::Lookup(ReplyTo::Chunk(chunk)));
            }
            Message::StreamRequest { stream_name } => {
                return Some(Self::Lookup(ReplyTo::Stream(stream_name.into())));
            }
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
            Self::Lookup(reply_to) => reply_to.weight(),
            Self::Request(_, Request::MergedBlockMeta(block)) => block.app_id.len(),
            Self::Request(_, Request::Chunk(_) | Request::Stream(_)) | Self::UploadEnd => 0,
        }
    }
}

impl ReplyTo {
    pub(super) fn is_lookup(&self) -> bool {
        matches!(self, Self::Chunk(_) | Self::Stream(_))
    }

    pub(super) fn weight(&self) -> usize {
        match self {
            // The caller gets a copy of the name.
            Self::Stream(name) => 2 * name.len(),
            _ => 0,
        }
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
                stream_name: name.to_string(),
                error,
            },
        }
    }
}
