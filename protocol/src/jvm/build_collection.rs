//! Builds collections in the forms that a JVM writes them in. These are flat, so the JVM reads any
//! number of elements without recursion, and their classes have fixed `serialVersionUID`s.

use super::graph::{Class, Graph, Id, Instance, MODULE_PROXY, Node, SERIALIZABLE_BUFFER, Slot};
use super::{JavaObject, JavaValue};

impl JavaValue {
    /// A Scala `List`, which is what a `Seq` or an `Iterable` takes.
    ///
    /// Like [`set`](Self::set) and [`map`](Self::map), it is written in the form of the peer's Scala
    /// version.
    ///
    /// ```
    /// # use flintwire_protocol::jvm::JavaValue;
    /// let arguments = JavaValue::seq(["--cores", "2"]);
    /// assert_eq!(arguments.root().elements().unwrap().len(), 2);
    /// ```
    pub fn seq(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let (mut graph, mut slots) = gather(items);
        let v2_13 = scala_proxy(&mut graph, "IterableFactory", "List", &slots);
        let end = JavaObject::new("scala.collection.immutable.ListSerializeEnd$");
        slots.push(Self::from(end.uid(-8476791151975527571)).move_to(&mut graph));
        let proxy = JavaObject::new("scala.collection.immutable.List$SerializationProxy");
        let v2_12 = proxy.uid(1).add_with_data(&mut graph, slots);
        Self::per_scala(graph, v2_13, v2_12)
    }

    /// An immutable Scala `Set`.
    pub fn set(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let (mut graph, slots) = gather(items);
        let v2_13 = scala_proxy(&mut graph, "IterableFactory", "Set", &slots);
        let proxy = JavaObject::new("scala.collection.immutable.HashSet$SerializationProxy");
        let v2_12 = counted(&mut graph, proxy.uid(2), &[slots.len()], &slots);
        Self::per_scala(graph, v2_13, v2_12)
    }

    /// An immutable Scala `Map`.
    pub fn map(entries: impl IntoIterator<Item = (impl Into<Self>, impl Into<Self>)>) -> Self {
        let (mut graph, slots) = gather_entries(entries);
        let tuples = add_tuples(&mut graph, &slots);
        let v2_13 = scala_proxy(&mut graph, "MapFactory", "Map", &tuples);
        let proxy = JavaObject::new("scala.collection.immutable.HashMap$SerializationProxy");
        let v2_12 = counted(&mut graph, proxy.uid(2), &[tuples.len()], &slots);
        Self::per_scala(graph, v2_13, v2_12)
    }

    /// A Scala tuple. Scala has them for 1 to 22 items.
    pub fn tuple(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let items: Vec<_> = items.into_iter().collect();
        let tuple = JavaObject::new(&format!("scala.Tuple{}", items.len()));
        let add = |tuple: JavaObject, (item, number)| tuple.boxed(&format!("_{number}"), item);
        items.into_iter().zip(1..).fold(tuple, add).into()
    }

