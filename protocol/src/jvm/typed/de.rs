//! Reads a Java value as a Rust type.

use std::borrow::Cow;
use std::cell::Cell;

use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, Deserializer, Error as _, Unexpected, Visitor};

use super::access::{EntriesAccess, Member, Variant};
use super::source::Source;
use super::{ENDPOINT_ADDRESS, EXCEPTION, MappingError, Result, names_class, variant_class};
use crate::jvm::collection::Contents;
use crate::jvm::graph::{ENDPOINT_REF, Primitive};
use crate::jvm::view::clip;
use crate::jvm::{JavaLimits, JavaRef};

pub(super) fn read<'de, T: Deserialize<'de>>(
    value: JavaRef<'de>,
    limits: &JavaLimits,
) -> Result<T> {
    T::deserialize(Source::root(value, limits, &Cell::new(0))?)
}

impl<'de> Source<'de, '_> {
    fn text<V: Visitor<'de>>(self, text: &'de str, visitor: V) -> Result<V::Value> {
        self.spend(text.len())?;
        visitor.visit_borrowed_str(text)
    }

    fn contents(self) -> Result<Option<Contents<'de>>> {
        let mut cost = 0;
        let contents = self.value.contents(&mut cost);
        self.spend(cost).map(|()| contents)
    }

    fn buffer(self) -> Result<Option<Cow<'de, [u8]>>> {
        let parts = self.value.custom_data().chain([self.value]);
        self.spend(parts.filter_map(JavaRef::as_bytes).map(<[u8]>::len).sum())?;
        Ok(self.value.as_buffer())
    }

    fn constant(self) -> Result<Option<&'de str>> {
        self.spend(self.value.enumeration_cost())?;
        Ok(self.value.as_enum())
    }

    fn endpoint<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let endpoint = self
            .value
            .of_class(ENDPOINT_REF)
            .and_then(|r| r.field("endpointAddress"));
        let endpoint = endpoint.ok_or_else(|| self.is_not(&"an RpcEndpointRef"))?;
        let members = endpoint.fields().filter_map(|(name, value)| match name {
            "name" => Some(("name", Member::Value(value))),
            "rpcAddress" => Some(("address", Member::Value(value))),
            _ => None,
        });
        self.child(endpoint)?.members(members, visitor)
    }

    /// The class of an object, which for a case object has no final `$`.
    fn class(self) -> Option<&'de str> {
        self.value.as_case_object().or(self.value.class_name())
    }

    fn check_class(self, name: &'static str) -> Result<()> {
        match self.class() {
            Some(class) if !names_class(name) || class == name.trim_end_matches('$') => Ok(()),
            _ => Err(self.is_not(&name)),
        }
    }

    /// The variant of the enum `family` that the value is.
    fn variant(self, family: &'static str, variants: &'static [&'static str]) -> Result<&'de str> {
        if let Some(name) = self.constant()?.or(self.value.as_str()) {
            return Ok(name);
        }
        if let Some((_, id)) = self.value.as_enumeration() {
            let variant = usize::try_from(id).ok().and_then(|id| variants.get(id));
            let number = Unexpected::Signed(id.into());
            return (variant.copied()).ok_or_else(|| MappingError::invalid_value(number, &family));
        }
        let class = self.class().ok_or_else(|| self.is_not(&family))?;
        let matches = |variant: &&&str| match variant_class(family, variant) {
            Some(named) => class == named.trim_end_matches('$'),
            None => (class.strip_suffix(**variant)).is_some_and(|rest| rest.ends_with(['$', '.'])),
        };
        // No variant has this name, so it goes to `#[serde(other)]` or into the error.
        Ok(variants
            .iter()
            .find(matches)
            .copied()
            .unwrap_or(match variants.contains(&class) {
                true => "",
                false => clip(class),
            }))
    }

    fn is_not(self, expected: &dyn de::Expected) -> MappingError {
        let class = self.class().filter(|_| self.value.primitive().is_none());
        let found = class.map_or_else(
            || format!("{:?}", self.value),
            |class| clip(class).to_owned(),
        );
        MappingError::invalid_type(Unexpected::Other(&found), expected)
    }
}

impl<'de> Deserializer<'de> for Source<'de, '_> {
    type Error = MappingError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let value = self.value;
        if let Some(value) = value.as_bool() {
            return visitor.visit_bool(value);
        } else if let Some(number) = value.as_i64() {
            return visitor.visit_i64(number);
        } else if let Some(number) = value.as_f64() {
            return visitor.visit_f64(number);
        } else if let Some(text) = value.as_str() {
            return visitor.visit_borrowed_str(text);
        } else if let Some(name) = self.constant()?.or(value.as_class()) {
            return self.text(name, visitor);
        } else if let Some((_, id)) = value.as_enumeration() {
            return visitor.visit_i32(id);
        } else if value.as_option().is_some() {
            return self.deserialize_option(visitor);
        }
        match (self.contents()?, self.class()) {
            (Some(Contents::Items(items)), _) => self.items(items, visitor),
            (Some(Contents::Entries(entries)), _) => {
                let slots = entries.into_flattened().into_iter();
                visitor.visit_map(EntriesAccess {
                    source: self,
                    slots,
                })
            }
            (None, None | Some("scala.runtime.BoxedUnit")) => visitor.visit_unit(),
            (None, Some(class)) if value.as_case_object().is_some() => self.text(class, visitor),
            (None, Some(class)) => match (self.buffer()?, value.as_endpoint()) {
                (Some(bytes), _) => visitor.visit_seq(SeqDeserializer::new(bytes.iter().copied())),
                (_, Some(endpoint)) => {
                    let uri = endpoint.to_string();
                    self.spend(uri.len())?;
                    visitor.visit_string(uri)
                }
                _ => self.fields(Some(class), visitor),
            },
        }
    }

    fn deserialize_u8<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.value.primitive() {
            Some((Primitive::Byte, bits)) => visitor.visit_u8(bits as u8),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.value.primitive() {
            Some((Primitive::Char, bits)) => visitor
                .visit_char(char::from_u32(bits as u32).unwrap_or(char::REPLACEMENT_CHARACTER)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.buffer()? {
            Some(Cow::Borrowed(bytes)) => visitor.visit_borrowed_bytes(bytes),
            Some(bytes) => visitor.visit_byte_buf(bytes.into_owned()),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.value.as_option() {
            Some(Some(content)) => visitor.visit_some(self.child(content)?),
            None if !self.value.is_null() => visitor.visit_some(self.child(self.value)?),
            _ => visitor.visit_none(),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        self.check_class(name)?;
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        if name != EXCEPTION {
            return visitor.visit_newtype_struct(self);
        }
        let message = (self.value.field("detailMessage")).ok_or_else(|| self.is_not(&name))?;
        let message = message.as_str().or(self.class()).unwrap_or_default();
        self.spend(message.len())?;
        visitor.visit_newtype_struct(BorrowedStrDeserializer::new(message))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        if name == ENDPOINT_ADDRESS {
            return self.endpoint(visitor);
        }
        self.check_class(name)?;
        self.fields(None, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        family: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let variant = self.variant(family, variants)?;
        visitor.visit_enum(Variant {
            source: self,
            variant,
        })
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u16 u32 u64 u128 f32 f64 str string unit seq tuple tuple_struct map identifier
    }
}
