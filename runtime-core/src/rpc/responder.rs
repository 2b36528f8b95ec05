//! Carries one outcome from an endpoint to its asker.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use flintwire_protocol::connection::InboundId;
use flintwire_protocol::rpc::{Outgoing, Payload, RemoteException};
use futures::FutureExt;
use futures::channel::oneshot::{Receiver, Sender};
use parking_lot::Mutex;

use super::channel::Channel;
use super::content::{Content, Request};
use super::error::{BoxError, CallError};

const DROPPED: &str = "the endpoint dropped the ask without answering";

/// Answers one ask, from any task and at any time. Dropping it unused fails the ask.
///
/// One that the endpoint keeps holds up no other ask, until those kept for one connection total
/// 64 MiB, each counting as its message and 256 bytes. So drop one that [is closed](Self::is_closed).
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
    slot: AskerSlot,
    reply: PhantomData<fn(R)>,
}

impl<R: Payload> Responder<R> {
    /// Answers. If the asker has given up, nothing happens.
    pub fn reply(self, reply: R) {
        match self.slot.take() {
            Some(Asker::Local(asker)) => drop(asker.send(Ok(Content::Local(Box::new(reply))))),
            Some(Asker::Remote(asker)) => match Outgoing::reply(reply) {
                Ok(reply) => asker.reply(reply),
                Err(error) => asker.answer(Err(&error.to_string())),
            },
            None => {}
        }
    }

    /// Fails the ask, without troubling [`on_error`](super::Endpoint::on_error). The asker gets the
    /// text of the error and of its sources.
    pub fn fail(self, error: impl Into<BoxError>) {
        self.slot.fail(&error.into());
    }

    /// A responder for the reply type of `request`.
    ///
    /// ```
    /// # use flintwire_tokio::rpc::*;
    /// # use serde::{Deserialize, Serialize};
    /// #[derive(Serialize, Deserialize)]
    /// struct Length(String);
    /// impl Request for Length { type Reply = usize; }
    ///
    /// #[derive(Serialize, Deserialize)]
    /// enum Query { Length(Length) /* and others */ }
    /// impl From<Length> for Query { fn from(request: Length) -> Self { Self::Length(request) } }
    ///
    /// struct Texts;
    ///
    /// impl Endpoint for Texts {
    ///     type Message = Query;
    ///     type Reply = ();
    ///
    ///     async fn receive_and_reply(&mut self, query: Query, _: &Peer, asker: Responder<()>) -> Result<(), BoxError> {
    ///         let Query::Length(length) = query;
    ///         asker.to(&length).reply(length.0.len());
    ///         Ok(())
    ///     }
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), BoxError> {
    /// # let env = RpcEnv::client(&flintwire_tokio::transport(Default::default()), RpcConfig::default());
    /// assert_eq!(env.register("texts", Texts)?.request(Length("four".into())).await?, 4);
    /// # Ok(()) }
    /// ```
    pub fn to<Q: Request>(self, _request: &Q) -> Responder<Q::Reply> {
        let (slot, reply) = (self.slot, PhantomData);
        Responder { slot, reply }
    }

    /// Whether a reply would reach nobody: the asker's connection has closed, or a local asker has
    /// given up. The wire does not tell when a remote asker's timeout passes.
    pub fn is_closed(&self) -> bool {
        self.slot.0.lock().as_ref().is_none_or(Asker::is_closed)
    }

    /// Waits until it [is closed](Self::is_closed), so that work for the asker can be cut short.
    pub async fn closed(&mut self) {
        let channel = poll_fn(|cx| match &mut *self.slot.0.lock() {
            Some(Asker::Remote(asker)) => Poll::Ready(Some(asker.channel.clone())),
            Some(Asker::Local(asker)) => asker.poll_canceled(cx).map(|()| None),
            None => Poll::Ready(None),
        });
        if let Some(channel) = channel.await {
            channel.client.closed().await;
        }
    }
}

