//! One connection: request matching, flow control and timers. Start at [`Session`].

mod answer;
mod ask;
mod body;
mod config;
mod deadlines;
mod error;
mod event;
mod evictor;
mod flow;
mod gate;
mod id_map;
mod idle;
mod inbound;
mod input;
mod look_ahead;
mod output;
mod outstanding;
mod pool;
mod receive;
#[allow(dead_code, reason = "only the security features make handshakes")]
pub(crate) mod seam;
mod security_error;
mod session;
mod stats;
mod unqueued;

pub use ask::Call;
pub use body::{Body, Transmit};
pub use config::ConnectionConfig;
pub use error::{AnswerError, ConnectionError, IoCause, RemoteError, RequestError, SendError};
pub use event::{Event, InboundId, MergedBlockMeta, Request, RequestId, Response, SessionEvent};
pub use evictor::{Eviction, Evictor, Shortage};
pub use flow::Capacity;
pub use idle::Idleness;
pub use pool::{PoolStatus, PoolTable};
pub use seam::Handshake;
pub use security_error::{SecurityError, SecurityErrorKind};
pub use session::Session;
pub use stats::Stats;
pub use unqueued::Connection;
