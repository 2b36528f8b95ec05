//! Hands the parts of a collection, an object or a variant to serde, one at a time.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, Visitor};

use super::source::Source;
use super::{MappingError, Result};
use crate::jvm::JavaRef;
use crate::jvm::collection::Items;
use crate::jvm::graph::Slot;
use crate::jvm::view::source_name;

impl<'de> Source<'de, '_> {
    pub(super) fn items<V: Visitor<'de>>(self, items: Items<'de>, visitor: V) -> Result<V::Value> {
        let mut access = ItemsAccess {
            source: self,
            items,
            next: 0,
        };
        let value = visitor.visit_seq(&mut access)?;
        match access.items.len() {
            len if len == access.next => Ok(value),
            len => Err(MappingError::invalid_length(
                len,
                &&*format!("{} elements", access.next),
            )),
        }
    }

    pub(super) fn fields<V: Visitor<'de>>(
        self,
        class: Option<&'de str>,
        visitor: V,
    ) -> Result<V::Value> {
        let class = class.map(|class| ("@class", Member::Class(class)));
        let fields =
            (self.value.fields()).map(|(name, value)| (source_name(name), Member::Value(value)));
        self.members(class.into_iter().chain(fields), visitor)
    }

    pub(super) fn members<V: Visitor<'de>>(
        self,
        members: impl Iterator<Item = (&'de str, Member<'de>)>,
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_map(FieldsAccess {
            source: self,
            members,
            current: None,
        })
    }
}

struct ItemsAccess<'de, 'l> {
    source: Source<'de, 'l>,
    items: Items<'de>,
    next: usize,
}

impl<'de> de::SeqAccess<'de> for ItemsAccess<'de, '_> {
    type Error = MappingError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        if self.next == self.items.len() {
            return Ok(None);
        }
        let item = self.source.value.at(self.items.get(self.next));
        self.next += 1;
        seed.deserialize(self.source.child(item)?).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.items.len() - self.next)
    }
}

pub(super) struct EntriesAccess<'de, 'l> {
    pub(super) source: Source<'de, 'l>,
    /// Each key, and then its value.
    pub(super) slots: std::vec::IntoIter<Slot>,
}

impl<'de> de::MapAccess<'de> for EntriesAccess<'de, '_> {
    type Error = MappingError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let next = self.slots.next().map(|slot| self.source.value.at(slot));
        next.map(|value| seed.deserialize(self.source.child(value)?))
            .transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        self.next_key_seed(seed)?.ok_or_else(value_before_key)
    }
}

pub(super) enum Member<'de> {
    Class(&'de str),
    Value(JavaRef<'de>),
}

struct FieldsAccess<'de, 'l, I> {
    source: Source<'de, 'l>,
    members: I,
    current: Option<(&'de str, Member<'de>)>,
}

impl<'de, I: Iterator<Item = (&'de str, Member<'de>)>> de::MapAccess<'de>
    for FieldsAccess<'de, '_, I>
{
    type Error = MappingError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        self.current = self.members.next();
        let Some((name, _)) = self.current else {
            return Ok(None);
        };
        self.source.spend(name.len())?;
        seed.deserialize(BorrowedStrDeserializer::new(name))
            .map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        match self.current.take().ok_or_else(value_before_key)? {
            (_, Member::Class(class)) => {
                self.source.spend(class.len())?;
                seed.deserialize(BorrowedStrDeserializer::new(class))
            }
            (name, Member::Value(value)) => (self.source.child(value))
                .and_then(|source| seed.deserialize(source))
                .map_err(|error| error.in_field(name)),
        }
    }
}

pub(super) struct Variant<'de, 'l> {
    pub(super) source: Source<'de, 'l>,
    pub(super) variant: &'de str,
}

impl<'de> de::EnumAccess<'de> for Variant<'de, '_> {
    type Error = MappingError;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self)> {
        let variant =
            seed.deserialize(BorrowedStrDeserializer::<MappingError>::new(self.variant))?;
        Ok((variant, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'de, '_> {
    type Error = MappingError;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value> {
        seed.deserialize(self.source.child(self.source.value)?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.source.deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.source.fields(None, visitor)
    }
}

fn value_before_key() -> MappingError {
    MappingError::new("a value was asked for before its key")
}
