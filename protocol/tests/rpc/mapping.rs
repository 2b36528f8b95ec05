//! Java values as Rust types, and from JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use flintwire_protocol::rpc::{
    Dialect, EndpointAddress, JavaLimits, JavaObject, JavaValue, MappingError,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::collections::{pointing_at_itself, range};
use crate::{read, write};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename = "com.example.Jobs$", rename_all_fields = "camelCase")]
enum Jobs {
    Submit {
        job_id: i64,
        numbers: (i8, u8, i16, u16, i32, bool, char, ()),
        args: Vec<Option<String>>,
        env: BTreeMap<String, Vec<i32>>,
        tags: Tags,
        sizes: Sizes,
        owner: Nullable,
    },
    Stop,
    Paint(Paint),
    #[serde(rename = "org.other.Hello")]
    Hello {
        from: EndpointAddress,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename = "scala.collection.immutable.Set")]
struct Tags(BTreeSet<String>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename = "long[]")]
struct Sizes(Vec<i64>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename = "java.lang.Object")]
struct Nullable(Option<i32>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Paint {
    color: Color,
    unit: Unit,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename = "enumeration com.example.Color")]
enum Color {
    Red,
    Green,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(
    rename = "enum java.util.concurrent.TimeUnit",
    rename_all = "UPPERCASE"
)]
enum Unit {
    Seconds,
}

fn assert_round_trip(message: &Jobs) {
    let value = JavaValue::from_typed(message).unwrap();
    assert_eq!(value.to_typed().as_ref(), Ok(message));
    for dialect in [Dialect::default(), Dialect::scala_2_12()] {
        assert_eq!(
            read(&write(&value, &dialect)).to_typed().as_ref(),
            Ok(message)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_struct_comes_back_as_it_went(
        (job_id, args, sizes, owner) in any::<(i64, Vec<Option<String>>, Vec<i64>, Option<i32>)>(),
        (env, tags) in any::<(BTreeMap<String, Vec<i32>>, BTreeSet<String>)>(),
        (a, b, c, d, e, f) in any::<(i8, u8, i16, u16, i32, bool)>(),
        g in proptest::char::range('\0', '\u{d7ff}'),
    ) {
        let (tags, sizes, owner) = (Tags(tags), Sizes(sizes), Nullable(owner));
        let numbers = (a, b, c, d, e, f, g, ());
        assert_round_trip(&Jobs::Submit { job_id, numbers, args, env, tags, sizes, owner });
    }
}

#[test]
fn each_kind_of_variant_has_its_class() {
    let (color, unit) = (Color::Green, Unit::Seconds);
    let from = "spark://a@host:1".parse().unwrap();
    let unlisted = EndpointAddress::new("b", None);
    for (message, class) in [
        (Jobs::Stop, "com.example.Jobs$Stop$"),
        (Jobs::Paint(Paint { color, unit }), "com.example.Jobs$Paint"),
        (Jobs::Hello { from }, "org.other.Hello"),
        (Jobs::Hello { from: unlisted }, "org.other.Hello"),
    ] {
        let value = JavaValue::from_typed(&message).unwrap();
        assert_eq!(value.root().class_name(), Some(class));
        assert_round_trip(&message);
    }
}

#[test]
fn a_known_enumeration_goes_by_name_whatever_the_order() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(
        rename = "enumeration org.apache.spark.TaskState",
        rename_all = "UPPERCASE"
    )]
    enum State {
        Lost,
        Asleep,
    }
    let lost = JavaValue::from_typed(&State::Lost).unwrap();
    assert_eq!(lost.root().as_enumeration().unwrap().1, 5);
    assert_eq!(lost.to_typed(), Ok(State::Lost));
    assert_fails(
        JavaValue::from_typed(&State::Asleep),
        "TaskState.ASLEEP is not known",
    );
}

#[track_caller]
fn assert_fails(outcome: Result<impl Debug, MappingError>, cause: &str) {
    let text = outcome.unwrap_err().to_string();
    assert!(text.contains(cause) && text.len() < 1 << 14, "{text}");
}

