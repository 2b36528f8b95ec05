//! One connection: request matching, limits and timers. Start at [`Connection`].

mod answer;
mod ask;
mod body;
mod config;
mod error;
mod event;
mod gate;
mod idle;
mod inbound;
mod input;
mod machine;
mod output;
mod outstanding;
mod receive;
#[allow(dead_code, reason = "only the security features make handshakes")]
pub(crate) mod seam;
mod security_error;
mod stats;

pub use ask::Capacity;
pub use body::{Body, Transmit};
pub use config::ConnectionConfig;
pub use error::{AnswerError, ConnectionError, IoCause, RemoteError, RequestError, SendError};
pub use event::{Event, InboundId, MergedBlockMeta, Request, RequestId, Response};
pub use machine::Connection;
pub use seam::Handshake;
pub use security_error::{SecurityError, SecurityErrorKind};
pub use stats::Stats;
