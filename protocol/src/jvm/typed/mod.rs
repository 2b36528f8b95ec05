//! Java values as the user's own types, through serde.

mod access;
mod de;
mod draft;
mod from_json;
mod ser;
mod source;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use thiserror::Error;

use self::draft::Draft;
use super::{JavaLimits, JavaRef, JavaValue};
use crate::Printable;
use crate::jvm::utf;

type Result<T, E = MappingError> = std::result::Result<T, E>;

impl JavaValue {
    /// Builds the value that `typed` describes. A type names its JVM class with `#[serde(rename)]`.
    ///
    /// | Rust | JVM |
    /// |---|---|
    /// | A struct, named as its class | A case class. A unit struct is a case object |
    /// | An enum whose name ends in `$` or `.` | A family of those: the class is that name and then the variant's |
    /// | An enum named `enumeration CLASS` | A Scala `Enumeration`. List all its values, in Scala's order |
    /// | An enum named `enum CLASS` | A Java enum |
    /// | `i8` and `u8`, `i16`, `i32`, `i64`, `f32`, `f64`, `bool`, `char` | The primitive of that size |
    /// | `u16` and `u32`; `u64` and `usize` | `int`; `long`. The number must fit |
    /// | `Option`, tuples, `()` | Scala's |
    /// | Sequences and sets; maps | A Scala `List`; an immutable Scala `Map` |
    /// | [`EndpointAddress`](super::EndpointAddress), [`RpcAddress`](super::RpcAddress) | `RpcEndpointRef`, `RpcAddress` |
    /// | A newtype struct named as one of the types of [`from_json`](Self::from_json) | That type |
    ///
    /// A variant may also be named as a whole class, or wrap a struct that is.
    ///
    /// ```
    /// use flintwire_protocol::jvm::JavaValue;
    /// use serde::{Deserialize, Serialize};
    ///
    /// // object Jobs { case class Submit(jobId: Long, args: Seq[String]); case object Stop }
    /// #[derive(Debug, PartialEq, Serialize, Deserialize)]
    /// #[serde(rename = "com.example.Jobs$", rename_all_fields = "camelCase")]
    /// enum Jobs {
    ///     Submit { job_id: i64, args: Vec<String> },
    ///     Stop,
    /// }
    ///
    /// let submit = Jobs::Submit { job_id: 7, args: vec!["-v".into()] };
    /// let value = JavaValue::from_typed(&submit)?;
    /// assert_eq!(value.root().class_name(), Some("com.example.Jobs$Submit"));
    /// assert_eq!(value.to_typed::<Jobs>()?, submit);
    /// # Ok::<(), flintwire_protocol::jvm::MappingError>(())
    /// ```
    pub fn from_typed(typed: &impl Serialize) -> Result<Self, MappingError> {
        typed.serialize(ser::Drafter::default())?.finish()
    }

