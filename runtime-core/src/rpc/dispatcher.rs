//! From a connection to the endpoints.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use flintwire_protocol::rpc::{Link, Outgoing, RouteError, Routed, RpcAddress};
use futures::channel::oneshot;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use rustix::system::uname;
use tracing::warn;

use super::channel::{Channel, LinkState, SharedLink};
use super::config::RpcConfig;
use super::content::Content;
use super::env::{EnvState, Peer, RpcEnv};
use super::mailbox::{Letter, PlaceInLine};
use super::responder::{Asker, reply_from};
use crate::{Body, Client, ConnectionError, ConnectionId, Failure, Handler, Transport, tcp};

impl RpcEnv {
    /// An environment that listens on `address`, which is `host:port`; port 0 takes any free one.
    pub async fn listen(
        transport: &Transport,
        address: impl ToString,
        config: RpcConfig,
    ) -> io::Result<Self> {
        let address = address.to_string();
        let listener = tcp::bind(transport, &address).await?;
        let bound = listener.local_addr()?;
        let host = match &config.advertised_host {
            Some(host) => host.clone(),
            None if bound.ip().is_unspecified() => uname().nodename().to_string_lossy().into(),
            None => (address.rsplit_once(':').map_or(&*address, |(host, _)| host)).to_owned(),
        };
        let advertised = RpcAddress::new(host.trim(), bound.port());
        let env = Self::new(transport, Some((advertised, bound)), config);
        let server = transport.listen_on(listener, Dispatcher::new(&env, None))?;
        env.state.server.get_or_init(|| server.into());
        Ok(env)
    }

    /// The connection to `address`, which is dialled if need be.
    pub(super) fn channel_to(&self, address: &RpcAddress) -> Result<Arc<Channel>, RouteError> {
        let mut routes = self.state.routes.lock();
        if self.state.is_stopped.load(Ordering::Relaxed) {
            return Err(RouteError::Stopped);
        }
        Ok(routes.get_or_dial(address, |transport| {
            let link = self.new_link(address.clone(), true);
            let client = transport.dial(address, Dispatcher::new(self, Some(link.clone())));
            Channel { client, link }
        }))
    }

    fn new_link(&self, address: RpcAddress, is_dialled: bool) -> Arc<SharedLink> {
        let machine = Link::new(self.address().cloned(), address.clone());
        Arc::new(SharedLink {
            address,
            advertised: OnceLock::new(),
            is_dialled,
            dialects: self.state.dialects.clone(),
            state: Mutex::new(LinkState {
                machine: machine.with_limits(self.state.config.payload_limits),
                successor: Weak::new(),
                next_sweep: 0,
            }),
        })
    }
}

struct Dispatcher {
    /// An open connection does not keep its environment alive.
    env: Weak<EnvState>,
    /// The link of its one connection, unless it serves a listener.
    dialled: Option<Arc<SharedLink>>,
    channels: RwLock<FxHashMap<ConnectionId, Arc<Channel>>>,
}

enum Dispatched {
    ToVerifier(Bytes),
    ToEndpoint(Option<PlaceInLine<Peer>>),
}

impl Dispatcher {
    fn new(env: &RpcEnv, dialled: Option<Arc<SharedLink>>) -> Self {
        Self {
            env: Arc::downgrade(&env.state),
            dialled,
            channels: RwLock::default(),
        }
    }

    fn env(&self) -> Result<RpcEnv, Failure> {
        let state = self.env.upgrade().ok_or(RouteError::Stopped);
        state.map(|state| RpcEnv { state }).map_err(refusal)
    }

    fn channel(&self, client: &Client) -> Result<Arc<Channel>, Failure> {
        let channel = self.channels.read().get(&client.id()).cloned();
        channel.ok_or(RouteError::Stopped).map_err(refusal)
    }

