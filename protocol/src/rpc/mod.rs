//! What Spark's RPC endpoints say to each other, and the decisions behind delivering it.
//!
//! A request is an [`Envelope`] around a [`Payload`]; a reply is a payload alone. A JVM's payloads
//! are [`JavaValue`]s, written in that JVM's [`Dialect`]. A [`Router`] finds the endpoint that an
//! envelope names, and its [`Inbox`] decides whether the sender goes on, waits or is refused.
//!
//! ```
//! use flintwire_protocol::rpc::{Dialect, Envelope, JavaLimits, JavaValue, Payload};
//!
//! let mut body = Envelope::header(None, Some(&"127.0.0.1:7077".parse()?), "echo")?;
//! JavaValue::from("hi").encode(&Dialect::default(), &mut body)?;
//!
//! let envelope = Envelope::decode(&body)?;
//! let content = JavaValue::decode(envelope.content(), &JavaLimits::default())?;
//! assert_eq!((envelope.name(), content.as_str()), ("echo", Some("hi")));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod dialect;
mod envelope;
mod exception;
mod inbox;
mod java;
mod payload;
mod router;
mod utf;

pub use address::{AddressError, EndpointAddress, RpcAddress};
pub use dialect::{Dialect, Probe};
pub use envelope::{Envelope, EnvelopeError};
pub use exception::RemoteException;
pub use inbox::{Admission, Inbox, InboxLimits, Ticket};
pub use java::{JavaError, JavaLimits, JavaObject, JavaRef, JavaValue};
pub use payload::{Payload, PayloadError};
pub use router::{RouteError, Router, VERIFIER};
