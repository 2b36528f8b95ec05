//! How far a session's handshake has got, and so what may pass in each direction.

use std::time::Instant;

use super::handshake::{Authenticator, ClientSteps, ServerSteps};
use super::{SecurityError, SecurityErrorKind};
use crate::wire::FrameLimits;

/// A handshake request is a few hundred bytes.
const SERVER_LIMITS: FrameLimits = FrameLimits::uniform(8 * 1024);

/// Spark refuses a handshake with a whole stack trace.
pub(super) const CLIENT_LIMITS: FrameLimits = FrameLimits::uniform(64 * 1024);

pub(super) struct HandshakeGate {
    pub(super) stage: Stage,
    pub(super) deadline: Option<Instant>,
    pub(super) app_id: Option<String>,
}

pub(super) enum Stage {
    /// Waiting for the handshake of a cipher that is in force from the first byte, if any.
    Starting(Option<Authenticator>),
    Asking {
        steps: Box<dyn ClientSteps>,
        request_id: i64,
    },
    Answering {
        steps: Box<dyn ServerSteps>,
        round_trips: u8,
    },
    /// A cipher has started, but nothing has come through it. Neither its kind nor its version is
    /// on the wire, so only that will show that the two ends agree.
    Unconfirmed {
        /// A server waits for the client to speak first. Spark's client breaks on ciphertext that
        /// arrives with the end of the handshake, and a challenge proves nothing: it may be a
        /// recording.
        is_server: bool,
    },
    Open,
}

impl HandshakeGate {
    pub(super) fn new(authenticator: Option<Authenticator>, deadline: Option<Instant>) -> Self {
        Self {
            stage: Stage::Starting(authenticator),
            deadline,
            app_id: None,
        }
    }

    /// The frame limits to start with, if they are not the configured ones.
    pub(super) fn initial_limits(&self) -> Option<FrameLimits> {
        match self.stage {
            Stage::Starting(Some(Authenticator::Client { .. })) => Some(CLIENT_LIMITS),
            Stage::Starting(Some(Authenticator::Server(_))) => Some(SERVER_LIMITS),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open)
    }

    #[inline]
    pub(super) fn is_established(&self) -> bool {
        matches!(self.stage, Stage::Unconfirmed { .. } | Stage::Open)
    }

    #[inline]
    pub(super) fn releases_output(&self) -> bool {
        matches!(
            self.stage,
            Stage::Unconfirmed { is_server: false } | Stage::Open
        )
    }

    pub(super) fn app_id(&self) -> Option<&str> {
        self.app_id.as_deref().filter(|_| self.releases_output())
    }

    pub(super) fn expired(&self, now: Instant) -> Option<SecurityError> {
        let message = "the handshake timed out (spark.network.auth.rpcTimeout); check that \
            spark.authenticate and spark.ssl.rpc.enabled are the same at both ends";
        (self.deadline? <= now).then(|| SecurityError::new(SecurityErrorKind::TimedOut, message))
    }
}
