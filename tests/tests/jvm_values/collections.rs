use flintwire_protocol::rpc::JavaValue;
use flintwire_tests::{Spark, on_each_spark};
use serde_json::{Value, json};

use crate::{Jvm, read};

on_each_spark!(every_collection_class_is_read, the_jvm_reads_what_is_built);

fn every_collection_class_is_read(spark: Spark) {
    let mut jvm = Jvm::start(spark);
    let (mut line, mut count) = (jvm.run("samples"), 0);
    while line != "end" {
        let [kind, class, hex] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let (shape, size) = kind.split_at(kind.find(char::is_numeric).unwrap_or(0));
        let numbers = 0..size.parse().unwrap_or(0);
        let expected: Value = match shape {
            "seq" | "set" => numbers.map(|number| number.to_string()).collect(),
            "map" => numbers.map(|number| (number.to_string(), number)).collect(),
            "bytes" => numbers.map(|_| 0).collect(),
            _ => kind.parse().unwrap(),
        };
        let mut found: Value = read(hex).to_typed().expect(class);
        if let ("set", Value::Array(items)) = (shape, &mut found) {
            items.sort_by_key(|item| item.as_str().unwrap().parse::<i32>().unwrap());
        }
        assert_eq!(found, expected, "{class}");
        (line, count) = (jvm.process.line(), count + 1);
    }
    assert!(count > 280, "{count}");
}

fn the_jvm_reads_what_is_built(spark: Spark) {
    let mut jvm = Jvm::start(spark);
    let typed = |class: &str, value: Value| json!({"@class": class, "@value": value});
    let state = "enumeration org.apache.spark.deploy.ExecutorState";
    for (json, expected) in [
        (json!([]), "List()"),
        (json!(["a", [1, 2.5], null]), "List(a, List(1, 2.5), null)"),
        (json!({}), "Map()"),
        (json!({"a": {"b": true}}), "Map(a -> Map(b -> true))"),
        (
            typed("scala.collection.immutable.Set", json!([1, 1])),
            "Set(1)",
        ),
        (typed("scala.collection.immutable.Set", json!([])), "Set()"),
        (typed("scala.Tuple", json!([1, "a", false])), "(1,a,false)"),
        (typed("scala.Option", json!([7])), "Some(List(7))"),
        (typed("java.util.List", json!([1, "a"])), "[1, a]"),
        (typed("java.util.Set", json!([2, 1, 2])), "[1, 2]"),
        (typed("java.util.Map", json!([[1, "a"]])), "{1=a}"),
        (typed("long[]", json!([1, -2])), "[1, -2]"),
        (typed("float[]", json!([1.5])), "[1.5]"),
        (typed("char[]", json!(["a", "b"])), "[a, b]"),
        (typed("boolean[]", json!([true])), "[true]"),
        (typed("java.lang.String[]", json!(["a"])), "[a]"),
        (typed(state, json!("LOST")), "LOST"),
        (
            typed("enum java.util.concurrent.TimeUnit", json!("DAYS")),
            "DAYS",
        ),
        (
            typed("java.lang.Exception", json!("no")),
            "java.lang.Exception: no",
        ),
    ] {
        let text = jvm.run_on("read", &JavaValue::from_json(json).unwrap());
        assert_eq!(text, format!("[{expected}]"));
    }

    let bytes = flintwire_tests::noise(1, 5000);
    let buffer = read(&jvm.run_on("echo", &JavaValue::buffer(bytes.clone())));
    assert_eq!(buffer.root().as_buffer().unwrap(), &bytes[..]);
    let long = read(&jvm.run_on("echo", &JavaValue::seq(0..20_000)));
    assert_eq!(long.to_typed(), Ok(Vec::from_iter(0..20_000)));
    let large = read(&jvm.run_on("echo", &JavaValue::map((0..100).map(|key| (key, -key)))));
    let large: std::collections::BTreeMap<i32, i32> = large.to_typed().unwrap();
    assert!(large.into_iter().eq((0..100).map(|key| (key, -key))));
}
