//! The registry and its clean-up, with the time as an argument.

use std::fs::{self, File, FileTimes};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use flintwire_runtime::Failure;
use futures::future::join_all;
use tempfile::TempDir;

use super::requests::AdminRequests;
use crate::cleanup::{Cleaner, DISK_GRACE, Retention};
use crate::registry::{Enrolment, MergeRecord, Registry, SecretText};
use crate::{
    AppConfig, DirLayout, ExecutorId, Registration, ServiceConfig, ServiceError, ShuffleService,
};

const HOUR: Duration = Duration::from_secs(3600);
const BLOCK: &str = "00/shuffle_0_0_0.data";

struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        fs::create_dir(host.path("root")).unwrap();
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn config(&self) -> ServiceConfig {
        ServiceConfig::new(self.path("state"), [self.path("root")])
    }

    async fn start(&self) -> Cleaner {
        start(self.config()).await.unwrap()
    }

    /// Makes the directories too.
    async fn register(
        &self,
        cleaner: &Cleaner,
        id: (&str, &str),
        dirs: &[&str],
    ) -> Result<(), Failure> {
        let dirs = Vec::from_iter(dirs.iter().map(|dir| {
            fs::create_dir_all(self.path(dir)).unwrap();
            self.path(dir).display().to_string()
        }));
        let (registry, transport) = (
            &cleaner.registry,
            flintwire_tokio::transport(Default::default()),
        );
        let admitted = registry.admit(&transport, id.0, &dirs).await?;
        let registration = Registration {
            executor: ExecutorId::new(id.0, id.1),
            layout: DirLayout::new(dirs, 1).unwrap(),
            shuffle_manager: String::new(),
            authenticated: true,
        };
        registry.register(&registration, admitted)?;
        Ok(registry.save().await?)
    }

    /// An application with one executor, and a block of five bytes in `root/<app_id>`.
    async fn application(&self, cleaner: &Cleaner, app_id: &str) -> PathBuf {
        let block = self.write(&format!("root/{app_id}/{BLOCK}"));
        let long_ago = SystemTime::now() - 100 * HOUR;
        let times = FileTimes::new()
            .set_modified(long_ago)
            .set_accessed(long_ago);
        File::open(&block).unwrap().set_times(times).unwrap();
        (self
            .register(cleaner, (app_id, "0"), &[&format!("root/{app_id}")])
            .await)
            .unwrap();
        block
    }

    fn write(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), "12345").unwrap();
        self.path(name)
    }

    fn store_holds(&self, text: &str) -> bool {
        let store = fs::read(self.path("state/executors.redb")).unwrap();
        String::from_utf8_lossy(&store).contains(text)
    }
}

async fn start(config: ServiceConfig) -> Result<Cleaner, ServiceError> {
    let transport = flintwire_tokio::transport(Default::default());
    Ok(Cleaner::new(
        super::open_registry(&transport, &config).await?,
        |_| {},
    ))
}

/// Saves, and starts again with `time` more on the service's clock.
async fn restart_after(host: &Host, cleaner: Cleaner, time: Duration) -> Cleaner {
    let mut registry = cleaner.registry;
    registry.record_uses(Duration::ZERO);
    Arc::get_mut(&mut registry).unwrap().clock.at_start += time.as_millis() as u64;
    registry.tables.write().mark_time_unsaved();
    registry.save().await.unwrap();
    drop(registry);
    host.start().await
}

async fn expire_all(cleaner: &Cleaner, is_dry_run: bool) {
    let (time, to_forget) = (2 * HOUR, cleaner.to_forget());
    let app_ids = Vec::from_iter(
        cleaner
            .registry
            .tables
            .read()
            .apps()
            .map(|app| app.id.clone()),
    );
    for app_id in app_ids {
        let (now, forget) = (cleaner.registry.clock.now(), to_forget.contains(&app_id));
        cleaner
            .expire(&app_id, Retention { time, is_dry_run }, now, forget)
            .await;
    }
}

fn with_secret(secret: &str) -> Enrolment {
    Enrolment {
        secret: Some(SecretText(secret.into())),
        ..Enrolment::default()
    }
}

async fn app_ids(cleaner: &Cleaner) -> Vec<String> {
    Vec::from_iter(
        cleaner
            .describe(false)
            .await
            .into_iter()
            .map(|app| app.app_id),
    )
}

#[tokio::test]
async fn every_one_of_many_registrations_at_once_is_kept_and_one_claim_wins() {
    let (host, ids) = (
        Host::new(),
        Vec::from_iter((0..32).map(|id| id.to_string())),
    );
    let cleaner = host.start().await;
    let ids = ["one", "other"].into_iter().cycle().zip(&ids);
    join_all(ids.map(|(app_id, id)| host.register(&cleaner, (app_id, id), &["root/dir"]))).await;
    drop(cleaner);
    let cleaner = host.start().await;
    let [winner] = &app_ids(&cleaner).await[..] else {
        panic!("both applications have the directory");
    };
    assert_eq!(cleaner.remove(winner, true).await.unwrap().executors, 16);
    assert_eq!(
        (cleaner.registry.size(), cleaner.registry.memory()),
        ((0, 0), 0)
    );
    (host.register(&cleaner, ("third", "0"), &["root/dir"]).await).unwrap();
}

