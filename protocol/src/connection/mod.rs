//! One connection: request matching, limits and timers.

pub(crate) mod seam;
mod security_error;

pub use seam::Handshake;
pub use security_error::{SecurityError, SecurityErrorKind};
