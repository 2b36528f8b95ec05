//! Short ways to make each kind of call.

use bytes::Bytes;
use flintwire_protocol::connection::{Body, Call, RequestId, SendError, Session, SessionEvent};
use flintwire_protocol::wire::{ChunkId, MergedBlockId};

use crate::Token;

/// An event of a session whose calls need no token.
pub type Event = SessionEvent<()>;

type Submitted = Result<RequestId, SendError>;

/// The calls of a session that needs no tokens, under the names that the async client has for them.
#[expect(missing_docs, reason = "each submits one kind of `Call`")]
pub trait Calls {
    fn call(&mut self, call: Call<Token>) -> Submitted;

    /// As the async client does, this asks for an outcome only if the message has to wait.
    fn send_one_way(&mut self, body: impl Into<Bytes>) -> Result<(), SendError>;

    fn send_rpc(&mut self, body: impl Into<Bytes>) -> Submitted {
        self.call(Call::Rpc(body.into()))
    }

    fn fetch_chunk(&mut self, chunk: ChunkId) -> Submitted {
        self.call(Call::Chunk(chunk))
    }

    fn download_chunk(&mut self, chunk: ChunkId) -> Submitted {
        self.call(Call::ChunkInPieces(chunk))
    }

    fn download(&mut self, name: impl Into<String>) -> Submitted {
        self.call(Call::Stream(name.into()))
    }

    fn upload(&mut self, meta: impl Into<Bytes>, data: impl Into<Body<Token>>) -> Submitted {
        let (meta, data) = (meta.into(), data.into());
        self.call(Call::Upload { meta, data })
    }

    fn fetch_merged_block_meta(&mut self, block: MergedBlockId) -> Submitted {
        self.call(Call::MergedBlockMeta(block))
    }
}

impl Calls for Session<(), Token> {
    fn call(&mut self, call: Call<Token>) -> Submitted {
        self.submit(call, ())
    }

    fn send_one_way(&mut self, body: impl Into<Bytes>) -> Result<(), SendError> {
        let body = body.into();
        match self.try_send_one_way(body.clone()) {
            Err(SendError::Full) => self.call(Call::OneWay(body)).map(drop),
            outcome => outcome,
        }
    }
}

/// The bodies of the one-way messages among `events`.
pub fn one_ways<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<Bytes> {
    let bodies = events.into_iter().filter_map(|event| match event {
        Event::OneWay { body, .. } => Some(body.clone()),
        _ => None,
    });
    bodies.collect()
}
