use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::Instant;

use tempfile::TempDir;

use super::super::tables::DISK_GRACE;
use super::super::{Retention, SecretText};
use super::*;
use crate::DirLayout;

const HOUR: Duration = Duration::from_secs(3600);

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

    fn start(&self) -> Registry {
        self.start_with(u64::MAX)
    }

    fn start_with(&self, max_bytes: u64) -> Registry {
        let roots = Roots::new(&[self.path("root")]).unwrap();
        roots.check(0);
        let rules = Rules {
            max_bytes,
            per_app_secrets: false,
        };
        Registry::for_service(&self.path("state"), roots.into(), rules).unwrap()
    }

    /// Makes the directories too.
    fn register(
        &self,
        registry: &Registry,
        (app_id, exec_id): (&str, &str),
        dirs: &[&str],
    ) -> Result<(), Failure> {
        let dirs = dirs.iter().map(|dir| {
            fs::create_dir_all(self.path(dir)).unwrap();
            self.path(dir).display().to_string()
        });
        registry.register(&Registration {
            executor: ExecutorId::new(app_id, exec_id),
            layout: DirLayout::new(dirs, 1).unwrap(),
            shuffle_manager: String::new(),
            authenticated: true,
        })?;
        Ok(registry.save()?)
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

fn with_secret(secret: &str) -> Enrolment {
    Enrolment {
        secret: Some(SecretText(secret.into())),
        ..Enrolment::default()
    }
}

fn app_ids(registry: &Registry) -> Vec<String> {
    Vec::from_iter(registry.describe(false).into_iter().map(|app| app.app_id))
}

#[test]
fn every_one_of_many_registrations_at_once_is_kept_and_one_claim_wins() {
    let host = &Host::new();
    let registry = host.start();
    std::thread::scope(|scope| {
        for id in 0..32 {
            let (registry, app_id) = (&registry, ["one", "other"][id % 2]);
            scope.spawn(move || host.register(registry, (app_id, &id.to_string()), &["root/dir"]));
        }
    });
    registry.save().unwrap();
    drop(registry);
    let registry = host.start();
    let [winner] = &app_ids(&registry)[..] else {
        panic!("both applications have the directory");
    };
    assert_eq!(registry.remove(winner, false).unwrap().executors, 16);
    assert_eq!(registry.size(), (0, 0, 0));
    host.register(&registry, ("third", "0"), &["root/dir"])
        .unwrap();
}

#[test]
fn a_format_1_store_is_carried_over_whole_into_a_private_file() {
    let host = Host::new();
    let sample = include_bytes!("../../../tests/samples/format-1.redb");
    let store = host.write("state/executors.redb");
    fs::write(&store, sample).unwrap();
    let contents = |registry: Registry| {
        let apps = registry.describe(false).into_iter();
        Vec::from_iter(apps.map(|app| (app.app_id, app.executors, app.dirs)))
    };
    let before = contents(Registry::for_operator(&host.path("state")).unwrap());
    assert_eq!(Vec::from_iter(before.iter().map(|app| app.2.len())), [2, 1]);
    assert!(fs::read(&store).unwrap() == sample);

    drop(host.start());
    assert_eq!(
        store.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(contents(host.start()), before);
}

#[test]
fn a_secret_that_is_replaced_or_removed_leaves_the_file() {
    let (host, save) = (Host::new(), |registry: &Registry| registry.save().unwrap());
    let registry = host.start();
    assert!(!registry.enrol("app", with_secret("first secret")));
    save(&registry);
    assert!(host.store_holds("first secret"));
    assert!(!registry.enrol("app", with_secret("first secret")) && !registry.needs_saving());

    assert!(registry.enrol("app", with_secret("second secret")));
    save(&registry);
    assert!(host.store_holds("second secret") && !host.store_holds("first secret"));
    registry.remove("app", false).unwrap();
    save(&registry);
    assert!(!host.store_holds("second secret"));
}

#[test]
fn what_merging_keeps_lasts_as_long_as_its_application_unless_that_is_in_memory_only() {
    let host = Host::new();
    let registry = host.start();
    let memory_only = Enrolment {
        memory_only: true,
        ..with_secret("shy secret")
    };
    registry.enrol("shy", memory_only);
    for app_id in ["shy", "kept", "removed"] {
        let dir = format!("root/{app_id}");
        host.register(&registry, (app_id, "0"), &[&dir]).unwrap();
        let merge_dir = host.path(&format!("{dir}-merged")).display().to_string();
        let place = registry.place(app_id, &merge_dir).unwrap();
        registry.set_merge_dirs(app_id, vec![place], true).unwrap();
        for (key, note) in [("a", Some(&b"1"[..])), ("b", Some(b"2")), ("a", None)] {
            registry.set_note(app_id, key, note).unwrap();
        }
        registry.touch(app_id);
    }
    registry.save().unwrap();
    registry.remove("removed", false).unwrap();
    assert!(registry.set_note("removed", "a", Some(b"late")).is_err());
    registry.save().unwrap();
    drop(registry);

    assert!(!host.store_holds("shy"));
    let registry = host.start();
    assert_eq!(app_ids(&registry), ["kept"]);
    assert_eq!(
        registry.notes(),
        [("kept".into(), "b".into(), (*b"2").into())]
    );
    host.write("root/kept-merged/00/merged.data");
    assert_eq!(registry.merge_dirs("kept").len(), 1);
    assert_eq!(registry.remove("kept", true).unwrap().deleted.bytes, 5);
}

#[test]
fn an_application_that_floods_the_registry_leaves_room_for_others() {
    let host = Host::new();
    let registry = host.start_with(32 << 10);
    let flood = |id: usize| host.register(&registry, ("flood", &id.to_string()), &["root/flood"]);
    let refusal = (0..1000).find_map(|id| flood(id).err()).unwrap();
    assert!(refusal.is_overload() && refusal.text().contains("maxRegistrySize"));
    assert!((12 << 10..=16 << 10).contains(&registry.size().2));
    flood(0).unwrap();
    host.register(&registry, ("other", "0"), &["root/other"])
        .unwrap();
}

#[test]
fn a_file_that_is_registered_as_a_directory_is_not_deleted() {
    let host = Host::new();
    let registry = host.start();
    let block = "root/owner/00/shuffle_0_0_0.data";
    host.register(&registry, ("owner", "0"), &["root/owner"])
        .unwrap();
    host.register(&registry, ("other", "0"), &[block]).unwrap();
    fs::remove_dir(host.path(block)).unwrap();
    let block = host.write(block);

    let deleted = registry.remove("other", true).unwrap().deleted;
    assert!(block.exists());
    assert_eq!((deleted.files, deleted.faults.len()), (0, 1));
}

#[test]
fn a_sweep_drops_deleted_directories_but_waits_for_a_missing_disk() {
    let host = Host::new();
    let (root, away, registry) = (host.path("root"), host.path("away"), host.start());
    host.register(&registry, ("app", "half"), &["root/a", "root/b"])
        .unwrap();
    host.register(&registry, ("app", "gone"), &["root/c"])
        .unwrap();
    registry.enrol("added", Enrolment::default());
    fs::remove_dir(root.join("a")).unwrap();
    fs::remove_dir(root.join("c")).unwrap();
    let start = Instant::now();
    let executors_after = |time| {
        registry.sweep(start + time);
        registry.size().1
    };
    assert_eq!(executors_after(Duration::ZERO), 1);
    assert!(registry.describe(false)[1].executors.contains("half"));

    // An unmounted disk leaves another, empty directory at its path.
    let unmount = || fs::rename(&root, &away).and_then(|()| fs::create_dir(&root));
    unmount().unwrap();
    assert_eq!(executors_after(Duration::ZERO), 1);
    fs::rename(&away, &root).unwrap();
    assert_eq!(executors_after(DISK_GRACE), 1);
    unmount().unwrap();
    assert_eq!(executors_after(DISK_GRACE * 2), 1);
    assert_eq!(executors_after(DISK_GRACE * 3), 0);
    assert_eq!(app_ids(&registry), ["added"]);
}

#[test]
fn deleting_follows_no_link_and_spares_what_is_not_the_applications() {
    let host = Host::new();
    let registry = host.start();
    host.register(&registry, ("other", "0"), &["root/parent/other"])
        .unwrap();
    let own = ["root/own", "root/own/0a", "root/swapped/dir", "root/linked"];
    let foreign = ["root", "root/parent", "root/parent/other/0a"];
    host.register(&registry, ("app", "0"), &[&own[..], &foreign].concat())
        .unwrap();
    let spared = ["outside/dir/file", "root/parent/other/0a/block"].map(|name| host.write(name));
    host.write("root/own/0a/block");
    host.write("root/own/a/b/c/deep");
    symlink(host.path("outside"), host.path("root/own/link")).unwrap();
    for swapped in ["root/swapped", "root/linked"].map(|name| host.path(name)) {
        fs::remove_dir_all(&swapped).unwrap();
        symlink(host.path("outside"), swapped).unwrap();
    }

    let deleted = registry.remove("app", true).unwrap().deleted;
    assert_eq!((deleted.files, deleted.faults.len()), (4, 4), "{deleted:?}");
    assert!(spared.iter().all(|file| file.exists()));
    assert!(!host.path("root/own").exists());
}

#[test]
fn retention_spares_what_was_fetched_or_written_and_remembers_across_a_restart() {
    let (host, later) = (Host::new(), SystemTime::now() + 10 * HOUR);
    let registry = host.start();
    let files = ["fetched", "unused", "written"].map(|app_id| {
        host.register(&registry, (app_id, "0"), &[&format!("root/{app_id}")])
            .unwrap();
        host.write(&format!("root/{app_id}/00/block"))
    });
    registry.tables.read().app("fetched").unwrap().touch(later);
    fs::File::open(&files[2])
        .unwrap()
        .set_modified(later)
        .unwrap();
    registry.note_activity();
    registry.save().unwrap();
    drop(registry);

    let registry = host.start();
    let left_after = |is_dry_run, now| {
        Retention::new(2 * HOUR, is_dry_run).enforce(&registry, now);
        assert_eq!(
            files.iter().filter(|f| f.exists()).count(),
            registry.size().0
        );
        app_ids(&registry)
    };
    assert_eq!(left_after(true, later + HOUR).len(), 3);
    assert_eq!(left_after(false, later + HOUR), ["fetched", "written"]);
    assert_eq!(left_after(false, later + 3 * HOUR), [""; 0]);
}

#[test]
fn registrations_stop_waiting_for_a_store_that_hangs() {
    let host = Host::new();
    let registry = host.start();
    let hanging_write = registry.state_dir.lock();
    registry.enrol("late", with_secret("hush"));
    (0..3).for_each(|_| registry.save_unless_failing());
    assert_eq!(registry.counters.failed_saves.get(), 1);

    drop(hanging_write);
    assert!(registry.needs_saving());
    registry.save().unwrap();
    assert!(registry.store_fault().is_none() && host.store_holds("late"));
}
