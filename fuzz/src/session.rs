//! Two sessions that both ask and both answer, under any limits.

use flintwire_sim::{Duel, Ending};

/// Checks what [`Duel::run`] lists, and that evenly matched ends never deadlock.
pub fn run(input: &[u8]) {
    let duel = Duel::from_bytes(input);
    duel.run();
    assert_eq!(duel.evenly_matched().run(), Ending::Finished);
}

#[test]
fn seeds() {
    crate::replay_seeds("session", run);
}
