use std::fs;

use super::super::records::{Enrolment, ExecutorRecord, SecretText};
use super::*;

const FORMAT_1: &[u8] = include_bytes!("../../../tests/samples/format-1.redb");
const FORMAT_2: &[u8] = include_bytes!("../../../tests/samples/format-2.redb");
const FORMAT_3: &[u8] = include_bytes!("../../../tests/samples/format-3.redb");

fn dir(name: &str) -> RegisteredDir {
    RegisteredDir {
        registered: format!("/data/{name}"),
        resolved: format!("/mnt/disk1/{name}"),
        anchor: "/mnt/disk1".into(),
        anchor_inode: 2,
    }
}

fn executors() -> [Row; 2] {
    let row = |app_id, exec_id, dirs: &[&str], sub_dirs| {
        let dirs = dirs.iter().copied().map(dir).collect();
        let record = ExecutorRecord { dirs, sub_dirs };
        Row::Executor(ExecutorId::new(app_id, exec_id), Some(record))
    };
    [
        row("app-1", "0", &["blockmgr-a", "blockmgr-b"], 64),
        row("app-é", "1", &["blockmgr-c"], 300),
    ]
}

/// The rows of the two later samples: `app-1`, `app-é`, a claim and the executors.
fn rows(merging: Option<MergeRecord>, used_at: u64) -> [Row; 5] {
    let bare = AppRecord {
        restriction: None,
        last_used: 1_750_000_060_000,
        used_at,
        ..AppRecord::new(1_750_000_000_000)
    };
    let enrolment = Some(Enrolment {
        secret: Some(SecretText("a sample's secret".into())),
        confined_to: vec!["/data".into()],
        ..Enrolment::default()
    });
    let enrolled = AppRecord {
        enrolment,
        merging,
        ..bare.clone()
    };
    let ([first, second], claimed) = (executors(), dir("merge_manager"));
    [
        Row::Application("app-1".into(), Some(enrolled)),
        Row::Application("app-é".into(), Some(bare)),
        Row::Claim("app-1".into(), claimed.resolved.clone(), Some(claimed)),
        first,
        second,
    ]
}

fn merging(boot_id: Option<&str>) -> MergeRecord {
    let mut finalized = FinalizedShuffles::default();
    finalized.insert(ShuffleMergeId::new(0, 0));
    finalized.insert(ShuffleMergeId::new(12, 7));
    MergeRecord {
        attempt: 2,
        dirs: vec![dir("merge_manager")],
        sub_dirs: 64,
        boot_id: boot_id.map(Into::into),
        finalized,
    }
}

fn format_3() -> Snapshot {
    Snapshot {
        rows: rows(Some(merging(Some("a sample's boot"))), 40_000).into(),
        service_time: 90_000,
    }
}

fn file_after(start: &[u8], change: impl FnOnce(&Database)) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, start).unwrap();
    change(&Database::create(file.reopen().unwrap()).unwrap());
    fs::read(file.path()).unwrap()
}

/// Format 2 gives an application's claims right after it.
fn in_order_of_format_2(mut rows: [Row; 5]) -> [Row; 5] {
    rows.swap(1, 2);
    rows
}

#[test]
fn the_committed_samples_open_whole() {
    assert_eq!(decode(FORMAT_1.into()).unwrap().rows, executors());
    let expected = in_order_of_format_2(rows(None, 0));
    assert_eq!(decode(FORMAT_2.into()).unwrap().rows, expected);
    assert_eq!(decode(FORMAT_3.into()).unwrap(), format_3());
}

#[test]
fn the_merge_notes_of_format_2_are_carried_over() {
    let file = file_after(FORMAT_2, |database| {
        let transaction = database.0.begin_write().unwrap();
        let mut notes = transaction.open_table(NOTES_OF_FORMAT_2).unwrap();
        for (key, note) in [
            ("merge", r#"{"attempt":2,"sub_dirs":64}"#),
            ("merge/0", r#"{"attempt":2,"merge_id":0}"#),
            ("merge/12", r#"{"attempt":2,"merge_id":7}"#),
            ("merge/5", r#"{"attempt":1,"merge_id":0}"#),
        ] {
            notes.insert(("app-1", key), note.as_bytes()).unwrap();
        }
        drop(notes);
        transaction.commit().unwrap();
    });
    let expected = in_order_of_format_2(rows(Some(merging(None)), 0));
    assert_eq!(decode(file).unwrap().rows, expected);
}

#[test]
fn rows_are_set_and_removed() {
    let file = file_after(&[], |database| {
        database.write(&format_3()).unwrap();
        let rows = vec![
            Row::Application("app-1".into(), None),
            Row::Claim("app-1".into(), dir("merge_manager").resolved, None),
            Row::Executor(ExecutorId::new("app-1", "0"), None),
        ];
        let service_time = 0;
        database.write(&Snapshot { rows, service_time }).unwrap();
    });
    let left = [1, 4].map(|at| format_3().rows.remove(at));
    assert_eq!(decode(file).unwrap().rows, left);
}

#[test]
fn damage_is_never_taken_for_content() {
    for sample in [FORMAT_1, FORMAT_2, FORMAT_3] {
        let mut altered = sample.to_vec();
        for at in (0..sample.len()).filter(|&at| sample[at..].starts_with(b"blockmgr-a")) {
            altered[at] ^= 1;
        }
        let cuts = (0..sample.len()).step_by(4096).chain([100]);
        let cut_short = cuts.map(|len| sample[..len].to_vec());
        for file in cut_short.chain([altered, vec![0x5a; sample.len()]]) {
            let (len, outcome) = (file.len(), decode(file));
            assert!(matches!(outcome, Err(Unreadable::Damaged(_))), "{len}");
        }
    }
}

#[test]
fn a_later_format_is_not_damage() {
    let file = file_after(&[], |database| {
        let transaction = database.0.begin_write().unwrap();
        let mut meta = transaction.open_table(META).unwrap();
        meta.insert("format", FORMAT + 1).unwrap();
        drop(meta);
        transaction.commit().unwrap();
    });
    assert!(matches!(decode(file), Err(Unreadable::LaterFormat(4))));
}
