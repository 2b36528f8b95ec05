//! The short way for small RPCs, which are most of a busy connection's messages.
//!
//! Each step applies only when no limit, line or handshake has a say, and then does just what the
//! general way would. It builds no [`Message`](crate::wire::Message), and moves no large enum from layer to layer.

use bytes::Bytes;

use super::Session;
use crate::connection::cipher::COPY_BELOW;
use crate::connection::output::Origin;
use crate::connection::{InboundId, Request, RequestId, Response, SessionEvent};
use crate::wire::{MessageType, RpcHead};

impl<T, P> Session<T, P> {
    /// Whether an RPC with this body can go through [`Self::send_small_request`].
    #[inline(always)]
    pub(super) fn may_send_small_request(&self, body: &Bytes) -> bool {
        body.len() < COPY_BELOW
            && RpcHead::LEN + body.len() <= self.config.frame_limits.of(MessageType::RpcRequest)
            && self.has_room()
    }

    #[inline(always)]
    pub(super) fn send_small_request(&mut self, body: &[u8], token: T) -> RequestId {
        let id = self.outstanding.next_id();
        let head = RpcHead {
            is_request: true,
            request_id: id.0,
            body_len: body.len(),
        };
        self.outstanding.insert_rpc(id, head.frame_len(), token);
        self.enqueue_small(head, body, Origin::Own);
        id
    }

    /// Says whether `id` was a pending RPC, and `body` small enough.
    #[inline(always)]
    pub(super) fn send_small_response(&mut self, id: InboundId, body: &[u8]) -> bool {
        if body.len() < COPY_BELOW
            && let Some(request_id) = self.inbound.take_rpc(id)
        {
            let head = RpcHead {
                is_request: false,
                request_id,
                body_len: body.len(),
            };
            self.enqueue_small(head, body, Origin::Answer);
            return true;
        }
        false
    }

    /// The event of the next frame, if that is a small request or response that has wholly arrived.
    #[inline(always)]
    pub(super) fn receive_small_rpc(&mut self) -> Option<SessionEvent<T>> {
        if !self.gate.is_open() || self.inbound.has_backlog() {
            return None;
        }
        let head = self.input.ready_small_rpc()?;
        if head.is_request {
            if !self.has_room_for_requests() {
                return None;
            }
            let request = Request::Rpc(self.take_small_body(head));
            let id = self.inbound.take_on_rpc(head.request_id, head.body_len);
            return Some(SessionEvent::Request { id, request });
        }
        let id = RequestId(head.request_id);
        let token = self.outstanding.complete_rpc(id)?;
        let outcome = Ok(Response::Rpc(self.take_small_body(head)));
        Some(SessionEvent::Completed { id, token, outcome })
    }

    #[inline(always)]
    fn take_small_body(&mut self, head: RpcHead) -> Bytes {
        self.totals.messages_received += 1;
        self.input.take_small_rpc(head)
    }

    #[inline(always)]
    fn enqueue_small(&mut self, head: RpcHead, body: &[u8], origin: Origin) {
        self.totals.messages_sent += 1;
        self.output.push_small(&head.to_bytes(), body, origin);
    }
}
