//! Log lines on their way to standard error. One thread writes them, so a reader that stalls costs
//! lines, which are counted, and never holds up a peer. Long lines are cut, and a warning that
//! repeats is summed up.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{mem, thread};

use flintwire_protocol::Printable;
use parking_lot::{Condvar, Mutex};
use tracing::callsite::Identifier;
use tracing::{Level, Metadata, warn};
use tracing_subscriber::fmt::MakeWriter;

static QUEUE: LazyLock<Mutex<Queue>> = LazyLock::new(Mutex::default);
static QUEUE_CHANGED: Condvar = Condvar::new();

/// Starts the thread that writes.
pub(super) fn start() -> io::Result<(LineWriter, FlushOnDrop)> {
    thread::Builder::new().name("log".into()).spawn(write_out)?;
    Ok((LineWriter(Treatment::Whole), FlushOnDrop(())))
}

/// How many lines standard error has not taken.
pub(crate) fn dropped_lines() -> u64 {
    QUEUE.lock().dropped
}

/// Gives the last lines a moment to be written.
#[must_use]
pub(crate) struct FlushOnDrop(());

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        report_omissions();
        let is_busy = |queue: &mut Queue| queue.is_writing || !queue.text.is_empty();
        QUEUE_CHANGED.wait_while_for(&mut QUEUE.lock(), is_busy, MAX_WAIT_AT_EXIT);
    }
}

/// Takes each write as one line, which is how `tracing_subscriber` writes.
pub(super) struct LineWriter(Treatment);

#[derive(Clone)]
enum Treatment {
    Whole,
    Cut,
    CutAndSummed(Identifier),
}

impl MakeWriter<'_> for LineWriter {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0.clone())
    }

    fn make_writer_for(&self, site: &Metadata<'_>) -> Self {
        Self(match site.target() {
            TARGET | DELETIONS | super::ALWAYS => Treatment::Whole,
            // Only warnings are summed up: a user who turns on more detail wants every line.
            _ if *site.level() > Level::WARN => Treatment::Cut,
            _ => Treatment::CutAndSummed(site.callsite()),
        })
    }
}

impl Write for LineWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = bytes.trim_ascii_end();
        match &self.0 {
            Treatment::Whole => QUEUE.lock().push(&String::from_utf8_lossy(line)),
            Treatment::Cut => QUEUE.lock().push(&cut(line)),
            Treatment::CutAndSummed(site) => QUEUE.lock().push_or_sum(site, cut(line)),
        }
        QUEUE_CHANGED.notify_all();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Queue {
    /// Whole lines that wait for the thread.
    text: String,
    is_writing: bool,
    dropped: u64,
    /// How many of the dropped lines have already been reported in the log.
    reported_as_dropped: u64,
    /// For each statement that has warned in this period.
    warnings: HashMap<Identifier, Repeats>,
}

#[derive(Default)]
struct Repeats {
    logged: usize,
    omitted: u64,
    latest_omitted: String,
    /// The applications that the logged lines have named.
    app_ids: HashSet<String>,
}

impl Queue {
    fn push(&mut self, line: &str) {
        match self.text.len() < MAX_QUEUED_BYTES {
            true => self.text += &format!("{}\n", Printable(line)),
            false => self.dropped += 1,
        }
    }

    fn push_or_sum(&mut self, site: &Identifier, line: String) {
        let repeats = self.warnings.entry(site.clone()).or_default();
        // One application's flood must not hide another's only failure.
        let is_new_application = repeats.app_ids.len() < MAX_APPLICATIONS
            && app_id_in(&line).is_some_and(|app_id| repeats.app_ids.insert(app_id.into()));
        if repeats.logged < MAX_REPEATS || is_new_application {
            repeats.logged += 1;
            self.push(&line);
        } else {
            (repeats.omitted, repeats.latest_omitted) = (repeats.omitted + 1, line);
        }
    }
}

fn write_out() {
    let mut period_end = Instant::now() + PERIOD;
    loop {
        let mut queue = QUEUE.lock();
        QUEUE_CHANGED.wait_while_until(&mut queue, |queue| queue.text.is_empty(), period_end);
        let text = mem::take(&mut queue.text);
        queue.is_writing = true;
        drop(queue);

        let is_lost = |line: &&str| io::stderr().write_all(line.as_bytes()).is_err();
        let lost = text.split_inclusive('\n').filter(is_lost).count();
        if Instant::now() >= period_end {
            report_omissions();
            period_end = Instant::now() + PERIOD;
        }
        let mut queue = QUEUE.lock();
        queue.dropped += lost as u64;
        queue.is_writing = false;
        QUEUE_CHANGED.notify_all();
    }
}

/// Logs what has been left out since the last call.
fn report_omissions() {
    let mut queue = QUEUE.lock();
    let (warnings, total) = (mem::take(&mut queue.warnings), queue.dropped);
    let dropped = total - mem::replace(&mut queue.reported_as_dropped, total);
    drop(queue);
    for Repeats {
        omitted,
        latest_omitted,
        ..
    } in warnings.into_values()
    {
        if omitted > 0 {
            warn!("left out {omitted} similar lines, the last of which was: {latest_omitted}");
        }
    }
    if dropped > 0 {
        warn!("dropped {dropped} lines, because standard error did not take them");
    }
}

fn app_id_in(line: &str) -> Option<&str> {
    line.split_once(" app_id=\"")?.1.split('"').next()
}

/// Keeps both ends: a line names the peer first and the cause last.
fn cut(line: &[u8]) -> String {
    let text = String::from_utf8_lossy;
    let Some(omitted @ 1..) = line.len().checked_sub(MAX_LINE_BYTES) else {
        return text(line).into();
    };
    let (head, rest) = line.split_at(MAX_LINE_BYTES / 2);
    let (head, tail) = (text(head), text(&rest[omitted..]));
    format!("{head}[{omitted} bytes left out]{tail}")
}

/// The log target of backtraces, and of the lines that say what was left out.
pub(super) const TARGET: &str = module_path!();
/// The log target of the lines that record what the shuffle service has deleted.
const DELETIONS: &str = "flintwire_shuffle::retention";

/// How many warnings one statement may log in a [`PERIOD`].
const MAX_REPEATS: usize = 10;
/// Beyond that, how many applications may each have their first line logged.
const MAX_APPLICATIONS: usize = 32;
const PERIOD: Duration = Duration::from_secs(10);
const MAX_LINE_BYTES: usize = 1024;
const MAX_QUEUED_BYTES: usize = 256 << 10;
const MAX_WAIT_AT_EXIT: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_keeps_its_ends_and_stays_one_line() {
        let mut queue = Queue::default();
        queue.push(&cut(
            &format!("\n{}: denied", "é".repeat(1 << 20)).into_bytes()
        ));
        let (head, tail) = ("é".repeat(255), "é".repeat(252));
        let expected = format!("\\n{head}\u{fffd}[2096137 bytes left out]{tail}: denied\n");
        assert_eq!(queue.text, expected);
    }
}
