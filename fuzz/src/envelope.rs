//! Any bytes as an RPC envelope, an endpoint URI and a failure's text. Nothing panics, and what is
//! accepted reads the same after being written.

use flintwire_protocol::rpc::{EndpointAddress, Envelope, JavaLimits, Payload, RemoteException};

/// The target's body.
pub fn run(input: &[u8]) {
    if let Ok(envelope) = Envelope::decode(input) {
        let (sender, receiver) = (envelope.sender(), envelope.receiver());
        // Replacement characters can make a field too long to write.
        if let Ok(mut body) = Envelope::header(sender.as_ref(), receiver.as_ref(), envelope.name())
        {
            body.extend(envelope.content());
            assert_eq!(Envelope::decode(&body).as_ref(), Ok(&envelope));
        }
        let _ = serde_json::Value::decode(envelope.content(), &JavaLimits::default());
    }

    let text = String::from_utf8_lossy(input);
    if let Ok(endpoint) = text.parse::<EndpointAddress>() {
        assert_eq!(endpoint.to_string().parse(), Ok(endpoint));
    }
    let printed = RemoteException::from_trace(&text).to_string();
    assert!(!printed.contains(char::is_control));
}

#[test]
fn seeds() {
    crate::replay_seeds("envelope", run);
}
