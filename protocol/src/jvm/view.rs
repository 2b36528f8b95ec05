use std::borrow::Cow;
use std::fmt;

use super::graph::{
    ENDPOINT_REF, Graph, Instance, MODULE_PROXY, Node, Primitive, SERIALIZABLE_BUFFER, Slot,
};
use crate::Printable;
use crate::jvm::{EndpointAddress, RpcAddress, utf};

/// A place in a [`JavaValue`](super::JavaValue). Each `as_` method gives `None` for a value of
/// another kind, and none tells a primitive from its box.
///
/// `Debug` shows the start of one level only, since a graph may be huge or have cycles.
///
/// ```
/// use flintwire_protocol::jvm::{JavaRef, JavaValue};
///
/// let value = JavaValue::array("java.lang.Object", [JavaValue::from(7), "seven".into()]);
/// let numbers: Vec<_> = value.root().elements().unwrap().map(JavaRef::as_i64).collect();
/// assert_eq!(numbers, [Some(7), None]);
/// ```
#[derive(Clone, Copy)]
pub struct JavaRef<'a> {
    pub(super) graph: &'a Graph,
    pub(super) slot: Slot,
}

impl<'a> JavaRef<'a> {
    /// Whether it is `null`.
    pub fn is_null(self) -> bool {
        matches!(self.slot, Slot::Null)
    }

    /// Whether both are the same object, as with Java's `==`.
    pub fn is(self, other: JavaRef<'_>) -> bool {
        matches!((self.slot, other.slot), (Slot::Node(a), Slot::Node(b)) if a == b)
            && std::ptr::eq(self.graph, other.graph)
    }

    /// A `boolean`.
    pub fn as_bool(self) -> Option<bool> {
        match self.primitive()? {
            (Primitive::Boolean, bits) => Some(bits != 0),
            _ => None,
        }
    }

    /// A `byte`, `short`, `int` or `long`, or the number of a `char`.
    pub fn as_i64(self) -> Option<i64> {
        match self.primitive()? {
            (Primitive::Byte, bits) => Some((bits as i8).into()),
            (Primitive::Short, bits) => Some((bits as i16).into()),
            (Primitive::Int, bits) => Some((bits as i32).into()),
            (Primitive::Long | Primitive::Char, bits) => Some(bits as i64),
            _ => None,
        }
    }

    /// A `float` or a `double`.
    pub fn as_f64(self) -> Option<f64> {
        match self.primitive()? {
            (Primitive::Float, bits) => Some(f32::from_bits(bits as u32).into()),
            (Primitive::Double, bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// A `String`.
    pub fn as_str(self) -> Option<&'a str> {
        match self.node()? {
            Node::String(text) => Some(text),
            _ => None,
        }
    }

    /// A `byte[]`, or a block of [custom data](Self::custom_data).
    pub fn as_bytes(self) -> Option<&'a [u8]> {
        match self.node()? {
            Node::Block(bytes) | Node::Instance(_, Instance::Packed(Primitive::Byte, bytes)) => {
                Some(bytes)
            }
            _ => None,
        }
    }

    /// The content of a `byte[]`, or of a `ByteBuffer` in Spark's `SerializableBuffer` or
    /// `ChunkedByteBuffer`.
    pub fn as_buffer(self) -> Option<Cow<'a, [u8]>> {
        if let Some(bytes) = self.as_bytes() {
            return Some(bytes.into());
        }
        let is_chunked = self.class_name()? == "org.apache.spark.util.io.ChunkedByteBuffer";
        if !is_chunked {
            self.of_class(SERIALIZABLE_BUFFER)?;
        }
        // A JVM cuts custom data into blocks of 1 KiB, which cannot be shared.
        let blocks = self.custom_data().map(|block| match block.node()? {
            Node::Block(bytes) => Some(&bytes[..]),
            _ => None,
        });
        let mut data = blocks.collect::<Option<Vec<_>>>()?.concat();
        let mut header = (data.as_chunks().0.iter()).map(|&word| u32::from_be_bytes(word) as usize);
        let chunks = if is_chunked { header.next()? } else { 1 };
        let len = (0..chunks).try_fold(0, |len, _| header.next()?.checked_add(len))?;
        data.drain(..4 * (chunks + usize::from(is_chunked)));
        (data.len() == len).then_some(data.into())
    }

