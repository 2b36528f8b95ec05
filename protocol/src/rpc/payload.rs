use thiserror::Error;

use super::{Dialect, JavaError, JavaLimits, JavaValue, RemoteException};
use crate::Printable;
#[cfg(feature = "serde")]
use crate::jvm::MAGIC as JAVA_MAGIC;

/// What a message or a reply can be: a [`JavaValue`], which a JVM can read, or with the `serde` feature
/// any type that is `Serialize` and `Deserialize`, which is for Rust peers.
///
/// A typed payload is the bytes `F1 17 00 01`, then MessagePack with named fields and variants. A Java
/// stream starts `AC ED 00 05`, so neither is ever taken for the other.
pub trait Payload: sealed::Sealed + Sized + Send + 'static {
    /// Appends it to `out`.
    fn encode(&self, dialect: &Dialect, out: &mut Vec<u8>) -> Result<(), PayloadError>;

    /// Reads it. Of the `limits`, a typed payload heeds the depth.
    fn decode(bytes: &[u8], limits: &JavaLimits) -> Result<Self, PayloadError>;

    /// Itself, if it is a [`JavaValue`].
    fn as_java(&self) -> Option<&JavaValue> {
        None
    }
}

impl Payload for JavaValue {
    fn encode(&self, dialect: &Dialect, out: &mut Vec<u8>) -> Result<(), PayloadError> {
        self.write(dialect, out).map_err(PayloadError::Java)
    }

    fn decode(bytes: &[u8], limits: &JavaLimits) -> Result<Self, PayloadError> {
        if bytes.starts_with(&TYPED_MAGIC) {
            return Err(PayloadError::ExpectedJava);
        }
        Self::read(bytes, limits).map_err(PayloadError::Java)
    }

    fn as_java(&self) -> Option<&JavaValue> {
        Some(self)
    }
}

#[cfg(feature = "serde")]
impl<T: serde::Serialize + serde::de::DeserializeOwned + Send + 'static> Payload for T {
    fn encode(&self, _: &Dialect, out: &mut Vec<u8>) -> Result<(), PayloadError> {
        out.extend(TYPED_MAGIC);
        rmp_serde::encode::write_named(out, self).map_err(PayloadError::typed::<T>)
    }

    fn decode(bytes: &[u8], limits: &JavaLimits) -> Result<Self, PayloadError> {
        let Some(bytes) = bytes.strip_prefix(&TYPED_MAGIC) else {
            return Err(match bytes.starts_with(&JAVA_MAGIC) {
                true => PayloadError::ExpectedTyped(std::any::type_name::<T>()),
                false => PayloadError::typed::<T>("it does not start F1 17 00 01"),
            });
        };
        let deserializer = || rmp_serde::Deserializer::from_read_ref(bytes);
        // The depth limit overlooks enums, except on a pass that knows no types.
        if bytes.len() >= limits.depth {
            let mut untyped = deserializer();
            untyped.set_max_depth(limits.depth.saturating_add(1));
            <serde::de::IgnoredAny as serde::Deserialize>::deserialize(&mut untyped)
                .map_err(PayloadError::typed::<T>)?;
        }
        T::deserialize(&mut deserializer()).map_err(PayloadError::typed::<T>)
    }
}

/// A payload that cannot be read or written.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum PayloadError {
    /// A Java stream is at fault.
    #[error("invalid Java value: {0}")]
    Java(JavaError),
    /// A typed payload is at fault.
    #[error("invalid {type_name}: {}", Printable(.reason))]
    #[non_exhaustive]
    Typed {
        /// The Rust type.
        type_name: &'static str,
        /// What serde says.
        reason: String,
    },
    /// A typed payload went to a JVM, or to an endpoint that takes [`JavaValue`]s.
    #[error("expected a Java-serialized value, but got a typed Rust payload: use JavaValue")]
    ExpectedJava,
    /// A Java value came where this Rust type was expected.
    #[error("expected the Rust type {0}, but got a Java-serialized value")]
    ExpectedTyped(&'static str),
}

impl PayloadError {
    /// What a JVM means by `failure`, if it has choked on a typed payload.
    pub fn reported_by(failure: &RemoteException) -> Option<Self> {
        let header = failure.message().strip_prefix("invalid stream header: ")?;
        let header = u32::from_str_radix(header, 16).ok()?;
        (header.to_be_bytes() == TYPED_MAGIC).then_some(Self::ExpectedJava)
    }

    #[cfg(feature = "serde")]
    fn typed<T>(reason: impl ToString) -> Self {
        Self::Typed {
            type_name: std::any::type_name::<T>(),
            reason: reason.to_string(),
        }
    }
}

#[expect(unnameable_types, reason = "that is what seals the trait")]
mod sealed {
    use super::JavaValue;

    pub trait Sealed: Sized {
        /// The value that a JVM is to read, or else the payload back.
        fn into_java(self) -> Result<JavaValue, Self> {
            Err(self)
        }
    }

    impl Sealed for JavaValue {
        fn into_java(self) -> Result<JavaValue, Self> {
            Ok(self)
        }
    }

    #[cfg(feature = "serde")]
    impl<T: serde::Serialize + serde::de::DeserializeOwned> Sealed for T {}
}

const TYPED_MAGIC: [u8; 4] = [0xf1, 0x17, 0x00, 0x01];
