//! Runs the handshake, and lets nothing else in or out until it has succeeded.

use bytes::BytesMut;

use super::Session;
use crate::connection::cipher::Layered;
use crate::connection::gate::{CLIENT_LIMITS, Stage};
use crate::connection::handshake::{Authenticated, Authenticator, ClientStep, ServerStep};
use crate::connection::inbound::{Arrival, ReplyTo};
use crate::connection::{ConnectionError, Request, SecurityError, SecurityErrorKind, SessionEvent};
use crate::wire::{Decoded, Fault, Message};

/// No handshake takes more than three, and each one queues an answer.
const MAX_ROUND_TRIPS: u8 = 4;

const UNAUTHENTICATED: &str = "Authentication is required: set spark.authenticate and its secret.";

const CIPHER_SETTINGS: &str = "check that spark.network.crypto.cipher and \
    spark.network.crypto.authEngineVersion are the same at both ends";

impl<T, P> Session<T, P> {
    /// Starts authentication, or opens the gate, once the cipher beneath is ready.
    pub(super) fn advance_handshake(&mut self) -> Result<(), SecurityError> {
        let Stage::Starting(authenticator) = &mut self.gate.stage else {
            return Ok(());
        };
        if self
            .cipher
            .as_ref()
            .is_some_and(|cipher| cipher.is_handshaking())
        {
            return Ok(());
        }
        match authenticator.take() {
            None => self.establish(Stage::Open),
            Some(Authenticator::Server(steps)) => {
                self.gate.stage = Stage::Answering {
                    steps,
                    round_trips: 0,
                }
            }
            Some(Authenticator::Client {
                first_request: body,
                steps,
            }) => {
                let request_id = self.outstanding.next_id().0;
                self.gate.stage = Stage::Asking { steps, request_id };
                self.send_handshake_frame(Message::RpcRequest { request_id, body })?;
            }
        }
        Ok(())
    }

    /// Whether a frame that has just been decoded is past the handshake.
    pub(super) fn admit(&mut self) -> bool {
        match self.gate.stage {
            Stage::Unconfirmed { is_server: true } => self.establish(Stage::Open),
            Stage::Unconfirmed { is_server: false } => self.gate.stage = Stage::Open,
            _ => {}
        }
        self.gate.is_established()
    }

    /// Puts the likely cause in the place of an error that is only its symptom.
    pub(super) fn explain(&self, error: ConnectionError) -> ConnectionError {
        use ConnectionError::{Decode, Io, PeerClosed, Security, TimedOut, Unanswered};
        let cipher_error = |kind, symptom: &str| {
            SecurityError::new(kind, format!("{symptom}: {CIPHER_SETTINGS}")).into()
        };
        match (&self.gate.stage, &error) {
            // SASL names its cipher in the handshake, so the two ends cannot differ in it.
            _ if self.uses_sasl_encryption() => error,
            (_, PeerClosed | Io(_)) => self
                .hint_at_close()
                .map_or(error, |hint| Unanswered { hint }),
            (Stage::Answering { .. }, Decode(cause))
                if matches!(cause.fault, Fault::TooLarge { .. }) =>
            {
                unauthenticated().into()
            }
            (Stage::Unconfirmed { .. }, Decode(_) | Security(_)) => cipher_error(
                SecurityErrorKind::Mismatch,
                "the peer's first encrypted message does not decode",
            ),
            (Stage::Unconfirmed { is_server: false }, TimedOut(_))
                if !self.outstanding.is_empty() =>
            {
                let symptom = format!("{error}, and none was ever decrypted");
                cipher_error(SecurityErrorKind::TimedOut, &symptom)
            }
            _ => error,
        }
    }

