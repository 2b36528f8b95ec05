//! Any sequence of jobs on a disk that is fast, slow or hanging.

use flintwire_sim::DiskScript;

/// Checks what [`DiskScript::run`] lists.
pub fn run(input: &[u8]) {
    DiskScript::from_bytes(input).run();
}

#[test]
fn seeds() {
    crate::replay_seeds("disks", run);
}
