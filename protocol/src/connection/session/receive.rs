//! Turns input into events, as far as the limits allow.

use super::{Limits, Session};
use crate::connection::inbound::Arrival;
use crate::connection::outstanding::refused;
use crate::connection::{ConnectionError, MergedBlockMeta, RequestError, Response, SessionEvent};
use crate::wire::{Decoded, Message, MessageType};

impl<T, P> Session<T, P> {
    /// Whether [`Self::receive`] could have work. Most polls find none, and this is much cheaper.
    #[inline]
    pub(super) fn may_have_input(&self) -> bool {
        !self.input.is_drained()
            || !self.input.is_between_messages()
            || self.inbound.has_backlog()
            || self.cipher.is_some()
            || !self.gate.is_established()
    }

    /// Takes one step through the input, and says whether another may follow.
    pub(super) fn receive(&mut self, limits: Limits) -> bool {
        match self.receive_small_rpc() {
            Some(event) => self.events.push_back(event),
            None => return self.receive_any(limits),
        }
        true
    }

    #[inline(never)]
    fn receive_any(&mut self, limits: Limits) -> bool {
        if self.closed.is_some() || !self.is_connected {
            return false;
        }
        if self.inbound.lookups.has_due() && self.may_look_up() {
            let started = self.inbound.lookups.start();
            (self.events)
                .extend(started.map(|(id, request)| SessionEvent::Request { id, request }));
            return true;
        }
        let has_room = limits == Limits::Ignore || self.has_room_for_requests();
        if self.inbound.can_unpark(has_room) || self.may_take_urgent() {
            self.events.extend(self.inbound.unpark());
            return true;
        }
        if limits == Limits::Apply && !self.may_decode(has_room) {
            return false;
        }
        self.decode(has_room).unwrap_or_else(|error| {
            self.end(self.explain(error));
            false
        })
    }

    #[inline(always)]
    fn decode(&mut self, has_room: bool) -> Result<bool, ConnectionError> {
        let decoded = self.input.next(&mut self.cipher)?;
        if !self.gate.is_established() {
            self.advance_handshake()?;
        }
        let Some(decoded) = decoded else {
            return Ok(false);
        };
        if !matches!(decoded, Decoded::Data(_) | Decoded::End) {
            self.totals.messages_received += 1;
        }
        if !self.admit() {
            self.handle_handshake_frame(decoded)?;
            return Ok(true);
        }
        if self.ends_answer(&decoded) {
            self.outstanding.count_answer();
        }
        let event = match decoded {
            Decoded::Message(message) => self.handle_message(message, has_room)?,
            Decoded::ChunkStart { chunk, len } => {
                let limit = self.config.frame_limits.of(MessageType::ChunkFetchSuccess);
                self.outstanding.handle_chunk(chunk, len, limit)
            }
            Decoded::LargeAnswer { request_id, size } => {
                let limit = self.config.frame_limits.of(MessageType::RpcResponse) as u64;
                let error = RequestError::AnswerTooLarge { size, limit };
                self.outstanding.handle_answer(request_id, Err(error))
            }
            Decoded::Data(data) if self.receiving_upload => {
                self.inbound.offer(Arrival::UploadData(data), has_room)
            }
            Decoded::Data(data) => self.outstanding.handle_data(data),
            Decoded::End if self.receiving_upload => {
                self.receiving_upload = false;
                self.inbound.offer(Arrival::UploadEnd, has_room)
            }
            Decoded::End => self.outstanding.handle_end(),
        };
        if let Some(event) = event {
            self.events.push_back(event);
        }
        Ok(true)
    }

    fn ends_answer(&self, decoded: &Decoded) -> bool {
        use MessageType::*;
        match decoded {
            Decoded::Message(message) => matches!(
                message.message_type(),
                RpcResponse
                    | RpcFailure
                    | MergedBlockMetaSuccess
                    | ChunkFetchFailure
                    | StreamFailure
            ),
            Decoded::End => !self.receiving_upload,
            Decoded::ChunkStart { .. } | Decoded::LargeAnswer { .. } | Decoded::Data(_) => false,
        }
    }

    #[inline(always)]
    fn handle_message(
        &mut self,
        message: Message,
        has_room: bool,
    ) -> Result<Option<SessionEvent<T>>, ConnectionError> {
        let outstanding = &mut self.outstanding;
        Ok(match message {
            Message::RpcResponse { request_id, body } => {
                outstanding.handle_answer(request_id, Ok(Response::Rpc(body)))
            }
            Message::RpcFailure { request_id, error } => {
                outstanding.handle_answer(request_id, refused(error))
            }
            Message::MergedBlockMetaSuccess {
                request_id,
                num_chunks,
                body,
            } => {
                let meta = MergedBlockMeta {
                    num_chunks,
                    bitmaps: body,
                };
                outstanding.handle_answer(request_id, Ok(Response::MergedBlockMeta(meta)))
            }
            Message::ChunkFetchFailure { chunk, error } => {
                outstanding.handle_chunk_failure(chunk, error)
            }
            Message::StreamResponse {
                stream_name,
                byte_count,
            } => outstanding.handle_stream(stream_name, Ok(byte_count))?,
            Message::StreamFailure { stream_name, error } => {
                outstanding.handle_stream(stream_name, Err(error))?
            }
            request => {
                self.receiving_upload = matches!(request, Message::UploadStream { .. });
                Arrival::of(request).and_then(|arrival| self.inbound.offer(arrival, has_room))
            }
        })
    }
}
