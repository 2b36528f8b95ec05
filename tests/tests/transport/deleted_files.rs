//! The last close of a deleted file frees its blocks, which must not hold up the event loop.

use std::fs::File;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;
use std::time::Instant;

use flintwire_runtime::runtime::{AsyncIo, BoxFuture, Listener, Runtime, Socket};
use flintwire_runtime::{Body, Config, Transport};
use flintwire_tests::Adapter;
use futures::StreamExt;
use futures::channel::mpsc;

use crate::support::{MIB, read, relay};

type Job = Box<dyn FnOnce() + Send>;

/// A runtime whose blocking jobs are run by the test.
#[derive(Debug)]
struct ManualThreads(Mutex<mpsc::UnboundedSender<Job>>);

impl Runtime for ManualThreads {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        async_std::task::spawn(task);
    }

    fn spawn_blocking(&self, job: Job) {
        self.0.lock().unwrap().unbounded_send(job).unwrap();
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        Box::pin(async move { _ = async_io::Timer::at(deadline).await })
    }

    fn socket(&self, _: TcpStream) -> io::Result<Box<dyn Socket>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn listener(&self, _: TcpListener) -> io::Result<Box<dyn Listener>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[test]
fn a_deleted_file_is_closed_on_a_blocking_thread() {
    let (sender, mut jobs) = mpsc::unbounded::<Job>();
    let transport = Transport::new(ManualThreads(sender.into()), Config::default());
    let (near, far) = async_io::Async::<std::os::unix::net::UnixStream>::pair().unwrap();
    let (handler, mut calls) = relay();
    transport.accept_over(AsyncIo::new(far), handler);
    let client = transport.dial_over(AsyncIo::new(near), "socket-pair:0", ());
    Adapter::AsyncStd.block_on(async {
        calls.connected().await;
        for len in [100, MIB] {
            // The lock shows when the served descriptor is closed.
            let mut named = tempfile::NamedTempFile::new().unwrap();
            named.write_all(&vec![7; len]).unwrap();
            let [served, witness] = [(); 2].map(|()| File::open(named.path()).unwrap());
            served.lock().unwrap();
            drop(named);

            let download = client.download("");
            calls.stream("").await.ok(Body::file(served).unwrap());
            let closed_by_a_job = async {
                loop {
                    let job = jobs.next().await.unwrap();
                    assert!(witness.try_lock().is_err());
                    job();
                    if witness.try_lock().is_ok() {
                        break;
                    }
                }
            };
            let data = async { read(download.await.unwrap()).await };
            assert_eq!(futures::join!(data, closed_by_a_job).0.len(), len);
        }
    });
}
