//! Carries out a [`Link`]'s actions on a connection.

use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{self, Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use flintwire_protocol::connection::{Call, Response};
use flintwire_protocol::rpc::{Dialects, Link, LinkAction, LinkToken, Outgoing, RpcAddress};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{BoxFuture, OptionFuture, join_all, ready};
use parking_lot::{Mutex, MutexGuard};

use super::content::Content;
use super::error::{Fault, answer};
use crate::client::HoldOpen;
use crate::payload::PayloadToken;
use crate::sync::until;
use crate::{Client, ConnectionError, ConnectionId, ResponseFuture};

/// A connection and its link. A dialled connection has two channels that share the link: the pool's,
/// whose client keeps it open, and its handler's.
pub(super) struct Channel {
    pub(super) client: Client,
    pub(super) link: Arc<SharedLink>,
}

pub(super) struct SharedLink {
    /// The address that was dialled, or else that of the socket.
    pub(super) address: RpcAddress,
    pub(super) advertised: OnceLock<RpcAddress>,
    pub(super) is_dialled: bool,
    /// How long a reply may wait for a probe of its classes.
    pub(super) reply_timeout: Duration,
    pub(super) dialects: Arc<Mutex<Dialects>>,
    pub(super) state: Mutex<LinkState>,
}

pub(super) struct LinkState {
    pub(super) machine: Link<Caller>,
    /// The connection that was dialled to the address that this peer advertises.
    pub(super) successor: Weak<Channel>,
    /// While this link is paused to take over their messages, the channels that it succeeds. A
    /// graceful stop of one of those waits, since the messages may come back to it.
    pub(super) predecessors: Vec<(Arc<Channel>, HoldOpen)>,
    /// The length of the line at which to forget the callers that have gone.
    pub(super) next_sweep: usize,
}

pub(super) struct Caller {
    timeout: Duration,
    /// A caller whose message leaves at once is still in the call, and needs none.
    waiter: Option<oneshot::Sender<Posted>>,
    /// The connection that the message was meant for, before it moved to that one's successor.
    moved_from: Option<ConnectionId>,
}

/// [`Link::send`] or [`Link::ask`].
pub(super) type Verb = fn(&mut Link<Caller>, Outgoing, Caller);

/// A call that has its place in the order. Dropping it withdraws the call if it can.
pub(super) enum Posted {
    Send(ResponseFuture<()>),
    Ask(ResponseFuture<Bytes>),
    /// It waits in the link's line.
    Held(oneshot::Receiver<Self>),
    /// It is local, has a timer of its own, or has ended.
    Other(BoxFuture<'static, Result<Content, Fault>>),
}

impl Channel {
    /// Posts `message` here; or, if it `may_move`, on the successor. Gives the channel that took it.
    pub(super) fn post(
        self: Arc<Self>,
        verb: Verb,
        message: Outgoing,
        timeout: Duration,
        may_move: bool,
    ) -> (Arc<Self>, Posted) {
        let mut state = self.link.state.lock();
        while may_move && let Some(successor) = state.successor.upgrade() {
            drop(state);
            let next = successor.link.state.lock();
            // A message must not overtake those that a failed successor has yet to hand back.
            if !successor.client.is_closed() || !next.predecessors.is_empty() {
                let caller = Caller::new(timeout, Some(self.client.id()));
                let posted = successor.post_here(next, verb, message, caller);
                return (successor, posted);
            }
            drop(next);
            state = self.link.state.lock();
            if state.successor.as_ptr() == Arc::as_ptr(&successor) {
                state.successor = Weak::new();
            }
        }
        let posted = self.post_here(state, verb, message, Caller::new(timeout, None));
        (self, posted)
    }

    /// Makes a call on the link that may have to wait for a probe.
    pub(super) fn call(
        self: &Arc<Self>,
        timeout: Duration,
        call: impl FnOnce(&mut Link<Caller>, Caller),
    ) -> Posted {
        self.hold(self.link.state.lock(), Caller::new(timeout, None), call)
    }

    /// Takes the messages that went back down `others`, once it has connected and those already
    /// sent have arrived. If it cannot connect, the messages go back down `others` after all.
    pub(super) fn succeed(self: &Arc<Self>, others: &[Arc<Self>]) {
        // An earlier successor has closed, but may still hold messages that must go ahead of the flush.
        let earlier = |other: &Arc<Self>| other.link.state.lock().successor.upgrade();
        (others.iter().filter_map(earlier)).for_each(|earlier| earlier.resume());

        let mut state = self.link.state.lock();
        let is_paused = !state.predecessors.is_empty();
        let keep_open = |other: &Arc<Self>| (other.clone(), HoldOpen::on(&other.client.shared));
        state.predecessors.extend(others.iter().map(keep_open));
        state.machine.pause();
        drop(state);
        let flushes = join_all(others.iter().map(|other| {
            let mut state = other.link.state.lock();
            state.successor = Arc::downgrade(self);
            other.hold(state, Caller::new(Duration::MAX, None), Link::flush)
        }));
        // Only connections that are new since the dial come later, and they have nothing to flush.
        if is_paused {
            return;
        }
        let (this, line) = (self.clone(), HoldOpen::on(&self.client.shared));
        self.client.transport().spawn(async move {
            _ = this.client.ready().await;
            until(async { drop(this.client.closed().await) }, flushes).await;
            this.resume();
            drop(line);
        });
    }

    fn resume(self: &Arc<Self>) {
        let has_connected = self.client.shared.identity.get().is_some();
        let mut state = self.link.state.lock();
        let predecessors = std::mem::take(&mut state.predecessors);
        // A link that never connected precedes none, so these two locks are never taken the other way round.
        for (other, _) in predecessors.iter().filter(|_| !has_connected) {
            let theirs = &mut other.link.state.lock().machine;
            let id = Some(other.client.id());
            (state.machine).hand_over(theirs, |caller| caller.moved_from == id);
            other.carry_out(theirs);
        }
        state.machine.resume();
        self.carry_out(&mut state.machine);
    }

    fn post_here(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, LinkState>,
        verb: Verb,
        message: Outgoing,
        caller: Caller,
    ) -> Posted {
        if state.machine.would_hold(&message) {
            return self.hold(state, caller, |link, caller| verb(link, message, caller));
        }
        verb(&mut state.machine, message, caller);
        let posted = self.carry_out(&mut state.machine);
        posted.expect("a message that is not held leaves or fails at once")
    }

    fn hold(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, LinkState>,
        caller: Caller,
        call: impl FnOnce(&mut Link<Caller>, Caller),
    ) -> Posted {
        // Sweeping only when the line has doubled keeps the cost constant for each message.
        if state.machine.waiting() > state.next_sweep {
            state.machine.retain(|caller| !caller.has_gone());
            state.next_sweep = 2 * state.machine.waiting();
        }
        let (machine, (waiter, posted)) = (&mut state.machine, oneshot::channel());
        machine.preload(self.link.dialects.lock().guess(self.link.listens_at()));
        let waiter = Some(waiter);
        call(machine, Caller { waiter, ..caller });
        self.carry_out(machine);
        Posted::Held(posted)
    }

    /// Gives the outcome that is for the caller who holds the lock, if there is one.
    fn carry_out(self: &Arc<Self>, machine: &mut Link<Caller>) -> Option<Posted> {
        let mut own = None;
        while let Some(action) = machine.poll_action() {
            let (caller, posted) = match action {
                LinkAction::Rpc { token, .. } | LinkAction::OneWay { token, .. }
                    if token.get().has_gone() =>
                {
                    machine.abandon(token);
                    continue;
                }
                LinkAction::Rpc { body, token } if token.is_probe() => {
                    self.start_probe(Call::Rpc(body), token);
                    continue;
                }
                LinkAction::UrgentRpc { body, token } => {
                    self.start_probe(Call::UrgentRpc(body), token);
                    continue;
                }
                LinkAction::Rpc { body, token } => {
                    let response = self.client.rpc_within(Call::Rpc(body), token.get().timeout);
                    (machine.abandon(token), Posted::Ask(response))
                }
                LinkAction::OneWay { body, token } => {
                    let queued = self.client.send_within(body, Some(token.get().timeout));
                    (machine.abandon(token), Posted::Send(queued))
                }
                LinkAction::Respond { body, token } => {
                    (token, Posted::ended(Ok(Content::Remote(body))))
                }
                LinkAction::Finished { token, outcome } => {
                    let outcome = outcome.map(Content::Remote).map_err(Fault::Link);
                    (token, Posted::ended(outcome))
                }
            };
            own = caller.tell(posted).or(own);
        }
        own
    }

    fn start_probe(self: &Arc<Self>, call: Call<PayloadToken>, token: LinkToken<Caller>) {
        let line = HoldOpen::on(&self.client.shared);
        let response = self.client.rpc_within(call, token.get().timeout);
        let probe = self.clone().await_probe(token, response);
        self.client.transport().spawn(probe.map(|()| drop(line)));
    }

    async fn await_probe(
        self: Arc<Self>,
        mut token: LinkToken<Caller>,
        response: ResponseFuture<Bytes>,
    ) {
        let gone = OptionFuture::from(token.get_mut().waiter.as_mut().map(|w| w.cancellation()));
        let outcome = until(async { _ = gone.await }, response).await;
        let machine = &mut self.link.state.lock().machine;
        match outcome.map_or(Err(Fault::TIMED_OUT), answer) {
            Ok(answer) => {
                machine.handle_outcome(token, answer.map(Response::Rpc));
                self.link
                    .dialects
                    .lock()
                    .record(self.link.listens_at(), machine.dialect());
            }
            Err(fault) => _ = (machine.abandon(token)).tell(Posted::ended(Err(fault))),
        }
        self.carry_out(machine);
    }
}

impl SharedLink {
    fn listens_at(&self) -> Option<&RpcAddress> {
        (self.is_dialled.then_some(&self.address)).or(self.advertised.get())
    }
}

impl Caller {
    fn new(timeout: Duration, moved_from: Option<ConnectionId>) -> Self {
        Self {
            timeout,
            waiter: None,
            moved_from,
        }
    }

    fn has_gone(&self) -> bool {
        (self.waiter.as_ref()).is_some_and(oneshot::Sender::is_canceled)
    }

    /// Gives `posted` back if the caller is not a waiting one.
    fn tell(self, posted: Posted) -> Option<Posted> {
        let Some(waiter) = self.waiter else {
            return Some(posted);
        };
        drop(waiter.send(posted));
        None
    }
}

impl Posted {
    pub(super) fn ended(outcome: Result<Content, Fault>) -> Self {
        Self::Other(ready(outcome).boxed())
    }
}

impl Future for Posted {
    /// The response, which for a send is empty.
    type Output = Result<Content, Fault>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let response = match &mut *self {
            Self::Send(queued) => queued.poll_unpin(cx).map_ok(|()| Content::EMPTY),
            Self::Ask(response) => response.poll_unpin(cx).map_ok(Content::Remote),
            Self::Other(outcome) => return outcome.poll_unpin(cx),
            Self::Held(released) => {
                let closed = |_| Fault::Transport(ConnectionError::LocallyClosed.into());
                *self = task::ready!(released.poll_unpin(cx)).map_err(closed)?;
                return self.poll(cx);
            }
        };
        response.map_err(Fault::Transport)
    }
}
