use std::collections::BTreeMap;
use std::time::Duration;

use super::graph::{
    Class, ENDPOINT_REF, Field, FieldType, Graph, Id, Instance, Node, Primitive, Slot, flag,
};
use super::{JavaRef, JavaValue};
use crate::jvm::EndpointAddress;

impl JavaValue {
    /// `null`.
    pub fn null() -> Self {
        Self {
            graph: Graph::default(),
            root: Slot::Null,
        }
    }

    /// A Scala `case object`, by the name of its class, with or without the final `$`. It is written
    /// in the form that the peer's Scala version expects.
    ///
    /// ```
    /// # use flintwire_protocol::jvm::JavaValue;
    /// let request = JavaValue::case_object("org.apache.spark.deploy.DeployMessages$RequestMasterState");
    /// ```
    pub fn case_object(class: &str) -> Self {
        let mut class = Class::new(class.strip_suffix('$').unwrap_or(class), None);
        class.name.push('$');
        class.is_case_object = true;
        let (fields, custom) = Default::default();
        Self::instance(Graph::default(), class, Instance::Object { fields, custom })
    }

    /// A Scala `Option`.
    pub fn option(value: Option<Self>) -> Self {
        match value {
            Some(value) => JavaObject::new("scala.Some").boxed("value", value).into(),
            None => Self::case_object("scala.None"),
        }
    }

    /// An array of objects of the class `element`, such as `java.lang.String`.
    pub fn array(element: &str, items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let mut graph = Graph::default();
        let items = items
            .into_iter()
            .map(|item| item.into().move_to(&mut graph));
        let array = Instance::Array(items.collect());
        // The JVM checks no UID on an array class.
        Self::instance(graph, Class::new(&format!("[L{element};"), Some(0)), array)
    }

    /// The constant `name` of the Java enum `class`.
    pub fn enum_constant(class: &str, name: &str) -> Self {
        let enum_class = |name, parent| Class {
            flags: flag::SERIALIZABLE | flag::ENUM,
            parent,
            ..Class::new(name, Some(0))
        };
        let mut graph = Graph::default();
        let parent = graph.add(Node::Descriptor(enum_class("java.lang.Enum", None).into()));
        let name = graph.add(Node::String(name.to_owned()));
        Self::instance(graph, enum_class(class, Some(parent)), Instance::Enum(name))
    }

    /// An `RpcEndpointRef`, with the timeout of asks through it that name none. The JVM ties it to
    /// the connection on which it arrives.
    pub fn endpoint(endpoint: &EndpointAddress, ask_timeout: Duration) -> Self {
        let address = endpoint.address().map_or_else(Self::null, |address| {
            JavaObject::new("org.apache.spark.rpc.RpcAddress")
                .field("host", address.host())
                .field("port", address.port())
                .into()
        });
        let endpoint = JavaObject::new("org.apache.spark.rpc.RpcEndpointAddress")
            .field("name", endpoint.name())
            .field("rpcAddress", address)
            .field("toString", endpoint.to_string());
        // Scala holds a duration to 63 bits of nanoseconds.
        let millis = ask_timeout.as_millis().min(i64::MAX as u128 / 1_000_000) as i64;
        let unit = Self::enum_constant("java.util.concurrent.TimeUnit", "MILLISECONDS");
        let duration = JavaObject::new("scala.concurrent.duration.FiniteDuration")
            .field("length", millis)
            .field("unit", unit);
        let timeout = JavaObject::new("org.apache.spark.rpc.RpcTimeout")
            .field("duration", duration)
            .field("timeoutProp", "spark.rpc.askTimeout");
        let parent = JavaObject::new("org.apache.spark.rpc.RpcEndpointRef");
        JavaObject::new(ENDPOINT_REF)
            .field("endpointAddress", endpoint)
            .extends(parent.field("defaultAskTimeout", timeout))
            .into()
    }

