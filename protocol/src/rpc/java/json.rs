//! A graph as a tree. Shared parts are repeated, which a hostile graph could make exponential, so
//! the output has a budget in proportion to the graph.

use std::cell::Cell;
use std::iter;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::graph::{Instance, Node, Slot};
use super::{JavaRef, JavaValue};

impl Serialize for JavaValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.root().serialize(serializer)
    }
}

/// A readable tree that cannot be read back.
///
/// Primitives, strings and arrays stand for themselves, and an `Option` for its content or null.
/// Enum constants, classes, case objects and endpoint references are their names. Any other object
/// is a map of `"@class"`, its fields and any custom `"@data"`. An object met again inside itself
/// is `{"@cycle": class}`. What lies too deep, or comes after far too much repetition, is
/// `{"@omitted": reason}`.
impl Serialize for JavaRef<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let weight: usize = self.graph.0.iter().map(weight).sum();
        let tree = Tree {
            value: *self,
            parent: None,
            budget: &Cell::new(weight.saturating_mul(REPETITION).saturating_add(ALLOWANCE)),
        };
        tree.serialize(serializer)
    }
}

struct Tree<'a> {
    value: JavaRef<'a>,
    parent: Option<&'a Self>,
    budget: &'a Cell<usize>,
}

impl<'a> Tree<'a> {
    fn child(&'a self, value: JavaRef<'a>) -> Self {
        Self {
            value,
            parent: Some(self),
            budget: self.budget,
        }
    }

    fn ancestors(&self) -> impl Iterator<Item = &Self> {
        iter::successors(self.parent, |tree| tree.parent)
    }

    fn spend(&self, cost: usize) {
        self.budget.set(self.budget.get().saturating_sub(cost));
    }

    fn text<S: Serializer>(&self, text: &str, serializer: S) -> Result<S::Ok, S::Error> {
        self.spend(text.len());
        serializer.serialize_str(text)
    }

    fn object<S: Serializer>(&self, class: &str, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("@class", class)?;
        for (name, value) in self.value.fields() {
            self.spend(name.len());
            map.serialize_entry(name, &self.child(value))?;
        }
        let custom: Vec<_> = self.value.custom_data().map(|v| self.child(v)).collect();
        if !custom.is_empty() {
            map.serialize_entry("@data", &custom)?;
        }
        map.end()
    }
}

impl Serialize for Tree<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let value = self.value;
        if let Some(node) = value.node() {
            if self.budget.get() == 0 {
                return serializer.collect_map([("@omitted", "too much repetition")]);
            }
            self.spend(weight(node));
        }
        if let Some(value) = value.as_bool() {
            return serializer.serialize_bool(value);
        } else if let Some(value) = value.as_i64() {
            return serializer.serialize_i64(value);
        } else if let Some(value) = value.as_f64() {
            return serializer.serialize_f64(value);
        } else if let Some(text) = value.as_str() {
            return serializer.serialize_str(text);
        } else if let Some(bytes) = value.as_bytes() {
            return serializer.serialize_bytes(bytes);
        } else if let Some(name) = value.as_enum().or(value.as_class()) {
            return self.text(name, serializer);
        }
        let Some(class) = value.class_name() else {
            return serializer.serialize_none();
        };
        self.spend(class.len());
        if self.ancestors().any(|ancestor| ancestor.value.is(value)) {
            serializer.collect_map([("@cycle", class)])
        } else if self.ancestors().count() == MAX_DEPTH {
            serializer.collect_map([("@omitted", "too deep")])
        } else if let Some(elements) = value.elements() {
            serializer.collect_seq(elements.map(|element| self.child(element)))
        } else if let Some(content) = value.as_option() {
            content.map(|v| self.child(v)).serialize(serializer)
        } else if let Some(name) = value.as_case_object() {
            self.text(name, serializer)
        } else if let Some(endpoint) = value.as_endpoint() {
            self.text(&endpoint.to_string(), serializer)
        } else {
            self.object(class, serializer)
        }
    }
}

/// About what a node takes to print, without the nodes that it refers to.
fn weight(node: &Node) -> usize {
    let slots = |count: usize| count * size_of::<Slot>();
    size_of::<Node>()
        + match node {
            Node::String(text) => text.len(),
            Node::Block(bytes) | Node::Instance(_, Instance::Packed(_, bytes)) => bytes.len(),
            Node::Instance(_, Instance::Array(items)) => slots(items.len()),
            Node::Instance(_, Instance::Object { fields, custom }) => {
                slots(fields.len() + custom.iter().map(Vec::len).sum::<usize>())
            }
            _ => 0,
        }
}

/// An object takes up to two levels, and common JSON parsers stop at 128.
const MAX_DEPTH: usize = 60;
const REPETITION: usize = 16;
const ALLOWANCE: usize = 1 << 20;
