//! What a Rust value or a JSON document describes, before its JVM types are settled: a sequence can
//! still become a set or an array, and a number a `long`.

use std::time::Duration;

use bytes::BufMut;

use super::{EXCEPTION, MappingError, Result};
use crate::jvm::enumeration::spark_names;
use crate::jvm::graph::{Primitive, SERIALIZABLE_BUFFER};
use crate::jvm::{EndpointAddress, JavaObject, JavaValue};

#[derive(Debug)]
pub(super) enum Draft {
    Null,
    Primitive(Primitive, u64),
    Text(String),
    Bytes(Vec<u8>),
    Option(Option<Box<Self>>),
    Seq(Vec<Self>),
    Tuple(Vec<Self>),
    Map(Vec<(Self, Self)>),
    /// A complete value. In a field it stays an object reference, so a number stays boxed.
    Finished(JavaValue),
}

impl Draft {
    pub(super) fn integer(primitive: Primitive, number: i128) -> Result<Self> {
        let bits = 8 * primitive.width() as u32;
        let range = match primitive {
            // People write a byte as signed or as unsigned, so both ranges are accepted.
            Primitive::Byte => -128..256,
            Primitive::Char => 0..1 << bits,
            _ => -(1 << (bits - 1))..1 << (bits - 1),
        };
        match range.contains(&number) {
            true => Ok(Self::Primitive(
                primitive,
                number as u64 & (u64::MAX >> (64 - bits)),
            )),
            false => Err(MappingError::new(format_args!(
                "{number} does not fit a {}",
                primitive.boxed().0
            ))),
        }
    }

    pub(super) fn object<N: AsRef<str>>(class: &str, fields: Vec<(N, Self)>) -> Result<Self> {
        let mut object = JavaObject::new(class);
        for (name, draft) in fields {
            let (name, is_primitive) = (name.as_ref(), matches!(draft, Self::Primitive(..)));
            let value = draft.finish().map_err(|error| error.in_field(name))?;
            object = match is_primitive {
                true => object.field(name, value),
                false => object.boxed(name, value),
            };
        }
        Ok(Self::Finished(object.into()))
    }

    /// A reference whose asks have Spark's default timeout.
    pub(super) fn endpoint(endpoint: &EndpointAddress) -> Self {
        Self::Finished(JavaValue::endpoint(endpoint, Duration::from_secs(120)))
    }

    pub(super) fn finish(self) -> Result<JavaValue> {
        Ok(match self {
            Self::Null => JavaValue::null(),
            Self::Primitive(primitive, bits) => JavaValue::boxed(primitive, bits),
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => bytes.into(),
            Self::Option(content) => JavaValue::option(content.map(|c| c.finish()).transpose()?),
            Self::Seq(_) => JavaValue::seq(self.values()?),
            Self::Tuple(ref items) if (1..=22).contains(&items.len()) => {
                JavaValue::tuple(self.values()?)
            }
            Self::Tuple(_) => return Err(MappingError::new("a Scala tuple has 1 to 22 items")),
            Self::Map(_) => JavaValue::map(self.entries()?),
            Self::Finished(value) => value,
        })
    }

    /// Converts the draft to the JVM type `name`.
    pub(super) fn convert(self, name: &str) -> Result<Self> {
        if let Some(primitive) = primitive_named(name) {
            return Ok(Self::Primitive(primitive, self.bits(primitive)?));
        }
        Ok(Self::Finished(match (name, self) {
            ("java.lang.Object", Self::Option(None)) => JavaValue::null(),
            ("java.lang.Object", Self::Option(Some(content))) => content.finish()?,
            ("java.lang.Object", draft) | ("scala.Option", draft @ Self::Option(_)) => {
                draft.finish()?
            }
            ("scala.Option", Self::Null) => JavaValue::option(None),
            ("scala.Option", draft) => JavaValue::option(Some(draft.finish()?)),
            ("scala.Tuple", draft) => Self::Tuple(draft.items()?).finish()?,
            ("scala.collection.immutable.Set", draft) => JavaValue::set(draft.values()?),
            ("scala.collection.immutable.Map", draft) => JavaValue::map(draft.entries()?),
            ("java.util.List", draft) => JavaValue::java_list(draft.values()?),
            ("java.util.Set", draft) => JavaValue::java_set(draft.values()?),
            ("java.util.Map", draft) => JavaValue::java_map(draft.entries()?),
            (SERIALIZABLE_BUFFER, draft) => JavaValue::buffer(draft.pack(Primitive::Byte)?),
            ("org.apache.spark.rpc.RpcEndpointRef", draft) => {
                return Ok(Self::endpoint(
                    &draft.text()?.parse().map_err(MappingError::new)?,
                ));
            }
            (EXCEPTION, draft) => exception(draft.text()?),
            (_, draft) => match (name.strip_suffix("[]"), name.split_once(' ')) {
                (Some(element), _) => draft.array(element)?,
                (_, Some(("enum", class))) => JavaValue::enum_constant(class, &draft.text()?),
                (_, Some(("enumeration", class))) => draft.enumeration(class)?,
                _ => {
                    return Err(MappingError::new(format_args!(
                        "a value cannot be made a {name}"
                    )));
                }
            },
        }))
    }

