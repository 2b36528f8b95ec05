use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{BoxFuture, pending};
use parking_lot::Mutex;

use crate::Config;
use crate::runtime::Runtime;
use crate::sync::until;

/// A runtime and a [`Config`]: the maker of clients, servers and pools. Cloning is cheap.
///
/// An adapter's `transport` function gives one. Addresses are `host:port`, with an IPv6 host in
/// brackets.
///
/// ```
/// use flintwire_tokio::{Bytes, Client, Config, Failure, Handler};
///
/// struct Echo;
///
/// impl Handler for Echo {
///     async fn rpc(&self, _peer: &Client, body: Bytes) -> Result<Bytes, Failure> {
///         Ok(body)
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let transport = flintwire_tokio::transport(Config::default());
/// let server = transport.listen("127.0.0.1:0", Echo).await?;
/// let client = transport.connect(server.local_addr()).await?;
/// assert_eq!(client.rpc("hello").await?, "hello");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Transport {
    runtime: Arc<dyn Runtime>,
    config: Arc<Config>,
}

impl Transport {
    /// A transport on a runtime for which there is no adapter.
    pub fn new(runtime: impl Runtime, config: Config) -> Self {
        Self {
            runtime: Arc::new(runtime),
            config: Arc::new(config),
        }
    }

    /// A transport on the same runtime with other settings.
    #[must_use]
    pub fn with_config(&self, config: Config) -> Self {
        Self {
            runtime: self.runtime.clone(),
            config: Arc::new(config),
        }
    }

    /// The same transport, but its clients authenticate as this application, as block services
    /// expect. It makes no difference where there is no authentication.
    #[must_use]
    pub fn with_app_id(&self, app_id: &str) -> Self {
        let security = self.config.security.clone().with_app_id(app_id);
        self.with_config(self.config().clone().security(security))
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// See [`Runtime::for_connection`].
    pub(crate) fn for_connection(&self) -> Self {
        Self {
            runtime: (self.runtime.for_connection()).unwrap_or_else(|| self.runtime.clone()),
            config: self.config.clone(),
        }
    }

    pub(crate) fn runtime(&self) -> &dyn Runtime {
        &*self.runtime
    }
}

/// # The runtime, for code that should work on any
impl Transport {
    /// Runs `task` in the background.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task.boxed());
    }

    /// Starts `job` on a thread where it may block. A panic in it resumes in whoever awaits it.
    ///
    /// Once the runtime has shut down, the job runs only if it is awaited, on a thread of its own.
    pub fn blocking<T, F>(&self, job: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        // Whoever runs the job takes it, so a runtime that drops it unrun leaves it here.
        let unrun = Arc::new(Mutex::new(Some(job)));
        let runner = move || {
            let (unrun, (sender, receiver)) = (unrun.clone(), oneshot::channel());
            let run = move || {
                let job = unrun.lock().take().expect("a job has one runner at a time");
                drop(sender.send(catch_unwind(AssertUnwindSafe(job))));
            };
            (run, receiver)
        };
        let (run, receiver) = runner();
        self.runtime.spawn_blocking(Box::new(run));
        async move {
            let outcome = match receiver.await {
                Ok(outcome) => outcome,
                Err(oneshot::Canceled) => {
                    let (run, receiver) = runner();
                    std::thread::spawn(run);
                    receiver.await.expect("a thread runs what it is given")
                }
            };
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        }
    }

    /// The time by the runtime's clock.
    pub fn now(&self) -> Instant {
        self.runtime.now()
    }

    /// Resolves after `duration`.
    pub fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        match self.now().checked_add(duration) {
            Some(deadline) => self.runtime.sleep_until(deadline),
            None => pending().boxed(),
        }
    }

    /// The output of `work`, or `None` if it takes longer than `duration`.
    pub async fn timeout<T>(&self, duration: Duration, work: impl Future<Output = T>) -> Option<T> {
        until(self.sleep(duration), work).await
    }
}
