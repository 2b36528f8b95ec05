//! What a session needs from authentication. The session decides when a handshake runs; the
//! `security` module writes and checks its messages.

use bytes::Bytes;

use super::SecurityError;
use super::cipher::Cipher;

/// The security of one connection, for [`Session::secured`](super::Session::secured).
///
/// The default has none. The `security` module makes the others.
#[derive(Default)]
pub struct Handshake {
    /// In force from the first byte, as TLS is.
    pub(crate) cipher: Option<Box<dyn Cipher>>,
    pub(crate) authenticator: Option<Authenticator>,
}

impl std::fmt::Debug for Handshake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handshake").finish_non_exhaustive()
    }
}

/// An exchange of RPCs, client first, that must succeed before anything else is sent or served.
pub(crate) enum Authenticator {
    Client {
        first_request: Bytes,
        steps: Box<dyn ClientSteps>,
    },
    Server(Box<dyn ServerSteps>),
}

pub(crate) trait ClientSteps: Send {
    /// Takes the body of the server's `RpcResponse`, or the text of its `RpcFailure`.
    fn handle_answer(&mut self, answer: Result<&[u8], &str>) -> Result<ClientStep, SecurityError>;
}

pub(crate) enum ClientStep {
    Ask(Bytes),
    Done(Authenticated),
}

pub(crate) trait ServerSteps: Send {
    fn handle_request(&mut self, request: &[u8]) -> ServerStep;
}

pub(crate) enum ServerStep {
    Reply(Bytes),
    /// An `RpcFailure` after which the client may try something else.
    Decline(String),
    Done(Bytes, Authenticated),
    /// An `RpcFailure`, then a close.
    Reject(String, SecurityError),
}

/// What authentication established.
pub(crate) struct Authenticated {
    pub(crate) app_id: String,
    /// In force, in each direction, from the byte after the last handshake frame.
    pub(crate) cipher: Option<Box<dyn Cipher>>,
}
