//! Claims, sweeps, deletion and retention.

use super::*;

#[tokio::test]
async fn a_claim_lasts_as_long_as_the_blocks_do() {
    let host = Host::new();
    let cleaner = host.start().await;
    let blocks = [
        host.application(&cleaner, "removed").await,
        host.application(&cleaner, "moved").await,
    ];
    cleaner.remove("removed", false).await.unwrap();
    (host
        .register(&cleaner, ("moved", "0"), &["root/elsewhere"])
        .await)
        .unwrap();
    let cleaner = restart_after(&host, cleaner, HOUR).await;
    assert_eq!(app_ids(&cleaner).await, ["moved"]);

    for (app_id, block) in ["removed", "moved"].into_iter().zip(blocks) {
        let claim = async || {
            cleaner.sweep(&app_id.into(), Instant::now()).await;
            (host.register(&cleaner, ("thief", app_id), &[&format!("root/{app_id}")])).await
        };
        assert!(
            claim()
                .await
                .unwrap_err()
                .text()
                .contains("another application")
        );
        fs::remove_file(block).unwrap();
        claim().await.unwrap();
    }
    assert!(cleaner.registry.tables.read().app("removed").is_none());
}

#[tokio::test]
async fn a_sweep_drops_deleted_directories_but_waits_for_a_missing_disk() {
    let host = Host::new();
    let (root, away, cleaner) = (host.path("root"), host.path("away"), host.start().await);
    (host
        .register(&cleaner, ("app", "half"), &["root/a", "root/b"])
        .await)
        .unwrap();
    (host.register(&cleaner, ("app", "gone"), &["root/c"]).await).unwrap();
    cleaner.registry.enrol("added", Enrolment::default());
    fs::remove_dir(root.join("a")).unwrap();
    fs::remove_dir(root.join("c")).unwrap();
    let start = Instant::now();
    let executors_after = async |time| {
        for app_id in ["app", "added"] {
            cleaner.sweep(&app_id.into(), start + time).await;
        }
        cleaner.registry.size().1
    };
    assert_eq!(executors_after(Duration::ZERO).await, 1);
    assert!(cleaner.describe(false).await[1].executors.contains("half"));

    // An unmounted disk leaves another, empty directory at its path.
    let unmount = || fs::rename(&root, &away).and_then(|()| fs::create_dir(&root));
    unmount().unwrap();
    assert_eq!(executors_after(Duration::ZERO).await, 1);
    fs::rename(&away, &root).unwrap();
    assert_eq!(executors_after(DISK_GRACE).await, 1);
    unmount().unwrap();
    assert_eq!(executors_after(DISK_GRACE * 2).await, 1);
    assert_eq!(executors_after(DISK_GRACE * 3).await, 0);
    assert_eq!(app_ids(&cleaner).await, ["added"]);
}

#[tokio::test]
async fn only_blocks_and_empty_folders_are_deleted_and_no_link_is_followed() {
    let host = Host::new();
    let cleaner = host.start().await;
    (host
        .register(&cleaner, ("other", "0"), &["root/parent/ab"])
        .await)
        .unwrap();
    let own = [
        "root/own",
        "root/thesis",
        "root/swapped/dir",
        "root/linked",
        "root/file",
    ];
    let foreign = ["root", "root/parent", "root/parent/ab/0a"];
    (host
        .register(&cleaner, ("app", "0"), &[&own[..], &foreign].concat())
        .await)
        .unwrap();
    fs::remove_dir(host.path("root/file")).unwrap();
    let spared = "root/file root/thesis/draft.tex root/thesis/rdd_1_1 root/thesis/2024/notes.txt \
        root/thesis/data/rdd_1_1 root/thesis/00/rdd_1_2/inside outside/00/rdd_1_1 outside/dir/00/rdd_1_1";
    let spared = Vec::from_iter(spared.split(' ').map(|name| host.write(name)));
    for block in [
        "root/own/0a/rdd_1_1",
        "root/own/3f/shuffle_0_0_0.index",
        "root/thesis/00/rdd_1_1",
    ] {
        host.write(block);
    }
    symlink(host.path("outside/00"), host.path("root/thesis/01")).unwrap();
    for swapped in ["root/swapped", "root/linked"].map(|name| host.path(name)) {
        fs::remove_dir_all(&swapped).unwrap();
        symlink(host.path("outside"), swapped).unwrap();
    }

    let deleted = cleaner.remove("app", true).await.unwrap().deleted;
    assert_eq!((deleted.files, deleted.bytes), (3, 15), "{deleted:?}");
    assert!(
        deleted
            .faults
            .iter()
            .any(|fault| fault.contains("thesis\": it holds 6 that")),
        "{deleted:?}"
    );
    assert!(spared.iter().all(|file| file.exists()));
    assert!(host.path("root/parent/ab/0a").exists() && !host.path("root/own").exists());
}

