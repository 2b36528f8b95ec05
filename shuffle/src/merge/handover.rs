//! Passing the open merges to the next process of an upgrade.

use std::collections::BTreeMap;

use flintwire_protocol::blocks::merge::{MergeError, Merger};
use serde::{Deserialize, Serialize};

use super::MergeStore;

/// By application.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct OpenMerges(BTreeMap<String, Encoded>);

#[derive(Debug, Serialize, Deserialize)]
struct Encoded(#[serde(with = "hex")] Vec<u8>);

impl MergeStore {
    /// See [`Merger::suspend`].
    pub(crate) fn suspend(&self, is_suspended: bool) {
        self.driver.update(|merger| merger.suspend(is_suspended));
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.driver.inspect(Merger::is_settled)
    }

    pub(crate) fn open_merges<'a>(&self, app_ids: impl Iterator<Item = &'a str>) -> OpenMerges {
        self.driver.inspect(|merger| {
            let merges = app_ids.map(|app_id| (app_id.into(), Encoded(merger.open_merges(app_id))));
            OpenMerges(merges.filter(|(_, merges)| !merges.0.is_empty()).collect())
        })
    }

    pub(crate) fn reopen(&self, merges: &OpenMerges) -> Result<(), MergeError> {
        self.driver.update(|merger| {
            (merges.0.iter()).try_for_each(|(app_id, merges)| merger.reopen(app_id, &merges.0))
        })
    }
}
