//! The writer keeps its own stack: a part of a graph can nest far deeper than the stream that it
//! came in.

use bytes::BufMut;
use smallvec::{SmallVec, smallvec};

use super::graph::{
    Class, FIRST_HANDLE, FieldType, Graph, Id, Instance, MAGIC, MODULE_PROXY, Node, Slot, flag, tag,
};
use super::{JavaError, JavaValue};
use crate::jvm::{Dialect, utf};

impl JavaValue {
    pub(crate) fn write(&self, dialect: &Dialect, out: &mut Vec<u8>) -> Result<(), JavaError> {
        out.put_slice(&MAGIC);
        // A lone string refers to nothing, so it needs no table of handles.
        if let Some(text) = self.as_str() {
            write_string(text, out);
            return Ok(());
        }
        let mut writer = Writer {
            graph: &self.graph,
            dialect,
            out,
            handles: smallvec![None; self.graph.0.len()],
            next_handle: FIRST_HANDLE as u32,
            steps: Vec::new(),
        };
        writer.value(self.root)?;
        while let Some(step) = writer.steps.pop() {
            match step {
                Step::Value(slot) => writer.value(slot)?,
                Step::End => writer.out.put_u8(tag::END),
            }
        }
        Ok(())
    }
}

struct Writer<'a> {
    graph: &'a Graph,
    dialect: &'a Dialect,
    out: &'a mut Vec<u8>,
    handles: SmallVec<[Option<u32>; 8]>,
    next_handle: u32,
    /// What is still to be written, last first.
    steps: Vec<Step>,
}

enum Step {
    Value(Slot),
    End,
}

