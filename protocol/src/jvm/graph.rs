//! The nodes of a value lie in one list and name each other by position, so cycles need no care and
//! nothing is dropped recursively.

use std::iter;
use std::ops::Index;

use smallvec::SmallVec;

pub(super) type Id = usize;

/// A plain string is one node, which then takes no allocation of its own.
#[derive(Debug, Clone, Default)]
pub(super) struct Graph(pub(super) SmallVec<[Node; 1]>);

impl Graph {
    #[inline(always)]
    pub(super) fn add(&mut self, node: Node) -> Id {
        self.0.push(node);
        self.0.len() - 1
    }

    pub(super) fn class(&self, id: Id) -> &Class {
        match &self[id] {
            Node::Descriptor(class) => class,
            _ => unreachable!("the reader and the builder put only descriptors in a class's place"),
        }
    }

    pub(super) fn classes(&self) -> impl Iterator<Item = &Class> {
        self.0.iter().filter_map(|node| match node {
            Node::Descriptor(class) => Some(&**class),
            _ => None,
        })
    }

    /// A class and its superclasses in the order of an object's data: the topmost first.
    pub(super) fn lineage(&self, class: Id) -> Vec<Id> {
        let mut lineage: Vec<_> =
            iter::successors(Some(class), |&id| self.class(id).parent).collect();
        lineage.reverse();
        lineage
    }

    /// Moves the nodes of `other` in, and says where its `root` now is.
    pub(super) fn graft(&mut self, other: Self, mut root: Slot) -> Slot {
        let by = self.0.len();
        self.0.extend(other.0);
        self.0[by..].iter_mut().for_each(|node| node.shift(by));
        root.shift(by);
        root
    }
}

impl Index<Id> for Graph {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.0[id]
    }
}

/// What a field or an element holds.
#[derive(Debug, Clone, Copy)]
pub(super) enum Slot {
    Null,
    Node(Id),
    /// The bits as the stream has them, in the low end.
    Primitive(Primitive, u64),
}

