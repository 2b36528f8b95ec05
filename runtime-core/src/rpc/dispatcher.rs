//! From a connection to the endpoints.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use flintwire_protocol::Printable;
use flintwire_protocol::connection::InboundId;
use flintwire_protocol::rpc::{Link, RouteError, Routed, RpcAddress};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rustix::system::uname;
use tracing::warn;

use super::channel::{Channel, SharedLink};
use super::config::RpcConfig;
use super::content::Content;
use super::env::{EnvState, Peer, RpcEnv};
use super::mailbox::{InboxItem, Mailbox, WaitingMessage};
use super::responder::{Asker, RemoteAsker};
use crate::driver::{Bind, BoundHandler, DataRequest, Reply, Started};
use crate::sync::until;
use crate::{Client, ConnectionError, FileServer, Transport, tcp};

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
        let server = transport.listen_bound(listener, Dispatchers::new(&env, None))?;
        env.state.server.get_or_init(|| server.into());
        Ok(env)
    }

    /// Starts to connect to `address`. The caller holds the lock of that address's outbox, so a
    /// shutdown either sees the connection or prevents it.
    pub(super) fn dial(&self, address: &RpcAddress) -> Result<Channel, RouteError> {
        self.check_running()?;
        let link = self.new_link(address.clone(), true);
        let dispatchers = Dispatchers::new(self, Some(link.clone()));
        let client = (self.transport()).dial_bound(address.to_string(), &dispatchers);
        Ok(Channel { client, link })
    }

    fn new_link(&self, address: RpcAddress, is_dialled: bool) -> Arc<SharedLink> {
        let machine = Link::new(self.address().cloned(), address.clone());
        Arc::new(SharedLink {
            address,
            advertised: OnceLock::new(),
            is_dialled,
            reply_timeout: self.state.config.ask_timeout.duration,
            dialects: self.state.dialects.clone(),
            uses_outbox: AtomicBool::new(false),
            machine: Mutex::new(machine.with_limits(self.state.config.payload_limits)),
        })
    }
}

/// Makes the [`Dispatcher`] of each connection.
struct Dispatchers {
    /// An open connection does not keep its environment alive.
    env: Weak<EnvState>,
    files: Arc<FileServer>,
    /// The link of its one connection, unless it serves a listener.
    dialled: Option<Arc<SharedLink>>,
}

impl Dispatchers {
    fn new(env: &RpcEnv, dialled: Option<Arc<SharedLink>>) -> Self {
        Self {
            env: Arc::downgrade(&env.state),
            files: Arc::new(env.file_server().clone()),
            dialled,
        }
    }
}

impl Bind for Dispatchers {
    fn bind(&self, client: Client) -> Box<dyn BoundHandler> {
        Box::new(Dispatcher {
            env: self.env.clone(),
            files: self.files.bind(client.clone()),
            dialled: self.dialled.clone(),
            client,
            channel: None,
        })
    }

    fn wait_for_room(&self) -> BoxFuture<'_, ()> {
        let full_mailbox = || {
            let mailboxes = RpcEnv {
                state: self.env.upgrade()?,
            }
            .mailboxes();
            mailboxes
                .into_iter()
                .find(|mailbox| !mailbox.admits_connections())
        };
        Box::pin(async move {
            while let Some(mailbox) = full_mailbox() {
                let endpoint = Printable(&mailbox.name);
                warn!(%endpoint, "the endpoint's backlog is full: new connections wait");
                mailbox.wait_until_it_admits_connections().await;
            }
        })
    }
}

/// Puts one connection's messages in their mailboxes. Endpoints answer straight to the session, so
/// an ask costs no future unless it has to wait for room.
struct Dispatcher {
    env: Weak<EnvState>,
    files: Box<dyn BoundHandler>,
    dialled: Option<Arc<SharedLink>>,
    client: Client,
    /// Set once the connection is established, if the environment is still there.
    channel: Option<Arc<Channel>>,
}

impl Dispatcher {
    fn env(&self) -> Option<RpcEnv> {
        self.env.upgrade().map(|state| RpcEnv { state })
    }