impl Writer<'_> {
    fn value(&mut self, slot: Slot) -> Result<(), JavaError> {
        match slot {
            Slot::Null => self.out.put_u8(tag::NULL),
            Slot::Primitive(primitive, bits) => self.out.put_uint(bits, primitive.width()),
            Slot::Node(id) if self.refer_back(id) => {}
            Slot::Node(id) => match &self.graph[id] {
                Node::String(text) => {
                    self.assign(id);
                    write_string(text, self.out);
                }
                Node::Descriptor(_) => self.descriptor(id)?,
                Node::Block(bytes) => self.block(bytes),
                Node::Instance(class, instance) => self.instance(id, *class, instance)?,
                &Node::PerScala { v2_13, v2_12 } => {
                    let is_2_13 = self.dialect.proxies_case_objects();
                    self.value(Slot::Node(if is_2_13 { v2_13 } else { v2_12 }))?;
                }
                Node::Unfinished => unreachable!("the reader finishes every node or fails"),
            },
        }
        Ok(())
    }

    fn block(&mut self, bytes: &[u8]) {
        match u8::try_from(bytes.len()) {
            Ok(len) => self.out.put_slice(&[tag::BLOCK, len]),
            Err(_) => {
                self.out.put_u8(tag::LONG_BLOCK);
                self.out.put_u32(bytes.len() as u32);
            }
        }
        self.out.put_slice(bytes);
    }

    fn descriptor(&mut self, id: Id) -> Result<(), JavaError> {
        let mut next = Some(id);
        while let Some(id) = next {
            if self.refer_back(id) {
                return Ok(());
            }
            let class = self.graph.class(id);
            let uid = class.uid.unwrap_or_else(|| self.dialect.uid(&class.name));
            self.assign(id);
            self.class_header(&class.name, uid, class.flags, class.fields.len())?;
            for field in &class.fields {
                match field.ty {
                    FieldType::Primitive(primitive) => self.field(primitive as u8, &field.name)?,
                    FieldType::Reference { code, signature } => {
                        self.field(code, &field.name)?;
                        self.value(Slot::Node(signature))?;
                    }
                }
            }
            self.out.put_u8(tag::END);
            next = class.parent;
        }
        self.out.put_u8(tag::NULL);
        Ok(())
    }

    fn class_header(
        &mut self,
        name: &str,
        uid: i64,
        flags: u8,
        fields: usize,
    ) -> Result<(), JavaError> {
        self.out.put_u8(tag::DESCRIPTOR);
        utf::write(name, "the length of a class name", self.out)?;
        self.out.put_i64(uid);
        self.out.put_u8(flags);
        self.out.put_u16(utf::count(fields, "a count of fields")?);
        Ok(())
    }

    fn field(&mut self, code: u8, name: &str) -> Result<(), JavaError> {
        self.out.put_u8(code);
        Ok(utf::write(name, "the length of a field's name", self.out)?)
    }

    fn instance(&mut self, id: Id, class: Id, instance: &Instance) -> Result<(), JavaError> {
        self.out.put_u8(match instance {
            Instance::Object { .. } => tag::OBJECT,
            Instance::Array(_) | Instance::Packed(..) => tag::ARRAY,
            Instance::Enum(_) => tag::ENUM,
            Instance::Class => tag::CLASS,
        });
        if self.graph.class(class).is_case_object && self.dialect.proxies_case_objects() {
            return self.module_proxy(id, self.graph.class(class));
        }
        self.descriptor(class)?;
        self.assign(id);
        let first = self.steps.len();
        match instance {
            Instance::Object { fields, custom } => self.plan_object(class, fields, custom),
            Instance::Array(items) => {
                self.array_length(items.len())?;
                self.steps.extend(items.iter().copied().map(Step::Value));
            }
            Instance::Packed(primitive, bytes) => {
                self.array_length(bytes.len() / primitive.width())?;
                self.out.put_slice(bytes);
            }
            Instance::Enum(name) => self.steps.push(Step::Value(Slot::Node(*name))),
            Instance::Class => {}
        }
        self.steps[first..].reverse();
        Ok(())
    }

    fn array_length(&mut self, len: usize) -> Result<(), JavaError> {
        self.out.put_i32(utf::count(len, "an array's length")?);
        Ok(())
    }

    fn plan_object(&mut self, class: Id, fields: &[Slot], custom: &[Vec<Slot>]) {
        let mut fields = fields.iter().copied().map(Step::Value);
        let mut custom = custom.iter().map(|items| {
            let items = items.iter().copied().map(Step::Value);
            items.chain([Step::End])
        });
        for level in self.graph.lineage(class) {
            let level = self.graph.class(level);
            self.steps
                .extend(fields.by_ref().take(level.written_fields().len()));
            if level.has(flag::CUSTOM_WRITER) {
                self.steps.extend(custom.next().into_iter().flatten());
            }
        }
        // What an externalizable object wrote.
        self.steps.extend(custom.flatten());
    }

    /// The JVM checks no UID on a class that the stream does not call serializable.
    fn module_proxy(&mut self, id: Id, module: &Class) -> Result<(), JavaError> {
        self.class_header(MODULE_PROXY, 1, flag::SERIALIZABLE, 1)?;
        self.field(b'L', "moduleClass")?;
        write_string("Ljava/lang/Class;", self.out);
        self.out.put_slice(&[tag::END, tag::NULL, tag::CLASS]);
        self.class_header(&module.name, 0, 0, 0)?;
        self.out.put_slice(&[tag::END, tag::NULL]);
        // A descriptor and a signature precede the proxy; a descriptor and a class follow it.
        self.next_handle += 2;
        self.assign(id);
        self.next_handle += 2;
        Ok(())
    }

    fn assign(&mut self, id: Id) {
        self.handles[id] = Some(self.next_handle);
        self.next_handle += 1;
    }

    fn refer_back(&mut self, id: Id) -> bool {
        let Some(handle) = self.handles[id] else {
            return false;
        };
        self.out.put_u8(tag::REFERENCE);
        self.out.put_u32(handle);
        true
    }
}

fn write_string(text: &str, out: &mut Vec<u8>) {
    let bytes = utf::encode(text);
    if let Ok(len) = u16::try_from(bytes.len()) {
        let [high, low] = len.to_be_bytes();
        out.put_slice(&[tag::STRING, high, low]);
    } else {
        out.put_u8(tag::LONG_STRING);
        out.put_u64(bytes.len() as u64);
    }
    out.put_slice(&bytes);
}
