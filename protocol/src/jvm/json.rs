//! A graph as a tree. Shared parts are repeated, which a hostile graph could make exponential, so
//! the output has a budget in proportion to the graph.

use std::cell::Cell;
use std::iter;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::collection::{Contents, Items};
use super::graph::{Node, Slot};
use super::view::source_name;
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
        View {
            value: *self,
            is_plain: false,
        }
        .serialize(serializer)
    }
}

impl<'a> JavaRef<'a> {
    /// Serializes as the value does, but without the JVM's internals.
    ///
    /// A sequence, a set or a tuple is an array. A map is an object, or an array of pairs if a key is
    /// neither text nor a number. A value of an `Enumeration` is its name, or `Class(number)` if that
    /// is [unknown](Self::as_enum). A buffer is its bytes.
    ///
    /// ```
    /// use flintwire_protocol::jvm::JavaValue;
    ///
    /// let ports = JavaValue::map([("ui", JavaValue::seq([8080, 8081]))]);
    /// assert_eq!(serde_json::to_string(&ports.root().plain())?, r#"{"ui":[8080,8081]}"#);
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    pub fn plain(self) -> impl Serialize + 'a {
        View {
            value: self,
            is_plain: true,
        }
    }
}

struct View<'a> {
    value: JavaRef<'a>,
    is_plain: bool,
}

impl Serialize for View<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let weight: usize = self.value.graph.0.iter().map(Node::weight).sum();
        let tree = Tree {
            value: self.value,
            is_plain: self.is_plain,
            parent: None,
            budget: &Cell::new(weight.saturating_mul(REPETITION).saturating_add(ALLOWANCE)),
        };
        tree.serialize(serializer)
    }
}

struct Tree<'a> {
    value: JavaRef<'a>,
    is_plain: bool,
    parent: Option<&'a Self>,
    budget: &'a Cell<usize>,
}

impl<'a> Tree<'a> {
    fn child(&'a self, value: JavaRef<'a>) -> Self {
        Self {
            value,
            parent: Some(self),
            ..*self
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

    fn plain<S: Serializer>(&self, class: &str, serializer: S) -> Result<S::Ok, S::Error> {
        let (value, mut cost) = (self.value, 0);
        let contents = value.contents(&mut cost);
        let fits = cost <= self.budget.get();
        self.spend(cost);
        match contents {
            Some(_) if !fits => serializer.collect_map([("@omitted", "too much repetition")]),
            Some(Contents::Items(items)) => self.array(&items, serializer),
            Some(Contents::Entries(entries)) => self.map(&entries, serializer),
            None => match (value.as_enumeration(), value.as_buffer()) {
                (Some((class, number)), _) => {
                    self.spend(value.enumeration_cost());
                    match value.as_enum() {
                        Some(name) => self.text(name, serializer),
                        None => self.text(&format!("{class}({number})"), serializer),
                    }
                }
                (_, Some(bytes)) => {
                    self.spend(bytes.len());
                    serializer.serialize_bytes(&bytes)
                }
                _ => self.object(class, serializer),
            },
        }
    }

    fn array<S: Serializer>(&self, items: &Items<'_>, serializer: S) -> Result<S::Ok, S::Error> {
        let slots = (0..items.len()).map(|index| items.get(index));
        serializer.collect_seq(slots.map(|slot| self.child(self.value.at(slot))))
    }

    fn map<S: Serializer>(&self, entries: &[[Slot; 2]], serializer: S) -> Result<S::Ok, S::Error> {
        let entries = entries
            .iter()
            .map(|entry| entry.map(|slot| self.value.at(slot)));
        let keys = entries.clone().map(|[key, _]| self.key(key));
        match keys.collect::<Option<Vec<_>>>() {
            Some(keys) => {
                let values = entries.map(|[_, value]| self.child(value));
                serializer.collect_map(keys.into_iter().zip(values))
            }
            None => serializer.collect_seq(entries.map(|entry| entry.map(|v| self.child(v)))),
        }
    }

    /// The text of a key that has one, while the budget lasts.
    fn key(&self, key: JavaRef<'a>) -> Option<String> {
        if self.budget.get() == 0 {
            return None;
        }
        self.spend(key.node().map_or(0, Node::weight));
        let text = key.as_str().or(key.enum_constant()).map(str::to_owned);
        let text = text.or_else(|| Some(key.as_i64()?.to_string()))?;
        self.spend(text.len());
        Some(text)
    }

    fn object<S: Serializer>(&self, class: &str, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(name) = self.value.as_case_object() {
            return self.text(name, serializer);
        }
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("@class", class)?;
        for (name, value) in self.value.fields() {
            self.spend(name.len());
            let name = if self.is_plain {
                source_name(name)
            } else {
                name
            };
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
            self.spend(node.weight());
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
        } else if let Some(name) = value.enum_constant().or(value.as_class()) {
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
        } else if let Some(items) = value.array_items() {
            self.array(&items, serializer)
        } else if let Some(content) = value.as_option() {
            content.map(|v| self.child(v)).serialize(serializer)
        } else if let Some(endpoint) = value.as_endpoint() {
            self.text(&endpoint.to_string(), serializer)
        } else if self.is_plain {
            self.plain(class, serializer)
        } else {
            self.object(class, serializer)
        }
    }
}

/// An object takes up to two levels, and common JSON parsers stop at 128.
const MAX_DEPTH: usize = 60;
const REPETITION: usize = 16;
const ALLOWANCE: usize = 1 << 20;