    fn dispatch(
        &self,
        client: &Client,
        body: Bytes,
        reply_to: Option<oneshot::Sender<Result<Outgoing, String>>>,
    ) -> Result<Dispatched, Failure> {
        let (env, channel) = (self.env()?, self.channel(client)?);
        let mut state = channel.link.state.lock();
        let routed = state.machine.route(body, |name| env.mailbox(name));
        let is_news = |_: &&_| channel.link.advertised.get().is_none();
        let introduced = state.machine.advertised_address().filter(is_news).cloned();
        drop(state);
        if let Some(address) = introduced {
            channel.link.advertised.get_or_init(|| address.clone());
            env.state.routes.lock().add_advertised(&address, &channel);
            env.announce(|| Letter::Connected(address.clone()));
        }
        match routed {
            Routed::Deliver { endpoint, content } => {
                let posted = endpoint.post(Letter::Message {
                    content: Content::Remote(content),
                    asker: reply_to.map(|sender| Asker::Remote(sender, channel.clone())),
                    posted: env.transport().now(),
                    from: Peer {
                        env,
                        channel: Some(channel),
                    },
                });
                posted.map(Dispatched::ToEndpoint).map_err(refusal)
            }
            Routed::Respond(answer) => Ok(Dispatched::ToVerifier(answer)),
            Routed::Fail(text) => Err(Failure::new(text)),
        }
    }

    async fn negotiate_reply(&self, client: &Client, reply: Outgoing) -> Result<Bytes, Failure> {
        let timeout = self.env()?.state.config.ask_timeout.duration;
        let posted =
            (self.channel(client)?).call(timeout, |link, caller| link.reply(reply, caller));
        let unwritten = |fault| Failure::new(format_args!("cannot write the reply: {fault}"));
        Ok(posted.await.map_err(unwritten)?.into_bytes()?)
    }
}

/// The rare waits are boxed, since every request pays for the size of these futures.
impl Handler for Dispatcher {
    async fn rpc(&self, client: &Client, body: Bytes) -> Result<Bytes, Failure> {
        let (reply_to, endpoint) = oneshot::channel();
        match self.dispatch(client, body, Some(reply_to))? {
            Dispatched::ToVerifier(answer) => return Ok(answer),
            Dispatched::ToEndpoint(None) => {}
            Dispatched::ToEndpoint(Some(place)) => {
                let admitted = Box::pin(place.wait_or_refuse(client.transport()));
                admitted.await.map_err(refusal)?;
            }
        }
        let reply = reply_from(endpoint).await.map_err(Failure::new)?;
        let negotiated = match reply.try_into_bytes() {
            Ok(body) => return Ok(body),
            Err(reply) => Box::pin(self.negotiate_reply(client, reply)),
        };
        negotiated.await
    }

    async fn one_way(&self, client: &Client, body: Bytes) {
        match self.dispatch(client, body, None) {
            Ok(Dispatched::ToEndpoint(None)) => {}
            Ok(Dispatched::ToEndpoint(Some(place))) => Box::pin(place.wait_or_leave(client)).await,
            Ok(Dispatched::ToVerifier(_)) => warn!("the verifier takes asks only"),
            Err(failure) => warn!(%failure, "cannot deliver a message"),
        }
    }

    async fn stream(&self, client: &Client, name: &str) -> Result<Body, Failure> {
        let files = self.env()?.file_server().clone();
        files.stream(client, name).await
    }

    fn connected(&self, client: &Client) {
        let Ok(env) = self.env() else { return };
        let accepted = || Some(env.new_link(client.peer_addr()?.into(), false));
        let Some(link) = self.dialled.clone().or_else(accepted) else {
            return;
        };
        env.announce(|| Letter::Connected(link.address.clone()));
        let client = client.clone();
        self.channels
            .write()
            .insert(client.id(), Arc::new(Channel { client, link }));
    }

    fn disconnected(&self, client: &Client, cause: &ConnectionError) {
        use ConnectionError::{Idle, LocallyClosed, PeerClosed};
        let channel = self.channels.write().remove(&client.id());
        let (Ok(env), Some(Channel { link, .. })) = (self.env(), channel.as_deref()) else {
            return;
        };
        if let Some(address) = link.advertised.get() {
            env.state
                .routes
                .lock()
                .remove_advertised(address, client.id());
        }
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

fn refusal(error: RouteError) -> Failure {
    Failure::new(error.to_trace())
}
