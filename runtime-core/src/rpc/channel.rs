//! Carries out a [`Link`]'s actions on a connection.

use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::task::{self, Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use flintwire_protocol::connection::Response;
use flintwire_protocol::rpc::{Dialects, Link, LinkAction, LinkToken, Outgoing, RpcAddress};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{BoxFuture, pending, ready};
use parking_lot::{Mutex, MutexGuard};

use super::content::Content;
use super::error::{CallError, separate_refusal};
use crate::client::HoldOpen;
use crate::sync::until;
use crate::{Client, ConnectionError, ResponseFuture};

/// A connection and its link. A dialled connection has two channels that share the link: its
/// outbox's, whose client keeps it open, and its handler's. The two compare equal.
pub(super) struct Channel {
    pub(super) client: Client,
    pub(super) link: Arc<SharedLink>,
}

pub(super) struct SharedLink {
    /// The address that was dialled, or else that of the socket.
    pub(super) address: RpcAddress,
    pub(super) advertised: OnceLock<RpcAddress>,
    pub(super) is_dialled: bool,
    /// Set once the advertised address has been dialled. Until then, references that came on this
    /// connection can only use it, and skip the outbox's lock. Read it under `machine`'s lock, so
    /// that a message that finds it unset is ahead of the outbox's flush.
    pub(super) uses_outbox: AtomicBool,
    /// How long a reply may wait for a probe of its classes.
    pub(super) reply_timeout: Duration,
    pub(super) dialects: Arc<Mutex<Dialects>>,
    pub(super) machine: Mutex<Link<LinkCaller>>,
}

/// A send or an ask that no link has been given yet.
pub(super) struct Submission {
    pub(super) message: Outgoing,
    pub(super) is_ask: bool,
    pub(super) timeout: Duration,
}

/// A link's token for a call that may have to wait.
pub(super) struct LinkCaller {
    timeout: Duration,
    waiter: oneshot::Sender<PendingCall>,
    /// Whether it is a send that outlives its future, as it would if it did not have to wait.
    is_kept: bool,
}

/// A call that has its place in the order. Dropping it withdraws the call if it can.
pub(super) enum PendingCall {
    Send(ResponseFuture<()>),
    Ask(ResponseFuture<Bytes>),
    /// It waits in a link or an outbox.
    Held(oneshot::Receiver<Self>),
    /// It is local, has a timer of its own, or has ended.
    Other(BoxFuture<'static, Result<Content, CallError>>),
}

impl Channel {
    /// Gives `submission` to this channel's own link, which the caller has locked.
    #[inline(always)]
    pub(super) fn post(
        self: &Arc<Self>,
        mut machine: MutexGuard<'_, Link<LinkCaller>>,
        submission: Submission,
    ) -> PendingCall {
        let timeout = Some(submission.timeout);
        match machine.try_pass(submission.message) {
            Ok(Ok(body)) if submission.is_ask => {
                PendingCall::Ask(self.client.rpc_within(body, timeout))
            }
            Ok(Ok(body)) => PendingCall::Send(self.client.send_within(body, timeout)),
            Ok(Err(error)) => PendingCall::ended(Err(error.into())),
            Err(message) => self.hold(
                &mut machine,
                Submission {
                    message,
                    ..submission
                },
            ),
        }
    }

    fn hold(
        self: &Arc<Self>,
        machine: &mut Link<LinkCaller>,
        submission: Submission,
    ) -> PendingCall {
        let (caller, pending) = submission.waiting(|| machine.keeps_abandoned_send());
        self.call_locked(machine, caller, |link, caller| {
            submission.give_to(link, caller)
        });
        pending
    }

    /// Makes a call on the link that may have to wait for a probe.
    pub(super) fn call(
        self: &Arc<Self>,
        timeout: Duration,
        call: impl FnOnce(&mut Link<LinkCaller>, LinkCaller),
    ) -> PendingCall {
        let (caller, pending) = LinkCaller::waiting(timeout);
        self.call_locked(&mut self.link.machine.lock(), caller, call);
        pending
    }

    /// The same, with the link locked, for a caller that is already waiting.
    pub(super) fn call_locked(
        self: &Arc<Self>,
        machine: &mut Link<LinkCaller>,
        caller: LinkCaller,
        call: impl FnOnce(&mut Link<LinkCaller>, LinkCaller),
    ) {
        machine.drop_abandoned(LinkCaller::has_gone);
        machine.preload(self.link.dialects.lock().guess(self.link.listens_at()));
        call(machine, caller);
        self.carry_out(machine);
    }

    /// Carries out the link's actions.
    fn carry_out(self: &Arc<Self>, machine: &mut Link<LinkCaller>) {
        while let Some(action) = machine.poll_action() {
            let (caller, pending) = match action {
                LinkAction::Rpc { token, .. } | LinkAction::OneWay { token, .. }
                    if token.get().has_gone() =>
                {
                    machine.abandon(token);
                    continue;
                }
                LinkAction::Rpc { body, token } if token.is_probe() => {
                    let timeout = Some(token.get().timeout);
                    self.start_probe(token, || self.client.rpc_within(body, timeout));
                    continue;
                }
                LinkAction::UrgentRpc { body, token } => {
                    let timeout = token.get().timeout;
                    self.start_probe(token, || self.client.urgent_rpc_within(body, timeout));
                    continue;
                }
                LinkAction::Rpc { body, token } => {
                    let response = self.client.rpc_within(body, Some(token.get().timeout));
                    (machine.abandon(token), PendingCall::Ask(response))
                }
                LinkAction::OneWay { body, token } => {
                    let queued = self.client.send_within(body, Some(token.get().timeout));
                    (machine.abandon(token), PendingCall::Send(queued))
                }
                LinkAction::Respond { body, token } => {
                    (token, PendingCall::ended(Ok(Content::Remote(body))))
                }
                LinkAction::Finished { token, outcome } => {
                    let outcome = outcome.map(Content::Remote).map_err(CallError::Link);
                    (token, PendingCall::ended(outcome))
                }
            };
            caller.tell(pending);
        }
    }

    fn start_probe(
        self: &Arc<Self>,
        token: LinkToken<LinkCaller>,
        submit: impl FnOnce() -> ResponseFuture<Bytes>,
    ) {
        let hold = HoldOpen::on(&self.client.shared);
        let probe = self.clone().await_probe(token, submit());
        self.client.transport().spawn(probe.map(|()| drop(hold)));
    }

    async fn await_probe(
        self: Arc<Self>,
        mut token: LinkToken<LinkCaller>,
        response: ResponseFuture<Bytes>,
    ) {
        let outcome = until(token.get_mut().gone(), response).await;
        let machine = &mut self.link.machine.lock();
        match outcome.map_or(Err(CallError::TIMED_OUT), separate_refusal) {
            Ok(answer) => {
                machine.handle_outcome(token, answer.map(Response::Rpc));
                self.link
                    .dialects
                    .lock()
                    .record(self.link.listens_at(), machine.dialect());
            }
            Err(error) => (machine.abandon(token)).tell(PendingCall::ended(Err(error))),
        }
        self.carry_out(machine);
    }
}

impl SharedLink {
    fn listens_at(&self) -> Option<&RpcAddress> {
        (self.is_dialled.then_some(&self.address)).or(self.advertised.get())
    }
}

impl PartialEq for Channel {
    fn eq(&self, other: &Self) -> bool {
        self.client.id() == other.client.id()
    }
}

impl Submission {
    /// Its caller, if it has to wait for a probe or for a switch to another connection.
    pub(super) fn waiting(
        &self,
        keeps_abandoned_send: impl FnOnce() -> bool,
    ) -> (LinkCaller, PendingCall) {
        let (mut caller, pending) = LinkCaller::waiting(self.timeout);
        caller.is_kept = !self.is_ask && keeps_abandoned_send();
        (caller, pending)
    }

    pub(super) fn give_to(self, link: &mut Link<LinkCaller>, caller: LinkCaller) {
        match self.is_ask {
            true => link.ask(self.message, caller),
            false => link.send(self.message, caller),
        }
    }
}

impl LinkCaller {
    /// A caller whose call will be carried out later, and what it awaits meanwhile.
    fn waiting(timeout: Duration) -> (Self, PendingCall) {
        let (waiter, pending) = oneshot::channel();
        let caller = Self {
            timeout,
            waiter,
            is_kept: false,
        };
        (caller, PendingCall::Held(pending))
    }

    pub(super) fn has_gone(&self) -> bool {
        !self.is_kept && self.waiter.is_canceled()
    }

    async fn gone(&mut self) {
        match self.is_kept {
            true => pending().await,
            false => self.waiter.cancellation().await,
        }
    }

    fn tell(self, pending: PendingCall) {
        drop(self.waiter.send(pending));
    }
}

impl PendingCall {
    pub(super) fn ended(outcome: Result<Content, CallError>) -> Self {
        Self::Other(ready(outcome).boxed())
    }
}

impl Future for PendingCall {
    /// The response, which for a send is empty.
    type Output = Result<Content, CallError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let response = match &mut *self {
            Self::Send(queued) => queued.poll_unpin(cx).map_ok(|()| Content::EMPTY),
            Self::Ask(response) => response.poll_unpin(cx).map_ok(Content::Remote),
            Self::Other(outcome) => return outcome.poll_unpin(cx),
            Self::Held(released) => {
                let closed = |_| CallError::Transport(ConnectionError::LocallyClosed.into());
                *self = task::ready!(released.poll_unpin(cx)).map_err(closed)?;
                return self.poll(cx);
            }
        };
        response.map_err(CallError::Transport)
    }
}
