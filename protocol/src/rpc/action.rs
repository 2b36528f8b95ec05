//! What a [`Link`](super::Link) hands to its caller.

use std::sync::Arc;

use bytes::Bytes;

use super::{LinkError, Outgoing, Probe};

/// Something that a [`Link`](super::Link) needs done. Carry them out in the order in which they come.
/// An action cannot be ignored, so this enum is exhaustive.
#[derive(Debug)]
pub enum LinkAction<T> {
    /// Send an RPC, and report its outcome.
    Rpc {
        /// Its body.
        body: Bytes,
        /// What to report the outcome with.
        token: LinkToken<T>,
    },
    /// The same with [`Call::UrgentRpc`](crate::connection::Call::UrgentRpc), because a reply waits
    /// for it. A link that never [replies](super::Link::reply) has no such action.
    UrgentRpc {
        /// Its body.
        body: Bytes,
        /// What to report the outcome with.
        token: LinkToken<T>,
    },
    /// Send a one-way message, and report when it is queued.
    OneWay {
        /// Its body.
        body: Bytes,
        /// What to report the outcome with.
        token: LinkToken<T>,
    },
    /// Respond to the peer's ask.
    Respond {
        /// The body of the response.
        body: Bytes,
        /// What [`Link::reply`](super::Link::reply) was given.
        token: T,
    },
    /// A call has ended.
    Finished {
        /// What the call was given.
        token: T,
        /// For an ask, its reply, which [`Payload::decode`](super::Payload::decode) reads. Other
        /// calls succeed with no bytes.
        outcome: Result<Bytes, LinkError>,
    },
}

/// All that a link remembers about one request. The session keeps it until the outcome, so the link
/// needs no table of requests.
#[derive(Debug, Clone)]
#[must_use = "the link waits until it gets this back"]
pub struct LinkToken<T> {
    pub(super) purpose: Purpose,
    pub(super) token: T,
}

impl<T> LinkToken<T> {
    /// Whether the request is one of the link's own, to the peer's verifier.
    pub fn is_probe(&self) -> bool {
        matches!(self.purpose, Purpose::Probe(_))
    }

    /// The token of the call that the request serves.
    pub fn get(&self) -> &T {
        &self.token
    }

    /// The same, to change it.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.token
    }
}

#[derive(Debug, Clone)]
pub(super) enum Purpose {
    /// The message itself, for the endpoint of this name.
    Message(Option<Arc<str>>),
    /// A probe, and the job that waits for it.
    Probe(Box<(Probe, Job)>),
}

#[derive(Debug, Clone)]
pub(super) enum Job {
    LookUp(Box<str>),
    Transmit(Verb, Outgoing),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Verb {
    Send,
    Ask,
    Reply,
}

impl Job {
    pub(super) fn is_send(&self) -> bool {
        matches!(self, Self::Transmit(Verb::Send, _))
    }

    pub(super) fn is_reply(&self) -> bool {
        matches!(self, Self::Transmit(Verb::Reply, _))
    }

    /// Whether later calls wait for its probe.
    pub(super) fn holds_the_line(&self) -> bool {
        matches!(self, Self::Transmit(Verb::Send | Verb::Ask, _))
    }
}
