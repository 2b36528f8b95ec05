//! One connection, as endpoints use it.
//!
//! **States.** The line of outgoing messages is *flowing*, or else *probing*: the peer's verifier is
//! trying out the classes of the message that was first in line.
//!
//! **Invariant.** Sends, asks and look-ups leave in the order of the calls. Each leaves once, and a
//! message only after the peer has read its classes. Every token comes back exactly once.
//!
//! **Progress.** The line waits for one RPC at a time. The session gives that RPC an outcome, and a
//! [`Probe`] takes at most one correction for each class. Replies never join the line. Those with a
//! new class wait for one probe of their own, which is urgent, so that no limit holds it behind the
//! asks that are waiting for those very replies.

mod probing;

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use super::action::{Job, LinkAction, LinkToken, Purpose, Verb};
use super::outgoing::Body;
use super::{
    Dialect, Envelope, JavaLimits, JavaValue, LinkError, MAX_KEPT_SENDS, Outgoing, PayloadError,
    Probe, RouteError, RpcAddress, VERIFIER,
};
use crate::connection::{RequestError, Response};

/// Looks up, sends to, asks and answers the endpoints at the other end of one connection.
///
/// It does not hold the connection. After each call, take every [`LinkAction`] from
/// [`poll_action`](Self::poll_action) and carry it out; pass each request's outcome to
/// [`handle_outcome`](Self::handle_outcome), and each request of the peer's to [`route`](Self::route).
/// A token `T` is whatever tells the caller which call an action is about.
///
/// See [the module](super) for an example.
#[derive(Debug)]
pub struct Link<T> {
    own_address: Option<RpcAddress>,
    peer_address: RpcAddress,
    advertised_address: Option<RpcAddress>,
    limits: JavaLimits,
    dialect: Dialect,
    line: VecDeque<(Job, T)>,
    sends_in_line: usize,
    /// The line is empty whenever this is false.
    is_line_probing: bool,
    /// Replies with new classes, which wait for the probe of an earlier reply.
    held_replies: VecDeque<(Job, T)>,
    is_reply_probing: bool,
    /// Probes that await an outcome: for the line, for look-ups and for replies.
    open_probes: usize,
    has_sent_messages: bool,
    actions: VecDeque<LinkAction<T>>,
}

/// What to do with a request of the peer's. A one-way message takes no answer, so for one of those,
/// anything but `Deliver` can only be logged.
#[derive(Debug, PartialEq, Eq)]
pub enum Routed<E> {
    /// Give it to an endpoint. Answer an ask through [`Link::reply`], or fail it with
    /// [`RemoteException::trace_of`](super::RemoteException::trace_of).
    Deliver {
        /// The endpoint that it names.
        endpoint: E,
        /// The message, for [`Payload::decode`](super::Payload::decode).
        content: Bytes,
    },
    /// It is a look-up: respond with this body.
    Respond(Bytes),
    /// Fail it with this text.
    Fail(String),
}

/// # Calls
impl<T> Link<T> {
    /// A link from an environment that listens at `own_address`, if it listens, over a connection
    /// to `peer_address`.
    pub fn new(own_address: Option<RpcAddress>, peer_address: RpcAddress) -> Self {
        Self {
            own_address,
            peer_address,
            advertised_address: None,
            limits: JavaLimits::default(),
            dialect: Dialect::default(),
            line: VecDeque::new(),
            sends_in_line: 0,
            is_line_probing: false,
            held_replies: VecDeque::new(),
            is_reply_probing: false,
            open_probes: 0,
            has_sent_messages: false,
            actions: VecDeque::new(),
        }
    }

    /// Sets what reading a look-up or an exception may cost.
    #[must_use]
    pub fn with_limits(mut self, limits: JavaLimits) -> Self {
        self.limits = limits;
        self
    }

    /// Asks whether the peer has an endpoint `name`. If not, it finishes with [`RouteError::NotFound`].
    pub fn look_up(&mut self, name: &str, token: T) {
        self.enqueue(Job::LookUp(name.into()), token);
    }

