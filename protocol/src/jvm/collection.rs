//! Reads collections, whichever class the JVM chose.
//!
//! A peer can tie the cells of a list or a tree into a cycle, so a walk enters no object twice. It also
//! adds up its cost, for callers that may meet one collection many times.

use std::borrow::Cow;

use rustc_hash::FxHashSet;

use super::JavaRef;
use super::graph::{Id, Instance, Node, Primitive, Slot, flag};
use super::layout::{Layout, Shape};
use super::view::clip;

impl<'a> JavaRef<'a> {
    /// The elements of an array, of a Scala tuple, or of a Scala or Java sequence, queue or set.
    ///
    /// A lazy sequence gives `None` unless the JVM has computed all of its elements.
    pub fn elements(self) -> Option<impl ExactSizeIterator<Item = Self>> {
        let Contents::Items(items) = self.contents(&mut 0)? else {
            return None;
        };
        Some((0..items.len()).map(move |index| self.at(items.get(index))))
    }

    /// The keys and values of a Scala or Java map.
    ///
    /// ```
    /// use flintwire_protocol::jvm::JavaValue;
    ///
    /// let environment = JavaValue::map([("TZ", "UTC")]);
    /// let (key, value) = environment.root().entries().unwrap().next().unwrap();
    /// assert_eq!((key.as_str(), value.as_str()), (Some("TZ"), Some("UTC")));
    /// ```
    pub fn entries(self) -> Option<impl ExactSizeIterator<Item = (Self, Self)>> {
        let Contents::Entries(entries) = self.contents(&mut 0)? else {
            return None;
        };
        Some((entries.into_iter()).map(move |[key, value]| (self.at(key), self.at(value))))
    }

    /// What a collection holds. The work of finding it, and of going through it, is added to `cost`
    /// in the unit of [`Node::weight`], even if it turns out to be malformed.
    pub(super) fn contents(self, cost: &mut usize) -> Option<Contents<'a>> {
        let entered = FxHashSet::default();
        let contents = Walk { entered, cost }.unwrap(self)?;
        if let Contents::Items(Items::Range { len, .. }) = contents {
            *cost = cost.saturating_add(len.saturating_mul(size_of::<Slot>()));
        }
        Some(contents)
    }

    pub(super) fn array_items(self) -> Option<Items<'a>> {
        match self.instance()? {
            Instance::Array(slots) => Some(Items::Slots(slots.into())),
            Instance::Packed(primitive, bytes) => Some(Items::Packed(*primitive, bytes)),
            _ => None,
        }
    }

    /// The layout of its nearest class that has one, and the custom data of that class.
    fn layout(self) -> Option<(Layout, &'a [Slot])> {
        let Node::Instance(class, Instance::Object { custom, .. }) = self.node()? else {
            return None;
        };
        if let Some(name) = self.as_case_object() {
            return Some((Layout::of(&format!("{}$", clip(name)))?, &[]));
        }
        let (mut custom, mut nearest) = (custom.iter(), None);
        for class in self.graph.lineage(*class) {
            let class = self.graph.class(class);
            let data = class.has(flag::CUSTOM_WRITER).then(|| custom.next());
            let data = data.flatten().map_or(&[][..], Vec::as_slice);
            nearest = Layout::of(&class.name).map(|l| (l, data)).or(nearest);
        }
        nearest
    }

    fn int_field(self, name: &str) -> Option<i32> {
        self.source_field(name)?.as_i64()?.try_into().ok()
    }
}

pub(super) enum Contents<'a> {
    Items(Items<'a>),
    Entries(Vec<[Slot; 2]>),
}

pub(super) enum Items<'a> {
    Slots(Cow<'a, [Slot]>),
    Packed(Primitive, &'a [u8]),
    Range { start: i32, step: i32, len: usize },
}

impl<'a> Contents<'a> {
    fn new(shape: Shape, slots: impl Into<Cow<'a, [Slot]>>) -> Option<Self> {
        let slots = slots.into();
        match (shape, slots.as_chunks()) {
            (Shape::Items, _) => Some(Self::Items(Items::Slots(slots))),
            (Shape::Entries, (entries, [])) => Some(Self::Entries(entries.into())),
            (Shape::Entries, _) => None,
        }
    }
}

impl Items<'_> {
    pub(super) fn len(&self) -> usize {
        match *self {
            Self::Slots(ref slots) => slots.len(),
            Self::Packed(primitive, bytes) => bytes.len() / primitive.width(),
            Self::Range { len, .. } => len,
        }
    }

    /// `index` must be below the length.
    pub(super) fn get(&self, index: usize) -> Slot {
        match *self {
            Self::Slots(ref slots) => slots[index],
            Self::Packed(primitive, bytes) => primitive.slot(&bytes[index * primitive.width()..]),
            Self::Range { start, step, .. } => {
                let value = start.wrapping_add(step.wrapping_mul(index as i32));
                Slot::Primitive(Primitive::Int, value.cast_unsigned().into())
            }
        }
    }
}

