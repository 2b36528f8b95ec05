//! Streams made to exhaust the stack, the memory or the time of whoever handles them.

use flintwire_protocol::rpc::{
    Dialect, JavaError, JavaLimits, JavaObject, JavaValue, Payload, PayloadError, RemoteException,
};

use crate::{read, write};

const HEADER: &[u8] = b"\xac\xed\x00\x05";
/// Handle 0, wherever it comes first.
const ARRAY_CLASS: &[u8] = b"\x72\x00\x02[L\0\0\0\0\0\0\0\0\x02\x00\x00\x78\x70";

fn reference(handle: u32) -> Vec<u8> {
    [&[0x71][..], &(0x7e_0000 + handle).to_be_bytes()].concat()
}

/// The start of a stream whose value, handle 1, is an array.
fn outer_array(len: u32) -> Vec<u8> {
    [HEADER, &[0x75], ARRAY_CLASS, &len.to_be_bytes()].concat()
}

fn inner_array(len: u32) -> Vec<u8> {
    [&[0x75][..], &reference(0), &len.to_be_bytes()].concat()
}

/// An array of `count` arrays, each holding the one before it `width` times.
fn chain(count: u32, width: u32) -> Vec<u8> {
    let mut stream = [outer_array(count), inner_array(0)].concat();
    for previous in 2..=count {
        stream.extend(inner_array(width));
        stream.extend(reference(previous).repeat(width as usize));
    }
    stream
}

fn last_element(value: &JavaValue) -> JavaValue {
    value.root().elements().unwrap().last().unwrap().into()
}

fn refusal(stream: &[u8], limits: JavaLimits) -> JavaError {
    match JavaValue::decode(stream, &limits) {
        Err(PayloadError::Java(error)) => error,
        other => panic!("{other:?}"),
    }
}

#[test]
fn nesting_is_accepted_up_to_the_limit() {
    let nested = |depth| [outer_array(1), inner_array(1).repeat(depth), vec![0x70]].concat();
    assert_eq!(write(&read(&nested(126)), &Dialect::default()), nested(126));
    for depth in [127, 1_000_000] {
        assert_eq!(
            refusal(&nested(depth), JavaLimits::default()),
            JavaError::TooDeep(128)
        );
    }
}

#[test]
fn size_and_handles_are_limited() {
    let nulls = [outer_array(10_000), vec![0x70; 10_000]].concat();
    let limits = JavaLimits::default();
    assert_eq!(
        refusal(&nulls, limits.max_size(50_000)),
        JavaError::TooLarge(50_000)
    );
    assert!(JavaValue::decode(&chain(10, 1), &limits.max_handles(12)).is_ok());
    assert_eq!(
        refusal(&chain(10, 1), limits.max_handles(11)),
        JavaError::TooManyHandles(11)
    );
}

#[test]
fn a_lone_string_heeds_every_limit() {
    let stream = [&[0xac, 0xed, 0, 5, 0x74, 0x10, 0][..], &[b'x'; 4096]].concat();
    let limits = JavaLimits::default();
    for (limits, error) in [
        (limits.max_size(4096), JavaError::TooLarge(4096)),
        (limits.max_handles(0), JavaError::TooManyHandles(0)),
        (limits.max_depth(0), JavaError::TooDeep(0)),
    ] {
        assert_eq!(refusal(&stream, limits), error);
    }
    let least = limits.max_size(4200).max_handles(1).max_depth(1);
    let text = JavaValue::decode(&stream, &least).unwrap();
    assert_eq!(text.as_str(), Some(&*"x".repeat(4096)));
}

#[test]
fn a_declared_length_allocates_nothing() {
    let long_string = [HEADER, &[0x7c], &i64::MAX.to_be_bytes()].concat();
    let claims = [
        outer_array(100_000),
        inner_array(100_000).repeat(100),
        vec![0; 100_000],
    ]
    .concat();
    for stream in [long_string, outer_array(i32::MAX as u32), claims] {
        let cost = allocation_counter::measure(|| _ = refusal(&stream, JavaLimits::default()));
        assert!(cost.bytes_max < 32 << 10, "{cost:?}");
    }
}

#[test]
fn malformed_streams_name_their_fault() {
    let class = |parent: &[u8]| [b"\x72\x00\x01A\0\0\0\0\0\0\0\0\x02\x00\x00\x78", parent].concat();
    for (body, reason) in [
        (reference(0), "unknown handle"),
        (b"\x71\0\0\0\0".to_vec(), "unknown handle"),
        (class(&reference(0)), "descriptor was expected"),
        (b"\x73\x74\x00\x00".to_vec(), "descriptor was expected"),
        (b"\x73\x70".to_vec(), "no class"),
        ([&[0x75], &class(&[0x70])[..]].concat(), "not an array"),
        (vec![0x77, 0], "unexpected tag 0x77"),
        (vec![0x79], "reset"),
        (vec![0x73, 0x7d], "proxy"),
    ] {
        let error = refusal(&[HEADER, &body].concat(), JavaLimits::default());
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn a_long_chain_of_references_is_written_printed_and_dropped() {
    let deep = last_element(&read(&chain(50_000, 1)));
    assert!(write(&deep, &Dialect::default()).len() > 50_000);
    assert_eq!(format!("{deep:?}"), "[L");
    let json = serde_json::to_string(&deep).unwrap();
    assert!(json.len() < 200 && json.contains("too deep"), "{json}");
}

#[test]
fn sharing_does_not_multiply_the_output() {
    let doubling = last_element(&read(&chain(55, 2)));
    let json = serde_json::to_string(&doubling).unwrap();
    assert!(json.len() < 1 << 20 && json.contains("too much repetition"));

    let text = [&b"\x74\xff\xff"[..], &[b'a'; 65_535]].concat();
    let repeated = [outer_array(10_001), text, reference(2).repeat(10_000)].concat();
    assert!(serde_json::to_string(&read(&repeated)).unwrap().len() < 8 << 20);
}

#[test]
fn a_cycle_is_marked() {
    let value = read(&[outer_array(1), reference(1)].concat());
    assert_eq!(
        serde_json::to_string(&value).unwrap(),
        r#"[{"@cycle":"[L"}]"#
    );
}

#[test]
fn a_trace_of_endless_causes_is_cut() {
    let error = RemoteException::from_trace(&"\nCaused by: x".repeat(80_000));
    assert_eq!(error.causes().count(), 32);
}

#[test]
fn debug_output_is_short_however_many_fields_there_are() {
    let name = |n| format!("{n:01000}");
    let wide = (0..1000).fold(JavaObject::new("a.Wide"), |object, n| {
        object.field(&name(n), n)
    });
    let shown = format!("{:?}", JavaValue::from(wide));
    assert!(
        shown.len() < 10_000 && shown.ends_with(" = 31, …)"),
        "{shown}"
    );
}
