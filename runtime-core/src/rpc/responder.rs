//! Carries one outcome from an endpoint to its asker.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use super::content::Content;
use super::{BoxError, Payload, RemoteException};
use crate::sync::{lock, register, wake_unlocked};

/// Answers one ask, from any task and at any time. Dropping it unused fails the ask.
///
/// Until then an ask from another process counts against its connection's limit on pending requests,
/// and the connection, even if it has closed, against the listener's limit. So drop the responders of
/// a peer that has [disconnected](super::Endpoint::on_disconnected).
///
/// ```
/// # use flintwire_tokio::rpc::*;
/// /// Answers nobody until three have asked.
/// struct Barrier(Vec<Responder<()>>);
///
/// impl Endpoint for Barrier {
///     type Message = ();
///     type Reply = ();
///
///     async fn receive_and_reply(&mut self, (): (), _: &Peer, asker: Responder<()>) -> Result<(), BoxError> {
///         self.0.push(asker);
///         if self.0.len() == 3 {
///             self.0.drain(..).for_each(|asker| asker.reply(()));
///         }
///         Ok(())
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// # let env = RpcEnv::client(&flintwire_tokio::transport(Default::default()), RpcConfig::default());
/// let barrier = env.register("barrier", Barrier(Vec::new()))?;
/// tokio::try_join!(barrier.ask(()), barrier.ask(()), barrier.ask(()))?;
/// # Ok(()) }
/// ```
pub struct Responder<R> {
    to: ReplyTo,
    reply: PhantomData<fn(R)>,
}

impl<R: Payload> Responder<R> {
    /// Answers. If the asker has given up, nothing happens.
    pub fn reply(self, reply: R) {
        if self.to.0.is_local {
            return self.to.fill(|| Ok(Content::Value(Box::new(reply))));
        }
        match Content::for_the_wire(&[], reply) {
            Ok(content) => self.to.fill(|| Ok(content)),
            Err(error) => self.fail(error),
        }
    }

    /// Fails the ask, without troubling [`on_error`](super::Endpoint::on_error). The asker gets the
    /// text of the error and of its sources.
    pub fn fail(self, error: impl Into<BoxError>) {
        self.to.fail(&error.into());
    }
}

impl<R> fmt::Debug for Responder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").finish_non_exhaustive()
    }
}

/// The endpoint's end. Its worker keeps one while a method runs, so that a responder dropped by `?`
/// or by a panic does not fail the ask before the cause is known.
pub(super) struct ReplyTo(Arc<Slot>);

/// The asker's end. A failure is its text.
pub(super) struct Reply(Arc<Slot>);

struct Slot {
    is_local: bool,
    holders: AtomicU8,
    is_answered: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    outcome: Option<Result<Content, String>>,
    asker: Option<Waker>,
}

pub(super) fn channel(is_local: bool) -> (ReplyTo, Reply) {
    let slot = Arc::new(Slot {
        is_local,
        holders: AtomicU8::new(1),
        is_answered: AtomicBool::new(false),
        state: Mutex::default(),
    });
    (ReplyTo(slot.clone()), Reply(slot))
}

impl ReplyTo {
    pub(super) fn responder<R>(&self) -> Responder<R> {
        self.0.holders.fetch_add(1, Ordering::Relaxed);
        Responder {
            to: Self(self.0.clone()),
            reply: PhantomData,
        }
    }

    pub(super) fn fail(&self, error: &BoxError) {
        // The error's `Display` is the user's code, so it runs before the ask counts as answered.
        let trace = RemoteException::trace_of(&**error);
        self.fill(|| Err(trace));
    }

    /// The first outcome counts.
    fn fill(&self, outcome: impl FnOnce() -> Result<Content, String>) {
        if !self.0.is_answered.swap(true, Ordering::AcqRel) {
            let outcome = outcome();
            let mut state = lock(&self.0.state);
            state.outcome = Some(outcome);
            wake_unlocked(state.asker.take(), state);
        }
    }
}

impl Drop for ReplyTo {
    fn drop(&mut self) {
        if self.0.holders.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.fill(|| Err("the endpoint dropped the ask without answering".to_owned()));
        }
    }
}

impl Future for Reply {
    type Output = Result<Content, String>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = lock(&self.0.state);
        if state.outcome.is_none() {
            register(&mut state.asker, cx.waker());
        }
        state.outcome.take().map_or(Poll::Pending, Poll::Ready)
    }
}
