use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flintwire_protocol::rpc::{
    Dialect, Dialects, Payload, PayloadError, RouteError, Router, RpcAddress,
};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{OptionFuture, Shared, join, join_all};
use parking_lot::{Mutex, RwLock};

use super::channel::Channel;
use super::config::RpcConfig;
use super::content::Content;
use super::mailbox::{InboxItem, Mailbox};
use super::outbox::Outboxes;
use super::stats::EndpointStats;
use crate::{Client, Error, FileServer, FileUri, Incoming, Server, Transport};

/// A set of named [`Endpoint`](super::Endpoint)s, its connections to others, and a file server. Cloning is cheap.
///
/// It runs until [`shutdown`](Self::shutdown), or until nothing holds it or one of its references any
/// more; an endpoint that keeps a reference or a [`Peer`] holds it too. See [the module](super) for an example.
#[derive(Clone)]
pub struct RpcEnv {
    pub(super) state: Arc<EnvState>,
}

pub(super) struct EnvState {
    pub(super) config: RpcConfig,
    pub(super) router: RwLock<Router<Arc<Mailbox<Peer>>>>,
    pub(super) outboxes: Outboxes,
    pub(super) dialects: Arc<Mutex<Dialects>>,
    pub(super) server: OnceLock<Arc<Server>>,
    /// Set when the endpoints have ended, and nothing more may be sent.
    is_stopped: AtomicBool,
    /// Each running endpoint holds a clone, so `all_ended` resolves once this and they have gone.
    pub(super) running: Mutex<Option<Arc<oneshot::Sender<()>>>>,
    all_ended: Shared<oneshot::Receiver<()>>,
    transport: Transport,
    /// The address that it advertises, and the one that it is bound to.
    addresses: Option<(RpcAddress, SocketAddr)>,
    files: FileServer,
}

impl RpcEnv {
    /// An environment that does not listen: Spark's client mode. Others reach its endpoints through
    /// references that it sends them, over the connections that it has opened.
    pub fn client(transport: &Transport, config: RpcConfig) -> Self {
        Self::new(transport, None, config)
    }

    /// The address that it gives to others, if it listens.
    pub fn address(&self) -> Option<&RpcAddress> {
        Some(&self.state.addresses.as_ref()?.0)
    }

    /// The address of its listener.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.state.addresses.as_ref().map(|&(_, bound)| bound)
    }

    /// Its open connections in both directions, oldest first, to read their counters.
    pub fn connections(&self) -> Vec<Client> {
        let accepted = self.state.server.get().map(|server| server.connections());
        let mut connections =
            [self.state.outboxes.dialled(), accepted.unwrap_or_default()].concat();
        connections.retain(|client| !client.is_closed());
        connections.sort_unstable_by_key(Client::id);
        connections
    }

    /// The name and the counters of each of its endpoints, by name.
    pub fn endpoint_stats(&self) -> BTreeMap<String, EndpointStats> {
        let stats = |mailbox: Arc<Mailbox<Peer>>| (mailbox.name.clone(), mailbox.read_stats());
        self.mailboxes().into_iter().map(stats).collect()
    }

    /// What it has learned about the classes of the JVM at `address`, or else of the JVMs that it
    /// talked to last. [`RpcConfig::dialect`] gives that to another environment.
    pub fn dialect(&self, address: &RpcAddress) -> Dialect {
        self.state.dialects.lock().guess(Some(address)).clone()
    }

    /// The transport that it runs on.
    pub fn transport(&self) -> &Transport {
        &self.state.transport
    }

    /// Stops the endpoint `name`, and says whether there was one. The name is free at once; the
    /// endpoint still handles what is queued, and then `on_stop`.
    pub fn stop(&self, name: &str) -> bool {
        let mailbox = self.state.router.write().unregister(name);
        mailbox.inspect(|mailbox| mailbox.close()).is_some()
    }

    /// Stops every endpoint, lets them finish what is queued, and then closes the listener and each
    /// connection once nothing is under way on it. It waits until each peer has read what was sent
    /// to it. After `grace` it closes them regardless.
    ///
    /// An endpoint must spawn this, not await it, since it would be waiting for itself.
    pub async fn shutdown(&self, grace: Duration) {
        let (state, began) = (&self.state, self.transport().now());
        state.stop_endpoints();
        // Until they have ended, endpoints can still send.
        (self.transport().timeout(grace, state.all_ended.clone())).await;

        let grace = grace.saturating_sub(self.transport().now() - began);
        state.is_stopped.store(true, Ordering::Relaxed);
        let clients = self.state.outboxes.dialled();
        let dialled = join_all(clients.iter().map(|client| client.shutdown(grace)));
        let accepted = OptionFuture::from(state.server.get().map(|server| server.shutdown(grace)));
        join(dialled, accepted).await;
    }

    pub(super) fn new(
        transport: &Transport,
        addresses: Option<(RpcAddress, SocketAddr)>,
        config: RpcConfig,
    ) -> Self {
        let (mut dialects, (running, all_ended)) = (Dialects::default(), oneshot::channel());
        dialects.record(None, &config.dialect);
        let state = Arc::new(EnvState {
            config,
            router: RwLock::default(),
            outboxes: Outboxes::default(),
            dialects: Arc::new(dialects.into()),
            server: OnceLock::new(),
            is_stopped: AtomicBool::new(false),
            running: Mutex::new(Some(running.into())),
            all_ended: all_ended.shared(),
            transport: transport.clone(),
            addresses,
            files: FileServer::new(),
        });
        Self { state }
    }

    pub(super) fn mailbox(&self, name: &str) -> Result<Arc<Mailbox<Peer>>, RouteError> {
        self.state.router.read().route(name).cloned()
    }

    /// Gives every endpoint an event.
    pub(super) fn announce(&self, event: impl Fn() -> InboxItem<Peer>) {
        for mailbox in self.mailboxes() {
            // Only an endpoint that has been stopped refuses an event.
            let _ = mailbox.post(event(), self.transport().now());
        }
    }

    pub(super) fn mailboxes(&self) -> Vec<Arc<Mailbox<Peer>>> {
        self.state.router.read().endpoints().cloned().collect()
    }

    pub(super) fn check_running(&self) -> Result<(), RouteError> {
        match self.state.is_stopped.load(Ordering::Relaxed) {
            true => Err(RouteError::Stopped),
            false => Ok(()),
        }
    }
}