    /// The name of a Java enum's constant, or of a value of a Scala `Enumeration`.
    ///
    /// Scala 2.13 sends only a value's [number](Self::as_enumeration), so there the names are known
    /// only for Spark's states of masters, workers, applications, drivers, executors and tasks.
    pub fn as_enum(self) -> Option<&'a str> {
        self.enum_constant().or_else(|| self.enumeration_name())
    }

    pub(super) fn enum_constant(self) -> Option<&'a str> {
        match self.instance()? {
            Instance::Enum(name) => self.at(Slot::Node(*name)).as_str(),
            _ => None,
        }
    }

    /// The name of the class that a `java.lang.Class` stands for.
    pub fn as_class(self) -> Option<&'a str> {
        match self.node()? {
            Node::Instance(class, Instance::Class) => Some(&self.graph.class(*class).name),
            Node::Descriptor(class) => Some(&class.name),
            _ => None,
        }
    }

    /// The class of a Scala `case object` without its final `$`, in the form of either Scala version.
    pub fn as_case_object(self) -> Option<&'a str> {
        match (self.class_name()?, self.instance()?) {
            (MODULE_PROXY, _) => self.field("moduleClass")?.as_class()?.strip_suffix('$'),
            (class, Instance::Object { fields, .. }) if fields.is_empty() => {
                class.strip_suffix('$')
            }
            _ => None,
        }
    }

    /// A Scala `Option`.
    pub fn as_option(self) -> Option<Option<Self>> {
        match self.class_name()? {
            "scala.Some" => self.field("value").map(Some),
            _ => (self.as_case_object()? == "scala.None").then_some(None),
        }
    }

    /// The endpoint that an `RpcEndpointRef` refers to.
    pub fn as_endpoint(self) -> Option<EndpointAddress> {
        // Many references may share one address, so a peer must not make that slow to search.
        let field = |of: Self, name| Some(of.fields().take(8).find(|field| field.0 == name)?.1);
        let endpoint = self.of_class(ENDPOINT_REF)?.field("endpointAddress")?;
        let address = match field(endpoint, "rpcAddress")? {
            address if address.is_null() => None,
            address => Some(RpcAddress::verbatim(
                field(address, "host")?.as_str()?,
                field(address, "port")?.as_i64()?.try_into().ok()?,
            )),
        };
        let name = field(endpoint, "name")?.as_str()?;
        Some(EndpointAddress::new(name, address))
    }

    /// The class of an object, an array or an enum's constant.
    pub fn class_name(self) -> Option<&'a str> {
        match self.node()? {
            Node::Instance(_, Instance::Class) => Some("java.lang.Class"),
            Node::Instance(class, _) => Some(&self.graph.class(*class).name),
            _ => None,
        }
    }

    /// A field of an object. A subclass's hides a superclass's of the same name.
    pub fn field(self, name: &str) -> Option<Self> {
        let named = self.fields().filter(|&(field, _)| field == name);
        named.last().map(|(_, value)| value)
    }

    /// The fields of an object, those of its superclasses first.
    pub fn fields(self) -> impl Iterator<Item = (&'a str, Self)> {
        let (lineage, values) = match self.node() {
            Some(Node::Instance(class, Instance::Object { fields, .. })) => {
                (self.graph.lineage(*class), &fields[..])
            }
            _ => Default::default(),
        };
        let classes = lineage.into_iter().map(|id| self.graph.class(id));
        let names =
            classes.flat_map(|class| class.written_fields().iter().map(|field| &*field.name));
        names.zip(values.iter().map(move |&slot| self.at(slot)))
    }

    /// The values and blocks of bytes that an object's `writeObject` or `writeExternal` added.
    pub fn custom_data(self) -> impl Iterator<Item = Self> {
        let custom = match self.instance() {
            Some(Instance::Object { custom, .. }) => &custom[..],
            _ => &[],
        };
        custom.iter().flatten().map(move |&slot| self.at(slot))
    }

    pub(super) fn new(graph: &'a Graph, slot: Slot) -> Self {
        Self { graph, slot }
    }

    pub(crate) fn of_class(self, class: &str) -> Option<Self> {
        (self.class_name()? == class).then_some(self)
    }

    pub(super) fn primitive(self) -> Option<(Primitive, u64)> {
        if let Slot::Primitive(primitive, bits) = self.slot {
            return Some((primitive, bits));
        }
        match self.instance()? {
            Instance::Object { fields, .. } => match fields[..] {
                [Slot::Primitive(primitive, bits)] => self
                    .of_class(primitive.boxed().0)
                    .map(|_| (primitive, bits)),
                _ => None,
            },
            _ => None,
        }
    }

    pub(super) fn node(self) -> Option<&'a Node> {
        let Slot::Node(id) = self.slot else {
            return None;
        };
        Some(match &self.graph[id] {
            Node::PerScala { v2_13, .. } => &self.graph[*v2_13],
            node => node,
        })
    }

    /// A field by its name in Scala's source.
    pub(super) fn source_field(self, name: &str) -> Option<Self> {
        let named = (self.fields()).filter(|&(field, _)| source_name(field) == name);
        named.last().map(|(_, value)| value)
    }

    pub(super) fn instance(self) -> Option<&'a Instance> {
        match self.node()? {
            Node::Instance(_, instance) => Some(instance),
            _ => None,
        }
    }

    pub(super) fn at(self, slot: Slot) -> Self {
        Self::new(self.graph, slot)
    }

    /// The value without anything that it refers to.
    fn summarize(self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.as_case_object().or(self.as_enum()).or(self.as_class());
        if let Some(value) = self.as_bool() {
            write!(f, "{value}")
        } else if let Some(value) = self.as_i64() {
            write!(f, "{value}")
        } else if let Some(value) = self.as_f64() {
            write!(f, "{value:?}")
        } else if let Some(text) = self.as_str() {
            let rest = if clip(text) == text { "" } else { "…" };
            write!(f, "{:?}{rest}", clip(text))
        } else if let Some(bytes) = self.as_bytes() {
            write!(f, "{} bytes", bytes.len())
        } else {
            let name = name.or(self.class_name()).unwrap_or("null");
            write!(f, "{}", Printable(clip(name)))
        }
    }
}

