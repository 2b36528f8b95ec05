//! The latest failure of each kind, so that a flood of one kind or application hides no other.

use std::collections::VecDeque;
use std::time::SystemTime;

use flintwire_runtime::Failure;

use crate::FailureReport;
use crate::registry::millis;

pub(super) const BLOCKED: &str = "An operator has blocked this application on this shuffle service";

/// One application's failures, with the latest kind last.
#[derive(Debug, Default)]
pub(super) struct Failures(Vec<FailureReport>);

impl Failures {
    pub(super) fn add(&mut self, failure: &Failure) {
        let reason = reason(failure);
        let earlier = self.0.extract_if(.., |known| known.reason == reason).next();
        self.0.push(following(earlier, failure));
    }

    pub(super) fn count(&self) -> u64 {
        self.0.iter().map(|kind| kind.count).sum()
    }

    pub(super) fn report(&self) -> Vec<FailureReport> {
        self.0.iter().rev().cloned().collect()
    }
}

/// The failures of requests that name no registered application, latest first.
#[derive(Debug, Default)]
pub(crate) struct UnknownApps(VecDeque<(String, FailureReport)>);

impl UnknownApps {
    const MAX_LEN: usize = 32;

    pub(crate) fn add(&mut self, app_id: &str, failure: &Failure) {
        let position = self.0.iter().position(|known| known.0 == app_id);
        let earlier = position.and_then(|position| self.0.remove(position));
        let report = following(earlier.map(|earlier| earlier.1), failure);
        self.0.push_front((app_id.into(), report));
        self.0.truncate(Self::MAX_LEN);
    }

    pub(crate) fn report(&self) -> Vec<(String, FailureReport)> {
        self.0.clone().into()
    }
}

fn following(earlier: Option<FailureReport>, failure: &Failure) -> FailureReport {
    FailureReport {
        reason: reason(failure).into(),
        count: earlier.map_or(0, |earlier| earlier.count) + 1,
        latest_at: millis(SystemTime::now()),
        latest: both_ends(failure.text()),
    }
}

/// The wire gives a failure nothing but its text, and Spark's clients go by these words too.
fn reason(failure: &Failure) -> &'static str {
    let text = cause_in(failure.text());
    let starts = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    if failure.is_overload() {
        "overload"
    } else if text.starts_with(BLOCKED) {
        "blocked"
    } else if starts(&["Client for ", "localDirs entry "]) {
        "unauthorized"
    } else if text.ends_with("(os error 2)") {
        "missing_file"
    } else if starts(&[
        "Failed to ",
        "the disk ",
        "Cannot initialize merged",
        "IOExceptions ",
    ]) {
        "disk"
    } else if text.contains(" is not registered") {
        "not_registered"
    } else {
        "other"
    }
}

/// What follows the shuffle's name in `Cannot finalize shuffle 1 with shuffleMergeId 0: ...`, or all of another text.
fn cause_in(text: &str) -> &str {
    match text.split_once(": ") {
        Some((subject, cause)) if subject.contains(" with shuffleMergeId ") => cause,
        _ => text,
    }
}

/// A failure names its subject first and its cause last.
fn both_ends(text: &str) -> String {
    const END_CHARS: usize = 160;
    let mut starts = text.char_indices().map(|(start, _)| start);
    match starts.nth(END_CHARS).zip(starts.nth_back(END_CHARS - 1)) {
        Some((cut, resume)) => format!("{}...{}", &text[..cut], &text[resume..]),
        None => text.into(),
    }
}

#[test]
fn what_peers_can_make_it_keep_is_bounded() {
    let mut unknown = UnknownApps::default();
    for app in 0..1000 {
        unknown.add(&(app / 2).to_string(), &Failure::new("é".repeat(5000)));
    }
    let report = unknown.report();
    assert_eq!(
        (report.len(), &*report[0].0, report[0].1.count),
        (32, "499", 2)
    );
    assert_eq!(report[0].1.latest.chars().count(), 323);
}

/// The texts come from where they are made, so that rewording one cannot change its reason unnoticed.
#[test]
fn each_failure_has_its_reason() {
    use flintwire_protocol::blocks::merge::MergeError;
    use flintwire_protocol::blocks::{BlockCommand, BlockMessage};
    use rustix::io::Errno;

    let of_file = |errno: Errno| crate::disks::io_failure("read", "a".as_ref(), &errno.into());
    let finalizing = |error: MergeError| {
        format!("Cannot finalize shuffle 1 with shuffleMergeId 0: {error}").into()
    };
    let foreign = BlockMessage::OpenBlocks {
        app_id: "other".into(),
        exec_id: "1".into(),
        block_ids: vec!["rdd_1_1".into()],
    };
    let foreign = BlockCommand::decode(&foreign.to_bytes(), Some("own")).err();
    let unwritten = MergeError::CannotWrite(of_file(Errno::NOSPC).text().into());
    for (failure, expected) in [
        (of_file(Errno::NOENT), "missing_file"),
        (of_file(Errno::IO), "disk"),
        (of_file(Errno::MFILE), "overload"),
        (foreign.unwrap().into(), "unauthorized"),
        (MergeError::CannotCreate("no room".into()).into(), "disk"),
        (MergeError::TooManyErrors.into(), "disk"),
        (finalizing(unwritten), "disk"),
        (
            finalizing(MergeError::UnknownApplication("a".into())),
            "not_registered",
        ),
        (finalizing(MergeError::Stale(1)), "other"),
    ] {
        assert_eq!(reason(&failure), expected, "{failure}");
    }
}
