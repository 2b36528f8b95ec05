//! A message or a reply on its way, with its type forgotten.

use std::any::Any;

use bytes::Bytes;
use flintwire_protocol::rpc::Dialect;

use super::{JavaValue, Payload, PayloadError, Peer};

/// Enough for most small payloads to be written without growing their buffer.
const SMALL: usize = 128;
/// From here on, a payload is a fair part of any buffer that it was read into.
const LARGE: usize = 64 << 10;

pub(super) enum Content {
    Encoded(Bytes),
    /// It stays in this process, or waits for its dialect to be known.
    Value(Box<dyn Value>),
}

pub(super) trait Value: Any + Send {
    /// `header`, and then the value.
    fn to_bytes(&self, header: &[u8], dialect: &Dialect) -> Result<Bytes, PayloadError>;

    fn java(&self) -> Option<&JavaValue>;
}

impl<T: Payload> Value for T {
    fn to_bytes(&self, header: &[u8], dialect: &Dialect) -> Result<Bytes, PayloadError> {
        let mut out = Vec::with_capacity(header.len() + SMALL);
        out.extend(header);
        self.encode(dialect, &mut out)?;
        Ok(out.into())
    }

    fn java(&self) -> Option<&JavaValue> {
        self.as_java()
    }
}

impl Content {
    pub(super) const EMPTY: Self = Self::Encoded(Bytes::new());

    /// Encodes `value` after `header`, unless that depends on who reads it.
    pub(super) fn for_the_wire(header: &[u8], value: impl Payload) -> Result<Self, PayloadError> {
        let any_peer = Dialect::default();
        if value.as_java().is_some_and(|java| !any_peer.knows(java)) {
            return Ok(Self::Value(Box::new(value)));
        }
        value.to_bytes(header, &any_peer).map(Self::Encoded)
    }

    /// A local value's size is unknown, so only the count of those is limited.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Encoded(bytes) => bytes.len(),
            Self::Value(_) => 0,
        }
    }

    /// A small message is a slice of the buffer that it was read into, and keeps all of that alive.
    pub(super) fn detach(&mut self) {
        if let Self::Encoded(bytes) = self
            && bytes.len() < LARGE
        {
            *bytes = Bytes::copy_from_slice(bytes);
        }
    }

    pub(super) fn open<T: Payload>(self, from: &Peer) -> Result<T, PayloadError> {
        let bytes = match self {
            Self::Encoded(bytes) => bytes,
            Self::Value(value) if (&*value as &dyn Any).is::<T>() => {
                let value: Box<dyn Any> = value;
                return Ok(*value.downcast().expect("its type was just checked"));
            }
            // Two types that agree on the wire must agree here too.
            Self::Value(value) => value.to_bytes(&[], &Dialect::default())?,
        };
        #[cfg(feature = "serde")]
        let _scope = super::travel::Scope::enter(from);
        T::decode(&bytes, &from.env.shared.config.payload_limits)
    }
}
