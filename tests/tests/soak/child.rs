//! A node as its parent sees it: orders, limits, and Linux's account of what it uses.

use std::process::Command;
use std::time::Duration;
use std::{env, fmt, fs};

use flintwire_tests::Process;
use rustix::process::{Pid, Resource, getrlimit, prlimit};
use serde::de::DeserializeOwned;

use crate::node::{Greeting, Order, REPLY, ROLE_VARIABLE, Role};

/// Tables and queues keep the capacity that their busiest moment needed.
const HEAP_SLACK: usize = 256 << 10;

/// The allocator keeps freed pages. This bound is for what C code allocates, which the heap's
/// count does not see.
const RESIDENT_SLACK: usize = 128 << 20;

/// Dropping it sends `SIGKILL`.
pub(crate) struct Child {
    process: Process,
    pub(crate) name: String,
    pub(crate) greeting: Greeting,
}

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) descriptors: usize,
    heap: usize,
    resident: usize,
}

impl Child {
    pub(crate) fn start(role: &Role) -> Self {
        // With that signal ignored, a write past the limit on file size fails, as on a full disk.
        let mut command = Command::new("sh");
        command.args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#]);
        command.arg(env::current_exe().unwrap());
        command.args(["--exact", "soak", "--nocapture"]);
        command.env(ROLE_VARIABLE, serde_json::to_string(role).unwrap());
        let mut process = Process::spawn(&mut command).quiet();
        Self {
            greeting: reply(&mut process),
            name: format!("{:?}", role.adapter()),
            process,
        }
    }

    pub(crate) fn order<T: DeserializeOwned>(&mut self, order: Order) -> T {
        self.process.send(&serde_json::to_string(&order).unwrap());
        reply(&mut self.process)
    }

    /// `None` restores the limit that it started with.
    pub(crate) fn limit(&self, resource: Resource, value: Option<u64>) {
        let mut limit = getrlimit(resource);
        limit.current = value.or(limit.current);
        let pid = Pid::from_raw(self.process.id() as i32);
        prlimit(pid, resource, limit).unwrap();
    }

    pub(crate) fn usage(&mut self) -> Usage {
        let descriptors = fs::read_dir(self.proc("fd")).unwrap().count();
        let statm = fs::read_to_string(self.proc("statm")).unwrap();
        let pages: usize = statm.split(' ').nth(1).unwrap().parse().unwrap();
        Usage {
            descriptors,
            heap: self.order(Order::MeasureHeap),
            resident: pages * rustix::param::page_size(),
        }
    }

    /// User and system time, of all threads.
    pub(crate) fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(self.proc("stat")).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        let ticks = fields.skip(11).take(2).map(|n| n.parse::<u64>().unwrap());
        Duration::from_secs(ticks.sum()) / rustix::param::clock_ticks_per_second() as u32
    }

    /// Whether any thread is running, or waiting for a core.
    pub(crate) fn is_runnable(&self) -> bool {
        let threads = fs::read_dir(self.proc("task")).unwrap().flatten();
        let mut stats = threads.flat_map(|thread| fs::read_to_string(thread.path().join("stat")));
        stats.any(|stat| stat.contains(") R "))
    }

    fn proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.process.id())
    }
}

fn reply<T: DeserializeOwned>(process: &mut Process) -> T {
    serde_json::from_str(&process.line_after(REPLY)).unwrap()
}

impl Usage {
    pub(crate) fn is_back_at(&self, baseline: &Self) -> bool {
        // Each worker thread may or may not be holding a read buffer.
        let read_buffers = std::thread::available_parallelism().unwrap().get() * (256 << 10);
        self.descriptors == baseline.descriptors
            && self.heap <= baseline.heap + HEAP_SLACK + read_buffers
            && self.resident <= baseline.resident + RESIDENT_SLACK
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (descriptors, heap, resident) =
            (self.descriptors, self.heap >> 10, self.resident >> 20);
        write!(
            f,
            "{descriptors} descriptors, {heap} KiB of live heap, {resident} MiB resident"
        )
    }
}
