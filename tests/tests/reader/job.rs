//! A real Spark application under remote control: see `reducer_job.py`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use flintwire_tests::{Process, Spark, flintwire};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) type Keys<'a> = [(&'a str, &'a str)];

pub(crate) struct Job(Process);

#[derive(Deserialize)]
pub(crate) struct App {
    pub(crate) url: String,
    pub(crate) dir: PathBuf,
}

pub(crate) struct Shuffle {
    pub(crate) id: i32,
    pub(crate) rows: usize,
    pub(crate) partitions: i32,
    /// What Spark's own reducers found.
    pub(crate) expected: Tally,
}

/// For each partition that has rows, their count and the sum of their ids.
pub(crate) type Tally = BTreeMap<i32, (u64, u64)>;

impl Job {
    pub(crate) fn new(spark: Spark) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/spark/reducer_job.py");
        let mut python = Command::new("python3");
        python.args(["-B", script, spark.version()]);
        Self(Process::spawn_jvm(python.arg(flintwire().get_program())).quiet())
    }

    pub(crate) fn start(&mut self, keys: &Keys<'_>) -> App {
        self.ask(json!({ "start": BTreeMap::from_iter(keys.iter().copied()) }))
    }

    pub(crate) fn shuffle(&mut self, rows: usize, maps: usize, partitions: i32) -> Shuffle {
        let answer: Value = self.ask(json!({ "shuffle": [rows, maps, partitions] }));
        let found = Vec::<(i32, u64, u64)>::deserialize(&answer["partitions"]).unwrap();
        Shuffle {
            id: i32::deserialize(&answer["id"]).unwrap(),
            rows,
            partitions,
            expected: (found.into_iter().map(|(at, count, sum)| (at, (count, sum)))).collect(),
        }
    }

    /// The milliseconds that one of Spark's tasks takes to read all of the latest shuffle.
    pub(crate) fn time(&mut self) -> u64 {
        self.ask(json!({ "time": null }))
    }

    /// The driver's log so far.
    pub(crate) fn log(&self) -> String {
        self.0.log()
    }

    fn ask<T: DeserializeOwned>(&mut self, command: Value) -> T {
        self.0.send(&command.to_string());
        serde_json::from_str(&self.0.line_after("answer:")).unwrap()
    }
}

impl Drop for Job {
    /// A kill would leave its JVMs and its service running.
    fn drop(&mut self) {
        self.0.finish();
    }
}

/// The ids of SQL rows `(id, id * 7)`. Each is a length, a word of null bits and two longs.
pub(crate) fn ids(data: &[u8]) -> impl Iterator<Item = u64> {
    let (rows, rest) = data.as_chunks::<28>();
    assert!(rest.is_empty());
    rows.iter().map(|row| {
        let long = |at: usize| u64::from_le_bytes(*row[at..].first_chunk().unwrap());
        assert_eq!((&row[..4], long(20)), (&[0, 0, 0, 24][..], long(12) * 7));
        long(12)
    })
}
