//! Starts each contender's server and client.

use std::net::SocketAddr;
use std::process::Command;
use std::{env, fmt};

use anyhow::Result;
use clap::ValueEnum;
use flintwire_tests::{Process, Spark, flintwire};
use flintwire_tokio::{Client, Transport};
use tempfile::TempDir;

use crate::Bench;
use crate::meter::Reading;
use crate::roles::{Load, Work};
use crate::shuffle_files::{APP, EXECUTOR, Shuffle};
use crate::usage::cpu_seconds;

pub(crate) const GCM: &[(&str, &str)] = &[
    ("spark.authenticate", "true"),
    ("spark.authenticate.secret", "benchmark"),
    ("spark.network.crypto.enabled", "true"),
    ("spark.network.crypto.authEngineVersion", "2"),
    ("spark.network.crypto.cipher", "AES/GCM/NoPadding"),
];

macro_rules! certificate {
    ($name:literal) => {
        concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../protocol/tests/certificates/",
            $name
        )
    };
}

/// With OpenSSL, which is the faster of Spark's two providers.
pub(crate) const TLS: &[(&str, &str)] = &[
    ("spark.ssl.rpc.enabled", "true"),
    ("spark.ssl.rpc.openSslEnabled", "true"),
    ("spark.ssl.rpc.certChain", certificate!("node.pem")),
    ("spark.ssl.rpc.privateKey", certificate!("node.key")),
    ("spark.ssl.rpc.trustStore", certificate!("authority.p12")),
    ("spark.ssl.rpc.trustStorePassword", "test-only"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Contender {
    Spark,
    /// Single-threaded runtimes.
    Tokio,
    /// The work-stealing runtime of `#[tokio::main]`.
    TokioPool,
    AsyncStd,
    /// The sans-IO sessions alone.
    Core,
    Tonic,
    BareTokio,
    BareAsyncStd,
    BareEpoll,
    Bare,
}

pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) address: SocketAddr,
    _state: TempDir,
}

/// A client's reading, and what it cost the server.
pub(crate) struct Outcome {
    pub(crate) reading: Reading,
    pub(crate) server_cpu_us_each: f64,
}

impl Contender {
    pub(crate) fn is_built(self) -> bool {
        self != Self::Tonic || cfg!(feature = "tonic")
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Spark => "Spark 4.3.0",
            Self::Tokio => "flintwire, tokio",
            Self::TokioPool => "flintwire, tokio's pool",
            Self::AsyncStd => "flintwire, async-std",
            Self::Core => "flintwire, sessions alone",
            Self::Tonic => "tonic",
            Self::BareTokio => "Bare tokio",
            Self::BareAsyncStd => "Bare async-std",
            Self::BareEpoll => "Bare epoll",
            Self::Bare => "Bare",
        })
    }
}

impl Bench {
    /// A shuffle service comes with its executor registered.
    pub(crate) fn start_server(&self, contender: Contender, work: Work) -> Result<Server> {
        self.start_wrapped(contender, work, |command| command)
    }

    pub(crate) fn start_wrapped(
        &self,
        contender: Contender,
        work: Work,
        wrap: fn(Command) -> Command,
    ) -> Result<Server> {
        let state = TempDir::new()?;
        let serves_blocks = matches!(
            work,
            Work::Blocks | Work::ScatteredBlocks | Work::EncryptedBlocks | Work::TlsBlocks
        );
        let command = match contender {
            Contender::Spark if work == Work::Ask => spark("SparkBench", work, ["endpoint".into()]),
            Contender::Spark if serves_blocks => spark(
                "SparkBench",
                work,
                [
                    "service".into(),
                    format!("local-dir={}", self.files.root().display()),
                ],
            ),
            Contender::Spark => spark("SparkBench", work, ["echo".into()]),
            // What an operator runs.
            Contender::Tokio if serves_blocks => {
                let mut command = flintwire();
                command.args(["shuffle-service", "--listen=127.0.0.1:0"]);
                command
                    .arg("--root")
                    .arg(self.files.root())
                    .arg("--state-dir")
                    .arg(state.path());
                command.args(
                    work.settings()
                        .iter()
                        .map(|(key, value)| format!("--conf={key}={value}")),
                );
                command
            }
            _ => {
                let mut command = role("server", contender, work)?;
                command.arg(self.files.local_dir());
                command
            }
        };
        let mut process = Process::spawn(&mut wrap(command)).quiet();
        let address = process
            .line_after("listening on")
            .trim_start_matches("spark://")
            .parse()?;
        if serves_blocks && contender != Contender::Bare {
            as_client(address, work, async |client| {
                Ok(client.rpc(self.files.registration(EXECUTOR)).await?)
            })?;
        }
        Ok(Server {
            process,
            address,
            _state: state,
        })
    }

