//! Any sequence of pushes, finalizations and removals, with cuts, write errors and restarts among them.

use flintwire_sim::MergeScript;

/// Checks what [`MergeScript::run`] lists.
pub fn run(input: &[u8]) {
    MergeScript::from_bytes(input).run();
}

#[test]
fn seeds() {
    crate::replay_seeds("merge", run);
}
