//! A message or a reply on its way, with its type forgotten.

use std::any::Any;

use bytes::Bytes;
use flintwire_protocol::rpc::{Dialect, JavaLimits, Payload, PayloadError};

/// From here on, a payload is a fair part of any buffer that it was read into.
const LARGE: usize = 64 << 10;

/// One kind of ask, with a reply type of its own, so that callers need not match on an enum of replies.
///
/// The caller uses [`EndpointRef::request`](super::EndpointRef::request), which turns the request
/// into the endpoint's message with `From`. The endpoint answers through
/// [`Responder::to`](super::Responder::to), which has an example.
pub trait Request {
    /// What it is answered with.
    type Reply: Payload;
}

pub(super) enum Content {
    /// It came over a connection.
    Remote(Bytes),
    Local(Box<dyn LocalValue>),
}

pub(super) trait LocalValue: Any + Send {
    fn to_bytes(&self) -> Result<Bytes, PayloadError>;
}

impl<T: Payload> LocalValue for T {
    fn to_bytes(&self) -> Result<Bytes, PayloadError> {
        let mut out = Vec::new();
        self.encode(&Dialect::default(), &mut out)?;
        Ok(out.into())
    }
}

impl Content {
    pub(super) const EMPTY: Self = Self::Remote(Bytes::new());

    /// A message can be a slice of the buffer that it was read into, and keep all of that alive.
    pub(super) fn detach(&mut self) {
        if let Self::Remote(bytes) = self
            && bytes.len() < LARGE
        {
            *bytes = Bytes::copy_from_slice(bytes);
        }
    }

    pub(super) fn into_bytes(self) -> Result<Bytes, PayloadError> {
        match self {
            Self::Remote(bytes) => Ok(bytes),
            Self::Local(value) => value.to_bytes(),
        }
    }

    pub(super) fn read<T: Payload>(self, limits: &JavaLimits) -> Result<T, PayloadError> {
        match self {
            Self::Local(value) if (&*value as &dyn Any).is::<T>() => {
                let value: Box<dyn Any> = value;
                Ok(*value.downcast().expect("its type was just checked"))
            }
            // Two types that agree on the wire must agree locally too.
            content => T::decode(&content.into_bytes()?, limits),
        }
    }
}
