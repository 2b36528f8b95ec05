//! Where each collection class of Java, Scala 2.12 and Scala 2.13 keeps its elements in a stream.

use super::view::MAX_NAME_LEN;

/// How to find the elements of one class, and of its subclasses.
#[derive(Debug, Clone, Copy)]
pub(super) enum Layout {
    Empty(Shape),
    /// In its custom data, without this many values and blocks at the start and at the end.
    Written(Shape, usize, usize),
    /// In these fields, of which a class may have only the first few.
    Fields(Shape, &'static [&'static str]),
    /// At the start of the array in the first field. The second, if there is one, says how many.
    Array(&'static str, Option<&'static str>),
    /// In the collection in this field.
    Wrapper(&'static str),
    /// The elements are the keys of the map in this field.
    Keys(&'static str),
    /// A linked list: the field that holds an element, and the names that the link may have.
    Chain(&'static str, &'static [&'static str]),
    /// In these fields of each cell, last element first. `$outer` is the next cell.
    ReversedChain(Shape, &'static [&'static str]),
    /// In the nodes of the red-black tree in the field `tree`.
    Tree(Shape),
    /// What `List.of`, `Set.of` and `Map.of` write.
    JavaProxy,
    /// What most collections of Scala 2.13 write.
    ScalaProxy,
    Tuple,
    Range,
    /// Scala 2.12's immutable `Queue`, which is two lists.
    Queue,
    /// Scala 2.12's trie of arrays.
    Vector,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Items,
    /// Each key is followed by its value.
    Entries,
}

use Layout::*;
use Shape::*;

impl Layout {
    pub(super) fn of(class: &str) -> Option<Self> {
        if class.len() > MAX_NAME_LEN {
            None
        } else if let Some(class) = class.strip_prefix("java.util.") {
            Self::of_java(class)
        } else if let Some(class) = class.strip_prefix("scala.collection.") {
            Self::of_scala(class)
        } else {
            let arity = class.strip_prefix("scala.Tuple")?;
            arity.parse::<u8>().is_ok().then_some(Tuple)
        }
    }

    fn of_java(class: &str) -> Option<Self> {
        Some(match class {
            "ArrayDeque"
            | "ArrayList"
            | "HashSet"
            | "LinkedList"
            | "PriorityQueue"
            | "concurrent.CopyOnWriteArrayList" => Written(Items, 1, 0),
            "TreeSet" => Written(Items, 2, 0),
            "concurrent.ConcurrentLinkedDeque"
            | "concurrent.ConcurrentLinkedQueue"
            | "concurrent.LinkedBlockingDeque"
            | "concurrent.LinkedBlockingQueue" => Written(Items, 0, 1),
            "EnumMap" | "HashMap" | "Hashtable" | "IdentityHashMap" | "TreeMap" => {
                Written(Entries, 1, 0)
            }
            "concurrent.ConcurrentHashMap" => Written(Entries, 0, 2),
            "concurrent.ConcurrentSkipListMap" => Written(Entries, 0, 1),
            "CollSer" => JavaProxy,
            "Arrays$ArrayList" => Array("a", None),
            "EnumSet$SerializationProxy" => Array("elements", None),
            "Vector" => Array("elementData", Some("elementCount")),
            "concurrent.CopyOnWriteArraySet" => Wrapper("al"),
            "concurrent.ConcurrentHashMap$KeySetView" => Keys("map"),
            "concurrent.ConcurrentSkipListSet" => Keys("m"),
            _ => match class.strip_prefix("Collections$")? {
                "EmptyList" | "EmptySet" => Empty(Items),
                "EmptyMap" => Empty(Entries),
                "SingletonList" | "SingletonSet" => Fields(Items, &["element"]),
                "SingletonMap" => Fields(Entries, &["k", "v"]),
                "CheckedCollection" | "SynchronizedCollection" | "UnmodifiableCollection" => {
                    Wrapper("c")
                }
                "CheckedMap" | "SynchronizedMap" | "UnmodifiableMap" => Wrapper("m"),
                "SetFromMap" => Keys("m"),
                _ => return None,
            },
        })
    }

    fn of_scala(class: &str) -> Option<Self> {
        Some(match class.split_once('.') {
            Some(("immutable", class)) => Self::of_scala_immutable(class)?,
            Some(("mutable", class)) => Self::of_scala_mutable(class)?,
            Some(("generic", "DefaultSerializationProxy")) => ScalaProxy,
            Some(("concurrent", "TrieMap")) => Written(Entries, 2, 1),
            Some(("convert", class)) if class.ends_with("Wrapper") => Wrapper("underlying"),
            None if class == "Map$WithDefault" => Wrapper("underlying"),
            None if class == "MapLike$DefaultKeySet" => Keys("$outer"),
            _ => return None,
        })
    }

    fn of_scala_immutable(class: &str) -> Option<Self> {
        Some(match class {
            "ListSet$EmptyListSet$" | "Nil$" | "Set$EmptySet$" | "Stream$Empty$" => Empty(Items),
            "ListMap$EmptyListMap$" | "Map$EmptyMap$" => Empty(Entries),
            "Set$Set1" | "Set$Set2" | "Set$Set3" | "Set$Set4" => {
                Fields(Items, &["elem1", "elem2", "elem3", "elem4"])
            }
            "Map$Map1" | "Map$Map2" | "Map$Map3" | "Map$Map4" => Fields(
                Entries,
                &[
                    "key1", "value1", "key2", "value2", "key3", "value3", "key4", "value4",
                ],
            ),
            "List$SerializationProxy" => Written(Items, 0, 1),
            "HashSet$SerializationProxy" => Written(Items, 1, 0),
            "HashMap$SerializationProxy" => Written(Entries, 1, 0),
            "$colon$colon" => Chain("head", &["next", "tl"]),
            "Stream$Cons" => Chain("hd", &["tlVal"]),
            "ListSet$Node" => ReversedChain(Items, &["elem"]),
            "ListMap$Node" => ReversedChain(Entries, &["value", "key"]),
            "TreeSet" => Tree(Items),
            "TreeMap" => Tree(Entries),
            "Map$WithDefault" => Wrapper("underlying"),
            "Range" => Range,
            "Queue" => Queue,
            "Vector" => Vector,
            _ if class.starts_with("ArraySeq$of") => Array("unsafeArray", None),
            _ => return None,
        })
    }

    fn of_scala_mutable(class: &str) -> Option<Self> {
        Some(match class {
            "HashSet" | "LinkedHashSet" => Written(Items, 1, 0),
            "HashMap" | "LinkedHashMap" => Written(Entries, 1, 0),
            "ListBuffer" => Written(Items, 0, 2),
            "ArrayBuffer" => Array("array", Some("size0")),
            "ArraySeq" => Array("array", None),
            "LinkedList" => Chain("elem", &["next"]),
            "MutableList" => Wrapper("first0"),
            "Stack" => Wrapper("elems"),
            "TreeSet" => Tree(Items),
            "TreeMap" => Tree(Entries),
            "Map$WithDefault" => Wrapper("underlying"),
            _ if class.starts_with("ArraySeq$of") || class.starts_with("WrappedArray$of") => {
                Array("array", None)
            }
            _ => return None,
        })
    }
}
