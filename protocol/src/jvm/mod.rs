//! Java serialization, as data. No class is loaded, and nothing in a stream is run.
//!
//! The addresses of RPC are here too, since a JVM sends them as values.

mod address;
mod build;
mod build_collection;
mod collection;
#[cfg(feature = "deploy")]
pub mod deploy;
pub(crate) mod dialect;
mod enumeration;
mod graph;
#[cfg(feature = "serde")]
mod json;
mod layout;
mod read;
#[cfg(feature = "serde")]
mod typed;
pub(crate) mod utf;
mod view;
mod write;

use std::fmt;

use thiserror::Error;

pub use address::{AddressError, EndpointAddress, RpcAddress};
pub use build::JavaObject;
use dialect::CHECK_EXISTENCE;
pub use dialect::Dialect;
#[cfg(feature = "serde")]
pub(crate) use graph::MAGIC;
use graph::{Graph, Node, Slot};
#[cfg(feature = "serde")]
pub use typed::MappingError;
pub use view::JavaRef;

use crate::wire::FieldError;

/// A value as a JVM serializes it: an inert graph, which may share parts and have cycles.
///
/// Make one with `From` (strings, primitives, which are boxed, byte arrays, a [`JavaObject`]) or a
/// constructor. Look inside through [`root`](Self::root). With the `serde` feature it converts to and
/// from your own types (`from_typed`, `to_typed`), and serializes to a readable tree, for JSON.
/// Dropping, printing and writing it are safe whatever its shape.
///
/// ```
/// use flintwire_protocol::jvm::{JavaObject, JavaValue};
///
/// let job = JavaValue::from(JavaObject::new("com.example.Job").field("id", 7).field("user", "ann"));
/// assert_eq!(job.field("id").and_then(|id| id.as_i64()), Some(7));
/// ```
#[derive(Clone)]
pub struct JavaValue {
    graph: Graph,
    root: Slot,
}

impl JavaValue {
    /// The value itself, from which all others are reached.
    pub fn root(&self) -> JavaRef<'_> {
        JavaRef::new(&self.graph, self.root)
    }

    /// Short for [`root().as_str()`](JavaRef::as_str).
    pub fn as_str(&self) -> Option<&str> {
        self.root().as_str()
    }

    /// Short for [`root().field(name)`](JavaRef::field).
    pub fn field(&self, name: &str) -> Option<JavaRef<'_>> {
        self.root().field(name)
    }

    /// The `serialVersionUID` that `class` has in this value.
    pub(crate) fn uid_of(&self, class: &str) -> Option<i64> {
        self.graph.classes().find(|known| known.name == class)?.uid
    }

    /// The classes whose `serialVersionUID` is left to the dialect, and whether each is that of a
    /// case object.
    pub(crate) fn classes_without_uid(&self) -> impl Iterator<Item = (&str, bool)> {
        self.graph.0.iter().filter_map(|node| match node {
            Node::Descriptor(class) if class.uid.is_none() => {
                Some((class.name.as_str(), class.is_case_object))
            }
            // The UID of the look-up's class tells the Scala version.
            Node::PerScala { .. } => Some((CHECK_EXISTENCE, false)),
            _ => None,
        })
    }
}

impl fmt::Debug for JavaValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root().fmt(f)
    }
}

/// What reading one Java stream may cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JavaLimits {
    pub(crate) depth: usize,
    size: usize,
    handles: usize,
}

impl JavaLimits {
    /// How deeply values and class descriptors may nest. Each level takes stack, up to about 2 KiB.
    ///
    /// The default is 128. A Master's state nests about 15 deep.
    #[must_use]
    pub fn max_depth(mut self, levels: usize) -> Self {
        self.depth = levels;
        self
    }

    /// The memory that the graph may take, which for many small values is more than their bytes.
    ///
    /// The default is 256 MiB, twice Spark's largest message.
    #[must_use]
    pub fn max_size(mut self, bytes: usize) -> Self {
        self.size = bytes;
        self
    }

    /// How many objects, arrays, strings and classes there may be.
    ///
    /// The default is a million.
    #[must_use]
    pub fn max_handles(mut self, count: usize) -> Self {
        self.handles = count;
        self
    }
}

impl Default for JavaLimits {
    fn default() -> Self {
        Self {
            depth: 128,
            size: 256 << 20,
            handles: 1_000_000,
        }
    }
}

/// A Java stream that cannot be read or written.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum JavaError {
    /// A part of the stream is cut short or out of range.
    #[error(transparent)]
    Field(#[from] FieldError),
    /// This tag is unknown, or cannot stand where it does.
    #[error("unexpected tag {0:#04x}")]
    UnexpectedTag(u8),
    /// The stream uses a part of Java serialization that Spark's messages do not.
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    /// The stream breaks this rule of the format.
    #[error("{0}")]
    Invalid(&'static str),
    /// Values nest deeper than [`JavaLimits::max_depth`].
    #[error("values nest deeper than the limit of {0}")]
    TooDeep(usize),
    /// The graph is larger than [`JavaLimits::max_size`].
    #[error("the value is larger than the limit of {0} bytes")]
    TooLarge(usize),
    /// There are more handles than [`JavaLimits::max_handles`].
    #[error("the value has more than the limit of {0} handles")]
    TooManyHandles(usize),
}