    /// Sends a message that is not answered.
    pub fn send(&mut self, message: Outgoing, token: T) {
        self.has_sent_messages = true;
        self.enqueue(Job::Transmit(Verb::Send, message), token);
    }

    /// Sends a message, and finishes with the reply.
    pub fn ask(&mut self, message: Outgoing, token: T) {
        self.has_sent_messages = true;
        self.enqueue(Job::Transmit(Verb::Ask, message), token);
    }

    /// Answers an ask of the peer's. Let `token` hold the ask's [`InboundId`]: it comes back in a
    /// [`LinkAction::Respond`], or in a [`LinkAction::Finished`] with an error to fail the ask with.
    ///
    /// [`InboundId`]: crate::connection::InboundId
    pub fn reply(&mut self, reply: Outgoing, token: T) {
        self.start(Job::Transmit(Verb::Reply, reply), token);
    }

    /// Finishes once the peer has put all earlier sends and asks in its inboxes. An
    /// [`Outbox`](super::Outbox) uses this to keep the order when it switches connections.
    pub fn flush(&mut self, token: T) {
        match self.has_sent_messages {
            true => self.look_up(VERIFIER, token),
            false => self.finish(token, Ok(Bytes::new())),
        }
    }

    /// Forgets waiting calls whose callers have gone. It looks only when its line is about to grow,
    /// so it is cheap to call before every message that may have to wait.
    pub fn drop_abandoned(&mut self, mut is_abandoned: impl FnMut(&T) -> bool) {
        if self.line.len() == self.line.capacity() {
            self.line.retain(|(_, token)| !is_abandoned(token));
            self.line.reserve(self.line.len());
            self.sends_in_line = self.line.iter().filter(|(job, _)| job.is_send()).count();
        }
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<LinkAction<T>> {
        self.actions.pop_front()
    }

    /// The body of a send or an ask that need not wait, in place of an action. Submit it before the
    /// next call on this link, and read an ask's reply with [`LinkError::read_reply`]. A message that
    /// must wait comes back, for [`send`](Self::send) or [`ask`](Self::ask).
    #[inline]
    pub fn try_pass(&mut self, message: Outgoing) -> Result<Result<Bytes, PayloadError>, Outgoing> {
        if self.is_line_probing || !self.actions.is_empty() || self.unconfirmed(&message).is_some()
        {
            return Err(message);
        }
        self.has_sent_messages = true;
        Ok(message.body.encode(&self.dialect))
    }

    /// Whether a send that has to wait should leave even if its caller stops waiting for it. If
    /// not, many sends wait already, and the caller's leaving withdraws this one.
    pub fn keeps_abandoned_send(&self) -> bool {
        self.sends_in_line < MAX_KEPT_SENDS
    }
}

/// # Input
impl<T> Link<T> {
    /// Takes the outcome of an RPC or a one-way message that the link asked for.
    pub fn handle_outcome(&mut self, token: LinkToken<T>, outcome: Result<Response, RequestError>) {
        let outcome = outcome.map(|response| match response {
            Response::Rpc(body) => body,
            _ => Bytes::new(),
        });
        let LinkToken { purpose, token } = token;
        match purpose {
            Purpose::Message(name) => {
                let name = name.as_deref().unwrap_or_default();
                self.finish(token, LinkError::read_reply(outcome, name, &self.limits));
            }
            Purpose::Probe(trial) => {
                let (probe, job) = *trial;
                self.close_probe(&job);
                self.continue_probe(probe, job, token, outcome);
                self.advance();
            }
        }
    }

    /// Gives back the token of a request whose outcome the link will not be told: the caller reads the
    /// reply with [`LinkError::read_reply`], or the session has refused the request. A session drops
    /// the token of a call that it refuses, so submit a clone to be able to go on after that.
    pub fn abandon(&mut self, token: LinkToken<T>) -> T {
        if let Purpose::Probe(trial) = token.purpose {
            self.close_probe(&trial.1);
            self.advance();
        }
        token.token
    }