impl<R> fmt::Debug for Responder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").finish_non_exhaustive()
    }
}

/// Who waits for a reply. A failure is its text.
pub(super) enum Asker {
    Local(Sender<Result<Content, String>>),
    Remote(RemoteAsker),
}

impl Asker {
    pub(super) fn is_closed(&self) -> bool {
        match self {
            Self::Local(asker) => asker.is_canceled(),
            Self::Remote(asker) => asker.channel.client.is_closed(),
        }
    }
}

/// The local asker's end of an [`Asker`].
pub(super) async fn reply_from(
    endpoint: Receiver<Result<Content, String>>,
) -> Result<Content, String> {
    endpoint.await.unwrap_or_else(|_| Err(DROPPED.to_owned()))
}

/// An ask that waits in a connection's session. Dropping it unanswered fails the ask.
pub(super) struct RemoteAsker {
    channel: Arc<Channel>,
    /// `None` once it is answered.
    id: Option<InboundId>,
}

impl RemoteAsker {
    pub(super) fn new(channel: Arc<Channel>, id: InboundId) -> Self {
        let id = Some(id);
        Self { channel, id }
    }

    pub(super) fn answer(mut self, answer: Result<Bytes, &str>) {
        self.answer_once(answer);
    }

    fn defer(&self) {
        if let Some(id) = self.id {
            (self.channel.client.shared).update(|state| state.session.defer(id));
        }
    }

    fn reply(self, reply: Outgoing) {
        let reply = match reply.try_into_bytes() {
            Ok(body) => return self.answer(Ok(body)),
            Err(reply) => reply,
        };
        // The link writes it with the peer's classes, which may take a probe to find out.
        let timeout = self.channel.link.reply_timeout;
        let mut written = (self.channel).call(timeout, |link, caller| link.reply(reply, caller));
        match (&mut written).now_or_never() {
            Some(written) => self.answer_written(written),
            None => (self.channel.client.transport().clone())
                .spawn(written.map(|written| self.answer_written(written))),
        }
    }

    fn answer_written(self, written: Result<Content, CallError>) {
        match written.and_then(|content| Ok(content.into_bytes()?)) {
            Ok(body) => self.answer(Ok(body)),
            Err(error) => self.answer(Err(&format!("cannot write the reply: {error}"))),
        }
    }

    fn answer_once(&mut self, answer: Result<Bytes, &str>) {
        if let Some(id) = self.id.take() {
            self.channel.client.shared.answer(id, answer);
        }
    }
}

impl Drop for RemoteAsker {
    fn drop(&mut self) {
        self.answer_once(Err(DROPPED));
    }
}

/// Shared by a responder and the endpoint's worker while a method runs, so that a responder dropped
/// by `?` or by a panic does not fail the ask before the cause is known.
#[derive(Default)]
pub(super) struct AskerSlot(Arc<Mutex<Option<Asker>>>);

impl AskerSlot {
    pub(super) fn lend<R>(&self, asker: Asker) -> Responder<R> {
        *self.0.lock() = Some(asker);
        let (slot, reply) = (Self(self.0.clone()), PhantomData);
        Responder { slot, reply }
    }

    /// Leaves the ask to its responder, if the endpoint has kept that. Otherwise the slot is reused.
    pub(super) fn reset(&mut self) {
        match Arc::get_mut(&mut self.0) {
            Some(slot) => *slot = Mutex::default(),
            None => {
                if let Some(Asker::Remote(asker)) = &*std::mem::take(self).0.lock() {
                    asker.defer();
                }
            }
        }
    }

    pub(super) fn fail(&self, error: &BoxError) {
        let trace = RemoteException::trace_of(&**error);
        match self.take() {
            Some(Asker::Local(asker)) => drop(asker.send(Err(trace))),
            Some(Asker::Remote(asker)) => asker.answer(Err(&trace)),
            None => {}
        }
    }

    fn take(&self) -> Option<Asker> {
        self.0.lock().take()
    }
}
