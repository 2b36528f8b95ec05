//! Any sequence of look-ups, sends, asks and replies between two endpoint links.

use flintwire_sim::LinkScript;

/// Checks what [`LinkScript::run`] lists.
pub fn run(input: &[u8]) {
    LinkScript::from_bytes(input).run();
}

#[test]
fn seeds() {
    crate::replay_seeds("link", run);
}
