//! A connection as endpoints use it: it knows its peer's dialect, and keeps messages in order while
//! it finds that out.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use flintwire_protocol::rpc::{Dialect, Envelope, Probe, VERIFIER};
use futures::channel::oneshot;

use super::content::{Content, Value};
use super::error::Fault;
use super::{RpcAddress, RpcError};
use crate::sync::lock;
use crate::{Client, ConnectionError, Error, ResponseFuture};

pub(super) struct Link {
    pub(super) client: Client,
    /// The address that was dialled, or else that of the socket.
    pub(super) address: RpcAddress,
    /// Where the peer says that it listens.
    pub(super) advertised: OnceLock<RpcAddress>,
    /// Where this end listens.
    own_address: Option<RpcAddress>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    dialect: Dialect,
    /// While a probe is under way, the messages that wait behind it.
    held: Option<VecDeque<Held>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Send,
    Ask,
}

/// A message that has its place in the link's order. Dropping it withdraws the message if it can.
pub(super) enum Posted {
    Send(ResponseFuture<()>),
    Ask(ResponseFuture<Bytes>),
    Held(oneshot::Receiver<Result<Self, Fault>>),
}

struct Held {
    kind: Kind,
    header: Vec<u8>,
    content: Content,
    timeout: Duration,
    caller: oneshot::Sender<Result<Posted, Fault>>,
}

impl Link {
    pub(super) fn new(
        client: Client,
        address: RpcAddress,
        own_address: Option<RpcAddress>,
    ) -> Arc<Self> {
        let (advertised, state) = Default::default();
        Arc::new(Self {
            client,
            address,
            advertised,
            own_address,
            state,
        })
    }

    /// `content` is from [`Content::for_the_wire`], with the same `header`.
    pub(super) fn post(
        self: &Arc<Self>,
        kind: Kind,
        header: &[u8],
        content: Content,
        timeout: Duration,
    ) -> Result<Posted, Fault> {
        let mut state = lock(&self.state);
        let content = match (&state.held, content) {
            (None, Content::Encoded(body)) => return Ok(self.submit(kind, body, timeout)),
            (None, Content::Value(value)) if doubts(&state.dialect, &*value).is_none() => {
                return Ok(self.submit(kind, value.to_bytes(header, &state.dialect)?, timeout));
            }
            (_, content) => content,
        };
        let is_first = state.held.is_none();
        let held = state.held.get_or_insert_default();
        // Sweeping only when the queue is about to grow keeps the cost constant per message.
        if held.len() == held.capacity() {
            held.retain(|message| !message.caller.is_canceled());
            held.reserve(held.len());
        }
        let (caller, posted) = oneshot::channel();
        held.push_back(Held {
            kind,
            header: header.to_vec(),
            content,
            timeout,
            caller,
        });
        drop(state);
        if is_first {
            self.client.transport().spawn(self.clone().release_held());
        }
        Ok(Posted::Held(posted))
    }

    /// `header` and `value` as this peer reads them, after a probe if it takes one.
    pub(super) async fn encode(
        &self,
        header: &[u8],
        value: Box<dyn Value>,
        timeout: Duration,
    ) -> Result<Bytes, Fault> {
        let probe = doubts(&lock(&self.state).dialect, &*value);
        if let Some(probe) = probe {
            // Whatever else the peer objects to, such as having no verifier, it has read the classes.
            match self.probe(probe, timeout).await {
                Ok(_) | Err(Fault::Trace(_)) => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(value.to_bytes(header, &lock(&self.state).dialect)?)
    }

    /// Asks the verifier until it has no more corrections, each time within `timeout`.
    pub(super) async fn probe(&self, mut probe: Probe, timeout: Duration) -> Result<Bytes, Fault> {
        let header = Envelope::header(self.own_address.as_ref(), Some(&self.address), VERIFIER)
            .map_err(|error| Fault::Other(RpcError::Envelope(error)))?;
        loop {
            let request = {
                let dialect = &lock(&self.state).dialect;
                probe.request(dialect).to_bytes(&header, dialect)?
            };
            let answer = self.client.with_timeout(timeout).rpc(request).await;
            let dialect = &mut lock(&self.state).dialect;
            match &answer {
                Err(Error::Remote(failure)) if probe.handle_failure(failure.text(), dialect) => {
                    continue;
                }
                Ok(_) | Err(Error::Remote(_)) => probe.finish(dialect),
                Err(_) => {}
            }
            return Ok(answer?);
        }
    }

    async fn release_held(self: Arc<Self>) {
        while let Some(message) = self.next_held() {
            let body = match message.content {
                Content::Encoded(body) => Ok(body),
                Content::Value(_) if message.caller.is_canceled() => continue,
                Content::Value(value) => self.encode(&message.header, value, message.timeout).await,
            };
            if !message.caller.is_canceled() {
                let posted = body.map(|body| self.submit(message.kind, body, message.timeout));
                drop(message.caller.send(posted));
            }
        }
    }

    fn next_held(&self) -> Option<Held> {
        let held = &mut lock(&self.state).held;
        let next = held.as_mut()?.pop_front();
        if next.is_none() {
            *held = None;
        }
        next
    }

    fn submit(&self, kind: Kind, body: Bytes, timeout: Duration) -> Posted {
        let client = self.client.with_timeout(timeout);
        match kind {
            Kind::Send => Posted::Send(client.send(body)),
            Kind::Ask => Posted::Ask(client.rpc(body)),
        }
    }
}

impl Posted {
    /// The body of the reply, which for a send is empty.
    pub(super) async fn outcome(mut self) -> Result<Bytes, Fault> {
        loop {
            self = match self {
                Self::Send(queued) => return Ok(queued.await.map(|()| Bytes::new())?),
                Self::Ask(reply) => return Ok(reply.await?),
                Self::Held(released) => released
                    .await
                    .map_err(|_| Error::from(ConnectionError::LocallyClosed))??,
            };
        }
    }
}

/// The probe that must come before `value` can be written.
fn doubts(dialect: &Dialect, value: &dyn Value) -> Option<Probe> {
    let value = value.java().filter(|value| !dialect.knows(value))?;
    Some(Probe::new(VERIFIER).with_classes_of(value))
}
