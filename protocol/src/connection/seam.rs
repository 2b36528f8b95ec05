//! Where security plugs in. The connection decides when a handshake runs and at which byte a cipher
//! starts; the `security` module decides what they say.

use bytes::{Bytes, BytesMut};

use super::SecurityError;

/// Fewer bytes are cheaper to copy next to their neighbours than to write as a segment of their own.
pub(crate) const COPY_BELOW: usize = 8 * 1024;

/// The security of one connection, for [`Connection::secured`](super::Connection::secured).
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
    Done(Session),
}

pub(crate) trait ServerSteps: Send {
    fn handle_request(&mut self, request: &[u8]) -> ServerStep;
}

pub(crate) enum ServerStep {
    Reply(Bytes),
    /// An `RpcFailure` after which the client may try something else.
    Decline(String),
    Done(Bytes, Session),
    /// An `RpcFailure`, then a close.
    Reject(String, SecurityError),
}

/// What authentication established.
pub(crate) struct Session {
    pub(crate) app_id: String,
    /// In force, in each direction, from the byte after the last handshake frame.
    pub(crate) cipher: Option<Box<dyn Cipher>>,
}

/// A transformation of the whole byte stream, in both directions.
pub(crate) trait Cipher: Send {
    /// Gives `emit` the wire form of `plaintext`, which is at most 256 KiB and never empty. It is
    /// encrypted in place where possible.
    fn encrypt(
        &mut self,
        plaintext: Bytes,
        emit: &mut dyn FnMut(Bytes),
    ) -> Result<(), SecurityError>;

    /// Takes bytes off the front of `input` and yields the next piece of plaintext, decrypted in
    /// place where possible. `None` means that all of `input` has been taken and more is needed.
    fn decrypt(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, SecurityError>;

    /// Whether part of a record has been taken and not yet yielded.
    fn is_mid_record(&self) -> bool {
        false
    }

    /// Whether the cipher is still agreeing on its keys, and so cannot encrypt.
    fn is_handshaking(&self) -> bool {
        false
    }

    /// Appends what the cipher has to say for itself: its own handshake, an alert.
    fn flush(&mut self, _out: &mut BytesMut) {}

    /// Queues a goodbye for [`Self::flush`], if the cipher has one. It may be called again.
    fn close(&mut self) {}
}
