use super::graph::{
    Class, FIRST_HANDLE, Field, FieldType, Graph, Id, Instance, MAGIC, Node, Primitive, Slot, flag,
    tag,
};
use super::{JavaError, JavaLimits, JavaValue};
use crate::jvm::utf;
use crate::wire::Reader;

impl JavaValue {
    /// Reads the first value of a stream. Like Spark, it ignores what follows.
    #[inline]
    pub(crate) fn read(bytes: &[u8], limits: &JavaLimits) -> Result<Self, JavaError> {
        let mut parser = Parser {
            input: Reader::new(bytes),
            graph: Graph::default(),
            limits,
            size: 0,
            depth: 0,
            blocks: Vec::new(),
        };
        if parser.input.array("the stream's header")? != MAGIC {
            return Err(JavaError::Invalid("the stream does not start AC ED 00 05"));
        }
        // A lone string needs no graph to be built up.
        if let Some(&tag::STRING) = parser.input.rest().first()
            && bytes.len() + LONE_STRING_COST <= limits.size
            && limits.depth.min(limits.handles) > 0
        {
            parser.tag()?;
            return Ok(utf::read(&mut parser.input, "a string")?
                .into_owned()
                .into());
        }
        let root = parser.value()?;
        let graph = parser.graph;
        Ok(Self { graph, root })
    }
}

/// What [`Parser`] charges for a string besides its text.
const LONE_STRING_COST: usize = size_of::<Slot>() + size_of::<Node>();

struct Parser<'a> {
    input: Reader<'a>,
    graph: Graph,
    limits: &'a JavaLimits,
    size: usize,
    depth: usize,
    /// Blocks are the only nodes without a handle. For each, the number of handles before it.
    blocks: Vec<usize>,
}