    /// What a close by the peer suggests, if it has come in place of a first answer.
    fn hint_at_close(&self) -> Option<&'static str> {
        Some(match self.gate.stage {
            // A peer that has heard nothing has refused nothing.
            _ if self.totals.bytes_sent == 0 => return None,
            Stage::Starting(_) => {
                "during the TLS handshake: check that spark.ssl.rpc.enabled is the same at both ends"
            }
            Stage::Asking { .. } => {
                "during authentication: check that spark.authenticate, spark.authenticate.secret, \
                 spark.network.crypto.enabled and spark.ssl.rpc.enabled are the same at both ends"
            }
            _ if self.outstanding.is_empty() => return None,
            Stage::Unconfirmed { is_server: false } => {
                "at the first encrypted message: check that spark.network.crypto.cipher and \
                 spark.network.crypto.authEngineVersion are the same at both ends"
            }
            _ if self.totals.bytes_received == 0 => {
                "without sending a byte (if it is secured, check spark.ssl.rpc.enabled and \
                 spark.authenticate)"
            }
            _ => return None,
        })
    }

    pub(super) fn handle_handshake_frame(&mut self, decoded: Decoded) -> Result<(), SecurityError> {
        let Decoded::Message(message) = decoded else {
            return Err(unauthenticated());
        };
        match (&mut self.gate.stage, message) {
            (
                Stage::Asking {
                    steps,
                    request_id: awaited,
                },
                message,
            ) => {
                let step = steps.handle_answer(match &message {
                    Message::RpcResponse { request_id, body } if request_id == awaited => Ok(body),
                    Message::RpcFailure { request_id, error } if request_id == awaited => {
                        Err(error)
                    }
                    _ => return Err(unauthenticated()),
                })?;
                match step {
                    ClientStep::Ask(body) => {
                        let request_id = self.outstanding.next_id().0;
                        *awaited = request_id;
                        self.send_handshake_frame(Message::RpcRequest { request_id, body })
                    }
                    ClientStep::Done(session) => {
                        self.start_session(session, false);
                        Ok(())
                    }
                }
            }
            (Stage::Answering { steps, round_trips }, message) => match Arrival::of(message) {
                Some(Arrival::Request(ReplyTo::Rpc(request_id), Request::Rpc(body)))
                    if *round_trips < MAX_ROUND_TRIPS =>
                {
                    *round_trips += 1;
                    let step = steps.handle_request(&body);
                    self.take_server_step(request_id, step)
                }
                Some(Arrival::Request(reply_to, _) | Arrival::Lookup(reply_to)) => {
                    self.send_handshake_frame(reply_to.failure(UNAUTHENTICATED, &CLIENT_LIMITS))?;
                    Err(unauthenticated())
                }
                _ => Err(unauthenticated()),
            },
            _ => Err(unauthenticated()),
        }
    }

    fn take_server_step(&mut self, request_id: i64, step: ServerStep) -> Result<(), SecurityError> {
        match step {
            ServerStep::Reply(body) => {
                self.send_handshake_frame(Message::RpcResponse { request_id, body })
            }
            ServerStep::Decline(error) => {
                self.send_handshake_frame(Message::RpcFailure { request_id, error })
            }
            ServerStep::Done(body, session) => {
                self.send_handshake_frame(Message::RpcResponse { request_id, body })?;
                self.start_session(session, true);
                Ok(())
            }
            ServerStep::Reject(error, cause) => {
                self.send_handshake_frame(Message::RpcFailure { request_id, error })?;
                Err(cause)
            }
        }
    }

    /// The frame is staged at once, so a cipher that starts after it cannot touch it.
    fn send_handshake_frame(&mut self, message: Message) -> Result<(), SecurityError> {
        let mut frame = BytesMut::new();
        message.encode(&mut frame).map_err(|error| {
            SecurityError::new(SecurityErrorKind::Authentication, error.to_string())
        })?;
        self.totals.messages_sent += 1;
        self.output.stage_now(frame.freeze(), &mut self.cipher)
    }

    fn start_session(&mut self, session: Authenticated, is_server: bool) {
        let stage = match session.cipher {
            None => Stage::Open,
            Some(cipher) => {
                self.cipher = Some(match self.cipher.take() {
                    Some(tls) => Box::new(Layered::new(tls, cipher)),
                    None => cipher,
                });
                self.input.rewind_for_cipher();
                Stage::Unconfirmed { is_server }
            }
        };
        self.gate.app_id = Some(session.app_id);
        self.establish(stage);
    }

    fn establish(&mut self, stage: Stage) {
        self.gate.stage = stage;
        self.gate.deadline = None;
        self.input.set_limits(self.config.frame_limits);
        if self.gate.releases_output() {
            self.events.push_back(SessionEvent::Established);
        }
    }
}

fn unauthenticated() -> SecurityError {
    SecurityError::new(
        SecurityErrorKind::Authentication,
        "the peer sent a message before authenticating: check that spark.authenticate is the same at both ends",
    )
}