    fn array(self, element: &str) -> Result<JavaValue> {
        if let Some(primitive) = primitive_named(element) {
            return Ok(JavaValue::packed(primitive, self.pack(primitive)?));
        }
        if element.ends_with("[]") {
            return Err(MappingError::new("an array of arrays cannot be built"));
        }
        Ok(JavaValue::array(element, self.values()?))
    }

    fn enumeration(self, class: &str) -> Result<JavaValue> {
        let id = match self {
            Self::Text(name) => {
                let id = spark_names(class).iter().position(|known| *known == name);
                let unknown =
                    || MappingError::new(format_args!("the number of {class}.{name} is not known"));
                id.ok_or_else(unknown)? as i32
            }
            number => number.bits(Primitive::Int)? as i32,
        };
        Ok(JavaValue::enumeration(class, id))
    }

    fn pack(self, primitive: Primitive) -> Result<Vec<u8>> {
        match self {
            Self::Bytes(bytes) if primitive == Primitive::Byte => Ok(bytes),
            draft => draft
                .items()?
                .into_iter()
                .try_fold(Vec::new(), |mut bytes, item| {
                    bytes.put_uint(item.bits(primitive)?, primitive.width());
                    Ok(bytes)
                }),
        }
    }

    fn bits(self, wanted: Primitive) -> Result<u64> {
        use Primitive::{Boolean, Char, Double, Float};
        let (whole, real) = match self {
            Self::Primitive(primitive, bits) if primitive == wanted => return Ok(bits),
            Self::Primitive(primitive, bits) => {
                let number = JavaValue::boxed(primitive, bits);
                (number.root().as_i64(), number.root().as_f64())
            }
            Self::Text(ref text) if wanted == Char && text.chars().count() == 1 => {
                (text.chars().next().map(|c| u32::from(c).into()), None)
            }
            _ => (None, None),
        };
        match (wanted, whole, real.or(whole.map(|number| number as f64))) {
            (Float, _, Some(number)) => Ok((number as f32).to_bits().into()),
            (Double, _, Some(number)) => Ok(number.to_bits()),
            (_, Some(number), _) if wanted != Boolean => {
                Self::integer(wanted, number.into())?.bits(wanted)
            }
            _ => Err(self.is_not(&format!("a {}", wanted.boxed().0))),
        }
    }

    fn text(self) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text),
            other => Err(other.is_not("a string")),
        }
    }

    fn items(self) -> Result<Vec<Self>> {
        match self {
            Self::Seq(items) | Self::Tuple(items) => Ok(items),
            other => Err(other.is_not("a sequence")),
        }
    }

    fn values(self) -> Result<Vec<JavaValue>> {
        self.items()?.into_iter().map(Self::finish).collect()
    }

    fn entries(self) -> Result<Vec<(JavaValue, JavaValue)>> {
        let finish = |(key, value): (Self, Self)| Ok((key.finish()?, value.finish()?));
        match self {
            Self::Map(entries) => entries.into_iter().map(finish).collect(),
            Self::Seq(pairs) => (pairs.into_iter())
                .map(|pair| match <[_; 2]>::try_from(pair.items()?) {
                    Ok(pair) => finish(pair.into()),
                    Err(_) => Err(MappingError::new("a map's entry is a key and a value")),
                })
                .collect(),
            other => Err(other.is_not("a map")),
        }
    }

    fn is_not(&self, expected: &str) -> MappingError {
        let found = match self {
            Self::Null => "null",
            Self::Primitive(primitive, _) => primitive.boxed().0,
            Self::Text(_) => "a string",
            Self::Bytes(_) => "bytes",
            Self::Option(_) => "an option",
            Self::Seq(_) | Self::Tuple(_) => "a sequence",
            Self::Map(_) => "a map",
            Self::Finished(_) => "an object",
        };
        MappingError::new(format_args!("expected {expected}, found {found}"))
    }
}

pub(super) fn primitive_named(name: &str) -> Option<Primitive> {
    Some(match name {
        "boolean" => Primitive::Boolean,
        "byte" => Primitive::Byte,
        "char" => Primitive::Char,
        "double" => Primitive::Double,
        "float" => Primitive::Float,
        "int" => Primitive::Int,
        "long" => Primitive::Long,
        "short" => Primitive::Short,
        _ => return None,
    })
}

/// A `java.lang.Exception` with no cause and no stack trace.
fn exception(message: String) -> JavaValue {
    let throwable = JavaObject::new("java.lang.Throwable").uid(-3042686055658047285);
    let exception = JavaObject::new(EXCEPTION).uid(-3387516993124229948);
    exception
        .extends(throwable.field("detailMessage", message))
        .into()
}
