//! One session, and a peer that the test plays frame by frame.

use std::time::{Duration, Instant};

use bytes::Bytes;
use flintwire_protocol::connection::*;
use flintwire_protocol::wire::{ChunkId, Decoded, Decoder, MergedBlockId, Message};
pub(crate) use flintwire_sim::{Calls, Event, one_ways};
use flintwire_sim::{Token, Transcript, encode};

pub(crate) const CHUNK: ChunkId = ChunkId::new(7, 0);

pub(crate) struct Scripted {
    pub(crate) session: Session<(), Token>,
    pub(crate) now: Instant,
}

impl Default for Scripted {
    fn default() -> Self {
        Self::new(config())
    }
}

impl Scripted {
    /// Hands over input without polling for what comes of it.
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.session.handle_input(bytes, self.now);
    }

    pub(crate) fn receive(&mut self, bytes: &[u8]) -> Vec<Event> {
        self.push(bytes);
        self.events()
    }

    pub(crate) fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.session.poll_event()).collect()
    }

    /// Writes all that is due, up to a payload.
    pub(crate) fn written(&mut self) -> Vec<u8> {
        let mut wire = Vec::new();
        while let Some(Transmit::Bytes { segments, .. }) = self.session.poll_transmit(self.now) {
            let bytes = segments.concat();
            self.session.handle_written(bytes.len(), self.now);
            wire.extend(bytes);
        }
        wire
    }

    pub(crate) fn sent(&mut self) -> Vec<Message> {
        let transcript = Transcript::of(Decoder::default(), [self.written().into()]);
        let messages = transcript
            .items
            .into_iter()
            .filter_map(|(_, item)| match item {
                Decoded::Message(message) => Some(message),
                _ => None,
            });
        messages.collect()
    }

    /// Lets time pass as a driver would: the timers fire only if they asked to.
    pub(crate) fn wait(&mut self, seconds: u64) -> Vec<Event> {
        self.session.poll_transmit(self.now);
        self.now += Duration::from_secs(seconds);
        if self
            .session
            .poll_timeout()
            .is_some_and(|due| due <= self.now)
        {
            self.session.handle_timeout(self.now);
        }
        self.events()
    }

    pub(crate) fn new(config: ConnectionConfig) -> Self {
        let now = Instant::now();
        let mut session = Session::new(config, now);
        assert_eq!(session.poll_event(), Some(Event::Established));
        Self { session, now }
    }

    /// Receives exactly `N` requests.
    #[track_caller]
    pub(crate) fn requests<const N: usize>(&mut self, bytes: &[u8]) -> [InboundId; N] {
        let ids = self.receive(bytes).into_iter().map(|event| match event {
            Event::Request { id, .. } => id,
            other => panic!("{other:?} is not a request"),
        });
        ids.collect::<Vec<_>>().try_into().unwrap()
    }

    /// Checks that the connection still works, and holds nothing.
    #[track_caller]
    pub(crate) fn assert_healthy(&mut self) {
        self.written();
        let id = self.session.send_rpc("ping").unwrap();
        let [Message::RpcRequest { request_id, .. }] = self.sent()[..] else {
            panic!("the request was not sent");
        };
        assert_eq!(
            self.receive(&rpc_response(request_id, "pong")),
            [answered(id, "pong")]
        );
        assert!(self.session.is_quiet());
    }

    /// Receives input from which exactly `N` requests or one-way messages are handed out.
    #[track_caller]
    pub(crate) fn handed_out<const N: usize>(&mut self, bytes: &[u8]) -> [InboundId; N] {
        let ids = self.receive(bytes).into_iter().map(|event| match event {
            SessionEvent::Request { id, .. } | SessionEvent::OneWay { id, .. } => id,
            other => panic!("{other:?} is not the peer's"),
        });
        ids.collect::<Vec<_>>().try_into().unwrap()
    }

    pub(crate) fn call(&mut self, body: impl Into<Bytes>) -> RequestId {
        self.session.send_rpc(body).unwrap()
    }

    /// A session that takes no requests until the one-way message with this id is finished.
    pub(crate) fn busy(config: ConnectionConfig) -> (Self, InboundId) {
        let mut end = Self::new(config.max_pending_bytes(100));
        let [id] = end.handed_out(&one_way(vec![0; 100]));
        (end, id)
    }
}

