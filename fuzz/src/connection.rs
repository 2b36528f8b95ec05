//! Any sequence of calls on two sessions, with closes and forged frames among them.

use flintwire_sim::Script;

/// Checks what [`Script::run_secured`] lists.
pub fn run(input: &[u8]) {
    Script::from_bytes(input).run();
}

#[test]
fn seeds() {
    crate::replay_seeds("connection", run);
}