struct Walk<'c> {
    entered: FxHashSet<Id>,
    cost: &'c mut usize,
}

impl Walk<'_> {
    /// Goes through any wrappers to the collection inside.
    fn unwrap<'a>(&mut self, mut value: JavaRef<'a>) -> Option<Contents<'a>> {
        let mut wants_keys = false;
        let contents = loop {
            if let Some(items) = self.array(value) {
                break Contents::Items(items);
            }
            match value.layout()? {
                (Layout::Wrapper(field), _) => value = self.enter(value)?.source_field(field)?,
                (Layout::Keys(field), _) => {
                    wants_keys = true;
                    value = self.enter(value)?.source_field(field)?;
                }
                (layout, data) => break self.read(value, layout, data)?,
            }
        };
        match contents {
            Contents::Entries(entries) if wants_keys => Contents::new(
                Shape::Items,
                Vec::from_iter(entries.iter().map(|&[key, _]| key)),
            ),
            contents => Some(contents),
        }
    }

    fn read<'a>(
        &mut self,
        value: JavaRef<'a>,
        layout: Layout,
        data: &'a [Slot],
    ) -> Option<Contents<'a>> {
        self.charge(value);
        match layout {
            Layout::Empty(shape) => Contents::new(shape, &[][..]),
            Layout::Written(shape, head, tail) => Contents::new(shape, trim(data, head, tail)?),
            Layout::Fields(shape, names) => {
                let fields = names.iter().map_while(|name| value.source_field(name));
                Contents::new(shape, Vec::from_iter(fields.map(|field| field.slot)))
            }
            Layout::Array(array, len) => match (self.array(value.source_field(array)?)?, len) {
                (items, None) => Some(Contents::Items(items)),
                (Items::Slots(Cow::Borrowed(slots)), Some(len)) => Contents::new(
                    Shape::Items,
                    slots.get(..value.int_field(len)?.try_into().ok()?)?,
                ),
                _ => None,
            },
            Layout::Chain(element, next) => {
                Contents::new(Shape::Items, self.chain(value, &[element], next)?)
            }
            Layout::ReversedChain(shape, fields) => {
                let mut slots = self.chain(value, fields, &["$outer"])?;
                slots.reverse();
                Contents::new(shape, slots)
            }
            Layout::Tree(shape) => Contents::new(shape, self.tree(value, shape)?),
            Layout::JavaProxy => match value.int_field("tag")? & 0xff {
                3 => Contents::new(Shape::Entries, trim(data, 1, 0)?),
                _ => Contents::new(Shape::Items, trim(data, 1, 0)?),
            },
            Layout::ScalaProxy => self.scala_proxy(value, data),
            Layout::Tuple => Contents::new(Shape::Items, tuple(value)),
            Layout::Range => range(value).map(Contents::Items),
            Layout::Queue => {
                let (front, back) = (self.list(value, "out")?, self.list(value, "in")?);
                let slots = front.iter().chain(back.iter().rev());
                Contents::new(Shape::Items, Vec::from_iter(slots.copied()))
            }
            Layout::Vector => Contents::new(Shape::Items, self.vector(value)?),
            Layout::Wrapper(_) | Layout::Keys(_) => unreachable!("wrappers have been taken off"),
        }
    }

    /// Scala 2.13 writes a count before the elements, or -1 and an end marker after them. A map's
    /// elements are tuples.
    fn scala_proxy<'a>(&mut self, proxy: JavaRef<'a>, data: &'a [Slot]) -> Option<Contents<'a>> {
        let has_marker = proxy.at(*data.first()?).as_bytes()? == [0xff; 4];
        let slots = trim(data, 1, has_marker.into())?;
        let factory = self.enter(proxy.field("factory")?)?;
        let factory = factory.as_case_object().or(factory.class_name())?;
        *self.cost = self.cost.saturating_add(factory.len());
        if !factory.contains("Map") {
            return Contents::new(Shape::Items, slots);
        }
        let entries = slots
            .iter()
            .map(|&slot| tuple(self.enter(proxy.at(slot))?).try_into().ok());
        entries.collect::<Option<_>>().map(Contents::Entries)
    }

    fn chain(
        &mut self,
        mut cell: JavaRef<'_>,
        fields: &[&str],
        next: &[&str],
    ) -> Option<Vec<Slot>> {
        let mut slots = Vec::new();
        while !matches!(cell.layout()?, (Layout::Empty(_), _)) {
            self.enter(cell)?;
            let following = next.iter().find_map(|name| cell.source_field(name))?;
            // A `LinkedList` ends with an empty cell that is its own successor.
            if following.is(cell) && next == ["next"] {
                break;
            }
            for name in fields {
                slots.push(cell.source_field(name)?.slot);
            }
            cell = following;
        }
        Some(slots)
    }

    fn tree(&mut self, collection: JavaRef<'_>, shape: Shape) -> Option<Vec<Slot>> {
        let tree = collection.source_field("tree")?;
        self.charge(tree);
        let mut node = tree.field("root").unwrap_or(tree);
        let (mut slots, mut ancestors) = (Vec::new(), Vec::new());
        loop {
            while !node.is_null() {
                ancestors.push(self.enter(node)?);
                node = node.source_field("left")?;
            }
            let Some(next) = ancestors.pop() else {
                return Some(slots);
            };
            slots.push(next.source_field("key")?.slot);
            if shape == Shape::Entries {
                slots.push(next.source_field("value")?.slot);
            }
            node = next.source_field("right")?;
        }
    }

    /// Each level of the trie takes five bits of an index. `display<n>` is the array of level `n` on the
    /// path to the index `focus`, and may be newer than what its parent holds.
    fn vector(&mut self, vector: JavaRef<'_>) -> Option<Vec<Slot>> {
        let index = |name| usize::try_from(vector.int_field(name)?).ok();
        let (indexes, focus) = (index("startIndex")?..index("endIndex")?, index("focus")?);
        // Shared arrays could make a billion elements out of a few bytes.
        if indexes.len() > 32 * vector.graph.0.len() {
            return None;
        }
        *self.cost = (self.cost).saturating_add(indexes.len() * size_of::<Slot>());
        let displays = (0..6).map(|level| vector.source_field(&format!("display{level}")));
        let displays: Vec<_> = displays.collect::<Option<_>>()?;
        let elements = indexes.map(|index| {
            let top = ((index ^ focus) | 1).ilog2() as usize / 5;
            let element = (0..=top)
                .rev()
                .try_fold(*displays.get(top)?, |array, level| {
                    let Instance::Array(slots) = array.instance()? else {
                        return None;
                    };
                    Some(array.at(*slots.get((index >> (5 * level)) & 31)?))
                });
            Some(element?.slot)
        });
        elements.collect()
    }

    fn list<'a>(&mut self, owner: JavaRef<'a>, field: &str) -> Option<&'a [Slot]> {
        let list = owner.source_field(field)?;
        self.charge(list);
        trim(list.layout()?.1, 0, 1)
    }

    fn array<'a>(&mut self, array: JavaRef<'a>) -> Option<Items<'a>> {
        array.array_items().inspect(|_| self.charge(array))
    }

    /// `None` if it is not an object, or has been entered before.
    fn enter<'a>(&mut self, value: JavaRef<'a>) -> Option<JavaRef<'a>> {
        self.charge(value);
        matches!(value.slot, Slot::Node(id) if self.entered.insert(id)).then_some(value)
    }

    fn charge(&mut self, value: JavaRef<'_>) {
        *self.cost = (self.cost).saturating_add(value.node().map_or(0, Node::weight));
    }
}

