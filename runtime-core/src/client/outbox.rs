//! The queue from callers to their connection: in order, bounded, and free of IO.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use flintwire_protocol::connection::Capacity;

use super::slot::{Completer, Slot};
use crate::body::Source;
use crate::{Body, ChunkId, MergedBlockId};

#[derive(Default)]
pub(super) struct Outbox {
    /// What the connection is sure to take at its next turn.
    admitted: Vec<Command>,
    /// What is left of its room after those.
    capacity: Capacity,
    /// Each of these lasts only as long as its caller's future, which is what bounds them.
    waiting: BTreeMap<Ticket, Order>,
    last_ticket: Ticket,
}

/// A place among the waiting.
pub(super) type Ticket = u64;

/// What a caller keeps of its order, to await it or to cancel it.
pub(super) struct Receipt {
    pub(super) slot: Arc<Slot>,
    pub(super) ticket: Option<Ticket>,
}

pub(crate) enum Command {
    Send(Order),
    Cancel(Arc<Slot>),
}

pub(crate) struct Order {
    pub(crate) ask: Ask,
    pub(crate) deadline: Option<Instant>,
    /// `None` for a one-way message that did not have to wait.
    pub(crate) completer: Option<Completer>,
}

pub(crate) enum Ask {
    Rpc(Bytes),
    OneWay(Bytes),
    Chunk(ChunkId),
    ChunkInPieces(ChunkId),
    Stream(String),
    Upload(Box<(Bytes, Body)>),
    MergedBlockMeta(MergedBlockId),
}

impl Outbox {
    pub(super) fn has_room(&self) -> bool {
        self.waiting.is_empty() && !self.capacity.is_exhausted()
    }

    /// Gives a ticket if the order has to wait.
    pub(super) fn push(&mut self, order: Order) -> Option<Ticket> {
        if self.has_room() {
            self.admit(order);
            return None;
        }
        self.last_ticket += 1;
        self.waiting.insert(self.last_ticket, order);
        Some(self.last_ticket)
    }

    /// Gives the order back if it was still waiting; otherwise its cancel follows it.
    pub(super) fn cancel(&mut self, Receipt { slot, ticket }: Receipt) -> Option<Order> {
        let withdrawn = ticket.and_then(|ticket| self.waiting.remove(&ticket));
        if withdrawn.is_none() {
            self.admitted.push(Command::Cancel(slot));
        }
        withdrawn
    }

    /// Learns the connection's present room, and admits those who fit.
    pub(super) fn refill(&mut self, capacity: Capacity) {
        self.capacity = capacity;
        for command in &self.admitted {
            if let Command::Send(order) = command {
                order.ask.deduct_from(&mut self.capacity);
            }
        }
        while !self.capacity.is_exhausted()
            && let Some((_, order)) = self.waiting.pop_first()
        {
            self.admit(order);
        }
    }

    /// Exchanges the admitted commands for `empty`, so that neither side allocates anew.
    pub(super) fn take_admitted(&mut self, empty: &mut Vec<Command>) {
        std::mem::swap(&mut self.admitted, empty);
    }

    pub(super) fn has_admitted(&self) -> bool {
        !self.admitted.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.admitted.is_empty() && self.waiting.is_empty()
    }

    pub(super) fn into_orders(self) -> impl Iterator<Item = Order> {
        let admitted = self
            .admitted
            .into_iter()
            .filter_map(|command| match command {
                Command::Send(order) => Some(order),
                Command::Cancel(_) => None,
            });
        admitted.chain(self.waiting.into_values())
    }

    fn admit(&mut self, order: Order) {
        order.ask.deduct_from(&mut self.capacity);
        self.admitted.push(Command::Send(order));
    }
}

impl Ask {
    fn deduct_from(&self, capacity: &mut Capacity) {
        match self {
            Self::Rpc(body) | Self::OneWay(body) => capacity.deduct(body.len(), false),
            Self::Chunk(_) | Self::ChunkInPieces(_) => capacity.deduct(0, false),
            Self::Stream(name) => capacity.deduct(name.len(), false),
            Self::MergedBlockMeta(block) => capacity.deduct(block.app_id.len(), false),
            Self::Upload(upload) => match &**upload {
                (
                    meta,
                    Body {
                        source: Source::Memory(data),
                        ..
                    },
                ) => capacity.deduct(meta.len() + data.len(), false),
                (meta, _) => capacity.deduct(meta.len(), true),
            },
        }
    }
}