    /// Reads the body of an RPC or a one-way message. `find` is [`Router::route`](super::Router::route)
    /// or the like; it also answers look-ups.
    ///
    /// Once a one-way message is dealt with, tell the session with
    /// [`finish_one_way`](crate::connection::Session::finish_one_way), or it will stop reading.
    pub fn route<E>(
        &mut self,
        mut body: Bytes,
        find: impl FnOnce(&str) -> Result<E, RouteError>,
    ) -> Routed<E> {
        let envelope = match Envelope::decode(&body) {
            Ok(envelope) => envelope,
            Err(error) => return Routed::Fail(error.to_string()),
        };
        if self.advertised_address.is_none() {
            self.advertised_address = envelope.sender();
        }
        if envelope.name() == VERIFIER {
            let answer = self.verify(envelope.content(), find);
            return answer.map_or_else(Routed::Fail, Routed::Respond);
        }
        match find(envelope.name()) {
            Ok(endpoint) => {
                let header_len = body.len() - envelope.content().len();
                // Unlike a slice, this allocates nothing.
                body.advance(header_len);
                Routed::Deliver {
                    endpoint,
                    content: body,
                }
            }
            Err(refusal) => Routed::Fail(refusal.to_trace()),
        }
    }
}

/// # The peer
impl<T> Link<T> {
    /// Where the peer says that it listens, once a request has said so.
    pub fn advertised_address(&self) -> Option<&RpcAddress> {
        self.advertised_address.as_ref()
    }

    /// What has been learned about the peer's classes.
    pub fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    /// Takes what another link has learned as first guesses. Each class is still tried out once,
    /// since the JVM may have been upgraded, but a right guess leaves nothing in its log.
    pub fn preload(&mut self, dialect: &Dialect) {
        // An open probe is about to confirm the guesses that it was written with.
        if self.open_probes == 0 {
            self.dialect.learn_from(dialect);
        }
    }
}

impl<T> Link<T> {
    fn enqueue(&mut self, job: Job, token: T) {
        if !self.is_line_probing {
            return self.start(job, token);
        }
        self.sends_in_line += usize::from(job.is_send());
        self.line.push_back((job, token));
    }

    fn advance(&mut self) {
        while !self.is_reply_probing
            && let Some((job, token)) = self.held_replies.pop_front()
        {
            self.start(job, token);
        }
        while !self.is_line_probing
            && let Some((job, token)) = self.line.pop_front()
        {
            self.sends_in_line -= usize::from(job.is_send());
            self.start(job, token);
        }
    }

    fn start(&mut self, job: Job, token: T) {
        match job {
            Job::LookUp(ref name) => self.open_probe(Probe::new(name), job, token),
            Job::Transmit(verb, outgoing) => match self.unconfirmed(&outgoing) {
                Some(_) if self.is_reply_probing && matches!(verb, Verb::Reply) => {
                    (self.held_replies).push_back((Job::Transmit(verb, outgoing), token));
                }
                Some(value) => {
                    let probe = Probe::new(VERIFIER).with_classes_of(value);
                    self.open_probe(probe, Job::Transmit(verb, outgoing), token);
                }
                None => self.transmit(verb, outgoing, token),
            },
        }
    }

    /// The value in `outgoing`, if the peer has yet to read one of its classes.
    fn unconfirmed<'a>(&self, outgoing: &'a Outgoing) -> Option<&'a JavaValue> {
        match &outgoing.body {
            Body::AwaitsDialect(value, _) if !self.dialect.knows(value) => Some(value),
            _ => None,
        }
    }

    fn transmit(&mut self, verb: Verb, outgoing: Outgoing, token: T) {
        let body = match outgoing.body.encode(&self.dialect) {
            Ok(body) => body,
            Err(error) => return self.finish(token, Err(error.into())),
        };
        let carry = |token| LinkToken {
            purpose: Purpose::Message(outgoing.name),
            token,
        };
        self.actions.push_back(match verb {
            Verb::Send => LinkAction::OneWay {
                body,
                token: carry(token),
            },
            Verb::Ask => LinkAction::Rpc {
                body,
                token: carry(token),
            },
            Verb::Reply => LinkAction::Respond { body, token },
        });
    }

    fn finish(&mut self, token: T, outcome: Result<Bytes, LinkError>) {
        (self.actions).push_back(LinkAction::Finished { token, outcome });
    }
}
