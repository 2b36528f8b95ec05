//! One connection: request matching, flow control and timers. Start at [`Session`].

mod body;
mod call;
mod chunk_batch;
#[allow(dead_code, reason = "only the security features make ciphers")]
pub(crate) mod cipher;
mod config;
mod deadlines;
mod error;
mod event;
mod evictor;
mod gate;
#[allow(dead_code, reason = "only the security features make handshakes")]
pub(crate) mod handshake;
mod id_table;
mod idle;
mod inbound;
mod input;
mod lookups;
mod outgoing;
mod output;
mod outstanding;
mod pool;
mod retry;
mod security_error;
mod session;
mod stats;

pub use body::{Body, Transmit};
pub use call::Call;
pub use config::ConnectionConfig;
pub use error::{AnswerError, ConnectionError, IoCause, RemoteError, RequestError, SendError};
pub use event::{InboundId, MergedBlockMeta, Request, RequestId, Response, SessionEvent};
pub use evictor::{Eviction, Evictor, Shortage};
pub use handshake::Handshake;
pub use idle::Idleness;
pub use pool::{PoolStatus, PoolTable};
pub use retry::Retries;
pub use security_error::{SecurityError, SecurityErrorKind};
pub use session::Session;
pub use stats::Stats;
