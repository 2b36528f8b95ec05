use flintwire_runtime::{Config, Transport};

use crate::PATIENCE;

/// One of the async runtimes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Adapter {
    /// `flintwire-tokio`
    Tokio,
    /// `flintwire-async-std`
    AsyncStd,
}

impl Adapter {
    /// Both of them.
    pub const ALL: [Self; 2] = [Self::Tokio, Self::AsyncStd];

    /// A transport whose tasks run on this runtime, whichever runs the caller.
    pub fn transport(self, config: Config) -> Transport {
        match self {
            Self::Tokio => flintwire_tokio::transport_on(tokio_runtime().handle().clone(), config),
            Self::AsyncStd => flintwire_async_std::transport(config),
        }
    }

    /// Runs a test on this runtime, and fails it if it hangs.
    ///
    /// The test has the calling thread to itself, so it may block, as on a [`Process`](crate::Process).
    pub fn block_on<T>(self, test: impl Future<Output = T>) -> T {
        let outcome = match self {
            Self::Tokio => {
                tokio_runtime().block_on(async { tokio::time::timeout(PATIENCE, test).await.ok() })
            }
            Self::AsyncStd => {
                async_std::task::block_on(async_std::future::timeout(PATIENCE, test)).ok()
            }
        };
        outcome.expect("the test hangs")
    }
}

fn tokio_runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> =
        std::sync::LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    &RUNTIME
}

/// Makes a test for each runtime out of every named `async fn(Adapter)`.
#[macro_export]
macro_rules! on_each_adapter {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            $crate::adapter_test!(tokio, $test, Tokio);
            $crate::adapter_test!(async_std, $test, AsyncStd);
        }
    )+};
}

/// Makes a test for each pairing of runtimes out of every named `async fn(client: Adapter, server: Adapter)`.
#[macro_export]
macro_rules! on_each_pair {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            $crate::adapter_test!(tokio, $test, Tokio, Tokio);
            $crate::adapter_test!(async_std, $test, AsyncStd, AsyncStd);
            $crate::adapter_test!(tokio_to_async_std, $test, Tokio, AsyncStd);
            $crate::adapter_test!(async_std_to_tokio, $test, AsyncStd, Tokio);
        }
    )+};
}

#[doc(hidden)]
#[macro_export]
macro_rules! adapter_test {
    ($name:ident, $test:ident, $first:ident $(, $second:ident)?) => {
        #[test]
        fn $name() {
            use $crate::Adapter;
            Adapter::$first.block_on(super::$test(Adapter::$first $(, Adapter::$second)?));
        }
    };
}
