//! What the body of an RPC holds: an envelope, a reply, a block message or a handshake step.

use flintwire_protocol::blocks::BlockMessage;
use flintwire_protocol::rpc::{Envelope, JavaLimits, JavaValue, Payload, PayloadError};
use flintwire_protocol::wire::Message;
use serde_json::json;

use super::record::{Field, MessagePack, Value};

/// Fields for whichever kind of body `message` has. A body of no known kind gets none.
pub(super) fn recognise(message: &Message) -> Vec<Field<'_>> {
    let Some(body) = body(message) else {
        return Vec::new();
    };
    let is_reply = matches!(message, Message::RpcResponse { .. });
    if is_reply && is_payload(body) {
        vec![content(body)]
    } else if !is_reply && Envelope::decode(body).is_ok_and(|found| is_payload(found.content())) {
        as_envelope(message)
    } else if let Some(handshake) = Handshake::of(message) {
        vec![("handshake", Value::Json(handshake.name().into()))]
    } else {
        let block = BlockMessage::decode(body).ok();
        let block = block.filter(|block| fills(block, body));
        Vec::from_iter(block.map(|block| ("block", Value::Block(block))))
    }
}

/// The block message that `message` carries, or why its bytes are not one.
pub(super) fn as_block(message: &Message) -> Vec<Field<'_>> {
    // An empty answer is a plain acknowledgement.
    let is_reply = matches!(message, Message::RpcResponse { .. });
    let body = body(message).filter(|body| !(is_reply && body.is_empty()));
    Vec::from_iter(body.map(|body| match BlockMessage::decode(body) {
        Ok(block) => ("block", Value::Block(block)),
        Err(error) => ("block_error", Value::Json(error.to_string().into())),
    }))
}

/// The envelope and the content that `message` carries, or why its bytes are not those.
pub(super) fn as_envelope(message: &Message) -> Vec<Field<'_>> {
    match message {
        Message::RpcResponse { body, .. } => vec![content(body)],
        Message::RpcRequest { body, .. } | Message::OneWayMessage { body } => {
            match Envelope::decode(body) {
                Ok(envelope) => vec![header(&envelope), content(envelope.content())],
                Err(error) => vec![("envelope_error", Value::Json(error.to_string().into()))],
            }
        }
        _ => Vec::new(),
    }
}

/// A step of authentication.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Handshake {
    Aes,
    Sasl,
    /// The step in which a client chooses SASL's own encryption.
    SaslWithCipher,
}

impl Handshake {
    /// Each step starts with a tag and the length of an app id, except that a SASL server sends
    /// bare text.
    pub(super) fn of(message: &Message) -> Option<Self> {
        let (Message::RpcRequest { body, .. } | Message::RpcResponse { body, .. }) = message else {
            return None;
        };
        let holds = |text: &[u8]| body.windows(text.len()).any(|part| part == text);
        match **body {
            [0xfb, 0, 0, ..] => Some(Self::Aes),
            [0xea, 0, 0, ..] if holds(b"qop=auth-conf") => Some(Self::SaslWithCipher),
            [0xea, 0, 0, ..] => Some(Self::Sasl),
            _ if body.starts_with(b"realm=\"") || body.starts_with(b"rspauth=") => Some(Self::Sasl),
            _ => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Aes => "AES",
            Self::Sasl | Self::SaslWithCipher => "SASL",
        }
    }
}

fn body(message: &Message) -> Option<&[u8]> {
    match message {
        Message::RpcRequest { body, .. }
        | Message::RpcResponse { body, .. }
        | Message::OneWayMessage { body }
        | Message::UploadStream { meta: body, .. } => Some(body),
        _ => None,
    }
}

/// Whether `bytes` start as a Java stream or a typed Rust payload does.
fn is_payload(bytes: &[u8]) -> bool {
    matches!(bytes, [0xac, 0xed, 0, 5, ..] | [0xf1, 0x17, 0, 1, ..])
}

/// The decoder ignores what follows a message, so a body of zeros would pass for an `OpenBlocks`.
/// Bitmaps have several encodings, so their length proves nothing.
fn fills(block: &BlockMessage, body: &[u8]) -> bool {
    matches!(block, BlockMessage::MergeStatuses { .. }) || block.to_bytes().len() == body.len()
}

fn header(envelope: &Envelope<'_>) -> Field<'static> {
    let header = json!({
        "sender": envelope.sender().map(|address| address.to_string()),
        "receiver": envelope.receiver().map(|address| address.to_string()),
        "endpoint": envelope.name(),
    });
    ("envelope", Value::Json(header))
}

fn content(bytes: &[u8]) -> Field<'_> {
    let content = match JavaValue::decode(bytes, &JavaLimits::default()) {
        Err(PayloadError::ExpectedJava) => typed(bytes).map(Value::Typed),
        java => java.map(Value::Java).map_err(Into::into),
    };
    match content {
        Ok(content) => ("content", content),
        Err(error) => ("content_error", Value::Json(error.to_string().into())),
    }
}

/// A typed payload names its fields and variants, so it reads without its type.
fn typed(bytes: &[u8]) -> anyhow::Result<MessagePack<'_>> {
    let value = MessagePack(bytes.get(TYPED_HEADER_LEN..).unwrap_or_default());
    // A fault, or a key that JSON cannot have, must not be found halfway through a line.
    serde_json::to_writer(std::io::sink(), &value)?;
    Ok(value)
}

const TYPED_HEADER_LEN: usize = 4;
