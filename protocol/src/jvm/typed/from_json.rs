//! Reads a JSON document as a [`Draft`].

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::MappingError;
use super::draft::Draft;
use crate::jvm::JavaValue;
use crate::jvm::graph::Primitive;

impl<'de> Deserialize<'de> for Draft {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(JsonVisitor)
    }
}

struct JsonVisitor;

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Draft;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Draft, E> {
        Ok(Draft::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Draft, E> {
        Ok(Draft::Primitive(Primitive::Boolean, value.into()))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Draft, E> {
        whole(number.into()).map_err(E::custom)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Draft, E> {
        whole(number.into()).map_err(E::custom)
    }

    fn visit_f64<E>(self, number: f64) -> Result<Draft, E> {
        Ok(Draft::Primitive(Primitive::Double, number.to_bits()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Draft, E> {
        Ok(Draft::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Draft, A::Error> {
        let items = std::iter::from_fn(|| array.next_element().transpose());
        items.collect::<Result<_, _>>().map(Draft::Seq)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Draft, A::Error> {
        let members = std::iter::from_fn(|| map.next_entry().transpose());
        object(members.collect::<Result<_, _>>()?).map_err(Error::custom)
    }
}

fn whole(number: i128) -> Result<Draft, MappingError> {
    Draft::integer(Primitive::Int, number).or_else(|_| Draft::integer(Primitive::Long, number))
}

fn object(mut members: Vec<(String, Draft)>) -> Result<Draft, MappingError> {
    let mut take = |key: &str| {
        let position = members.iter().position(|(name, _)| name == key)?;
        Some(members.remove(position).1)
    };
    match (take("@class"), take("@value")) {
        (None, None) => {
            let entries = members.into_iter().map(|(key, v)| (Draft::Text(key), v));
            Ok(Draft::Map(entries.collect()))
        }
        (Some(Draft::Text(class)), Some(value)) if members.is_empty() => value.convert(&class),
        (Some(Draft::Text(class)), None) if members.is_empty() && class.ends_with('$') => {
            Ok(Draft::Finished(JavaValue::case_object(&class)))
        }
        (Some(Draft::Text(class)), None) => {
            match members.iter().find(|(name, _)| name.starts_with('@')) {
                Some((name, _)) => Err(MappingError::new(format_args!(
                    "{name:?} is not a field's name"
                ))),
                None => Draft::object(&class, members),
            }
        }
        (Some(_), None) => Err(MappingError::new(r#""@class" must be a string"#)),
        (_, Some(_)) => Err(MappingError::new(
            r#""@value" goes with a "@class" and nothing else"#,
        )),
    }
}
