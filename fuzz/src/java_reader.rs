//! Any bytes as a Java stream. Reading never panics. What it accepts can be inspected and printed,
//! and is written as a stream that means the same.

use flintwire_protocol::rpc::{
    Dialect, JavaError, JavaLimits, JavaValue, Payload, PayloadError, Probe, RemoteException,
};

/// The target's body.
pub fn run(input: &[u8]) {
    let Ok(value) = JavaValue::decode(input, &JavaLimits::default()) else {
        return;
    };
    let meaning = |value: &JavaValue| {
        let name = Probe::name_in(value).map(str::to_owned);
        (
            format!("{value:?}"),
            name,
            RemoteException::from_reply(value),
        )
    };
    let json = serde_json::to_vec(&value).unwrap();
    assert!(json.len() <= (16 << 20) + input.len() * 4096);

    let written = write(&value);
    match JavaValue::decode(&written, &JavaLimits::default()) {
        // What a class annotation first held is written where it is next used, perhaps deeper.
        Err(PayloadError::Java(JavaError::TooDeep(_))) => {}
        again => {
            let again = again.unwrap();
            assert_eq!(meaning(&again), meaning(&value));
            assert_eq!(write(&again), written);
        }
    }
}

fn write(value: &JavaValue) -> Vec<u8> {
    let mut out = Vec::new();
    value.encode(&Dialect::default(), &mut out).unwrap();
    out
}

#[test]
fn seeds() {
    crate::replay_seeds("java_reader", run);
}
