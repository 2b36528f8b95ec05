use std::future::ready;

use flintwire_protocol::rpc::{Payload, RpcAddress};

use super::env::Peer;
use super::error::BoxError;
use super::reference::EndpointRef;
use super::responder::Responder;
use crate::ConnectionError;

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