    /// Builds the value that a JSON document describes. Pass a `serde_json::Value`, or a deserializer.
    ///
    /// Null, booleans and strings are themselves. A whole number is an `int` if it fits and otherwise a
    /// `long`, and any other a `double`. An array is a Scala `List`. An object is a Scala `Map`, unless it
    /// has a `"@class"`: then it is an object of that class, or a case object if the name ends in `$`.
    ///
    /// `{"@class": TYPE, "@value": VALUE}` gives a value another type:
    ///
    /// | `TYPE` | `VALUE` |
    /// |---|---|
    /// | `byte`, `short`, `int`, `long`, `float`, `double`, `boolean`, `char` | A value that fits |
    /// | `java.lang.Object` | Any. A number stays boxed, and a Rust `None` is `null` |
    /// | `scala.Option` | Any; null for `None` |
    /// | `scala.Tuple`, `scala.collection.immutable.Set`, `java.util.List`, `java.util.Set` | An array |
    /// | An array's type, such as `long[]` or `java.lang.String[]` | An array |
    /// | `java.util.Map`, `scala.collection.immutable.Map` | An object, or an array of pairs |
    /// | `org.apache.spark.util.SerializableBuffer` | An array of bytes |
    /// | `enum CLASS` | A constant's name |
    /// | `enumeration CLASS` | A value's number, or for Spark's states its name |
    /// | `org.apache.spark.rpc.RpcEndpointRef` | Its URI |
    /// | `java.lang.Exception` | Its message |
    ///
    /// ```
    /// use flintwire_protocol::jvm::JavaValue;
    /// use serde_json::json;
    ///
    /// let id = json!({"@class": "long", "@value": 7});
    /// let submit = JavaValue::from_json(json!({"@class": "com.example.Submit", "id": id, "args": ["-v"]}))?;
    /// assert_eq!(submit.field("id").unwrap().as_i64(), Some(7));
    /// # Ok::<(), flintwire_protocol::jvm::MappingError>(())
    /// ```
    pub fn from_json<'de>(json: impl Deserializer<'de>) -> Result<Self, MappingError> {
        Draft::deserialize(json)
            .map_err(MappingError::new)?
            .finish()
    }

    /// Short for [`root().to_typed()`](JavaRef::to_typed).
    pub fn to_typed<'a, T: Deserialize<'a>>(&'a self) -> Result<T, MappingError> {
        self.root().to_typed()
    }
}

impl<'a> JavaRef<'a> {
    /// Reads it as a `T`, by the rules of [`JavaValue::from_typed`], within the default limits.
    ///
    /// Reading asks less than building. Any collection class will do, `T` may leave fields out, and a
    /// struct that names no class takes an object of any. `null` is `None`.
    pub fn to_typed<T: Deserialize<'a>>(self) -> Result<T, MappingError> {
        self.to_typed_within(&JavaLimits::default())
    }

    /// The same, within other limits of depth and size. A part that is shared counts each time that it
    /// is read, and a cycle ends at the limit of depth.
    pub fn to_typed_within<T: Deserialize<'a>>(
        self,
        limits: &JavaLimits,
    ) -> Result<T, MappingError> {
        de::read(self, limits)
    }
}

/// A Java value does not fit a Rust type, or a Rust value or a JSON document describes no Java value.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub struct MappingError {
    /// The fields that lead to the fault, innermost first.
    path: Vec<String>,
    reason: String,
}

impl MappingError {
    fn new(reason: impl fmt::Display) -> Self {
        // Serde quotes a peer's string whole, and then says what it expected.
        let mut reason = reason.to_string();
        let head = utf::clip(&reason, 300).len();
        let tail = utf::clip(&reason, reason.len().saturating_sub(700)).len();
        if head < tail {
            reason.replace_range(head..tail, "…");
        }
        let path = Vec::new();
        Self { path, reason }
    }

    fn in_field(mut self, name: &str) -> Self {
        self.path.push(utf::clip(name, 100).to_owned());
        self
    }
}

impl fmt::Display for MappingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, name) in self.path.iter().enumerate().rev() {
            write!(
                f,
                "{}{}",
                Printable(name),
                if depth == 0 { ": " } else { "." }
            )?;
        }
        Printable(&self.reason).fmt(f)
    }
}

impl serde::de::Error for MappingError {
    fn custom<T: fmt::Display>(reason: T) -> Self {
        Self::new(reason)
    }
}

impl serde::ser::Error for MappingError {
    fn custom<T: fmt::Display>(reason: T) -> Self {
        Self::new(reason)
    }
}

/// Whether a type's name for serde is that of a JVM class. No Rust name has a dot.
fn names_class(name: &str) -> bool {
    name.contains('.')
}

/// The class of a variant of the enum `family`, if the two name one.
fn variant_class(family: &str, variant: &str) -> Option<String> {
    match names_class(variant) {
        true => Some(variant.to_owned()),
        false => (family.ends_with(['$', '.'])).then(|| format!("{family}{variant}")),
    }
}

/// Serde's name for `EndpointAddress`.
const ENDPOINT_ADDRESS: &str = "flintwire::EndpointAddress";
const EXCEPTION: &str = "java.lang.Exception";