impl Parser<'_> {
    fn value(&mut self) -> Result<Slot, JavaError> {
        let tag = self.tag()?;
        self.tagged(tag)
    }

    /// Reads the value that `tag` starts. All recursion passes through here.
    fn tagged(&mut self, tag: u8) -> Result<Slot, JavaError> {
        self.charge(size_of::<Slot>())?;
        if self.depth == self.limits.depth {
            return Err(JavaError::TooDeep(self.limits.depth));
        }
        self.depth += 1;
        let id = match tag {
            tag::NULL => Ok(None),
            tag::REFERENCE => self.reference().map(Some),
            tag::STRING | tag::LONG_STRING => self.new_string(tag).map(Some),
            tag::DESCRIPTOR => self.new_descriptor().map(Some),
            tag::OBJECT | tag::ARRAY | tag::ENUM | tag::CLASS => self.new_instance(tag).map(Some),
            tag::RESET => Err(JavaError::Unsupported("a reset of the handles")),
            tag::ABORTED => Err(JavaError::Unsupported("an aborted write")),
            tag::PROXY => Err(JavaError::Unsupported("a dynamic proxy class")),
            _ => Err(JavaError::UnexpectedTag(tag)),
        };
        self.depth -= 1;
        Ok(id?.map_or(Slot::Null, Slot::Node))
    }

    fn reference(&mut self) -> Result<Id, JavaError> {
        let handle = (self.input.i32("a handle")? as u32 as usize)
            .checked_sub(FIRST_HANDLE)
            .filter(|&handle| handle < self.handles())
            .ok_or(JavaError::Invalid("a reference names an unknown handle"))?;
        Ok(handle + self.blocks.partition_point(|&before| before <= handle))
    }

    fn new_string(&mut self, tag: u8) -> Result<Id, JavaError> {
        let len = match tag {
            tag::STRING => u16::from_be_bytes(self.input.array("a string")?).into(),
            _ => usize::try_from(self.input.i64("a string")?).unwrap_or(usize::MAX),
        };
        let bytes = self.input.take(len, "a string")?;
        self.charge(len)?;
        self.assign(Node::String(utf::decode(bytes).into_owned()))
    }

    fn new_descriptor(&mut self) -> Result<Id, JavaError> {
        let name = utf::read(&mut self.input, "a class name")?;
        let mut class = Box::new(Class::new(&name, Some(self.input.i64("a class's UID")?)));
        self.charge(size_of::<Class>() + name.len())?;
        let id = self.assign(Node::Unfinished)?;
        [class.flags] = self.input.array("a class's flags")?;
        for _ in 0..u16::from_be_bytes(self.input.array("a class's fields")?) {
            class.fields.push(self.field()?);
        }
        // Annotations say where to load the class from, which nothing here does.
        self.custom_data()?;
        class.parent = self.descriptor()?;
        self.graph.0[id] = Node::Descriptor(class);
        Ok(id)
    }

    fn field(&mut self) -> Result<Field, JavaError> {
        let [code] = self.input.array("a field's type")?;
        let name = utf::read(&mut self.input, "a field's name")?.into_owned();
        self.charge(size_of::<Field>() + name.len())?;
        let ty = match (Primitive::from_code(code), code) {
            (Some(primitive), _) => FieldType::Primitive(primitive),
            (None, b'L' | b'[') => {
                let signature = self.string()?;
                FieldType::Reference { code, signature }
            }
            (None, _) => return Err(JavaError::Invalid("a field has an unknown type code")),
        };
        Ok(Field { name, ty })
    }

    fn new_instance(&mut self, tag: u8) -> Result<Id, JavaError> {
        let class = self
            .descriptor()?
            .ok_or(JavaError::Invalid("a value has no class"))?;
        let id = self.assign(Node::Unfinished)?;
        let instance = match tag {
            tag::OBJECT => self.object(class),
            tag::ARRAY => self.array(class),
            tag::ENUM => self.string().map(Instance::Enum),
            _ => Ok(Instance::Class),
        }?;
        self.graph.0[id] = Node::Instance(class, instance);
        Ok(id)
    }

    fn object(&mut self, class: Id) -> Result<Instance, JavaError> {
        let (mut fields, mut custom) = (Vec::new(), Vec::new());
        let lineage = self.graph.lineage(class);
        // Back-references can build a long lineage without nesting, and every object walks it.
        if lineage.len() > self.limits.depth {
            return Err(JavaError::TooDeep(self.limits.depth));
        }
        self.charge(lineage.len() * size_of::<Vec<Slot>>())?;
        if self.graph.class(class).has(flag::EXTERNALIZABLE) {
            if !self.graph.class(class).has(flag::BLOCK_DATA) {
                return Err(JavaError::Unsupported("external data without blocks"));
            }
            custom.push(self.custom_data()?);
            return Ok(Instance::Object { fields, custom });
        }
        for level in lineage {
            for index in 0..self.graph.class(level).written_fields().len() {
                fields.push(match self.graph.class(level).fields[index].ty {
                    FieldType::Primitive(primitive) => self.primitive(primitive),
                    FieldType::Reference { .. } => self.value(),
                }?);
            }
            if self.graph.class(level).has(flag::CUSTOM_WRITER) {
                custom.push(self.custom_data()?);
            }
        }
        Ok(Instance::Object { fields, custom })
    }

    fn primitive(&mut self, primitive: Primitive) -> Result<Slot, JavaError> {
        self.charge(size_of::<Slot>())?;
        Ok(primitive.slot(self.input.take(primitive.width(), "a field")?))
    }

    fn array(&mut self, class: Id) -> Result<Instance, JavaError> {
        let element = match self.graph.class(class).name.as_bytes() {
            [b'[', code, ..] => Primitive::from_code(*code),
            _ => return Err(JavaError::Invalid("an array's class is not an array class")),
        };
        let width = element.map_or(1, Primitive::width);
        let len = self.input.count(width, "an array")?;
        match element {
            Some(primitive) => Ok(Instance::Packed(primitive, self.bytes(len * width)?)),
            // Nested arrays can each declare all the remaining bytes, so nothing is reserved.
            None => {
                let mut items = Vec::new();
                for _ in 0..len {
                    items.push(self.value()?);
                }
                Ok(Instance::Array(items))
            }
        }
    }

    /// Values and blocks, up to the end marker.
    fn custom_data(&mut self) -> Result<Vec<Slot>, JavaError> {
        let mut items = Vec::new();
        loop {
            items.push(match self.tag()? {
                tag::END => return Ok(items),
                tag @ (tag::BLOCK | tag::LONG_BLOCK) => self.block(tag),
                tag => self.tagged(tag),
            }?);
        }
    }

    fn block(&mut self, tag: u8) -> Result<Slot, JavaError> {
        let len = match tag {
            tag::BLOCK => u8::from_be_bytes(self.input.array("a block")?).into(),
            _ => self.input.count(1, "a block")?,
        };
        self.charge(size_of::<Node>() + size_of::<Slot>() + size_of::<usize>())?;
        let block = Node::Block(self.bytes(len)?);
        self.blocks.push(self.handles());
        Ok(Slot::Node(self.graph.add(block)))
    }

    /// An unfinished descriptor is refused, so a class cannot be its own ancestor.
    fn descriptor(&mut self) -> Result<Option<Id>, JavaError> {
        match self.value()? {
            Slot::Null => Ok(None),
            Slot::Node(id) if matches!(self.graph[id], Node::Descriptor(_)) => Ok(Some(id)),
            _ => Err(JavaError::Invalid("a class descriptor was expected")),
        }
    }

    fn string(&mut self) -> Result<Id, JavaError> {
        match self.value()? {
            Slot::Node(id) if matches!(self.graph[id], Node::String(_)) => Ok(id),
            _ => Err(JavaError::Invalid("a string was expected")),
        }
    }

    fn tag(&mut self) -> Result<u8, JavaError> {
        Ok(u8::from_be_bytes(self.input.array("a value")?))
    }

    fn bytes(&mut self, len: usize) -> Result<Vec<u8>, JavaError> {
        self.charge(len)?;
        Ok(self.input.take(len, "a block")?.to_vec())
    }

    /// Adds `node` under the next handle.
    #[inline(always)]
    fn assign(&mut self, node: Node) -> Result<Id, JavaError> {
        if self.handles() == self.limits.handles {
            return Err(JavaError::TooManyHandles(self.limits.handles));
        }
        self.charge(size_of::<Node>())?;
        Ok(self.graph.add(node))
    }

    fn handles(&self) -> usize {
        self.graph.0.len() - self.blocks.len()
    }

    fn charge(&mut self, bytes: usize) -> Result<(), JavaError> {
        self.size = self.size.saturating_add(bytes);
        if self.size > self.limits.size {
            return Err(JavaError::TooLarge(self.limits.size));
        }
        Ok(())
    }
}
