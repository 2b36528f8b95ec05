//! Messages and replies, encoded as far as they can be before their reader is known.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    Dialect, EndpointAddress, Envelope, EnvelopeError, JavaValue, Payload, PayloadError, RpcAddress,
};
use crate::jvm::dialect::ANY_PEER;

/// A remote endpoint, with the envelope that all messages to it share. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct Recipient {
    name: Arc<str>,
    header: Bytes,
}

impl Recipient {
    /// `endpoint`, as an environment that listens at `sender`, if it listens, writes to it.
    pub fn new(
        sender: Option<&RpcAddress>,
        endpoint: &EndpointAddress,
    ) -> Result<Self, EnvelopeError> {
        Ok(Self {
            name: endpoint.name().into(),
            header: Envelope::header(sender, endpoint.address(), endpoint.name())?.into(),
        })
    }

    /// A message for it, to send or to ask.
    pub fn message(&self, message: impl Payload) -> Result<Outgoing, PayloadError> {
        Ok(Outgoing {
            body: Body::new(&self.header, message)?,
            name: Some(self.name.clone()),
        })
    }
}

/// A message or a reply, ready for a [`Link`](super::Link).
///
/// Making one does the encoding, unless that depends on the peer's [`Dialect`]. So a link that is
/// behind a lock runs none of the caller's `Serialize` code.
#[derive(Debug, Clone)]
pub struct Outgoing {
    pub(super) body: Body,
    /// The endpoint that a message is for.
    pub(super) name: Option<Arc<str>>,
}

impl Outgoing {
    /// The reply to an ask.
    pub fn reply(reply: impl Payload) -> Result<Self, PayloadError> {
        let body = Body::new(&Bytes::new(), reply)?;
        Ok(Self { body, name: None })
    }

    /// Its bytes, if they are the same for every peer. Such a reply needs no link.
    pub fn try_into_bytes(self) -> Result<Bytes, Self> {
        match self.body {
            Body::Encoded(bytes) => Ok(bytes),
            Body::AwaitsDialect(..) => Err(self),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Body {
    Encoded(Bytes),
    /// A value, and the header to write before it.
    AwaitsDialect(Box<JavaValue>, Bytes),
}

impl Body {
    fn new(header: &Bytes, payload: impl Payload) -> Result<Self, PayloadError> {
        match payload.into_java() {
            Ok(value) if !ANY_PEER.knows(&value) => {
                Ok(Self::AwaitsDialect(value.into(), header.clone()))
            }
            Ok(value) => encode(header, &value, &ANY_PEER).map(Self::Encoded),
            Err(typed) => encode(header, &typed, &ANY_PEER).map(Self::Encoded),
        }
    }

    #[inline]
    pub(super) fn encode(self, dialect: &Dialect) -> Result<Bytes, PayloadError> {
        match self {
            Self::Encoded(bytes) => Ok(bytes),
            Self::AwaitsDialect(value, header) => encode(&header, &*value, dialect),
        }
    }
}

#[inline(always)]
fn encode(header: &[u8], payload: &impl Payload, dialect: &Dialect) -> Result<Bytes, PayloadError> {
    // A buffer that comes out exactly full becomes `Bytes` without a second allocation.
    let text = payload.as_java().and_then(JavaValue::as_str);
    let len = text.map_or(SMALL_PAYLOAD, |text| STRING_OVERHEAD + text.len());
    let mut out = Vec::with_capacity(header.len() + len);
    out.extend_from_slice(header);
    payload.encode(dialect, &mut out)?;
    Ok(out.into())
}

/// Enough for most small payloads to be written without growing their buffer.
const SMALL_PAYLOAD: usize = 128;
/// A Java stream's header, a string's tag and its length.
const STRING_OVERHEAD: usize = 7;