fn trim(data: &[Slot], head: usize, tail: usize) -> Option<&[Slot]> {
    data.get(head..data.len().checked_sub(tail)?)
}

/// A specialized tuple leaves `_1` null, and has the number in a field such as `_1$mcI$sp`.
fn tuple(tuple: JavaRef<'_>) -> Vec<Slot> {
    let mut slots = [None; 22];
    for (name, value) in tuple.fields() {
        let number = clip(name)
            .strip_prefix('_')
            .and_then(|name| name.split('$').next());
        let index = number.and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        if let Some(slot) = index.and_then(|index| slots.get_mut(index)) {
            *slot = Some(value.slot);
        }
    }
    slots.into_iter().map_while(|slot| slot).collect()
}

fn range(range: JavaRef<'_>) -> Option<Items<'static>> {
    let (start, step) = (range.int_field("start")?, range.int_field("step")?);
    let is_inclusive = range.class_name()?.ends_with("$Inclusive");
    let distance =
        (i64::from(range.int_field("end")?) - i64::from(start)) * i64::from(step.signum());
    let span = u64::try_from(distance + i64::from(is_inclusive)).unwrap_or(0);
    let len = (step != 0).then(|| span.div_ceil(step.unsigned_abs().into()))?;
    let len = i32::try_from(len).ok()? as usize;
    Some(Items::Range { start, step, len })
}
