//! Bytes that real Spark wrote or accepted.

use std::collections::HashMap;

use flintwire_protocol::rpc::{
    Dialect, EndpointAddress, Envelope, JavaLimits, JavaObject, JavaValue, Payload, Probe,
    RemoteException, RpcAddress,
};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::{read, write};

struct Vector {
    name: &'static str,
    fields: HashMap<&'static str, &'static str>,
    wire: Vec<u8>,
}

/// Those whose names start with one of `prefixes`.
fn vectors(prefixes: &[&str]) -> Vec<Vector> {
    let rows = include_str!("../vectors/rpc.txt").lines();
    let vectors: Vec<_> = rows
        .filter(|row| prefixes.iter().any(|prefix| row.starts_with(prefix)))
        .map(|row| {
            let columns: Vec<_> = row.split('\t').collect();
            let fields = columns[1].split(' ').filter_map(|f| f.split_once('='));
            Vector {
                name: columns[0],
                fields: fields.collect(),
                wire: hex::decode(columns[2]).unwrap(),
            }
        })
        .collect();
    assert!(!vectors.is_empty());
    vectors
}

impl Vector {
    fn get(&self, key: &str) -> Option<String> {
        let text = percent_decode_str(self.fields.get(key)?).decode_utf8();
        Some(text.unwrap().into_owned())
    }

    fn address(&self, key: &str) -> Option<RpcAddress> {
        Some(self.fields[key])
            .filter(|&text| text != "none")
            .map(|text| text.parse().unwrap())
    }

    fn dialect(&self) -> Dialect {
        match self.fields["spark"] {
            "3.5.10" => Dialect::scala_2_12(),
            _ => Dialect::default(),
        }
    }

    /// The value that the fields describe, if it is one that can be built to the byte.
    fn built(&self) -> Option<JavaValue> {
        let (key, _) = (self.fields.iter()).find(|(key, _)| {
            [
                "string", "check", "boolean", "int", "long", "double", "bytes", "type", "address",
            ]
            .contains(key)
        })?;
        let text = self.get(key)?;
        Some(match (*key, text.as_str()) {
            ("string", _) if self.name != "value.some" => text.into(),
            ("check", name) => Probe::new(name).request(&self.dialect()),
            ("boolean", _) => text.parse::<bool>().unwrap().into(),
            ("int", _) => text.parse::<i32>().unwrap().into(),
            ("long", _) => text.parse::<i64>().unwrap().into(),
            ("double", _) => text.parse::<f64>().unwrap().into(),
            ("bytes", _) => hex::decode(text).unwrap().into(),
            ("type", "null") => JavaValue::null(),
            ("type", "unit") => ().into(),
            _ if self.name == "value.rpc_address" => {
                JavaObject::new("org.apache.spark.rpc.RpcAddress")
                    .field("host", "127.0.0.1")
                    .field("port", 7077)
                    .into()
            }
            _ => return None,
        })
    }

    fn json(&self) -> Value {
        serde_json::to_value(read(&self.wire)).unwrap()
    }
}

#[test]
fn requests_decode_and_encode() {
    for vector in vectors(&["request."]) {
        let (sender, receiver) = (vector.address("sender"), vector.address("receiver"));
        let name = vector.get("name").unwrap();
        let envelope = Envelope::decode(&vector.wire).unwrap();
        assert_eq!(envelope.name(), name);
        assert_eq!(
            (&envelope.sender(), &envelope.receiver()),
            (&sender, &receiver)
        );

        let header = Envelope::header(sender.as_ref(), receiver.as_ref(), &name).unwrap();
        assert_eq!([&header, envelope.content()].concat(), vector.wire);
        for len in 0..header.len() {
            assert!(Envelope::decode(&header[..len]).is_err());
        }

        let content = read(envelope.content());
        assert_eq!(content.as_str(), vector.get("string").as_deref());
        assert_eq!(Probe::name_in(&content), vector.get("check").as_deref());
        match vector.get("object") {
            Some(object) => assert!(content.root().as_case_object().unwrap().ends_with(&object)),
            None => assert_eq!(
                write(&vector.built().unwrap(), &vector.dialect()),
                envelope.content()
            ),
        }
    }
}

#[test]
fn every_stream_is_written_back_as_it_was_read_and_no_prefix_is_accepted() {
    for Vector { name, wire, .. } in vectors(&["value.", "reply.", "accepted."]) {
        assert_eq!(write(&read(&wire), &Dialect::default()), wire, "{name}");
        for len in 0..wire.len() {
            let cut = JavaValue::decode(&wire[..len], &JavaLimits::default());
            assert!(cut.is_err(), "{name} cut at {len}");
        }
    }
}

#[test]
fn built_values_are_the_bytes_that_spark_writes() {
    let mut count = 0;
    for vector in vectors(&["value."]) {
        if let Some(built) = vector.built() {
            assert_eq!(
                write(&built, &vector.dialect()),
                vector.wire,
                "{}",
                vector.name
            );
            count += 1;
        }
    }
    assert_eq!(count, 16);
}

