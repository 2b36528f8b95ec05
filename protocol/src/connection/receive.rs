//! Turns input into events, as far as the limits allow.

use super::inbound::Arrival;
use super::{Connection, ConnectionError, Event, MergedBlockMeta, Response};
use crate::wire::{Decoded, Message, MessageType};

/// Whether the limits on the peer's requests hold. Once the input has ended they do not: what was
/// received is bounded already, and must not be lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Limited,
    Unlimited,
}

impl<P> Connection<P> {
    /// Takes one step through the input, and says whether another may follow.
    pub(super) fn receive(&mut self, pace: Pace) -> bool {
        if self.closed.is_some() {
            return false;
        }
        let has_room = pace == Pace::Unlimited || self.has_room_for_requests();
        if let Some(event) = self.inbound.unpark(has_room) {
            self.events.push_back(event);
            return true;
        }
        if pace == Pace::Limited && !self.may_decode(has_room) {
            return false;
        }
        self.decode(has_room).unwrap_or_else(|error| {
            self.end(self.explain(error));
            false
        })
    }

    fn has_room_for_requests(&self) -> bool {
        let config = &self.config;
        // With the parking full, letting answers queue up is the last way to keep reading.
        let max_answers = match self.inbound.parked_weight() < config.max_parked_bytes {
            true => config.send_buffer,
            false => config.send_buffer.max(config.max_parked_bytes),
        };
        !self.paused
            && self.inbound.pending_len() < config.max_pending_requests
            && self.inbound.pending_weight() < config.max_pending_bytes
            && self.output.weight().answers < max_answers
    }

    fn may_decode(&self, has_room: bool) -> bool {
        if !self.gate.is_established() {
            true
        } else if self.outstanding.is_owed_answers() {
            // One large request must not hide the answers behind it.
            self.inbound.parked_weight_before_latest() < self.config.max_parked_bytes
        } else {
            self.inbound.parked_weight() == 0 && (has_room || !self.input.is_between_messages())
        }
    }

    fn decode(&mut self, has_room: bool) -> Result<bool, ConnectionError> {
        let decoded = self.input.next(&mut self.cipher)?;
        self.advance_handshake()?;
        let Some(decoded) = decoded else {
            return Ok(false);
        };
        if matches!(decoded, Decoded::Message(_) | Decoded::ChunkStart { .. }) {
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
        self.events.extend(event);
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
            Decoded::ChunkStart { .. } | Decoded::Data(_) => false,
        }
    }

    fn handle_message(
        &mut self,
        message: Message,
        has_room: bool,
    ) -> Result<Option<Event>, ConnectionError> {
        let outstanding = &mut self.outstanding;
        Ok(match message {
            Message::RpcResponse { request_id, body } => {
                outstanding.handle_answer(request_id, Ok(Response::Rpc(body)))
            }
            Message::RpcFailure { request_id, error } => {
                outstanding.handle_answer(request_id, Err(error))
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
