use std::error::Error;
use std::fmt;
use std::future::ready;
use std::sync::Arc;

use super::link::Link;
use super::reference::Route;
use super::{EndpointAddress, EndpointRef, Payload, Responder, RpcAddress, RpcEnv};
use crate::{Client, ConnectionError};

/// Any error. `?` makes one, and so does `"text".into()`.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// Something that receives messages under a name. Write the methods you need as `async fn`.
///
/// [`on_start`](Self::on_start) comes first and [`on_stop`](Self::on_stop) last. Between them,
/// messages and network events come one at a time, in the order of their arrival. An error or a panic
/// in any method fails the ask in hand, if there is one, and goes to [`on_error`](Self::on_error);
/// the endpoint carries on.
///
/// A method must not block its thread, unless the endpoint is [isolated](super::EndpointBuilder::isolated).
/// See [the module](super) for an example.
#[expect(unused_variables, reason = "the names document the parameters")]
pub trait Endpoint: Sized + Send + 'static {
    /// What it is sent and asked.
    type Message: Payload;
    /// What it answers.
    type Reply: Payload;

    /// It has been registered, and `this` refers to it.
    fn on_start(
        &mut self,
        this: EndpointRef<Self::Message, Self::Reply>,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        ready(Ok(()))
    }

    /// Takes a message that was sent.
    fn receive(
        &mut self,
        message: Self::Message,
        from: &Peer,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        ready(Err(
            "this endpoint takes asks only, and was sent a message".into()
        ))
    }

    /// Takes a message that was asked. It answers through `asker`, now or later.
    fn receive_and_reply(
        &mut self,
        message: Self::Message,
        from: &Peer,
        asker: Responder<Self::Reply>,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        ready(Err("this endpoint takes sends only, and was asked".into()))
    }

    /// A connection of this environment has opened, in either direction. This comes once with the
    /// address that was dialled, or else that of the socket, and again when the peer first says where
    /// it listens.
    fn on_connected(
        &mut self,
        address: &RpcAddress,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        ready(Ok(()))
    }

    /// That connection has ended. This comes for each address that it was known by.
    fn on_disconnected(
        &mut self,
        address: &RpcAddress,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        ready(Ok(()))
    }

    /// That connection has broken, as opposed to being closed. This comes just before
    /// [`on_disconnected`](Self::on_disconnected).
    fn on_network_error(
        &mut self,
        cause: &ConnectionError,
        address: &RpcAddress,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        ready(Ok(()))
    }

    /// Another method has failed, or a message could not be read. The error has been logged.
    fn on_error(&mut self, error: BoxError) -> impl Future<Output = ()> + Send {
        ready(())
    }

    /// It has been stopped, and has handled everything that came before.
    fn on_stop(&mut self) -> impl Future<Output = Result<(), BoxError>> + Send {
        ready(Ok(()))
    }
}

/// Where a message came from. Cloning is cheap.
#[derive(Clone)]
pub struct Peer {
    pub(super) env: RpcEnv,
    /// `None` for this environment itself.
    pub(super) link: Option<Arc<Link>>,
}

impl Peer {
    /// Where the sender listens, or else the address of its socket. [`Endpoint::on_disconnected`]
    /// will name it. Only a local sender that does not listen has none.
    pub fn address(&self) -> Option<&RpcAddress> {
        match &self.link {
            Some(link) => Some(link.advertised.get().unwrap_or(&link.address)),
            None => self.env.address(),
        }
    }

    /// The connection that the message came on, which tells who has
    /// [authenticated](Client::app_id) and whether it is [encrypted](Client::is_encrypted). A local
    /// sender has none.
    pub fn connection(&self) -> Option<&Client> {
        self.link.as_ref().map(|link| &link.client)
    }

    /// The environment that received the message.
    pub fn env(&self) -> &RpcEnv {
        &self.env
    }

    /// A reference to an endpoint that this peer has named, as with [`JavaRef::as_endpoint`].
    ///
    /// One of the peer's own is reached over the connection that the message came on, so a peer that
    /// does not listen can be called back.
    ///
    /// [`JavaRef::as_endpoint`]: super::JavaRef::as_endpoint
    pub fn endpoint<M, R>(&self, endpoint: EndpointAddress) -> EndpointRef<M, R> {
        let route = match (&self.link, endpoint.address()) {
            (Some(link), None) => Route::Back(link.clone()),
            (Some(link), address) if address == link.advertised.get() => Route::Back(link.clone()),
            (None, None) => Route::Local,
            _ => return self.env.endpoint(endpoint),
        };
        EndpointRef::new(self.env.clone(), endpoint, route)
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.address()).finish()
    }
}