/// # Files
///
/// ```
/// # use flintwire_tokio::rpc::*;
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// # let transport = flintwire_tokio::transport(Default::default());
/// let driver = RpcEnv::listen(&transport, "127.0.0.1:0", RpcConfig::default()).await?;
/// let stream_name = driver.file_server().add_file("Cargo.toml")?;
/// let uri = driver.file_uri(&stream_name).expect("it listens");
///
/// let executor = RpcEnv::client(&transport, RpcConfig::default());
/// let content = executor.download(&uri).await?.read_all(1 << 20).await?;
/// assert_eq!(content, std::fs::read("Cargo.toml")?);
/// # Ok(()) }
/// ```
impl RpcEnv {
    /// The files that it serves, on the same port as its endpoints.
    pub fn file_server(&self) -> &FileServer {
        &self.state.files
    }

    /// The URI for a stream name that its file server gave, if it listens.
    pub fn file_uri(&self, stream_name: &str) -> Option<FileUri> {
        Some(FileUri::new(self.address()?.clone(), stream_name))
    }

    /// Starts to download a file, over a connection of its own, so that messages do not wait behind it.
    pub async fn download(&self, uri: &FileUri) -> Result<Incoming, Error> {
        let client = self.transport().connect(uri.address()).await?;
        client.download(uri.stream_name()).await
    }

    /// Downloads a file to `path`, [all or nothing](Transport::save), and gives its length.
    pub async fn download_file(&self, uri: &FileUri, path: impl AsRef<Path>) -> Result<u64, Error> {
        self.transport().download_file(uri, path).await
    }
}

impl fmt::Debug for RpcEnv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RpcEnv")
            .field("address", &self.address())
            .finish_non_exhaustive()
    }
}

impl EnvState {
    fn stop_endpoints(&self) {
        let mailboxes = self.router.write().stop();
        mailboxes.iter().for_each(|mailbox| mailbox.close());
        *self.running.lock() = None;
    }
}

/// What has been queued still goes out: dialled connections see to that themselves.
impl Drop for EnvState {
    fn drop(&mut self) {
        self.stop_endpoints();
        let grace = self.config.ask_timeout.duration;
        if let Some(server) = self.server.take() {
            (self.transport).spawn(async move { server.shutdown(grace).await });
        }
    }
}

/// Where a message came from. Cloning is cheap.
#[derive(Clone)]
pub struct Peer {
    pub(super) env: RpcEnv,
    /// `None` for this environment itself.
    pub(super) channel: Option<Arc<Channel>>,
}

impl Peer {
    /// Where the sender listens, or else the address of its socket. `on_disconnected`
    /// will name it. Only a local sender that does not listen has none.
    pub fn address(&self) -> Option<&RpcAddress> {
        match self.channel.as_deref() {
            Some(Channel { link, .. }) => Some(link.advertised.get().unwrap_or(&link.address)),
            None => self.env.address(),
        }
    }

    /// The connection that the message came on, which tells who has
    /// [authenticated](Client::app_id) and whether it is [encrypted](Client::is_encrypted). A local
    /// sender has none.
    pub fn connection(&self) -> Option<&Client> {
        self.channel.as_ref().map(|channel| &channel.client)
    }

    /// The environment that received the message.
    pub fn env(&self) -> &RpcEnv {
        &self.env
    }

    /// Reads what this peer has sent.
    pub(super) fn read<T: Payload>(&self, content: Content) -> Result<T, PayloadError> {
        SENDER.set(self, || content.read(&self.env.state.config.payload_limits))
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.address()).finish()
    }
}

scoped_tls::scoped_thread_local! {
    /// Serde passes no context, so a reference in a typed message finds its sender here.
    pub(super) static SENDER: Peer
}