    /// A `java.lang.Class`, whose UID the JVM checks on reading it.
    pub(crate) fn class(name: &str) -> Self {
        Self::instance(Graph::default(), Class::new(name, None), Instance::Class)
    }

    pub(super) fn boxed(primitive: Primitive, bits: u64) -> Self {
        let (class, uid) = primitive.boxed();
        let mut object = JavaObject::new(class).uid(uid);
        let value = Member::Primitive(primitive, bits);
        object.members.insert("value".to_owned(), value);
        match primitive {
            Primitive::Boolean | Primitive::Char => object.into(),
            _ => object
                .extends(JavaObject::new("java.lang.Number").uid(-8742448824652078965))
                .into(),
        }
    }

    /// An array of primitives, from their big-endian bytes.
    pub(super) fn packed(primitive: Primitive, bytes: Vec<u8>) -> Self {
        // The JVM checks no UID on an array class. This is that of `byte[]`.
        let name = format!("[{}", primitive as u8 as char);
        let class = Class::new(&name, Some(-5984413125824719648));
        Self::instance(Graph::default(), class, Instance::Packed(primitive, bytes))
    }

    pub(super) fn instance(mut graph: Graph, class: Class, instance: Instance) -> Self {
        let class = graph.add(Node::Descriptor(class.into()));
        let root = Slot::Node(graph.add(Node::Instance(class, instance)));
        Self { graph, root }
    }

    pub(super) fn move_to(self, graph: &mut Graph) -> Slot {
        graph.graft(self.graph, self.root)
    }
}

impl From<String> for JavaValue {
    fn from(text: String) -> Self {
        Self {
            graph: Graph([Node::String(text)].into()),
            root: Slot::Node(0),
        }
    }
}

