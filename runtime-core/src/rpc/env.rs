use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use flintwire_protocol::rpc::Router;
use futures::future::{OptionFuture, join, join_all};

use super::dispatcher::Dispatcher;
use super::mailbox::{Letter, Mailbox};
use super::outboxes::Outboxes;
use super::reference::Route;
use super::registration::Running;
use super::{
    Endpoint, EndpointAddress, EndpointBuilder, EndpointRef, RouteError, RpcAddress, RpcConfig,
    RpcError,
};
use crate::sync::lock;
use crate::{Client, Error, FileServer, FileUri, Incoming, Server, Transport, tcp};

/// A set of named [`Endpoint`]s, its connections to others, and a file server. Cloning is cheap.
///
/// It runs until [`shutdown`](Self::shutdown), or until nothing holds it or one of its references any
/// more; an endpoint that keeps a reference or a [`Peer`](super::Peer) holds it too. See [the module](super) for an example.
#[derive(Clone)]
pub struct RpcEnv {
    pub(super) shared: Arc<Shared>,
}

pub(super) struct Shared {
    pub(super) config: RpcConfig,
    pub(super) router: Mutex<Router<Arc<Mailbox>>>,
    pub(super) running: Arc<Running>,
    pub(super) outboxes: Outboxes,
    transport: Transport,
    /// The address that it advertises, and the one that it is bound to.
    addresses: Option<(RpcAddress, SocketAddr)>,
    server: Mutex<Option<Arc<Server>>>,
    files: FileServer,
}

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
            None if bound.ip().is_unspecified() => rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
            None => address
                .rsplit_once(':')
                .map_or(&*address, |(host, _)| host)
                .to_owned(),
        };
        let env = Self::new(
            transport,
            Some((RpcAddress::new(host.trim(), bound.port()), bound)),
            config,
        );
        let server = transport.listen_on(listener, Dispatcher::new(&env, None))?;
        *lock(&env.shared.server) = Some(server.into());
        Ok(env)
    }

    /// An environment that does not listen: Spark's client mode. Others reach its endpoints through
    /// references that it sends them, over the connections that it has opened.
    pub fn client(transport: &Transport, config: RpcConfig) -> Self {
        Self::new(transport, None, config)
    }

    /// The address that it gives to others, if it listens.
    pub fn address(&self) -> Option<&RpcAddress> {
        self.shared
            .addresses
            .as_ref()
            .map(|(advertised, _)| advertised)
    }

    /// The address of its listener.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.shared.addresses.as_ref().map(|&(_, bound)| bound)
    }

    /// Its open connections in both directions, oldest first, to read their counters.
    pub fn connections(&self) -> Vec<Client> {
        let mut connections = self.shared.outboxes.clients();
        connections.extend(
            lock(&self.shared.server)
                .iter()
                .flat_map(|server| server.connections()),
        );
        connections.retain(|client| !client.is_closed());
        connections.sort_unstable_by_key(Client::id);
        connections
    }

    /// The transport that it runs on.
    pub fn transport(&self) -> &Transport {
        &self.shared.transport
    }

    /// Stops every endpoint, lets them finish what is queued, and then closes the listener and each
    /// connection once nothing is under way on it. After `grace` it closes them regardless.
    ///
    /// An endpoint must spawn this, not await it, since it would be waiting for itself.
    pub async fn shutdown(&self, grace: Duration) {
        let (shared, began) = (&self.shared, self.transport().now());
        shared.stop_endpoints();
        // Until they have ended, endpoints can still send.
        self.transport()
            .timeout(grace, shared.running.all_ended())
            .await;

        let grace = grace.saturating_sub(self.transport().now() - began);
        let (links, server) = (shared.outboxes.stop(), lock(&shared.server).clone());
        let dialled = join_all(links.iter().map(|link| link.client.shutdown(grace)));
        let accepted = OptionFuture::from(server.as_ref().map(|server| server.shutdown(grace)));
        join(dialled, accepted).await;
    }

    fn new(
        transport: &Transport,
        addresses: Option<(RpcAddress, SocketAddr)>,
        config: RpcConfig,
    ) -> Self {
        let shared = Arc::new(Shared {
            config,
            router: Mutex::default(),
            running: Arc::default(),
            outboxes: Outboxes::new(),
            transport: transport.clone(),
            addresses,
            server: Mutex::default(),
            files: FileServer::new(),
        });
        Self { shared }
    }
}

/// # Endpoints
impl RpcEnv {
    /// Starts `endpoint` under `name`, to handle one message at a time. Fails if the name is taken or
    /// the environment has been shut down.
    pub fn register<E: Endpoint>(
        &self,
        name: &str,
        endpoint: E,
    ) -> Result<EndpointRef<E::Message, E::Reply>, RouteError> {
        self.registration(name, endpoint).register()
    }

    /// The same, with a choice of concurrency, threads and inbox.
    pub fn registration<'a, E: Endpoint>(
        &'a self,
        name: &'a str,
        endpoint: E,
    ) -> EndpointBuilder<'a, E> {
        EndpointBuilder::new(self, name, endpoint)
    }

    /// Stops the endpoint `name`, and says whether there was one. The name is free at once; the
    /// endpoint still handles what is queued, and then `on_stop`.
    pub fn stop(&self, name: &str) -> bool {
        let mailbox = lock(&self.shared.router).unregister(name);
        mailbox.inspect(|mailbox| mailbox.close()).is_some()
    }

    /// A reference to `spark://name@host:port`, once its environment has said that it exists.
    pub async fn lookup<M, R>(&self, uri: &str) -> Result<EndpointRef<M, R>, RpcError> {
        let reference = self.endpoint(uri.parse()?);
        reference.verify().await?;
        Ok(reference)
    }

    /// A reference to an endpoint that need not exist yet. Nothing is sent.
    ///
    /// Messages to this environment's own address touch no socket, and are not serialized.
    pub fn endpoint<M, R>(&self, endpoint: EndpointAddress) -> EndpointRef<M, R> {
        let route = match endpoint.address() {
            Some(address) if Some(address) == self.address() => Route::Local,
            _ => Route::Outbox,
        };
        EndpointRef::new(self.clone(), endpoint, route)
    }

    pub(super) fn mailbox(&self, name: &str) -> Result<Arc<Mailbox>, RouteError> {
        lock(&self.shared.router).route(name).cloned()
    }

    /// Gives every endpoint an event.
    pub(super) fn announce(&self, event: impl Fn() -> Letter) {
        let mailboxes: Vec<_> = lock(&self.shared.router).endpoints().cloned().collect();
        mailboxes
            .iter()
            .for_each(|mailbox| mailbox.announce(event()));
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
        &self.shared.files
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

impl Shared {
    fn stop_endpoints(&self) {
        let mailboxes = lock(&self.router).stop();
        mailboxes.iter().for_each(|mailbox| mailbox.close());
    }
}

/// What has been queued still goes out: dialled connections see to that themselves.
impl Drop for Shared {
    fn drop(&mut self) {
        self.stop_endpoints();
        let grace = self.config.ask_timeout.duration;
        if let Some(server) = lock(&self.server).take() {
            self.transport
                .spawn(async move { server.shutdown(grace).await });
        }
    }
}