impl Slot {
    fn shift(&mut self, by: usize) {
        if let Self::Node(id) = self {
            *id += by;
        }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Node {
    /// A node that has been given its handle, and is still being read.
    Unfinished,
    String(String),
    Descriptor(Box<Class>),
    /// Data that a custom writer put between values.
    Block(Vec<u8>),
    Instance(Id, Instance),
    /// A collection that was built here, in the form of each Scala version. They share the elements.
    PerScala {
        v2_13: Id,
        v2_12: Id,
    },
}

impl Node {
    /// About what it takes to hold or to print, without the nodes that it refers to.
    pub(super) fn weight(&self) -> usize {
        let slots = |count: usize| count * size_of::<Slot>();
        size_of::<Self>()
            + match self {
                Self::String(text) => text.len(),
                Self::Block(bytes) | Self::Instance(_, Instance::Packed(_, bytes)) => bytes.len(),
                Self::Instance(_, Instance::Array(items)) => slots(items.len()),
                Self::Instance(_, Instance::Object { fields, custom }) => {
                    slots(fields.len() + custom.iter().map(Vec::len).sum::<usize>())
                }
                _ => 0,
            }
    }

    fn shift(&mut self, by: usize) {
        match self {
            Self::Descriptor(class) => {
                class.parent.iter_mut().for_each(|id| *id += by);
                for field in &mut class.fields {
                    if let FieldType::Reference { signature, .. } = &mut field.ty {
                        *signature += by;
                    }
                }
            }
            Self::Instance(class, instance) => {
                *class += by;
                match instance {
                    Instance::Object { fields, custom } => fields
                        .iter_mut()
                        .chain(custom.iter_mut().flatten())
                        .for_each(|slot| slot.shift(by)),
                    Instance::Array(items) => items.iter_mut().for_each(|slot| slot.shift(by)),
                    Instance::Enum(name) => *name += by,
                    Instance::Packed(..) | Instance::Class => {}
                }
            }
            Self::PerScala { v2_13, v2_12 } => {
                *v2_13 += by;
                *v2_12 += by;
            }
            Self::Unfinished | Self::String(_) | Self::Block(_) => {}
        }
    }
}

/// Everything that starts with a class descriptor.
#[derive(Debug, Clone)]
pub(super) enum Instance {
    Object {
        /// Those of all its classes, in stream order.
        fields: Vec<Slot>,
        /// One list for each of its classes that has a custom writer.
        custom: Vec<Vec<Slot>>,
    },
    Array(Vec<Slot>),
    /// An array of primitives, as the stream has it.
    Packed(Primitive, Vec<u8>),
    Enum(Id),
    Class,
}

#[derive(Debug, Clone)]
pub(super) struct Class {
    pub(super) name: String,
    /// `None` leaves it to the dialect.
    pub(super) uid: Option<i64>,
    pub(super) flags: u8,
    pub(super) fields: Vec<Field>,
    pub(super) parent: Option<Id>,
    /// Its object is written in the form of the peer's Scala version.
    pub(super) is_case_object: bool,
}

impl Class {
    pub(super) fn new(name: &str, uid: Option<i64>) -> Self {
        Self {
            name: name.to_owned(),
            uid,
            flags: flag::SERIALIZABLE,
            fields: Vec::new(),
            parent: None,
            is_case_object: false,
        }
    }

    /// The fields whose values are in an object's data. The stream does not say when a custom writer
    /// leaves them out, as these two of Scala 2.12 do.
    pub(super) fn written_fields(&self) -> &[Field] {
        match self.name.strip_prefix("scala.collection.") {
            Some("mutable.ListBuffer" | "concurrent.TrieMap") if self.has(flag::CUSTOM_WRITER) => {
                &[]
            }
            _ => &self.fields,
        }
    }

    pub(super) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

#[derive(Debug, Clone)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) ty: FieldType,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum FieldType {
    Primitive(Primitive),
    Reference { code: u8, signature: Id },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Primitive {
    Byte = b'B',
    Char = b'C',
    Double = b'D',
    Float = b'F',
    Int = b'I',
    Long = b'J',
    Short = b'S',
    Boolean = b'Z',
}

impl Primitive {
    pub(super) fn from_code(code: u8) -> Option<Self> {
        use Primitive::*;
        [Byte, Char, Double, Float, Int, Long, Short, Boolean]
            .into_iter()
            .find(|&primitive| primitive as u8 == code)
    }

    pub(super) fn width(self) -> usize {
        match self {
            Self::Byte | Self::Boolean => 1,
            Self::Char | Self::Short => 2,
            Self::Float | Self::Int => 4,
            Self::Double | Self::Long => 8,
        }
    }

    /// The class that boxes it, and that class's `serialVersionUID`.
    pub(super) fn boxed(self) -> (&'static str, i64) {
        match self {
            Self::Byte => ("java.lang.Byte", -7183698231559129828),
            Self::Char => ("java.lang.Character", 3786198910865385080),
            Self::Double => ("java.lang.Double", -9172774392245257468),
            Self::Float => ("java.lang.Float", -2671257302660747028),
            Self::Int => ("java.lang.Integer", 1360826667806852920),
            Self::Long => ("java.lang.Long", 4290774380558885855),
            Self::Short => ("java.lang.Short", 7515723908773894738),
            Self::Boolean => ("java.lang.Boolean", -3665804199014368530),
        }
    }

    pub(super) fn slot(self, mut bytes: &[u8]) -> Slot {
        Slot::Primitive(self, bytes::Buf::get_uint(&mut bytes, self.width()))
    }
}

pub(crate) const MAGIC: [u8; 4] = [0xac, 0xed, 0x00, 0x05];
pub(super) const FIRST_HANDLE: usize = 0x7e_0000;
/// Scala 2.13 writes a case object as one of these.
pub(super) const MODULE_PROXY: &str = "scala.runtime.ModuleSerializationProxy";
pub(super) const ENUMERATION_VALUE: &str = "scala.Enumeration$Val";
pub(super) const SERIALIZABLE_BUFFER: &str = "org.apache.spark.util.SerializableBuffer";
pub(super) const ENDPOINT_REF: &str = "org.apache.spark.rpc.netty.NettyRpcEndpointRef";

pub(super) mod tag {
    pub(crate) const NULL: u8 = 0x70;
    pub(crate) const REFERENCE: u8 = 0x71;
    pub(crate) const DESCRIPTOR: u8 = 0x72;
    pub(crate) const OBJECT: u8 = 0x73;
    pub(crate) const STRING: u8 = 0x74;
    pub(crate) const ARRAY: u8 = 0x75;
    pub(crate) const CLASS: u8 = 0x76;
    pub(crate) const BLOCK: u8 = 0x77;
    pub(crate) const END: u8 = 0x78;
    pub(crate) const RESET: u8 = 0x79;
    pub(crate) const LONG_BLOCK: u8 = 0x7a;
    pub(crate) const ABORTED: u8 = 0x7b;
    pub(crate) const LONG_STRING: u8 = 0x7c;
    pub(crate) const PROXY: u8 = 0x7d;
    pub(crate) const ENUM: u8 = 0x7e;
}

pub(super) mod flag {
    pub(crate) const CUSTOM_WRITER: u8 = 0x01;
    pub(crate) const SERIALIZABLE: u8 = 0x02;
    pub(crate) const EXTERNALIZABLE: u8 = 0x04;
    pub(crate) const BLOCK_DATA: u8 = 0x08;
    pub(crate) const ENUM: u8 = 0x10;
}
