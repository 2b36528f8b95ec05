//! Turns a Rust value into a [`Draft`].

use serde::ser::{self, Serialize, Serializer};

use super::draft::{Draft, primitive_named};
use super::{ENDPOINT_ADDRESS, MappingError, Result, names_class, variant_class};
use crate::jvm::enumeration::spark_names;
use crate::jvm::graph::Primitive;
use crate::jvm::{EndpointAddress, JavaValue};

#[derive(Default)]
pub(super) struct Drafter {
    /// The class of the variant that wraps the value, for a struct that names none.
    variant_class: Option<String>,
}

pub(super) struct ItemsDrafter {
    items: Vec<Draft>,
    finish: fn(Vec<Draft>) -> Draft,
}

#[derive(Default)]
pub(super) struct MapDrafter {
    keys: Vec<Draft>,
    values: Vec<Draft>,
}

pub(super) struct ObjectDrafter {
    class: String,
    fields: Vec<(&'static str, Draft)>,
}

impl Drafter {
    fn class_of(self, name: &str) -> Result<String> {
        let own = (names_class(name) || name == ENDPOINT_ADDRESS).then(|| name.to_owned());
        own.or(self.variant_class).ok_or_else(|| unnamed(name))
    }
}

macro_rules! integers {
    ($($method:ident($rust:ty) => $primitive:ident,)*) => {$(
        fn $method(self, number: $rust) -> Result<Draft> {
            Draft::integer(Primitive::$primitive, number.into())
        }
    )*};
}

impl Serializer for Drafter {
    type Ok = Draft;
    type Error = MappingError;
    type SerializeSeq = ItemsDrafter;
    type SerializeTuple = ItemsDrafter;
    type SerializeTupleStruct = ser::Impossible<Draft, MappingError>;
    type SerializeTupleVariant = ser::Impossible<Draft, MappingError>;
    type SerializeMap = MapDrafter;
    type SerializeStruct = ObjectDrafter;
    type SerializeStructVariant = ObjectDrafter;

    integers! {
        serialize_i8(i8) => Byte,
        serialize_u8(u8) => Byte,
        serialize_i16(i16) => Short,
        serialize_u16(u16) => Int,
        serialize_i32(i32) => Int,
        serialize_u32(u32) => Int,
        serialize_i64(i64) => Long,
        serialize_u64(u64) => Long,
    }

    fn serialize_bool(self, value: bool) -> Result<Draft> {
        Ok(Draft::Primitive(Primitive::Boolean, value.into()))
    }

    fn serialize_f32(self, number: f32) -> Result<Draft> {
        Ok(Draft::Primitive(Primitive::Float, number.to_bits().into()))
    }

    fn serialize_f64(self, number: f64) -> Result<Draft> {
        Ok(Draft::Primitive(Primitive::Double, number.to_bits()))
    }

    fn serialize_char(self, value: char) -> Result<Draft> {
        Draft::integer(Primitive::Char, u32::from(value).into())
    }

