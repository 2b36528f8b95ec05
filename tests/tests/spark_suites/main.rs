//! Spark's own integration suites, against flintwire's servers. See docs/spark-suites.md.

mod relay;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::process::Command;

use flintwire_protocol::security::Secret;
use flintwire_runtime::{Config, Module, SparkConf};
use flintwire_shuffle::{ServiceConfig, ShuffleService};
use flintwire_tests::{Adapter, Process, Spark};
use tempfile::TempDir;

use self::relay::Relay;

#[test]
#[ignore = "needs Java, Maven and Spark: run tests/spark/run"]
fn sparks_suites_have_the_listed_outcomes() {
    let mut listed: BTreeMap<_, _> = include_str!("../../spark/suites/outcomes.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| line.split_once(' ').unwrap())
        .collect();
    let temp = TempDir::new().unwrap();
    let mut runner = Process::spawn_jvm(&mut runner(&listed, temp.path()));

    let (mut servers, mut surprises) = (Vec::new(), Vec::new());
    loop {
        match &runner.line().split('\t').collect::<Vec<_>>()[..] {
            ["serve", keys @ ..] => {
                let (port, server) = Adapter::Tokio.block_on(serve(keys, temp.path()));
                servers.push(server);
                runner.send(&port.to_string());
            }
            ["outcome", test, outcome] => {
                servers.clear();
                if !listed.remove(*test).is_some_and(|it| matches(it, outcome)) {
                    surprises.push(format!("{test} {outcome}"));
                }
            }
            ["end"] => break,
            other => panic!("the runner wrote {other:?}"),
        }
    }
    surprises.extend(listed.keys().map(|test| format!("{test} did not run")));
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}

fn runner(listed: &BTreeMap<&str, &str>, temp: &Path) -> Command {
    let suites: BTreeSet<_> = (listed.keys())
        .map(|test| test.rsplit_once('.').unwrap().0)
        .collect();
    let left_out = (listed.iter())
        .filter(|(_, outcome)| **outcome == "is left out")
        .map(|(test, _)| format!("-{test}"));
    let mut runner = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/spark/suites/start"));
    runner.arg(Spark::V4.version()).arg(temp);
    runner.args(suites).args(left_out);
    runner
}

/// A listed failure gives a part of the message, so that a failure of another kind is noticed.
fn matches(listed: &str, outcome: &str) -> bool {
    match [listed, outcome].map(|text| text.strip_prefix("fails: ")) {
        [Some(words), Some(cause)] => cause.contains(words),
        _ => listed == outcome,
    }
}

/// Starts the server that `SuiteRunner.java` asks for. Gives its port, and what keeps it running.
async fn serve(keys: &[&str], temp: &Path) -> (u16, Box<dyn Any>) {
    let keys: HashMap<_, _> = keys.iter().map(|it| it.split_once('=').unwrap()).collect();
    let secrets: HashMap<_, _> = (keys.iter())
        .filter_map(|(key, &it)| Some((key.strip_prefix("secret.")?.to_owned(), Secret::new(it))))
        .collect();
    let mut conf = SparkConf::from_iter(keys.clone());
    if !secrets.is_empty() {
        conf.set(
            "spark.authenticate.secret",
            "replaced by each application's",
        );
    }
    let config = Config::from_spark(&conf, Module::Shuffle).unwrap();
    let config = config.clone().with_secrets(secrets).unwrap_or(config);
    let transport = Adapter::Tokio.transport(config);

    if let Some(port) = keys.get("relay") {
        let relay = Relay::to(format!("127.0.0.1:{port}"));
        let server = transport.listen("127.0.0.1:0", relay).await.unwrap();
        return (server.local_addr().port(), Box::new(server));
    }
    let state = TempDir::new().unwrap();
    let config = ServiceConfig::new(state.path(), [temp]).with_spark(&conf);
    let service = ShuffleService::start(&transport, "127.0.0.1:0", config.unwrap());
    let service = service.await.unwrap();
    (service.local_addr().port(), Box::new((service, state)))
}