    pub(crate) fn start_client(
        &self,
        contender: Contender,
        work: Work,
        load: Load,
    ) -> Result<Process> {
        let Load {
            server,
            in_flight,
            size,
            seconds,
        } = load;
        let mut command = match contender {
            Contender::Spark => {
                let mut command = match work {
                    Work::Ask => spark("SparkBench", work, ["ask".into(), format!("size={size}")]),
                    Work::Rpc | Work::Stream | Work::Chunk => {
                        spark("SparkBench", work, ["rpc".into(), format!("size={size}")])
                    }
                    Work::Blocks
                    | Work::ScatteredBlocks
                    | Work::EncryptedBlocks
                    | Work::TlsBlocks => {
                        let Shuffle {
                            id,
                            maps,
                            partitions,
                            ..
                        } = work.shuffle(size)?;
                        let blocks = format!(
                            "blocks executor={EXECUTOR} shuffle={id} maps={maps} partitions={partitions}"
                        );
                        spark("SparkBench", work, blocks.split(' ').map(String::from))
                    }
                };
                let (port, warm_up) = (server.port(), self.options.jvm_warm_up);
                command.args(
                    format!(
                        "port={port} in-flight={in_flight} seconds={seconds} warm-up={warm_up}"
                    )
                    .split(' '),
                );
                command
            }
            _ => {
                let mut command = role("client", contender, work)?;
                command.args(format!("{server} {in_flight} {size} {seconds}").split(' '));
                command
            }
        };
        Ok(Process::spawn(&mut command).quiet())
    }

    /// Runs `contender`'s client against `server`.
    pub(crate) fn measure(
        &self,
        contender: Contender,
        work: Work,
        server: &Server,
        (in_flight, size): (usize, usize),
    ) -> Result<Outcome> {
        let seconds = self.options.seconds;
        let mut client = self.start_client(
            contender,
            work,
            Load {
                server: server.address,
                in_flight,
                size,
                seconds,
            },
        )?;
        client.line_after("measuring");
        let cpu_before = cpu_seconds(server.process.id())?;
        let reading: Reading = serde_json::from_str(&client.line())?;
        let cpu = cpu_seconds(server.process.id())? - cpu_before;
        Ok(Outcome {
            server_cpu_us_each: cpu * 1e6 / (reading.per_second * seconds),
            reading,
        })
    }
}

/// Uses a connection from this process, for setting up and for loads that are not timed finely.
pub(crate) fn as_client<T>(
    server: SocketAddr,
    work: Work,
    task: impl AsyncFnOnce(Client) -> Result<T>,
) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let transport: Transport =
        flintwire_tokio::transport_on(runtime.handle().clone(), work.config()?);
    runtime.block_on(async { task(transport.with_app_id(APP).connect(server).await?).await })
}

/// With the JVM's default compiler and collector, and the heap that Spark gives its daemons.
fn spark(program: &str, work: Work, arguments: impl IntoIterator<Item = String>) -> Command {
    let mut command = Spark::V4.java_with(&["-Xmx1g"], program);
    command.args(arguments).arg(format!("spark.app.id={APP}"));
    command.args(
        work.settings()
            .iter()
            .map(|(key, value)| format!("{key}={value}")),
    );
    command
}

fn role(side: &str, contender: Contender, work: Work) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args([side, &value_name(contender), &value_name(work)]);
    Ok(command)
}

/// How `value` is spelt on a command line.
pub(crate) fn value_name(value: impl ValueEnum) -> String {
    let value = value.to_possible_value().expect("none is skipped");
    value.get_name().to_owned()
}
