//! In place of `api_server.rs`, in a program that was built without the feature `kubernetes`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use flintwire_protocol::disks::Pod;

pub(super) enum ApiServer {}

impl ApiServer {
    pub(super) async fn from_environment() -> Result<Self> {
        bail!("--kubernetes needs a program that was built with `--features kubernetes`")
    }

    pub(super) async fn pods_of(&self, _: &BTreeSet<String>) -> Result<BTreeMap<String, Vec<Pod>>> {
        match *self {}
    }
}
