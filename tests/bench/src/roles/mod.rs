//! The clients and servers that are written in Rust. Each runs as a process of its own, and talks
//! in lines as `SparkBench.java` does.

mod bare;
mod bare_async;
mod bare_blocks;
mod blocks;
mod endpoint;
#[cfg(feature = "tonic")]
mod grpc;
mod round_trips;
mod transport;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::{Args, Subcommand, ValueEnum};
use flintwire_tokio::{Config, Module, SparkConf, Transport};

use crate::contender::{Contender, GCM, TLS};
use crate::meter::Meter;
use crate::shuffle_files::Shuffle;

const LOOPBACK: &str = "127.0.0.1:0";

#[derive(Subcommand)]
pub(crate) enum Role {
    #[command(hide = true)]
    Server {
        contender: Contender,
        work: Work,
        local_dir: PathBuf,
    },
    #[command(hide = true)]
    Client {
        contender: Contender,
        work: Work,
        #[command(flatten)]
        load: Load,
    },
    #[command(hide = true)]
    RoundTrips {
        contender: Contender,
        work: Work,
        in_flight: usize,
        count: usize,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Work {
    Rpc,
    Ask,
    Stream,
    Chunk,
    Blocks,
    ScatteredBlocks,
    EncryptedBlocks,
    TlsBlocks,
}

#[derive(Debug, Clone, Copy, Args)]
pub(crate) struct Load {
    pub(crate) server: SocketAddr,
    pub(crate) in_flight: usize,
    pub(crate) size: usize,
    pub(crate) seconds: f64,
}

impl Role {
    pub(crate) fn play(self) -> Result<()> {
        match self {
            Self::Server {
                contender,
                work,
                local_dir,
            } => serve(contender, work, local_dir),
            Self::Client {
                contender,
                work,
                load,
            } => ask(contender, work, load),
            Self::RoundTrips {
                contender,
                work,
                in_flight,
                count,
            } => round_trips::run(contender, work, in_flight, count),
        }
    }
}

fn serve(contender: Contender, work: Work, local_dir: PathBuf) -> Result<()> {
    match (contender, work) {
        (Contender::BareTokio | Contender::BareAsyncStd, _) => {
            on(contender, work, |_| bare_async::run(contender, None))
        }
        (Contender::Bare | Contender::BareEpoll, Work::Rpc) => bare::echo(contender),
        (Contender::Bare, _) => bare_blocks::serve(work, &local_dir),
        #[cfg(feature = "tonic")]
        (Contender::Tonic, _) => on(contender, work, |_| grpc::echo()),
        (_, Work::Rpc | Work::Stream | Work::Chunk) => on(contender, work, |transport| {
            transport::echo(transport, local_dir)
        }),
        (_, Work::Ask) => on(contender, work, endpoint::echo),
        (_, Work::Blocks | Work::ScatteredBlocks | Work::EncryptedBlocks | Work::TlsBlocks) => {
            on(contender, work, |transport| {
                blocks::serve(transport, local_dir)
            })
        }
    }
}

fn ask(contender: Contender, work: Work, load: Load) -> Result<()> {
    match (contender, work) {
        (Contender::BareTokio | Contender::BareAsyncStd, _) => {
            on(contender, work, |_| bare_async::run(contender, Some(load)))
        }
        (Contender::Bare | Contender::BareEpoll, Work::Rpc) => bare::ask(contender, &load),
        (Contender::Bare, _) => bare_blocks::fetch(work, &load),
        #[cfg(feature = "tonic")]
        (Contender::Tonic, _) => on(contender, work, |_| grpc::rpc(load)),
        (_, Work::Rpc) => on(contender, work, |transport| transport::rpc(transport, load)),
        (_, Work::Ask) => on(contender, work, |transport| endpoint::ask(transport, load)),
        (_, Work::Chunk) => on(contender, work, |transport| {
            transport::chunk(transport, load)
        }),
        (_, Work::Stream) => on(contender, work, |transport| {
            transport::stream(transport, load)
        }),
        (_, Work::Blocks | Work::ScatteredBlocks | Work::EncryptedBlocks | Work::TlsBlocks) => {
            on(contender, work, |transport| {
                blocks::fetch(transport, work, load)
            })
        }
    }
}

/// Runs `task` as a task of the contender's runtime.
fn on<F>(contender: Contender, work: Work, task: impl FnOnce(Transport) -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let config = work.config()?;
    match contender {
        Contender::AsyncStd | Contender::BareAsyncStd => async_std::task::block_on(
            async_std::task::spawn(task(flintwire_async_std::transport(config))),
        ),
        Contender::Tokio | Contender::BareTokio => {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            let _context = runtime.enter();
            // The other work has one connection, and so needs one thread.
            let transport = match work {
                Work::Stream => flintwire_tokio::transport_per_core(config)?,
                _ => flintwire_tokio::transport(config),
            };
            runtime.block_on(runtime.spawn(task(transport)))?
        }
        Contender::TokioPool | Contender::Tonic => {
            let runtime = tokio::runtime::Runtime::new()?;
            runtime.block_on(runtime.spawn(task(flintwire_tokio::transport_on(
                runtime.handle().clone(),
                config,
            ))))?
        }
        Contender::Spark | Contender::Core | Contender::Bare | Contender::BareEpoll => {
            bail!("{contender} has no runtime here")
        }
    }
}

fn announce(address: SocketAddr) {
    println!("listening on {address}");
}

impl Work {
    pub(crate) fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::EncryptedBlocks => GCM,
            Self::TlsBlocks => TLS,
            _ => &[],
        }
    }

    pub(crate) fn shuffle(self, block_size: usize) -> Result<Shuffle> {
        match self {
            Self::ScatteredBlocks => Ok(Shuffle::SCATTERED),
            _ => Shuffle::with_block_size(block_size),
        }
    }

    pub(crate) fn config(self) -> Result<Config> {
        let conf: SparkConf = self.settings().iter().copied().collect();
        Ok(Config::from_spark(&conf, Module::Shuffle)?)
    }
}

impl Load {
    /// Takes the answers in order, and starts a request for each. Each must be under way from the
    /// call on, as flintwire's are.
    async fn keep_in_flight<F, T, E>(self, mut request: impl FnMut() -> F) -> Result<()>
    where
        F: Future<Output = Result<T, E>>,
        anyhow::Error: From<E>,
    {
        let mut meter = Meter::new(self.seconds);
        let mut requests: VecDeque<_> = (0..self.in_flight)
            .map(|_| (Instant::now(), request()))
            .collect();
        while let Some((sent, answer)) = requests.pop_front() {
            answer.await?;
            let Some(now) = meter.finished(sent, 1) else {
                break;
            };
            requests.push_back((now, request()));
        }
        meter.report()
    }
}