    /// A `java.util.ArrayList`.
    pub fn java_list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let (mut graph, slots) = gather(items);
        let list = JavaObject::new("java.util.ArrayList").uid(8683452581122892189);
        let list = list.field("size", slots.len() as i32);
        let root = Slot::Node(counted(&mut graph, list, &[slots.len()], &slots));
        Self { graph, root }
    }

    /// A `java.util.HashSet`.
    pub fn java_set(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let (mut graph, slots) = gather(items);
        let set = JavaObject::new("java.util.HashSet").uid(-5024744406713321676);
        let header = [BUCKETS, LOAD_FACTOR.to_bits() as usize, slots.len()];
        let root = Slot::Node(counted(&mut graph, set, &header, &slots));
        Self { graph, root }
    }

    /// A `java.util.HashMap`.
    pub fn java_map(entries: impl IntoIterator<Item = (impl Into<Self>, impl Into<Self>)>) -> Self {
        let (mut graph, slots) = gather_entries(entries);
        let map = JavaObject::new("java.util.HashMap").uid(362498820763181265);
        let map = map.field("loadFactor", LOAD_FACTOR).field("threshold", 0);
        let root = Slot::Node(counted(
            &mut graph,
            map,
            &[BUCKETS, slots.len() / 2],
            &slots,
        ));
        Self { graph, root }
    }

    /// Spark's `SerializableBuffer`, in which its messages carry a `ByteBuffer`.
    pub fn buffer(bytes: impl Into<Vec<u8>>) -> Self {
        let (mut graph, bytes) = (Graph::default(), bytes.into());
        let len = bytes.len();
        let content = Slot::Node(graph.add(Node::Block(bytes)));
        let buffer = JavaObject::new(SERIALIZABLE_BUFFER);
        let root = Slot::Node(counted(&mut graph, buffer, &[len], &[content]));
        Self { graph, root }
    }

    fn per_scala(mut graph: Graph, v2_13: Id, v2_12: Id) -> Self {
        let root = Slot::Node(graph.add(Node::PerScala { v2_13, v2_12 }));
        Self { graph, root }
    }
}

fn gather(items: impl IntoIterator<Item = impl Into<JavaValue>>) -> (Graph, Vec<Slot>) {
    let mut graph = Graph::default();
    let slots = items
        .into_iter()
        .map(|item| item.into().move_to(&mut graph));
    let slots = slots.collect();
    (graph, slots)
}

fn gather_entries(
    entries: impl IntoIterator<Item = (impl Into<JavaValue>, impl Into<JavaValue>)>,
) -> (Graph, Vec<Slot>) {
    gather(
        entries
            .into_iter()
            .flat_map(|(key, value)| [key.into(), value.into()]),
    )
}

/// Makes a `Tuple2` of each key and value.
fn add_tuples(graph: &mut Graph, slots: &[Slot]) -> Vec<Slot> {
    if slots.is_empty() {
        return Vec::new();
    }
    let blank = |tuple: JavaObject, name| tuple.boxed(name, JavaValue::null());
    let tuple = ["_1", "_2"]
        .into_iter()
        .fold(JavaObject::new("scala.Tuple2"), blank);
    let class = tuple.describe(graph, &mut Vec::new());
    let tuples = slots.chunks(2).map(|entry| {
        let (fields, custom) = (entry.into(), Vec::new());
        Slot::Node(graph.add(Node::Instance(class, Instance::Object { fields, custom })))
    });
    tuples.collect()
}

/// Adds `object`, whose custom data is the `int`s of `header` and then `slots`.
fn counted(graph: &mut Graph, object: JavaObject, header: &[usize], slots: &[Slot]) -> Id {
    let header = header.iter().flat_map(|&word| (word as u32).to_be_bytes());
    let header = Slot::Node(graph.add(Node::Block(header.collect())));
    object.add_with_data(graph, [&[header], slots].concat())
}

/// Scala 2.13's form: the elements, and the companion object that makes the collection of them.
fn scala_proxy(graph: &mut Graph, factory: &str, companion: &str, slots: &[Slot]) -> Id {
    // The JVM checks no UID on a class that the stream does not call serializable.
    let companion = Class::new(&format!("scala.collection.immutable.{companion}$"), Some(0));
    let companion = Class {
        flags: 0,
        ..companion
    };
    let companion = JavaValue::instance(Graph::default(), companion, Instance::Class);
    let companion = JavaObject::new(MODULE_PROXY)
        .uid(1)
        .field("moduleClass", companion);
    let factory = JavaObject::new(&format!("scala.collection.{factory}$ToFactory")).uid(3);
    let proxy = JavaObject::new("scala.collection.generic.DefaultSerializationProxy").uid(3);
    let proxy = proxy.field("factory", factory.field("factory", companion));
    counted(graph, proxy, &[slots.len()], slots)
}

/// Java's defaults. The JVM sizes a table by its count of elements, whatever these say.
const BUCKETS: usize = 16;
const LOAD_FACTOR: f32 = 0.75;
