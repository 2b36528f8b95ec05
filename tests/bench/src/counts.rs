//! Instructions and allocations for a round trip, which do not move with the host's load.
//!
//! Valgrind counts both ends in one process, on one thread, in user space. Two runs of different
//! lengths cancel the cost of starting.

use std::collections::BTreeSet;
use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::Bench;
use crate::contender::{Contender, value_name};
use crate::results::Metric::Less;
use crate::roles::Work;

const ROUND_TRIPS: u32 = 10_240;

/// A unit, the Valgrind tool that counts it, and the words before the total in that tool's summary.
const COUNTERS: [(&str, [&str; 2], &str); 2] = [
    (
        "instructions",
        ["--tool=callgrind", "--callgrind-out-file=/dev/null"],
        "Collected :",
    ),
    (
        "allocations",
        ["--tool=memcheck", "--undef-value-errors=no"],
        "total heap usage:",
    ),
];

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    use Contender::{BareTokio, Core, Tokio};
    let trials: [(_, _, _, &[_]); _] = [
        (
            "Counts for an RPC, 1 in flight",
            Work::Rpc,
            1,
            &[Tokio, Core, BareTokio],
        ),
        (
            "Counts for an RPC, 256 in flight",
            Work::Rpc,
            256,
            &[Tokio, Core],
        ),
        (
            "Counts for an endpoint ask, 256 in flight",
            Work::Ask,
            256,
            &[Tokio],
        ),
    ];
    for (name, work, in_flight, contenders) in trials {
        // Another round would give the same.
        for contender in BTreeSet::from_iter(bench.turns(name, contenders)) {
            for (unit, tool, label) in COUNTERS {
                let count = |trips| count(tool, label, (contender, work), [in_flight, trips]);
                let each = (count(2 * ROUND_TRIPS)? - count(ROUND_TRIPS)?) / f64::from(ROUND_TRIPS);
                bench.results.record(name, Less(unit), contender, each);
            }
        }
    }
    Ok(())
}

fn count(
    tool: [&str; 2],
    label: &str,
    (contender, work): (Contender, Work),
    load: [u32; 2],
) -> Result<f64> {
    let output = Command::new("valgrind")
        .args(tool)
        .arg(env::current_exe()?)
        .args(["round-trips", &value_name(contender), &value_name(work)])
        .args(load.map(|number| number.to_string()))
        .output()
        .context("the counts need valgrind")?;
    let summary = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{summary}");
    let total = summary
        .split_once(label)
        .and_then(|(_, rest)| rest.split_whitespace().next())
        .with_context(|| format!("no total in {summary}"))?;
    Ok(total.replace(',', "").parse()?)
}