    fn serialize_str(self, text: &str) -> Result<Draft> {
        Ok(Draft::Text(text.into()))
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<Draft> {
        Ok(Draft::Bytes(bytes.into()))
    }

    fn serialize_none(self) -> Result<Draft> {
        Ok(Draft::Option(None))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, content: &T) -> Result<Draft> {
        Ok(Draft::Option(Some(draft(content)?.into())))
    }

    fn serialize_unit(self) -> Result<Draft> {
        Ok(Draft::Finished(().into()))
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result<Draft> {
        Ok(Draft::Finished(JavaValue::case_object(
            &self.class_of(name)?,
        )))
    }

    fn serialize_unit_variant(
        self,
        family: &'static str,
        index: u32,
        variant: &'static str,
    ) -> Result<Draft> {
        match family.split_once(' ') {
            Some(("enumeration", class)) if spark_names(class).is_empty() => {
                Draft::integer(Primitive::Int, index.into())?.convert(family)
            }
            Some(_) => Draft::Text(variant.into()).convert(family),
            None => {
                let variant_class = variant_class(family, variant);
                Self { variant_class }.serialize_unit_struct(variant)
            }
        }
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        content: &T,
    ) -> Result<Draft> {
        match names_class(name) || name.ends_with("[]") || primitive_named(name).is_some() {
            true => draft(content)?.convert(name),
            false => content.serialize(self),
        }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        family: &'static str,
        _: u32,
        variant: &'static str,
        content: &T,
    ) -> Result<Draft> {
        let variant_class = variant_class(family, variant);
        content.serialize(Self { variant_class })
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<ItemsDrafter> {
        Ok(ItemsDrafter {
            items: Vec::new(),
            finish: Draft::Seq,
        })
    }

    fn serialize_tuple(self, _: usize) -> Result<ItemsDrafter> {
        Ok(ItemsDrafter {
            items: Vec::new(),
            finish: Draft::Tuple,
        })
    }

    fn serialize_tuple_struct(
        self,
        name: &'static str,
        _: usize,
    ) -> Result<Self::SerializeTupleStruct> {
        Err(MappingError::new(format_args!(
            "the fields of {name} need the names that the JVM has for them"
        )))
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Self::SerializeTupleVariant> {
        self.serialize_tuple_struct(variant, len)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<MapDrafter> {
        Ok(MapDrafter::default())
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<ObjectDrafter> {
        Ok(ObjectDrafter {
            class: self.class_of(name)?,
            fields: Vec::new(),
        })
    }

    fn serialize_struct_variant(
        self,
        family: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<ObjectDrafter> {
        let variant_class = variant_class(family, variant);
        Self { variant_class }.serialize_struct(variant, len)
    }
}

impl ser::SerializeSeq for ItemsDrafter {
    type Ok = Draft;
    type Error = MappingError;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
        draft(item).map(|item| self.items.push(item))
    }

    fn end(self) -> Result<Draft> {
        Ok((self.finish)(self.items))
    }
}

impl ser::SerializeTuple for ItemsDrafter {
    type Ok = Draft;
    type Error = MappingError;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
        ser::SerializeSeq::serialize_element(self, item)
    }

    fn end(self) -> Result<Draft> {
        ser::SerializeSeq::end(self)
    }
}

impl ser::SerializeMap for MapDrafter {
    type Ok = Draft;
    type Error = MappingError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        draft(key).map(|key| self.keys.push(key))
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        draft(value).map(|value| self.values.push(value))
    }

    fn end(self) -> Result<Draft> {
        Ok(Draft::Map(self.keys.into_iter().zip(self.values).collect()))
    }
}

impl ser::SerializeStruct for ObjectDrafter {
    type Ok = Draft;
    type Error = MappingError;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<()> {
        let value = draft(value).map_err(|error| error.in_field(name))?;
        self.fields.push((name, value));
        Ok(())
    }

    fn end(self) -> Result<Draft> {
        if self.class != ENDPOINT_ADDRESS {
            return Draft::object(&self.class, self.fields);
        }
        let parts = Draft::object(ENDPOINT_ADDRESS, self.fields)?.finish()?;
        let part = |name| parts.field(name).ok_or_else(|| unnamed(ENDPOINT_ADDRESS));
        let (name, address) = (part("name")?.to_typed()?, part("address")?.to_typed()?);
        Ok(Draft::endpoint(&EndpointAddress::new(name, address)))
    }
}

impl ser::SerializeStructVariant for ObjectDrafter {
    type Ok = Draft;
    type Error = MappingError;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<()> {
        ser::SerializeStruct::serialize_field(self, name, value)
    }

    fn end(self) -> Result<Draft> {
        ser::SerializeStruct::end(self)
    }
}

fn draft<T: Serialize + ?Sized>(value: &T) -> Result<Draft> {
    value.serialize(Drafter::default())
}

fn unnamed(name: &str) -> MappingError {
    MappingError::new(format_args!(
        r#"{name} names no JVM class: give it #[serde(rename = "com.example.{name}")]"#
    ))
}