impl From<&str> for JavaValue {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Vec<u8>> for JavaValue {
    fn from(bytes: Vec<u8>) -> Self {
        Self::packed(Primitive::Byte, bytes)
    }
}

/// Scala's `Unit`.
impl From<()> for JavaValue {
    fn from((): ()) -> Self {
        let unit = JavaObject::new("scala.runtime.BoxedUnit");
        unit.uid(8405543498931817370).into()
    }
}

macro_rules! boxed_from {
    ($($(#[$doc:meta])* $rust:ty => $primitive:ident, $bits:expr;)*) => {$(
        $(#[$doc])*
        impl From<$rust> for JavaValue {
            fn from(value: $rust) -> Self {
                Self::boxed(Primitive::$primitive, $bits(value).into())
            }
        }

        /// An array of primitives.
        impl From<&[$rust]> for JavaValue {
            fn from(values: &[$rust]) -> Self {
                let bytes = values.iter().flat_map(|&value| $bits(value).to_be_bytes());
                Self::packed(Primitive::$primitive, bytes.collect())
            }
        }
    )*};
}

boxed_from! {
    bool => Boolean, u8::from;
    i8 => Byte, i8::cast_unsigned;
    i16 => Short, i16::cast_unsigned;
    i32 => Int, i32::cast_unsigned;
    i64 => Long, i64::cast_unsigned;
    f32 => Float, f32::to_bits;
    f64 => Double, f64::to_bits;
    /// A `Character`: one UTF-16 unit.
    u16 => Char, u16::from;
}

/// A part of a value, as a value of its own.
impl From<JavaRef<'_>> for JavaValue {
    fn from(part: JavaRef<'_>) -> Self {
        match (part.slot, part.node()) {
            (Slot::Primitive(primitive, bits), _) => Self::boxed(primitive, bits),
            (_, Some(Node::Block(bytes))) => bytes.clone().into(),
            (root, _) => {
                let graph = part.graph.clone();
                Self { graph, root }
            }
        }
    }
}

/// Describes an object for a JVM to read: its class and its fields, in any order.
///
/// Fields that are left out get Java's defaults, and no constructor runs.
///
/// ```
/// use flintwire_protocol::jvm::{JavaObject, JavaValue};
///
/// // case class RequestDriverStatus(driverId: String)
/// let request: JavaValue = JavaObject::new("org.apache.spark.deploy.DeployMessages$RequestDriverStatus")
///     .field("driverId", "driver-0001")
///     .into();
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct JavaObject {
    class: Class,
    members: BTreeMap<String, Member>,
    parent: Option<Box<Self>>,
}

#[derive(Debug, Clone)]
enum Member {
    Primitive(Primitive, u64),
    Reference(JavaValue),
}

impl JavaObject {
    /// An object of `class`, named as `Class.getName` does.
    pub fn new(class: &str) -> Self {
        Self {
            class: Class::new(class, None),
            members: BTreeMap::new(),
            parent: None,
        }
    }

    /// Fixes the class's `serialVersionUID`. Without it, the one that the peer wants is
    /// [learned](crate::rpc::Probe), once for each connection.
    pub fn uid(mut self, uid: i64) -> Self {
        self.class.uid = Some(uid);
        self
    }

    /// Sets a field. A number or a `bool` makes it a primitive one.
    pub fn field(mut self, name: &str, value: impl Into<JavaValue>) -> Self {
        let value = value.into();
        let member = match value.root().primitive() {
            Some((primitive, bits)) => Member::Primitive(primitive, bits),
            None => Member::Reference(value),
        };
        self.members.insert(name.to_owned(), member);
        self
    }

    /// Sets a field whose type is `Integer`, `Object` or the like, in which a number stays boxed.
    pub fn boxed(mut self, name: &str, value: impl Into<JavaValue>) -> Self {
        let member = Member::Reference(value.into());
        self.members.insert(name.to_owned(), member);
        self
    }

    /// Describes the superclass, with the fields that it declares. One without fields can be left out.
    pub fn extends(mut self, parent: Self) -> Self {
        self.parent = Some(parent.into());
        self
    }

    /// Adds the object to `graph`, with the values and blocks that its `writeObject` would add.
    pub(super) fn add_with_data(mut self, graph: &mut Graph, data: Vec<Slot>) -> Id {
        self.class.flags |= flag::CUSTOM_WRITER;
        let (mut fields, custom) = (Vec::new(), vec![data]);
        let class = self.describe(graph, &mut fields);
        graph.add(Node::Instance(class, Instance::Object { fields, custom }))
    }

    /// Adds the descriptor to `graph`, and the values of the fields to `values`.
    pub(super) fn describe(mut self, graph: &mut Graph, values: &mut Vec<Slot>) -> Id {
        self.class.parent = self.parent.map(|parent| parent.describe(graph, values));
        let mut members: Vec<_> = self.members.into_iter().collect();
        members.sort_by_key(|(_, member)| matches!(member, Member::Reference(_)));
        for (name, member) in members {
            let (ty, value) = match member {
                Member::Primitive(primitive, bits) => (
                    FieldType::Primitive(primitive),
                    Slot::Primitive(primitive, bits),
                ),
                Member::Reference(value) => {
                    // The JVM checks the value against the type of its own field, not against this signature.
                    let signature = graph.add(Node::String(match value.as_str() {
                        Some(_) => "Ljava/lang/String;".to_owned(),
                        None => "Ljava/lang/Object;".to_owned(),
                    }));
                    let code = b'L';
                    let ty = FieldType::Reference { code, signature };
                    (ty, value.move_to(graph))
                }
            };
            self.class.fields.push(Field { name, ty });
            values.push(value);
        }
        graph.add(Node::Descriptor(self.class.into()))
    }
}

impl From<JavaObject> for JavaValue {
    fn from(object: JavaObject) -> Self {
        let (mut graph, mut fields, custom) = Default::default();
        let class = object.describe(&mut graph, &mut fields);
        let object = Node::Instance(class, Instance::Object { fields, custom });
        let root = Slot::Node(graph.add(object));
        Self { graph, root }
    }
}
