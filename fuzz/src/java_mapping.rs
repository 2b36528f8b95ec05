//! Any Java stream as Rust types, and any JSON as a Java value. Neither panics, what is read stays
//! in proportion to the limit, and a message that is read can be built and read again.

use std::collections::BTreeMap;

use flintwire_protocol::rpc::deploy::DeployMessage;
use flintwire_protocol::rpc::{Dialect, JavaLimits, JavaValue, Payload};
use serde_json::Value;

/// The target's body.
pub fn run(input: &[u8]) {
    if let Ok(value) = JavaValue::decode(input, &JavaLimits::default()) {
        check_read(&value, input.len());
    }
    if let Ok(value) = JavaValue::from_json(&mut serde_json::Deserializer::from_slice(input)) {
        check_read(&value, input.len());
        through_each_scala(&value).for_each(|again| check_read(&again, input.len()));
    }
}

fn check_read(value: &JavaValue, input_len: usize) {
    const SIZE: usize = 1 << 20;
    let (root, limits) = (value.root(), JavaLimits::default().max_size(SIZE));
    let plain = serde_json::to_vec(&root.plain()).unwrap();
    assert!(plain.len() <= (16 << 20) + input_len * (64 << 10));
    if let Ok(tree) = root.to_typed_within::<Value>(&limits) {
        assert!(tree.to_string().len() <= 16 * SIZE);
    }
    let _ = root.to_typed_within::<BTreeMap<String, Option<(u8, char, Vec<i64>)>>>(&limits);
    if let Ok(message) = root.to_typed_within::<DeployMessage>(&limits) {
        for again in through_each_scala(&message.clone().into()) {
            assert_eq!(again.to_typed().as_ref(), Ok(&message));
        }
    }
}

/// Leaves out a value that is too deep, or has a name too long, for a stream.
fn through_each_scala(value: &JavaValue) -> impl Iterator<Item = JavaValue> {
    let dialects = [Dialect::default(), Dialect::scala_2_12()];
    dialects.into_iter().filter_map(|dialect| {
        let mut bytes = Vec::new();
        value.encode(&dialect, &mut bytes).ok()?;
        match JavaValue::decode(&bytes, &JavaLimits::default()) {
            Ok(again) => Some(again),
            Err(error) => {
                assert!(error.to_string().contains("deeper"), "{error}");
                None
            }
        }
    })
}

#[test]
fn seeds() {
    crate::replay_seeds("java_mapping", run);
}