#[tokio::test]
async fn earlier_stores_are_carried_over_whole_into_a_private_file() {
    let samples: [(&[u8], _); 2] = [
        (include_bytes!("../../tests/samples/format-1.redb"), [2, 1]),
        (include_bytes!("../../tests/samples/format-2.redb"), [3, 1]),
    ];
    for (sample, dir_counts) in samples {
        let host = Host::new();
        let store = host.write("state/executors.redb");
        fs::write(&store, sample).unwrap();
        let contents = async |cleaner: Cleaner| {
            let apps = cleaner.describe(false).await.into_iter();
            Vec::from_iter(apps.map(|app| (app.app_id, app.executors, app.dirs, app.has_secret)))
        };
        let stand_in = AdminRequests::without_service(&host.path("state")).await;
        let before = contents(stand_in.unwrap().cleaner).await;
        assert!(before.iter().map(|app| app.2.len()).eq(dir_counts));
        assert!(fs::read(&store).unwrap() == sample);

        let start = || start(host.config().per_app_secrets(true));
        drop(start().await.unwrap());
        assert_eq!(
            store.metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert_eq!(contents(start().await.unwrap()).await, before);
    }
}

#[tokio::test]
async fn a_secret_that_is_replaced_removed_or_not_to_be_stored_is_not_in_the_file() {
    let host = Host::new();
    let cleaner = start(host.config().per_app_secrets(true)).await.unwrap();
    let enrol = async |registry: &Arc<Registry>, app_id, enrolment| {
        let has_changed = registry.enrol(app_id, enrolment);
        registry.save().await.map(|()| has_changed).unwrap()
    };
    assert!(enrol(&cleaner.registry, "app", with_secret("first secret")).await);
    assert!(host.store_holds("first secret"));
    assert!(!enrol(&cleaner.registry, "app", with_secret("first secret")).await);
    assert!(enrol(&cleaner.registry, "app", with_secret("second secret")).await);
    assert!(host.store_holds("second secret") && !host.store_holds("first secret"));

    let [mut shy, mut half] = [(); 2].map(|()| with_secret("hush"));
    (shy.memory_only, half.secret_in_memory_only) = (true, true);
    for (app_id, enrolment) in [("shy-app", shy), ("half-app", half)] {
        enrol(&cleaner.registry, app_id, enrolment).await;
        host.application(&cleaner, app_id).await;
    }
    assert!(host.store_holds("half-app") && !host.store_holds("hush"));
    for app_id in ["app", "shy-app"] {
        cleaner.remove(app_id, false).await.unwrap();
        cleaner.registry.save().await.unwrap();
    }
    assert!(!host.store_holds("second secret") && !host.store_holds("shy-app"));
}

#[tokio::test]
async fn an_application_that_floods_the_registry_leaves_room_for_others() {
    let host = Host::new();
    let cleaner = start(host.config().max_registry_size(32 << 10))
        .await
        .unwrap();
    let flood = async |id: usize| {
        (host.register(&cleaner, ("flood", &id.to_string()), &["root/flood"])).await
    };
    let refusal = join_all((0..100).map(flood))
        .await
        .into_iter()
        .find_map(Result::err)
        .unwrap();
    assert!(refusal.is_overload() && refusal.text().contains("maxRegistrySize"));
    assert!((12 << 10..=16 << 10).contains(&cleaner.registry.memory()));
    host.application(&cleaner, "other").await;
}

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
async fn a_store_that_is_deleted_cut_or_replaced_is_written_again() {
    let host = Host::new();
    let (cleaner, store) = (host.start().await, host.path("state/executors.redb"));
    let faults: [&dyn Fn() -> std::io::Result<()>; 5] = [
        &|| fs::remove_file(&store),
        &|| fs::write(&store, ""),
        &|| fs::remove_file(host.path("state/lock")),
        &|| fs::remove_dir_all(host.path("state")),
        &|| fs::rename(host.write("backup"), &store),
    ];
    for (number, fault) in faults.iter().enumerate() {
        fault().unwrap();
        host.application(&cleaner, &format!("app-{number}")).await;
        assert!(host.store_holds("app-0") && host.store_holds(&format!("app-{number}")));
        assert!(matches!(
            start(host.config()).await,
            Err(ServiceError::InUse(_))
        ));
    }
    assert_eq!(
        fs::read(store.with_extension("redb.damaged-1")).unwrap(),
        b"12345"
    );
}

#[tokio::test]
async fn a_state_directory_that_is_deleted_after_a_failed_write_is_made_again() {
    let host = Host::new();
    let cleaner = host.start().await;
    // A folder in the place of the new file makes the rewrite fail.
    fs::create_dir(host.path("state/executors.new")).unwrap();
    fs::remove_file(host.path("state/executors.redb")).unwrap();
    cleaner.registry.save().await.unwrap_err();
    cleaner.registry.save().await.unwrap_err();

    fs::remove_dir_all(host.path("state")).unwrap();
    host.application(&cleaner, "app-1").await;
    assert!(host.store_holds("app-1"));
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

#[tokio::test]
async fn a_service_that_would_not_ask_for_a_configured_secret_does_not_start() {
    let (host, transport) = (Host::new(), flintwire_tokio::transport(Default::default()));
    let config = host
        .config()
        .application("app", AppConfig::default().secret("hush"));
    let refusal = ShuffleService::start(&transport, "127.0.0.1:0", config).await;
    assert!(refusal.unwrap_err().to_string().contains("per_app_secrets"));
}
