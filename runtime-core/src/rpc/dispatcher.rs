//! From a connection to the endpoints.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use flintwire_protocol::rpc::{Dialect, Envelope, Probe, VERIFIER};
use rustc_hash::FxHashMap;
use tracing::warn;

use super::content::{Content, Value};
use super::env::Shared;
use super::link::Link;
use super::mailbox::{Letter, Mailbox, Place};
use super::responder::{self, Reply};
use super::{JavaValue, Peer, RouteError, RpcAddress, RpcEnv};
use crate::sync::lock;
use crate::{Body, Client, ConnectionError, ConnectionId, Failure, Handler};

pub(super) struct Dispatcher {
    /// An open connection does not keep its environment alive.
    env: Weak<Shared>,
    /// The address that its one connection was made to, unless it serves a listener.
    dialled: Option<RpcAddress>,
    links: Mutex<FxHashMap<ConnectionId, Arc<Link>>>,
}

/// What is left to do for an ask once it has been routed.
enum Routed {
    Answered(Bytes),
    Posted {
        place: Option<Place>,
        reply: Reply,
        timeout: Duration,
    },
}

impl Dispatcher {
    pub(super) fn new(env: &RpcEnv, dialled: Option<RpcAddress>) -> Self {
        Self {
            env: Arc::downgrade(&env.shared),
            dialled,
            links: Mutex::default(),
        }
    }

    fn env(&self) -> Result<RpcEnv, Failure> {
        let shared = self
            .env
            .upgrade()
            .ok_or_else(|| refusal(RouteError::Stopped))?;
        Ok(RpcEnv { shared })
    }

    fn link(&self, client: &Client) -> Result<Arc<Link>, Failure> {
        let link = lock(&self.links).get(&client.id()).cloned();
        link.ok_or_else(|| refusal(RouteError::Stopped))
    }

    /// Reads the envelope. No mailbox means that it is for the verifier.
    fn open(
        &self,
        client: &Client,
        body: &Bytes,
    ) -> Result<(Option<Arc<Mailbox>>, Content, Peer), Failure> {
        let (env, link, envelope) = (self.env()?, self.link(client)?, Envelope::decode(body)?);
        if link.advertised.get().is_none()
            && let Some(sender) = envelope.sender()
        {
            let sender = link.advertised.get_or_init(|| sender);
            env.announce(|| Letter::Connected(sender.clone()));
        }
        let mailbox = match envelope.name() {
            VERIFIER => None,
            name => Some(env.mailbox(name).map_err(refusal)?),
        };
        let content = Content::Encoded(body.slice_ref(envelope.content()));
        Ok((
            mailbox,
            content,
            Peer {
                env,
                link: Some(link),
            },
        ))
    }

    fn route_ask(&self, client: &Client, body: Bytes) -> Result<Routed, Failure> {
        let (mailbox, content, from) = self.open(client, &body)?;
        let Some(mailbox) = mailbox else {
            return verify(content, &from).map(Routed::Answered);
        };
        let timeout = from.env.shared.config.ask_timeout.duration;
        let (reply_to, reply) = responder::channel(false);
        let place = mailbox
            .post(Letter::Ask(content, from, reply_to))
            .map_err(refusal)?;
        Ok(Routed::Posted {
            place,
            reply,
            timeout,
        })
    }

    fn route_send(&self, client: &Client, body: Bytes) -> Result<Option<Place>, Failure> {
        let (mailbox, content, from) = self.open(client, &body)?;
        let mailbox = mailbox.ok_or_else(|| Failure::new("the verifier takes asks only"))?;
        mailbox.post(Letter::Send(content, from)).map_err(refusal)
    }

    async fn encode_reply(
        &self,
        client: &Client,
        reply: Box<dyn Value>,
        timeout: Duration,
    ) -> Result<Bytes, Failure> {
        let encoded = self.link(client)?.encode(&[], reply, timeout).await;
        encoded.map_err(|fault| Failure::new(format_args!("cannot write the reply: {fault}")))
    }
}

/// The rare waits are boxed, since every request pays for the size of these futures.
impl Handler for Dispatcher {
    async fn rpc(&self, client: &Client, body: Bytes) -> Result<Bytes, Failure> {
        let (place, reply, timeout) = match self.route_ask(client, body)? {
            Routed::Answered(answer) => return Ok(answer),
            Routed::Posted {
                place,
                reply,
                timeout,
            } => (place, reply, timeout),
        };
        if let Some(place) = place {
            Box::pin(place.wait_or_refuse(client.transport()))
                .await
                .map_err(refusal)?;
        }
        match reply.await.map_err(Failure::new)? {
            Content::Encoded(reply) => Ok(reply),
            Content::Value(reply) => Box::pin(self.encode_reply(client, reply, timeout)).await,
        }
    }

    async fn one_way(&self, client: &Client, body: Bytes) {
        match self.route_send(client, body) {
            Ok(None) => {}
            Ok(Some(place)) => Box::pin(place.wait_or_leave(client)).await,
            Err(failure) => warn!(%failure, "cannot deliver a message"),
        }
    }

    async fn stream(&self, client: &Client, name: &str) -> Result<Body, Failure> {
        let files = self.env()?.file_server().clone();
        files.stream(client, name).await
    }

    fn connected(&self, client: &Client) {
        let socket = || client.peer_addr().map(RpcAddress::from);
        let (Ok(env), Some(address)) = (self.env(), self.dialled.clone().or_else(socket)) else {
            return;
        };
        let link = Link::new(client.clone(), address.clone(), env.address().cloned());
        lock(&self.links).insert(client.id(), link);
        env.announce(|| Letter::Connected(address.clone()));
    }

    fn disconnected(&self, client: &Client, cause: &ConnectionError) {
        use ConnectionError::{Idle, LocallyClosed, PeerClosed};
        let link = lock(&self.links).remove(&client.id());
        let (Ok(env), Some(link)) = (self.env(), link) else {
            return;
        };
        let addresses = || [&link.address].into_iter().chain(link.advertised.get());
        if !matches!(cause, PeerClosed | LocallyClosed | Idle) {
            for address in addresses() {
                env.announce(|| Letter::NetworkError(cause.clone().into(), address.clone()));
            }
        }
        for address in addresses() {
            env.announce(|| Letter::Disconnected(address.clone()));
        }
    }
}

fn verify(request: Content, from: &Peer) -> Result<Bytes, Failure> {
    let request: JavaValue = request.open(from)?;
    let name = Probe::name_in(&request)
        .ok_or_else(|| Failure::new(format_args!("Unsupported message {request:?}")))?;
    let exists = lock(&from.env.shared.router).exists(name);
    Ok(JavaValue::from(exists).to_bytes(&[], &Dialect::default())?)
}

fn refusal(error: RouteError) -> Failure {
    Failure::new(error.to_trace())
}