#[test]
fn a_mismatch_names_the_field_and_the_cause() {
    let paint = |color: JavaValue| {
        let paint = JavaObject::new("com.example.Jobs$Paint");
        JavaValue::from(paint.field("color", color)).to_typed::<Jobs>()
    };
    assert_fails(paint(7.5.into()), "color: ");
    let color = |id| JavaValue::enumeration("com.example.Color", id);
    assert_fails(paint(color(2)), "color: invalid value: integer `2`");
    assert_fails(paint(color(1)), "missing field `unit`");
    let stranger = JavaValue::case_object("com.example.Other$Stop\n");
    assert_fails(
        stranger.to_typed::<Jobs>(),
        r"unknown variant `com.example.Other$Stop\n`",
    );
    assert_fails(
        JavaValue::case_object("Stop").to_typed::<Jobs>(),
        "unknown variant",
    );
    assert_fails(
        JavaValue::from("é".repeat(1 << 20)).to_typed::<i32>(),
        "expected i32",
    );
    assert_fails(
        JavaValue::seq([1, 2, 3]).to_typed::<(i32, i32)>(),
        "invalid length 3",
    );

    #[derive(Debug, Serialize, Deserialize)]
    #[serde(rename = "com.example.Count")]
    struct Count {
        count: u32,
    }
    let other = JavaValue::from(JavaObject::new("com.example.Sum").field("count", 1));
    assert_fails(
        other.to_typed::<Count>(),
        "com.example.Sum, expected com.example.Count",
    );
    let count = u32::MAX;
    assert_fails(
        JavaValue::from_typed(&Count { count }),
        "count: 4294967295 does not fit",
    );
    let (color, unit) = (Color::Red, Unit::Seconds);
    assert_fails(
        JavaValue::from_typed(&Paint { color, unit }),
        "Paint names no JVM class",
    );
}

#[test]
fn cycles_and_repetition_end_at_the_limits() {
    #[derive(Debug, Deserialize)]
    struct Blind {}
    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "it is never built")]
    struct Endless(Option<Box<Self>>);

    let cycle = pointing_at_itself("com.example.Node", &["left", "right"]);
    assert_fails(cycle.to_typed::<Value>(), "deeper than the limit of 128");
    assert_fails(cycle.to_typed::<Endless>(), "deeper than the limit of 128");
    cycle.to_typed::<Blind>().unwrap();
    let huge = range("Exclusive", 0, i32::MAX, 1);
    assert_fails(huge.to_typed::<Vec<i32>>(), "larger than the limit");

    // An array of one string and 99 references to it.
    let text = JavaValue::from("x".repeat(1000));
    let mut bytes = write(
        &JavaValue::array("java.lang.String", [text]),
        &Dialect::default(),
    );
    let count_at = bytes.len() - 1004;
    bytes[count_at] = 100;
    bytes.extend([0x71, 0, 0x7e, 0, 2].repeat(99));
    let shared = read(&bytes);
    assert_eq!(shared.to_typed::<Vec<&str>>().unwrap().len(), 100);
    let limits = JavaLimits::default().max_size(50_000);
    assert_fails(
        shared.root().to_typed_within::<Vec<String>>(&limits),
        "limit of 50000",
    );
}

#[test]
fn json_builds_what_the_types_do() {
    let typed = |class: &str, value: Value| json!({"@class": class, "@value": value});
    let numbers = json!([
        typed("byte", json!(-1)), typed("byte", json!(255)), typed("short", json!(3)), 4, 5, true,
        typed("char", json!("é")), {"@class": "scala.runtime.BoxedUnit"},
    ]);
    let submit = json!({
        "@class": "com.example.Jobs$Submit",
        "jobId": typed("long", json!(7)),
        "numbers": typed("scala.Tuple", numbers),
        "args": [typed("scala.Option", json!("a")), typed("scala.Option", Value::Null)],
        "env": {"k": [1]},
        "tags": typed("scala.collection.immutable.Set", json!(["t"])),
        "sizes": typed("long[]", json!([1, 1_i64 << 40])),
        "owner": typed("java.lang.Object", json!(9)),
    });
    let value = JavaValue::from_json(submit).unwrap();
    let expected = Jobs::Submit {
        job_id: 7,
        numbers: (-1, 255, 3, 4, 5, true, 'é', ()),
        args: vec![Some("a".into()), None],
        env: [("k".into(), vec![1])].into(),
        tags: Tags(["t".into()].into()),
        sizes: Sizes(vec![1, 1 << 40]),
        owner: Nullable(Some(9)),
    };
    assert_eq!(value.to_typed().as_ref(), Ok(&expected));
    let class_of = |name| value.field(name).unwrap().class_name();
    assert_eq!(
        ["jobId", "owner", "sizes"].map(class_of),
        [None, Some("java.lang.Integer"), Some("[J")]
    );
    let stop = JavaValue::from_json(json!({"@class": "com.example.Jobs$Stop$"}));
    assert_eq!(stop.unwrap().to_typed(), Ok(Jobs::Stop));

    for (json, cause) in [
        (
            typed("short", json!(70_000)),
            "70000 does not fit a java.lang.Short",
        ),
        (
            typed("long", json!("7")),
            "expected a java.lang.Long, found a string",
        ),
        (typed("int[]", json!([1.5])), "found java.lang.Double"),
        (typed("java.util.Map", json!([[1]])), "a key and a value"),
        (typed("Long", json!(7)), "cannot be made a Long"),
        (json!(u64::MAX), "does not fit a java.lang.Long"),
        (json!({"@class": 7}), "must be a string"),
        (json!({"@value": 7}), "goes with a"),
        (
            json!({"@class": "a.B", "@data": []}),
            "is not a field's name",
        ),
    ] {
        assert_fails(JavaValue::from_json(json), cause);
    }
}
