//! Any fetch of blocks from a block server, with cuts, refusals and evictions at any point.

use flintwire_sim::FetchScript;

/// Checks what [`FetchScript::run`] lists.
pub fn run(input: &[u8]) {
    FetchScript::from_bytes(input).run();
}

#[test]
fn seeds() {
    crate::replay_seeds("block_fetch", run);
}
