//! This end as the one that asks.

use std::time::Instant;

use bytes::Bytes;

use super::Session;
use crate::connection::outgoing::Outgoing;
use crate::connection::output::Origin;
use crate::connection::outstanding::Expects;
use crate::connection::{Body, Call, RequestError, RequestId, SendError, SessionEvent};
use crate::wire::Message;

/// # Asking
impl<T, P> Session<T, P> {
    /// Makes a call. Unless it is refused here, it has exactly one
    /// [`Completed`](SessionEvent::Completed) event, which gives `token` back.
    ///
    /// Calls leave in the order in which they are made. Without [room](Self::has_room) they wait in
    /// line, so the error is never [`SendError::Full`]; the caller decides how long a line it wants.
    /// A call that is refused drops its token.
    #[inline(always)]
    pub fn submit(&mut self, call: Call<P>, token: T) -> Result<RequestId, SendError> {
        match call {
            Call::Rpc(body) if self.may_send_small_request(&body) => {
                Ok(self.send_small_request(&body, token))
            }
            call => self.submit_any(call, token),
        }
    }

    fn submit_any(&mut self, call: Call<P>, token: T) -> Result<RequestId, SendError> {
        self.check_open()?;
        let (id, has_room) = match call {
            Call::UrgentRpc(_) => (self.outstanding.next_id().made_urgent(), true),
            _ => (self.outstanding.next_id(), self.has_room()),
        };
        // A one-way message always passes through the line, where it gets its outcome.
        let is_one_way = matches!(call, Call::OneWay(_));
        let prepared = self.prepare(call, id)?;
        self.shutdown.has_sent_one_way |= is_one_way;
        match (self.outstanding).insert(id, prepared, token, has_room && !is_one_way) {
            Some(message) => self.enqueue(message, Origin::Own),
            None => self.send_waiting(),
        }
        Ok(id)
    }

    /// Queues a one-way message that needs no outcome. Without [room](Self::has_room) it fails with
    /// [`SendError::Full`], where [`submit`](Self::submit) would wait.
    pub fn try_send_one_way(&mut self, body: Bytes) -> Result<(), SendError> {
        self.check_open()?;
        if !self.has_room() {
            return Err(SendError::Full);
        }
        let (message, _) = self.prepare(Call::OneWay(body), RequestId(0))?;
        self.shutdown.has_sent_one_way = true;
        self.enqueue(message, Origin::Own);
        Ok(())
    }

    /// Fails the call with [`RequestError::TimedOut`] unless it has completed by `deadline`.
    pub fn set_deadline(&mut self, id: RequestId, deadline: Instant) {
        self.outstanding.set_deadline(id, deadline);
    }

    /// Fails the call with [`RequestError::Cancelled`], unless it has completed.
    ///
    /// A call that waits in line is withdrawn. The wire cannot recall one that has left, so its
    /// answer is discarded when it comes.
    pub fn cancel(&mut self, id: RequestId) {
        self.events
            .extend(self.outstanding.complete(id, Err(RequestError::Cancelled)));
    }

    /// The token of a call whose [`Completed`](SessionEvent::Completed) event has yet to be polled:
    /// the way from a download's other events to its caller.
    pub fn token_mut(&mut self, id: RequestId) -> Option<&mut T> {
        self.outstanding.token_mut(id).or_else(|| {
            self.events.iter_mut().find_map(|event| match event {
                SessionEvent::Completed {
                    id: ended, token, ..
                } if *ended == id => Some(token),
                _ => None,
            })
        })
    }

    /// Moves calls from the line to the output, as far as there is room.
    #[inline]
    pub(super) fn send_waiting(&mut self) {
        if self.outstanding.has_waiting() {
            self.advance_line();
        }
    }

    fn advance_line(&mut self) {
        while self.outstanding.has_waiting()
            && self.may_send()
            && let Some((message, completed)) = self.outstanding.next_waiting()
        {
            self.enqueue(message, Origin::Own);
            self.events.extend(completed);
        }
    }

    fn check_open(&self) -> Result<(), SendError> {
        match &self.closed {
            Some(cause) => Err(SendError::Closed(cause.clone())),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn prepare(&self, call: Call<P>, id: RequestId) -> Result<(Outgoing<P>, Expects), SendError> {
        let (limits, request_id, body) = (&self.config.frame_limits, id.0, Bytes::new());
        let (head, body, expects) = match call {
            Call::Rpc(content) | Call::UrgentRpc(content) => {
                let head = Message::RpcRequest { request_id, body };
                (head, content.into(), Expects::Rpc)
            }
            Call::OneWay(content) => {
                let head = Message::OneWayMessage { body };
                (head, content.into(), Expects::Nothing)
            }
            Call::Chunk(chunk) | Call::ChunkInPieces(chunk)
                if self.outstanding.awaits_chunk(chunk) =>
            {
                return Err(SendError::DuplicateChunk(chunk));
            }
            Call::Chunk(chunk) => {
                let head = Message::ChunkFetchRequest { chunk };
                (head, Body::EMPTY, Expects::WholeChunk(chunk))
            }
            Call::ChunkInPieces(chunk) => {
                let head = Message::ChunkFetchRequest { chunk };
                (head, Body::EMPTY, Expects::ChunkInPieces(chunk))
            }
            Call::Stream(stream_name) => {
                // The answer repeats the name in a longer frame, which this end must be able to take.
                let answer = Message::StreamResponse {
                    stream_name: stream_name.clone(),
                    byte_count: 0,
                };
                answer.frame_len(0, limits)?;
                let head = Message::StreamRequest { stream_name };
                (head, Body::EMPTY, Expects::Stream)
            }
            Call::Upload { meta, data } => {
                let head = Message::UploadStream {
                    request_id,
                    meta,
                    byte_count: data.len(),
                };
                (head, data, Expects::Rpc)
            }
            Call::MergedBlockMeta(block) => {
                let head = Message::MergedBlockMetaRequest { request_id, block };
                (head, Body::EMPTY, Expects::MergedBlockMeta)
            }
        };
        Ok((Outgoing::new(head, body, limits)?, expects))
    }
}