    /// `ask` is `None` for a send.
    fn dispatch(&self, body: Bytes, ask: Option<InboundId>) -> Started {
        let (Some(env), Some(channel)) = (self.env(), &self.channel) else {
            self.refuse(ask, &RouteError::Stopped.to_trace());
            return Started::PassedOn;
        };
        match (route(&env, channel, body), ask) {
            (Routed::Deliver { endpoint, content }, _) => {
                let now = env.transport().now();
                let message = InboxItem::Message {
                    content: Content::Remote(content),
                    asker: ask.map(|id| Asker::Remote(RemoteAsker::new(channel.clone(), id))),
                    posted: now,
                    from: Peer {
                        env,
                        channel: Some(channel.clone()),
                    },
                };
                match endpoint.post(message, now) {
                    Ok(None) => {}
                    Ok(Some(waiting)) => return self.hold_back_sender(waiting),
                    // The mailbox has told an asker itself.
                    Err(_) if ask.is_some() => {}
                    Err(refusal) => self.refuse(None, &refusal.to_trace()),
                }
            }
            (Routed::Respond(answer), Some(id)) => self.client.shared.answer(id, Ok(answer)),
            (Routed::Respond(_), None) => warn!("the verifier takes asks only"),
            (Routed::Fail(text), _) => self.refuse(ask, &text),
        }
        Started::PassedOn
    }

    /// The session counts a message against the connection's limits until this call ends.
    fn hold_back_sender(&self, waiting: WaitingMessage<Peer>) -> Started {
        let client = self.client.clone();
        Started::Running(Box::pin(async move {
            let closed = client.closed().map(drop);
            until(closed, waiting.wait(client.transport())).await;
            Ok(Reply::Nothing)
        }))
    }

    fn refuse(&self, ask: Option<InboundId>, text: &str) {
        match ask {
            Some(id) => self.client.shared.answer(id, Err(text)),
            None => warn!(failure = %Printable(text), "cannot deliver a message"),
        }
    }
}

impl BoundHandler for Dispatcher {
    fn rpc(&mut self, id: InboundId, body: Bytes) -> Started {
        self.dispatch(body, Some(id))
    }

    fn one_way(&mut self, body: Bytes) -> Started {
        self.dispatch(body, None)
    }

    fn data(&mut self, request: DataRequest) -> Started {
        self.files.data(request)
    }

    fn connected(&mut self) {
        let (Some(env), client) = (self.env(), self.client.clone()) else {
            return;
        };
        let accepted = || Some(env.new_link(client.peer_addr()?.into(), false));
        let Some(link) = self.dialled.clone().or_else(accepted) else {
            return;
        };
        env.announce(|| InboxItem::Connected(link.address.clone()));
        self.channel = Some(Arc::new(Channel { client, link }));
    }

    fn disconnected(&mut self, cause: &ConnectionError) {
        use ConnectionError::{Idle, LocallyClosed, PeerClosed};
        let (Some(env), Some(channel)) = (self.env(), &self.channel) else {
            return;
        };
        let link = &channel.link;
        if let Some(address) = link.advertised.get() {
            env.state.outboxes.get(address).handle_closed(channel);
        }
        let addresses = || [&link.address].into_iter().chain(link.advertised.get());
        if !matches!(cause, PeerClosed | LocallyClosed | Idle) {
            for address in addresses() {
                env.announce(|| InboxItem::NetworkError(cause.clone().into(), address.clone()));
            }
        }
        for address in addresses() {
            env.announce(|| InboxItem::Disconnected(address.clone()));
        }
    }
}

/// Finds the endpoint, and takes note if the peer says for the first time where it listens.
fn route(env: &RpcEnv, channel: &Arc<Channel>, body: Bytes) -> Routed<Arc<Mailbox<Peer>>> {
    let mut machine = channel.link.machine.lock();
    let routed = machine.route(body, |name| env.mailbox(name));
    let is_new = |_: &&_| channel.link.advertised.get().is_none();
    let introduced = machine.advertised_address().filter(is_new).cloned();
    drop(machine);
    if let Some(address) = introduced {
        channel.link.advertised.get_or_init(|| address.clone());
        env.state.outboxes.get(&address).handle_advertised(channel);
        env.announce(|| InboxItem::Connected(address.clone()));
    }
    routed
}