#[test]
fn a_case_object_takes_the_form_of_the_dialect() {
    let class = "org.apache.spark.deploy.master.MasterMessages$BoundPortsRequest";
    let value = JavaValue::case_object(class);
    let accepted = &vectors(&["accepted.module_without_uid"])[0];
    assert_eq!(write(&value, &Dialect::default()), accepted.wire);

    let mut dialect = Dialect::scala_2_12();
    let correction = format!(
        "java.io.InvalidClassException: {class}$; local class incompatible: stream classdesc \
         serialVersionUID = 0, local class serialVersionUID = {}\n\tat a.B.c(B.java)",
        0x8c98_137d_9a04_aad5_u64 as i64
    );
    let mut probe = Probe::new("Master").with_classes_of(&value);
    assert!(probe.handle_failure(&correction, &mut dialect));
    assert!(
        vectors(&["request.bound_ports\tspark=3"])[0]
            .wire
            .ends_with(&write(&value, &dialect))
    );
}

#[test]
fn strings_change_their_tag_above_65535_bytes() {
    for vector in vectors(&["prefix."]) {
        let text = vector.fields["repeat"].repeat(vector.fields["count"].parse().unwrap());
        let wire = [&vector.wire, text.as_bytes()].concat();
        assert_eq!(read(&wire).as_str(), Some(&*text));
        assert_eq!(write(&JavaValue::from(text), &vector.dialect()), wire);
    }
}

#[test]
fn values_read_as_their_meaning() {
    for vector in vectors(&["value."]) {
        let expected = match &vector.name["value.".len()..] {
            "null" | "none" => json!(null),
            "true" => json!(true),
            "false" => json!(false),
            "int" => json!(-2),
            "long" => json!(4_294_967_297_i64),
            "double" => json!(1.5),
            "bytes" => json!([0, 1, 255]),
            "bytes_empty" => json!([]),
            "string_array" => json!(["x", "y", "x"]),
            "unit" => json!({"@class": "scala.runtime.BoxedUnit"}),
            "endpoint_ref" => json!("spark://Master@127.0.0.1:7077"),
            "endpoint_ref_client_mode" => json!("spark-client://Executor"),
            _ if vector.fields.contains_key("string") => json!(vector.get("string")),
            _ => continue,
        };
        assert_eq!(vector.json(), expected, "{}", vector.name);
    }
}

#[test]
fn a_masters_replies_are_understood() {
    for vector in vectors(&["reply.", "value.bound_ports"]) {
        let json = vector.json();
        for (&key, &text) in vector.fields.iter().filter(|(key, _)| **key != "spark") {
            let found = match &json[key] {
                Value::Null => "none".to_owned(),
                Value::Array(items) => items.len().to_string(),
                Value::Object(status) => status["i"].to_string(),
                Value::String(text) => text.clone(),
                number => number.to_string(),
            };
            assert_eq!(found, text, "{key} of {}", vector.name);
        }
    }
}

#[test]
fn failures_give_their_class_message_frames_and_causes() {
    for vector in vectors(&["value.failure", "accepted.minimal_failure"]) {
        let error = RemoteException::from_reply(&read(&vector.wire)).unwrap();
        assert_eq!(error.class(), Some(vector.fields["class"]));
        assert_eq!(error.message(), vector.fields["message"]);
        assert_eq!(error.frames(), vector.get("frame").as_slice());
        let causes: Vec<_> = error.causes().map(ToString::to_string).collect();
        let cause = vector.get("cause_class").zip(vector.get("cause_message"));
        let cause = cause.map(|(class, message)| format!("{class}: {message}"));
        assert_eq!(causes, cause.as_slice());
    }
    assert_eq!(RemoteException::from_reply(&"fine".into()), None);
}

#[test]
fn uris_parse_as_in_spark_except_that_hosts_may_have_underscores() {
    for vector in vectors(&["uri\t"]) {
        let uri = str::from_utf8(&vector.wire).unwrap();
        let parsed = uri.parse::<EndpointAddress>();
        if vector.fields["valid"] == "false" {
            assert_eq!(parsed.is_ok(), uri.contains('_'), "{uri}");
            continue;
        }
        let parsed = parsed.unwrap();
        let address = parsed.address().unwrap();
        assert_eq!(parsed.name(), vector.get("name").unwrap());
        assert_eq!(address.host(), vector.fields["host"]);
        assert_eq!(address.port().to_string(), vector.fields["port"]);
        assert_eq!(parsed.to_string().parse(), Ok(parsed));
    }
}

#[test]
fn a_bad_uri_says_what_is_wrong() {
    for (uri, reason) in [
        ("SPARK://e@h:1", "lower case"),
        ("spark://h:7077", "names no endpoint"),
        ("spark://e@h", "no port"),
        ("spark://e@[::1]", "no port"),
        ("spark://e@h:+1", "not a number"),
        ("spark://e@:1", "no host"),
        ("spark://e@::1:7077", "needs brackets"),
        ("spark://e@[h]:1", "IPv6"),
        ("spark://e@a b:1", "only letters"),
        ("spark://e@h:1/", "path"),
    ] {
        let error = uri.parse::<EndpointAddress>().unwrap_err().to_string();
        assert!(error.contains(uri) && error.contains(reason), "{error}");
    }
}
