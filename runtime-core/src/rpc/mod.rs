//! Named endpoints that exchange messages: Spark's `RpcEnv`.
//!
//! An [`RpcEnv`] runs [`Endpoint`]s and looks up those of others, be they Rust or a JVM. An
//! [`EndpointRef`] sends and asks. Between Rust peers a message is any serde type; with a JVM it is a
//! [`JavaValue`].
//!
//! ```
//! use flintwire_tokio::rpc::{BoxError, Endpoint, EndpointRef, Peer, Responder, RpcConfig, RpcEnv};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! enum Count { Add(u64), Reset }
//!
//! struct Counter(u64);
//!
//! impl Endpoint for Counter {
//!     type Message = Count;
//!     type Reply = u64;
//!
//!     async fn receive_and_reply(&mut self, count: Count, _: &Peer, asker: Responder<u64>) -> Result<(), BoxError> {
//!         match count {
//!             Count::Add(n) => self.0 += n,
//!             Count::Reset => self.0 = 0,
//!         }
//!         asker.reply(self.0);
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), BoxError> {
//! let transport = flintwire_tokio::transport(Default::default());
//! let server = RpcEnv::listen(&transport, "127.0.0.1:0", RpcConfig::default()).await?;
//! let uri = server.register("counter", Counter(0))?.address().to_string();
//!
//! let client = RpcEnv::client(&transport, RpcConfig::default());
//! let counter: EndpointRef<Count, u64> = client.lookup(&uri).await?;
//! assert_eq!(counter.ask(Count::Add(2)).await?, 2);
//! # Ok(()) }
//! ```

// Each module imports only those above it. Later ones add methods to `RpcEnv` and `Peer`.
mod config;
mod content;
mod error;
mod stats;

mod channel;

mod outbox;
mod responder;

mod mailbox;

mod env;

mod dispatcher;

mod reference;

mod endpoint;
#[cfg(feature = "serde")]
mod reference_serde;

mod worker;

mod registration;

pub use config::RpcConfig;
pub use content::Request;
pub use endpoint::Endpoint;
pub use env::{Peer, RpcEnv};
pub use error::{BoxError, RpcError};
#[cfg(feature = "serde")]
pub use flintwire_protocol::rpc::MappingError;
#[cfg(feature = "deploy")]
pub use flintwire_protocol::rpc::deploy;
pub use flintwire_protocol::rpc::{
    AddressError, Dialect, EndpointAddress, EnvelopeError, InboxLimits, JavaError, JavaLimits,
    JavaObject, JavaRef, JavaValue, Payload, PayloadError, RemoteException, RouteError, RpcAddress,
};
pub use reference::EndpointRef;
pub use registration::EndpointBuilder;
pub use responder::Responder;
pub use stats::EndpointStats;
