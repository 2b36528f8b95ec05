//! One single-threaded runtime for each core.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::num::NonZero;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use flintwire_runtime::runtime::{BoxFuture, Listener, Runtime, Socket};
use flintwire_runtime::{Config, Transport};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::Tokio;

/// A transport for a busy server. It starts a thread for each core, and an accepted connection stays
/// on the thread that had the fewest. A work-stealing runtime instead wakes a second thread for most
/// packets, and moves connections away from their CPU caches.
///
/// Listeners, dialled connections and blocking jobs use the current runtime, which may be
/// single-threaded. A handler that blocks holds up the other connections of its thread. The threads
/// end once the transport and its connections have gone.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> std::io::Result<()> {
/// let transport = flintwire_tokio::transport_per_core(Default::default())?;
/// let server = transport.listen("127.0.0.1:0", ()).await?;
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// Outside a tokio runtime.
pub fn transport_per_core(config: Config) -> io::Result<Transport> {
    let count = thread::available_parallelism().map_or(1, NonZero::get);
    let main = Handle::current();
    let cores = (0..count).map(|_| Ok(Arc::new(start_core(main.clone())?)));
    let runtime = PerCore {
        tasks: Tokio(main.clone()),
        blocking: Tokio(main.clone()),
        cores: cores.collect::<io::Result<_>>()?,
        _keeps_thread: None,
    };
    Ok(Transport::new(runtime, config))
}

fn start_core(main: Handle) -> io::Result<PerCore> {
    // By default, 61 busy tasks may run before the runtime notices another connection's request.
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_all().event_interval(2).build()?;
    let (tasks, (keeps_thread, dropped)) = (runtime.handle().clone(), oneshot::channel());
    let thread = thread::Builder::new().name("connections".into());
    thread.spawn(move || runtime.block_on(dropped))?;
    Ok(PerCore {
        tasks: Tokio(tasks),
        blocking: Tokio(main),
        cores: Vec::new(),
        _keeps_thread: Some(keeps_thread),
    })
}

/// The main runtime, which has `cores`, or one of those.
#[derive(Debug)]
struct PerCore {
    tasks: Tokio,
    blocking: Tokio,
    cores: Vec<Arc<Self>>,
    _keeps_thread: Option<oneshot::Sender<()>>,
}

impl Runtime for PerCore {
    /// Each connection holds its core, so the count of references measures the load.
    fn for_connection(&self) -> Option<Arc<dyn Runtime>> {
        let least_busy = self.cores.iter().min_by_key(|core| Arc::strong_count(core));
        Some(least_busy?.clone())
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.tasks.spawn(task);
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        self.blocking.spawn_blocking(job);
    }

    fn spawn_thread(&self, job: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        self.blocking.spawn_thread(job)
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        self.tasks.sleep_until(deadline)
    }

    fn yield_forever(&self) -> BoxFuture<'static, ()> {
        self.tasks.yield_forever()
    }

    fn socket(&self, stream: TcpStream) -> io::Result<Box<dyn Socket>> {
        self.tasks.socket(stream)
    }

    fn listener(&self, listener: TcpListener) -> io::Result<Box<dyn Listener>> {
        self.tasks.listener(listener)
    }
}
