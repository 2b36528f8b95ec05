//! Spark's RPC endpoints: what they say to each other, and the decisions behind delivering it.
//!
//! A [`Link`] looks up, sends, asks and answers over one connection. It wraps each [`Payload`] in an
//! [`Envelope`], writes [`JavaValue`]s in the [`Dialect`] of the JVM at the other end, and turns that
//! JVM's exceptions into errors. On the serving side a [`Router`] finds the endpoint that an envelope
//! names, and its [`Inbox`] decides whether the sender goes on, waits or is refused.
//!
//! Here two links talk with no connection between them. The example `master_state` puts one on a
//! socket, and asks a real Master.
//!
//! ```
//! use flintwire_protocol::connection::Response;
//! use flintwire_protocol::rpc::*;
//!
//! let mut router = Router::default();
//! router.register("echo", ())?;
//! let mut server = Link::<()>::new(Some("server:7077".parse()?), "client:50000".parse()?);
//! let mut client = Link::new(None, "server:7077".parse()?);
//!
//! let echo = Recipient::new(None, &"spark://echo@server:7077".parse()?)?;
//! client.ask(echo.message(JavaValue::case_object("com.example.Ping"))?, "my ask");
//! let reply = loop {
//!     match client.poll_action() {
//!         // The first RPC tries out the message's class, and the second is the message.
//!         Some(LinkAction::Rpc { body, token }) => {
//!             let response = match server.route(body, |name| router.route(name)) {
//!                 Routed::Respond(body) | Routed::Deliver { content: body, .. } => body,
//!                 refusal => panic!("{refusal:?}"),
//!             };
//!             client.handle_outcome(token, Ok(Response::Rpc(response)));
//!         }
//!         Some(LinkAction::Finished { token: "my ask", outcome }) => break outcome?,
//!         other => panic!("{other:?}"),
//!     }
//! };
//! let reply = JavaValue::decode(&reply, &JavaLimits::default())?;
//! assert_eq!(reply.root().as_case_object(), Some("com.example.Ping"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod action;
mod dialects;
mod envelope;
mod error;
mod exception;
mod inbox;
mod link;
mod outbox;
mod outgoing;
mod payload;
mod probe;
mod router;

#[cfg(feature = "serde")]
pub use crate::jvm::MappingError;
#[cfg(feature = "deploy")]
pub use crate::jvm::deploy;
pub use crate::jvm::{
    AddressError, Dialect, EndpointAddress, JavaError, JavaLimits, JavaObject, JavaRef, JavaValue,
    RpcAddress,
};
pub use action::{LinkAction, LinkToken};
pub use dialects::Dialects;
pub use envelope::{Envelope, EnvelopeError};
pub use error::LinkError;
pub use exception::RemoteException;
pub use inbox::{Admission, Inbox, InboxLimits, Sender, Ticket, Wait};
pub use link::{Link, Routed};
pub use outbox::{Choice, Outbox, OutboxAction};
pub use outgoing::{Outgoing, Recipient};
pub use payload::{Payload, PayloadError};
pub use probe::Probe;
pub use router::{RouteError, Router, VERIFIER};

/// How many sends may wait in a link or an outbox before a further one is withdrawn with its
/// caller. That is about as many small messages as a connection's send buffer holds.
const MAX_KEPT_SENDS: usize = 1024;
