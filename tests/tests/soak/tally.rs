//! Counts of what has happened, and their table.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::outcome::Outcome;
use crate::services::MODES;
use crate::traffic::Kind;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally(BTreeMap<String, usize>);

#[derive(Debug, Clone, Copy)]
pub(crate) enum Fault {
    Cut,
    Stall,
    Trickle,
    Kill,
    Exhaustion,
    FullDisk,
    LostFile,
    ShortFile,
}

impl Fault {
    const OF_NODES: [Self; 5] = [
        Self::Cut,
        Self::Stall,
        Self::Trickle,
        Self::Kill,
        Self::Exhaustion,
    ];
    const OF_DISK: [Self; 3] = [Self::FullDisk, Self::LostFile, Self::ShortFile];
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Operation {
    Rotation,
    AppAdded,
    AppRemoved,
    SecretRefused,
    TrespassRefused,
}

impl Operation {
    const ALL: [Self; 5] = [
        Self::Rotation,
        Self::AppAdded,
        Self::AppRemoved,
        Self::SecretRefused,
        Self::TrespassRefused,
    ];
}

impl Tally {
    pub(crate) fn add_request(&mut self, kind: Kind, outcome: Outcome, mode: &str, bytes: usize) {
        self.add(name((kind, outcome)), 1);
        self.add(name(outcome), 1);
        self.add(name(mode), bytes);
    }

    /// Counts a [`Fault`] or an [`Operation`].
    pub(crate) fn count(&mut self, event: impl fmt::Debug) {
        self.add(name(event), 1);
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for (name, count) in other.0 {
            self.add(name, count);
        }
    }

    /// Something that a soak must include, and this one has not yet.
    pub(crate) fn missing(&self) -> Option<String> {
        let kinds = Kind::ALL.map(|kind| name((kind, Outcome::Verified)));
        (kinds.into_iter())
            .chain(Outcome::ALL.map(name))
            .chain([name((Kind::Blocks, Outcome::BadFile))])
            .chain(MODES.map(name))
            .chain(Fault::OF_NODES.map(name))
            .chain(Fault::OF_DISK.map(name))
            .chain(Operation::ALL.map(name))
            .find(|name| self.0.get(name).is_none_or(|&count| count == 0))
    }

    fn add(&mut self, name: String, count: usize) {
        *self.0.entry(name).or_default() += count;
    }

    fn get(&self, what: impl fmt::Debug) -> usize {
        self.0.get(&name(what)).copied().unwrap_or(0)
    }

    fn sum(&self, all: &[impl fmt::Debug]) -> usize {
        all.iter().map(|what| self.get(what)).sum()
    }

    fn list(&self, all: &[impl fmt::Debug]) -> String {
        let counts = all
            .iter()
            .map(|what| format!("{what:?} {}", self.get(what)));
        Vec::from_iter(counts).join(", ")
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |title: &str, cells: [String; Outcome::ALL.len()]| {
            let cells = cells.map(|cell| format!("{cell:>10}"));
            writeln!(f, "{title:12}{}", cells.concat())
        };
        row("", Outcome::ALL.map(name))?;
        for kind in Kind::ALL {
            let counts = Outcome::ALL.map(|outcome| self.get((kind, outcome)).to_string());
            row(&name(kind), counts)?;
        }
        let totals = Outcome::ALL.map(|outcome| self.get(outcome).to_string());
        row("All", totals)?;
        let bytes = MODES.map(|mode| format!("{mode} {}", self.get(mode) >> 20));
        writeln!(f, "MiB verified: {}", bytes.join(", "))?;
        writeln!(f, "Faults: {}", self.list(&Fault::OF_NODES))?;
        writeln!(f, "Disk faults: {}", self.list(&Fault::OF_DISK))?;
        writeln!(f, "Operations: {}", self.list(&Operation::ALL))?;
        write!(
            f,
            "Totals: {} requests, {} bytes verified, {} merges, {} rotations, {} disk faults",
            self.sum(&Outcome::ALL),
            self.sum(&MODES),
            self.sum(&[Outcome::Verified, Outcome::Partial].map(|end| (Kind::Merge, end))),
            self.get(Operation::Rotation),
            self.sum(&Fault::OF_DISK),
        )
    }
}

fn name(what: impl fmt::Debug) -> String {
    format!("{what:?}")
}