pub(crate) fn config() -> ConnectionConfig {
    ConnectionConfig::default()
}

pub(crate) fn payload(content: &[u8]) -> Body<Token> {
    let (token, len) = (content.into(), content.len() as u64);
    Body::Payload { token, len }
}

pub(crate) fn block() -> MergedBlockId {
    MergedBlockId {
        app_id: "app".into(),
        shuffle_id: 1,
        shuffle_merge_id: 2,
        reduce_id: 3,
    }
}

pub(crate) fn succeeded(id: RequestId, response: Response) -> Event {
    let outcome = Ok(response);
    Event::Completed {
        id,
        token: (),
        outcome,
    }
}

pub(crate) fn answered(id: RequestId, body: &'static str) -> Event {
    succeeded(id, Response::Rpc(body.into()))
}

pub(crate) fn failed(id: RequestId, error: RequestError) -> Event {
    let outcome = Err(error);
    Event::Completed {
        id,
        token: (),
        outcome,
    }
}

/// The events of a close for `cause` with `ids` outstanding.
pub(crate) fn closed(ids: &[RequestId], cause: ConnectionError) -> Vec<Event> {
    let failures = ids
        .iter()
        .map(|&id| failed(id, RequestError::Closed(cause.clone())));
    failures.chain([Event::Closed(cause.clone())]).collect()
}

pub(crate) fn rpc_request(request_id: i64, body: impl Into<Bytes>) -> Vec<u8> {
    let body = body.into();
    encode(&Message::RpcRequest { request_id, body })
}

/// A connection numbers its requests from 1.
pub(crate) fn rpc_response(request_id: i64, body: impl Into<Bytes>) -> Vec<u8> {
    let body = body.into();
    encode(&Message::RpcResponse { request_id, body })
}

pub(crate) fn rpc_failure(request_id: i64, error: &str) -> Vec<u8> {
    let error = error.into();
    encode(&Message::RpcFailure { request_id, error })
}

pub(crate) fn one_way(body: impl Into<Bytes>) -> Vec<u8> {
    encode(&Message::OneWayMessage { body: body.into() })
}

pub(crate) fn meta_request(request_id: i64) -> Vec<u8> {
    let block = block();
    encode(&Message::MergedBlockMetaRequest { request_id, block })
}

pub(crate) fn meta_success(request_id: i64, body: impl Into<Bytes>) -> Vec<u8> {
    encode(&Message::MergedBlockMetaSuccess {
        request_id,
        num_chunks: 1,
        body: body.into(),
    })
}

pub(crate) fn chunk_request() -> Vec<u8> {
    encode(&Message::ChunkFetchRequest { chunk: CHUNK })
}

pub(crate) fn chunk_success(chunk: ChunkId, body: impl Into<Bytes>) -> Vec<u8> {
    let body = body.into();
    encode(&Message::ChunkFetchSuccess { chunk, body })
}

pub(crate) fn stream_request(name: &str) -> Vec<u8> {
    let stream_name = name.into();
    encode(&Message::StreamRequest { stream_name })
}

pub(crate) fn stream_header(name: &str, len: usize) -> Vec<u8> {
    let (stream_name, byte_count) = (name.into(), len as u64);
    encode(&Message::StreamResponse {
        stream_name,
        byte_count,
    })
}

pub(crate) fn stream_response(name: &str, data: &[u8]) -> Vec<u8> {
    [&stream_header(name, data.len()), data].concat()
}

pub(crate) fn stream_failure(name: &str, error: &str) -> Vec<u8> {
    let (stream_name, error) = (name.into(), error.into());
    encode(&Message::StreamFailure { stream_name, error })
}

pub(crate) fn upload_header(request_id: i64, len: usize) -> Vec<u8> {
    let (meta, byte_count) = (Bytes::new(), len as u64);
    encode(&Message::UploadStream {
        request_id,
        meta,
        byte_count,
    })
}
