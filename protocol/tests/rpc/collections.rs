//! Collections, enumerations and buffers: as real JVMs wrote them, and as no JVM would.

use flintwire_protocol::rpc::{Dialect, JavaObject, JavaRef, JavaValue};
use serde_json::{Value, json};

use crate::{read, write};

fn plain(value: &JavaValue) -> Value {
    serde_json::to_value(value.root().plain()).unwrap()
}

#[test]
fn every_class_that_a_jvm_chose_is_read() {
    let lines = include_str!("../vectors/jvm-values.txt").lines();
    let samples: Vec<Vec<_>> = (lines.filter(|line| !line.starts_with('#')))
        .map(|line| line.split('\t').collect())
        .collect();
    assert!(samples.len() > 100);
    for sample in samples {
        let (kind, class, bytes) = (sample[0], sample[1], hex::decode(sample[2]).unwrap());
        let value = read(&bytes);
        let expected = match kind {
            "seq3" | "set3" => json!(["0", "1", "2"]),
            "map3" => json!({"0": 0, "1": 1, "2": 2}),
            json => json.parse().unwrap(),
        };
        for mut found in [plain(&value), value.to_typed().expect(class)] {
            if let ("set3", Value::Array(items)) = (kind, &mut found) {
                items.sort_by_key(Value::to_string);
            }
            assert_eq!(found, expected, "{class}");
        }
        assert_eq!(write(&value, &Dialect::default()), bytes, "{class}");
    }
}

#[test]
fn a_built_collection_reads_the_same_in_either_scala_form() {
    let pair = JavaValue::tuple([JavaValue::from(1), JavaValue::set(["x"])]);
    let value = JavaValue::map([
        ("seq", JavaValue::seq([pair, JavaValue::null()])),
        ("list", JavaValue::java_list([JavaValue::java_set([1.5])])),
        (
            "map",
            JavaValue::java_map([(7, JavaValue::from(&[-1_i64, 2][..]))]),
        ),
        ("pairs", JavaValue::map([(JavaValue::seq([1]), true)])),
        ("buffer", JavaValue::buffer([1, 255])),
        (
            "state",
            JavaValue::enumeration("org.apache.spark.TaskState", 5),
        ),
        ("color", JavaValue::enumeration("com.example.Color", 2)),
    ]);
    let expected = json!({
        "seq": [[1, ["x"]], null], "list": [[1.5]], "map": {"7": [-1, 2]}, "pairs": [[[1], true]],
        "buffer": [1, 255], "state": "LOST", "color": "com.example.Color(2)",
    });
    assert_eq!(plain(&value), expected);
    for (dialect, class) in [
        (Dialect::default(), "generic.DefaultSerializationProxy"),
        (
            Dialect::scala_2_12(),
            "immutable.HashMap$SerializationProxy",
        ),
    ] {
        let again = read(&write(&value, &dialect));
        assert!(again.root().class_name().unwrap().ends_with(class));
        assert_eq!(plain(&again), expected);
    }
}

#[test]
fn a_scala_collection_waits_until_the_scala_version_is_known() {
    assert!(!Dialect::default().knows(&JavaValue::seq(["a"])));
    assert!(Dialect::default().knows(&JavaValue::java_list(["a"])));
}

#[test]
fn the_released_tree_still_shows_a_collection_as_an_object() {
    let tree = serde_json::to_value(JavaValue::java_list(["a"])).unwrap();
    let expected =
        json!({"@class": "java.util.ArrayList", "size": 1, "@data": [[0, 0, 0, 1], "a"]});
    assert_eq!(tree, expected);
}

pub(crate) fn range(class: &str, start: i32, end: i32, step: i32) -> JavaValue {
    let range = JavaObject::new("scala.collection.immutable.Range");
    let range = range
        .field("start", start)
        .field("end", end)
        .field("step", step);
    let class = format!("scala.collection.immutable.Range${class}");
    JavaObject::new(&class).extends(range).into()
}

#[test]
fn ranges_count_both_ways_and_are_never_held() {
    let numbers = |range: JavaValue| -> Option<Vec<_>> {
        range.root().elements()?.map(JavaRef::as_i64).collect()
    };
    assert_eq!(numbers(range("Inclusive", 3, -3, -3)), Some(vec![3, 0, -3]));
    assert_eq!(numbers(range("Exclusive", 3, -3, -3)), Some(vec![3, 0]));
    assert_eq!(numbers(range("Inclusive", 3, 2, 1)), Some(vec![]));
    assert_eq!(numbers(range("Inclusive", 3, 3, 0)), None);
    assert_eq!(numbers(range("Inclusive", i32::MIN, i32::MAX, 1)), None);

    let huge = range("Exclusive", 0, i32::MAX, 1);
    assert_eq!(huge.root().elements().unwrap().len(), i32::MAX as usize);
    assert_eq!(plain(&huge), json!({"@omitted": "too much repetition"}));
}

/// An object whose only references are `fields`, all of which are the object itself.
pub(crate) fn pointing_at_itself(class: &str, fields: &[&str]) -> JavaValue {
    let add = |object: JavaObject, name: &&str| object.field(name, JavaValue::null());
    let object = fields.iter().fold(JavaObject::new(class), add);
    let mut bytes = write(&JavaValue::from(object), &Dialect::default());
    // The descriptor and each field's signature take a handle before the object does.
    bytes.truncate(bytes.len() - fields.len());
    bytes.extend([0x71, 0, 0x7e, 0, 1 + fields.len() as u8].repeat(fields.len()));
    read(&bytes)
}

#[test]
fn a_collection_that_leads_back_to_itself_is_no_collection() {
    for (class, fields) in [
        (
            "scala.collection.immutable.$colon$colon",
            &["head", "next"][..],
        ),
        (
            "scala.collection.immutable.ListSet$Node",
            &["elem", "$outer"],
        ),
        (
            "scala.collection.immutable.TreeSet",
            &["tree", "key", "left", "right"],
        ),
        ("java.util.Collections$UnmodifiableCollection", &["c"]),
    ] {
        let value = pointing_at_itself(class, fields);
        assert!(value.field(fields[0]).unwrap().is(value.root()));
        assert!(value.root().elements().is_none(), "{class}");
        assert_eq!(plain(&value)[fields[0]], json!({"@cycle": class}));
    }
}