impl fmt::Debug for JavaRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summarize(f)?;
        if self.primitive().is_some() || self.as_case_object().or(self.as_enum()).is_some() {
            return Ok(());
        }
        let (mut fields, mut separator) = (self.fields(), "(");
        for (name, value) in fields.by_ref().take(MAX_SHOWN_FIELDS) {
            write!(f, "{separator}{} = ", Printable(clip(name)))?;
            value.summarize(f)?;
            separator = ", ";
        }
        f.write_str(match fields.next() {
            Some(_) => ", …)",
            None if separator == "(" => "",
            None => ")",
        })
    }
}

/// Scala prefixes a private field that inner classes use with its class: `a$B$$name`.
pub(super) fn source_name(field: &str) -> &str {
    let parts = (field.len() <= MAX_NAME_LEN).then(|| field.rsplit_once("$$"));
    parts.flatten().map_or(field, |(_, name)| name)
}

/// Shortens text for a message, since every field may refer to one huge string.
pub(super) fn clip(text: &str) -> &str {
    utf::clip(text, 200)
}

/// No class or field that this module knows has a longer name. Longer ones are not searched, since
/// that would be slow for each object.
pub(super) const MAX_NAME_LEN: usize = 200;
/// Limits `Debug` output: a field takes a few bytes to send, and can take a thousand to show.
const MAX_SHOWN_FIELDS: usize = 32;
