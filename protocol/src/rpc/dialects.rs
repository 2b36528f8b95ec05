use std::collections::HashMap;

use super::{Dialect, RpcAddress};

/// What the links of one environment have learned about their peers' classes, for later links to
/// [preload](super::Link::preload).
///
/// ```
/// use flintwire_protocol::rpc::{Dialect, Dialects};
///
/// let (master, worker) = ("master:7077".parse()?, "worker:7078".parse()?);
/// let mut dialects = Dialects::default();
/// dialects.record(Some(&master), &Dialect::from_iter([("com.example.Job", 7)]));
/// assert!(dialects.guess(Some(&worker)).uids().eq([("com.example.Job", 7)]));
/// # Ok::<(), flintwire_protocol::rpc::AddressError>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Dialects {
    by_address: HashMap<RpcAddress, Dialect>,
    /// The guess for a new peer, since the JVMs of one cluster mostly run one build.
    latest: Dialect,
}

impl Dialects {
    /// The best guess for the peer that listens at `address`, or for one that does not listen.
    pub fn guess(&self, address: Option<&RpcAddress>) -> &Dialect {
        let known = address.and_then(|address| self.by_address.get(address));
        known.unwrap_or(&self.latest)
    }

    /// Adds what a link to that peer has learned.
    pub fn record(&mut self, address: Option<&RpcAddress>, dialect: &Dialect) {
        self.latest.learn_from(dialect);
        let Some(address) = address.filter(|address| address.host().len() <= MAX_HOST) else {
            return;
        };
        if self.by_address.len() >= MAX_ADDRESSES && !self.by_address.contains_key(address) {
            self.by_address.clear();
        }
        let known = self.by_address.entry(address.clone()).or_default();
        known.learn_from(dialect);
    }
}

/// Peers choose the addresses that they advertise. Forgetting one costs at most a few wrong guesses.
const MAX_ADDRESSES: usize = 1024;
/// The longest name that DNS has.
const MAX_HOST: usize = 255;
