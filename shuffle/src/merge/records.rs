//! What merging keeps in the registry, and so across restarts.
//!
//! Besides an application's merge directories there are these notes, in JSON. They are part of the
//! store's format: every later release must read them.
//!
//! | Key | Note |
//! |---|---|
//! | `merge` | [`AttemptNote`] |
//! | `merge/<shuffle id>` | [`FinalizedNote`] |

use std::path::PathBuf;

use flintwire_protocol::blocks::merge::{MergeTarget, MergedFile, Merger, ShuffleMergeId};
use flintwire_runtime::Failure;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::disk::{Place, Registry};
use crate::{DirLayout, Registration};

/// An application's merge directories.
#[derive(Debug)]
pub(super) struct MergeDirs {
    /// Over the resolved directories.
    pub(super) layout: DirLayout,
    pub(super) places: Vec<Place>,
}

pub(super) type AppAttempt = flintwire_protocol::blocks::merge::AppAttempt<MergeDirs>;

impl MergeDirs {
    fn new(places: &[Place], sub_dirs: i32) -> Result<Self, Failure> {
        Ok(Self {
            layout: DirLayout::new(places.iter().map(|place| &place.resolved), sub_dirs)?,
            places: places.into(),
        })
    }

    /// As the executor would spell them.
    pub(super) fn registered(&self) -> Vec<String> {
        self.places.iter().map(|p| p.registered.clone()).collect()
    }
}

/// Where one of a partition's files belongs.
pub(super) fn path_of(
    registry: &Registry,
    owner: &AppAttempt,
    (merge, reduce_id): (ShuffleMergeId, i32),
    file: MergedFile,
) -> Result<PathBuf, Failure> {
    let name = merge.file_name(&owner.app_id, reduce_id, file);
    confine(registry, owner.dirs.layout.path(&name))
}

/// The roots may have changed since the registration.
pub(super) fn confine(registry: &Registry, path: PathBuf) -> Result<PathBuf, Failure> {
    match registry.roots.contain(&path) {
        true => Ok(path),
        false => Err(Failure::new(format_args!(
            "{} is no longer under any of the service's local directories",
            path.display()
        ))),
    }
}

/// Notes an attempt as the application's current one, in place of all that was noted of others.
/// The caller saves.
pub(super) fn note_attempt(
    registry: &Registry,
    registration: &Registration,
    attempt: i32,
    places: Vec<Place>,
) -> Result<MergeDirs, Failure> {
    let (app_id, sub_dirs) = (
        registration.executor.app_id(),
        registration.layout.sub_dirs(),
    );
    let dirs = MergeDirs::new(&places, sub_dirs)?;
    let has_predecessor = !registry.merge_dirs(app_id).is_empty();
    registry.set_merge_dirs(app_id, places, registration.authenticated)?;
    set_note(
        registry,
        app_id,
        ATTEMPT_KEY,
        &AttemptNote { attempt, sub_dirs },
    )?;
    if has_predecessor {
        for (app, key, _) in registry.notes() {
            if *app == *app_id && key.starts_with(FINALIZED_PREFIX) {
                registry.set_note(app_id, &key, None)?;
            }
        }
    }
    Ok(dirs)
}

/// Blocks until it is durable that a merge is finalized.
pub(super) fn save_finalized(
    registry: &Registry,
    owner: &AppAttempt,
    merge: ShuffleMergeId,
) -> Result<(), Failure> {
    let note = FinalizedNote {
        attempt: owner.attempt,
        merge_id: merge.merge_id,
    };
    let key = format!("{FINALIZED_PREFIX}{}", merge.shuffle_id);
    set_note(registry, &owner.app_id, &key, &note)?;
    Ok(registry.save()?)
}

/// Tells a new merger what the one before it knew.
pub(super) fn restore(registry: &Registry, merger: &mut Merger<MergeDirs>) {
    // In key order, an application's attempt comes before its shuffles.
    for (app_id, key, note) in registry.notes() {
        let mut restore_one = || -> Result<(), Failure> {
            if key == ATTEMPT_KEY {
                let AttemptNote { attempt, sub_dirs } = serde_json::from_slice(&note)?;
                let dirs = MergeDirs::new(&registry.merge_dirs(&app_id), sub_dirs)?;
                merger.register(&app_id, attempt, dirs);
            } else if let Some(shuffle_id) = key.strip_prefix(FINALIZED_PREFIX) {
                let FinalizedNote { attempt, merge_id } = serde_json::from_slice(&note)?;
                let merge = ShuffleMergeId::new(shuffle_id.parse()?, merge_id);
                merger.restore(MergeTarget::new(&app_id, attempt, merge));
            }
            Ok(())
        };
        if let Err(failure) = restore_one() {
            warn!(?app_id, ?key, %failure, "ignoring a merge record that cannot be read");
        }
    }
}

#[derive(Serialize, Deserialize)]
struct AttemptNote {
    attempt: i32,
    sub_dirs: i32,
}

#[derive(Serialize, Deserialize)]
struct FinalizedNote {
    /// A job of an attempt that has been replaced may still write its note.
    attempt: i32,
    merge_id: i32,
}

fn set_note(
    registry: &Registry,
    app_id: &str,
    key: &str,
    note: &impl Serialize,
) -> Result<(), Failure> {
    registry.set_note(app_id, key, Some(&serde_json::to_vec(note)?))
}

const ATTEMPT_KEY: &str = "merge";
const FINALIZED_PREFIX: &str = "merge/";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_notes_of_format_2_are_read() {
        assert_eq!([ATTEMPT_KEY, FINALIZED_PREFIX], ["merge", "merge/"]);
        let note: AttemptNote = serde_json::from_str(r#"{"attempt":2,"sub_dirs":64}"#).unwrap();
        assert_eq!((note.attempt, note.sub_dirs), (2, 64));
        let note: FinalizedNote = serde_json::from_str(r#"{"attempt":2,"merge_id":7}"#).unwrap();
        assert_eq!((note.attempt, note.merge_id), (2, 7));
    }
}
