use std::time::Duration;

use flintwire_protocol::rpc::{
    Dialect, EndpointAddress, Envelope, JavaLimits, JavaObject, JavaValue, Payload, PayloadError,
    Probe, RemoteException,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{read, write};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Expression {
    Number { value: i64 },
    Negated(Box<Self>),
}

fn typed<T: Payload>(bytes: &[u8]) -> Result<T, PayloadError> {
    T::decode(bytes, &JavaLimits::default())
}

#[test]
fn a_typed_payload_keeps_its_format() {
    let value = Expression::Number { value: -1 };
    let wire = b"\xf1\x17\x00\x01\x81\xa6Number\x81\xa5value\xff";
    assert_eq!(write(&value, &Dialect::default()), wire);
    assert_eq!(typed(wire), Ok(value));
}

#[test]
fn the_two_kinds_of_payload_are_not_taken_for_each_other() {
    let rust = write(&"hi".to_owned(), &Dialect::default());
    let java = write(&JavaValue::from("hi"), &Dialect::default());
    assert_eq!(
        typed::<JavaValue>(&rust).unwrap_err(),
        PayloadError::ExpectedJava
    );
    assert_eq!(typed::<u8>(&java), Err(PayloadError::ExpectedTyped("u8")));
    let error = typed::<Expression>(&rust).unwrap_err().to_string();
    assert!(
        error.contains("Expression") && error.contains("unknown variant `hi`"),
        "{error}"
    );
}

#[test]
fn a_recursive_type_cannot_overflow_the_stack() {
    let nested = |depth| {
        let levels = b"\x81\xa7Negated".repeat(depth);
        [b"\xf1\x17\x00\x01", &levels[..], b"\x81\xa6Number\x91\x01"].concat()
    };
    assert!(typed::<Expression>(&nested(126)).is_ok());
    let error = typed::<Expression>(&nested(200_000)).unwrap_err();
    assert!(error.to_string().contains("depth limit"), "{error}");
}

#[test]
fn a_described_object_reads_back_in_both_dialects() {
    let endpoint: EndpointAddress = "spark://a%20b@[::1]:7".parse().unwrap();
    let value: JavaValue = JavaObject::new("a.Child")
        .field("state", JavaValue::case_object("a.Idle$"))
        .field("small", -3_i8)
        .boxed("count", 4_i16)
        .field("ratio", 0.5_f32)
        .field("some", JavaValue::option(Some(7_i64.into())))
        .field("names", JavaValue::array("java.lang.String", ["x", "y"]))
        .field("unit", JavaValue::enum_constant("a.Unit", "DAYS"))
        .field("peer", JavaValue::endpoint(&endpoint, Duration::MAX))
        .extends(JavaObject::new("a.Parent").field("id", 1))
        .into();
    let expected = json!({
        "@class": "a.Child", "id": 1, "state": "a.Idle", "small": -3, "count": 4, "ratio": 0.5,
        "some": 7, "names": ["x", "y"], "unit": "DAYS", "peer": "spark://a%20b@[::1]:7",
    });
    for dialect in [Dialect::default(), Dialect::scala_2_12()] {
        let value = read(&write(&value, &dialect));
        assert_eq!(serde_json::to_value(&value).unwrap(), expected);
        assert_eq!(
            value.field("peer").unwrap().as_endpoint().as_ref(),
            Some(&endpoint)
        );
        assert_eq!(
            value.field("count").unwrap().class_name(),
            Some("java.lang.Short")
        );
    }
}

#[test]
fn half_a_surrogate_pair_is_replaced() {
    let text = read(b"\xac\xed\x00\x05\x74\x00\x05a\xed\xa0\xbdb");
    assert_eq!(text.as_str().unwrap().replace('\u{fffd}', ""), "ab");
}

#[test]
fn a_name_too_long_for_an_envelope_is_refused() {
    assert!(Envelope::header(None, None, &"a".repeat(65_535)).is_ok());
    let error = Envelope::header(None, None, &"\0".repeat(32_768)).unwrap_err();
    assert!(
        error.to_string().contains("name cannot be 65536"),
        "{error}"
    );
}

#[test]
fn a_probe_takes_a_bounded_number_of_corrections_to_its_own_classes() {
    let correction = |class| {
        format!(
            "java.io.InvalidClassException: {class}; local class incompatible: stream classdesc \
             serialVersionUID = 0, local class serialVersionUID = -5"
        )
    };
    let (mut dialect, value) = (Dialect::default(), JavaObject::new("a.B").into());
    let mut probe = Probe::new("e").with_classes_of(&value);
    assert!(!probe.handle_failure(&correction("a.Other"), &mut dialect));
    assert!(!probe.handle_failure("java.io.IOException: no", &mut dialect));
    let again = (0..9).filter(|_| probe.handle_failure(&correction("a.B"), &mut dialect));
    assert_eq!(again.count(), 2);

    assert!(!dialect.knows(&value));
    probe.finish(&mut dialect);
    assert!(dialect.knows(&value));
    let fixed = JavaValue::from(JavaObject::new("a.B").uid(-5));
    assert_eq!(write(&value, &dialect), write(&fixed, &Dialect::default()));
}

#[test]
fn a_trace_is_taken_apart() {
    let error = RemoteException::from_trace(
        "org.apache.spark.SparkException: two\nlines\r\n\tat a.B.c(B.java:7)\r\n\tat a.B.d(B.java)\r\n\
         Caused by: java.io.EOFException\n\t... 2 more\nCaused by: app.toml: not found\n",
    );
    assert_eq!(
        error.to_string(),
        r"org.apache.spark.SparkException: two\nlines"
    );
    assert_eq!(error.frames(), ["a.B.c(B.java:7)", "a.B.d(B.java)"]);
    let causes: Vec<_> = error.causes().map(|e| (e.class(), e.message())).collect();
    assert_eq!(
        causes,
        [
            (Some("java.io.EOFException"), ""),
            (None, "app.toml: not found")
        ]
    );
}