#[tokio::test]
async fn retention_counts_time_in_service_and_every_use_and_leaves_the_executors_able_to_write() {
    let host = Host::new();
    let cleaner = host.start().await;
    let names = ["unused", "named", "written", "read"];
    let blocks = join_all(names.map(|app_id| host.application(&cleaner, app_id))).await;
    let left = || {
        Vec::from_iter(
            names
                .iter()
                .zip(&blocks)
                .filter(|b| b.1.exists())
                .map(|b| *b.0),
        )
    };
    for app_id in names {
        // As after a stop of some days.
        let mut tables = cleaner.registry.tables.write();
        tables.change_record(app_id, |app| app.last_used -= 99 * HOUR.as_millis() as u64);
    }
    let cleaner = restart_after(&host, cleaner, HOUR).await;
    expire_all(&cleaner, false).await;
    assert_eq!(left(), names);

    cleaner.registry.touch("named");
    let cleaner = restart_after(&host, cleaner, HOUR + HOUR / 2).await;
    let (now, times) = (SystemTime::now(), FileTimes::new);
    for (block, times) in blocks[2..]
        .iter()
        .zip([times().set_modified(now), times().set_accessed(now)])
    {
        File::open(block).unwrap().set_times(times).unwrap();
    }
    expire_all(&cleaner, true).await;
    assert_eq!(left(), names);
    let cleaner = restart_after(&host, cleaner, Duration::ZERO).await;
    expire_all(&cleaner, false).await;
    assert_eq!(left(), names[1..]);

    let cleaner = restart_after(&host, cleaner, 2 * HOUR).await;
    expire_all(&cleaner, false).await;
    assert_eq!((left().len(), cleaner.registry.size()), (0, (4, 4)));
    assert!(blocks.iter().all(|block| block.parent().unwrap().exists()));
}

#[tokio::test]
async fn expired_applications_are_forgotten_longest_unused_first_when_the_registry_needs_room() {
    let host = Host::new();
    let mut cleaner = host.start().await;
    for app_id in ["first", "second", "third"] {
        host.application(&cleaner, app_id).await;
        cleaner = restart_after(&host, cleaner, 3 * HOUR).await;
    }
    let size = cleaner.registry.memory() as u64;
    drop(cleaner);
    let cleaner = start(host.config().max_registry_size(4 * size - 100))
        .await
        .unwrap();
    for _pass in 0..3 {
        expire_all(&cleaner, false).await;
    }
    assert_eq!(app_ids(&cleaner).await, ["second", "third"]);
    assert!(!host.path("root/first").exists() && host.path("root/second/00").exists());
}

#[tokio::test]
async fn finalized_merges_are_remembered_while_their_disk_is_away() {
    let host = Host::new();
    let (root, away, cleaner) = (host.path("root"), host.path("away"), host.start().await);
    host.application(&cleaner, "app").await;
    let executor = ExecutorId::new("app", "0");
    let merging = MergeRecord {
        attempt: 1,
        dirs: cleaner
            .registry
            .executor(&executor)
            .unwrap()
            .dirs
            .all()
            .into(),
        sub_dirs: 1,
        boot_id: None,
        finalized: Default::default(),
    };
    {
        let mut tables = cleaner.registry.tables.write();
        tables.change_record("app", |record| record.merging = Some(merging));
        tables.set_executor(&executor, None);
    }
    fs::rename(&root, &away).unwrap();
    cleaner.sweep(&"app".into(), Instant::now()).await;
    assert_eq!(app_ids(&cleaner).await, ["app"]);

    fs::rename(&away, &root).unwrap();
    fs::remove_dir_all(root.join("app")).unwrap();
    cleaner.sweep(&"app".into(), Instant::now()).await;
    assert!(app_ids(&cleaner).await.is_empty());
}

#[tokio::test]
async fn a_disk_below_a_root_is_forgotten_with_its_mount_point() {
    let host = Host::new();
    let (volume, disks) = (
        host.path("root/volume"),
        host.start().await.registry.disks.clone(),
    );
    fs::create_dir(&volume).unwrap();
    disks.at(&volume.canonicalize().unwrap());
    disks.clone().check_mounts().await;
    assert_eq!(disks.shuffle_disks().len(), 2);

    fs::remove_dir_all(host.path("root")).unwrap();
    disks.clone().check_mounts().await;
    assert_eq!(disks.shuffle_disks().len(), 1);
}
