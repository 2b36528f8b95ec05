//! The `flintwire` program, which can be killed and given limits of its own.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use flintwire_runtime::Config;
use flintwire_tests::{Adapter, Process, flintwire};

use super::*;

/// Starts the service over `dir` after the shell commands `limits`. Dropping the process kills it.
async fn start(dir: &Path, limits: &str) -> (Process, Pusher) {
    let layout = layout_in(&dir.join("root"), EXEC);
    let mut command = Command::new("bash");
    command.args(["-ec", &format!("{limits}\nexec \"$@\""), "bash"]);
    command.arg(flintwire().get_program()).current_dir(dir);
    command.args([
        "shuffle-service",
        "--listen=127.0.0.1:0",
        "--root=root",
        "--state-dir=state",
    ]);
    let mut process = Process::spawn(&mut command);
    let address = process.line_after("listening on").parse().unwrap();
    let client = BlockClient::new(
        &Adapter::Tokio.transport(Config::default()),
        APP,
        no_retries(),
    );
    // Executors do not register again after a restart.
    let pusher = match dir.join("root/a").join(MERGE_DIR).exists() {
        true => Pusher {
            client,
            address,
            merge_dirs: make_merge_dirs(&layout, MERGE_DIR),
        },
        false => Pusher::register(client, address, &layout, MERGE_DIR).await,
    };
    (process, pusher)
}

fn in_a_directory(test: impl AsyncFnOnce(&Path)) {
    // Building the program is no part of the test's time.
    flintwire();
    Adapter::Tokio.block_on(test(tempfile::tempdir().unwrap().path()));
}

#[test]
fn after_a_kill_finalized_shuffles_are_whole_and_open_ones_start_from_nothing() {
    in_a_directory(async |dir| {
        let (open, (process, pusher)) = (ShuffleMergeId::new(2, 0), start(dir, "").await);
        for map in 0..3 {
            pusher.push_map(MERGE, map, 2, 1000).await;
            pusher.push_map(open, map, 2, 1000).await;
        }
        pusher.finalize(MERGE).await;
        drop(process);

        let (_process, pusher) = start(dir, "").await;
        assert_eq!(pusher.read(MERGE, 1).await, [0, 1, 2]);
        assert_eq!(pusher.push(MERGE, 3, 0, 10).await, Ok(PushOutcome::TooLate));
        pusher.push_map(open, 3, 1, 10).await;
        assert_eq!(pusher.finalize(open).await, [(0, vec![3])]);
        for merge in [MERGE, open] {
            pusher
                .client
                .remove_merge(pusher.address, merge)
                .await
                .unwrap();
        }
        pusher.until_file_count(0);
    });
}

#[test]
fn the_applications_user_can_read_the_files_whatever_the_umask() {
    in_a_directory(async |dir| {
        let (_process, pusher) = start(dir, "umask 077").await;
        pusher.push_map(MERGE, 0, 1, 10).await;
        pusher.finalize(MERGE).await;
        for file in MergedFile::ALL {
            let metadata = pusher.path(MERGE, 0, file).metadata().unwrap();
            assert_eq!(metadata.permissions().mode() & 0o777, 0o644);
        }
    });
}

/// A limit on the size of files ends a write part of the way, as a full disk does.
#[test]
fn a_write_that_finds_no_room_costs_only_merged_blocks() {
    in_a_directory(async |dir| {
        let (_process, pusher) = start(dir, "trap '' XFSZ; ulimit -f 12288").await;
        for map in 0..30 {
            if let Err(error) = pusher.push(MERGE, map, 0, 1_000_000).await {
                assert!(error.to_string().contains("when merging shufflePush_1_0_"));
            }
            assert_eq!(
                pusher.push(MERGE, map, 1, 10).await,
                Ok(PushOutcome::Accepted)
            );
        }
        let merged = pusher.finalize(MERGE).await;
        assert!((1..=12).contains(&merged[0].1.len()));
        assert_eq!(merged[1], (1, Vec::from_iter(0..30)));

        let blocks = write_map(&layout_in(&dir.join("root"), EXEC), MAP, &[5]);
        let fetch = (pusher.client).fetch(pusher.address, EXEC, [(MAP.block(0), 5)]);
        assert_eq!(contents(fetch).await, Ok(blocks));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn twenty_thousand_partitions_take_1024_descriptors_and_under_128_mib() {
    in_a_directory(async |dir| {
        let (process, pusher) = start(dir, "ulimit -n 1024").await;
        for map in 0..2 {
            pusher.push_map(MERGE, map, 20_000, 1024).await;
        }
        let merged = pusher
            .client
            .finalize_merge(pusher.address, MERGE)
            .await
            .unwrap();
        assert_eq!(merged.len(), 20_000);
        assert!(
            merged
                .iter()
                .all(|partition| partition.maps.iter().eq([0, 1]))
        );
        for reduce_id in (0..20_000).step_by(999) {
            assert_eq!(pusher.read(MERGE, reduce_id).await, [0, 1]);
        }
        let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        let peak = status
            .split_once("VmHWM:")
            .unwrap()
            .1
            .split_whitespace()
            .next();
        assert!(
            peak.unwrap().parse::<u32>().unwrap() < 128 << 10,
            "{peak:?} KiB"
        );
    });
}
