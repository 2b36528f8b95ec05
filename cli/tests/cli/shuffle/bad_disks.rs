use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use flintwire_protocol::wire::Message;
use rustix::process::geteuid;

use super::process::*;
use crate::support::*;

#[test]
fn good_roots_are_served_and_a_missing_one_is_taken_up() {
    let dir = tempfile::tempdir().unwrap();
    let [good, missing, file] = ["good", "missing", "file"].map(|name| dir.path().join(name));
    write_outputs(&good, 1, 5);
    fs::write(&file, "").unwrap();
    let roots = [&good, &missing, &file].map(|root| root.to_str().unwrap());
    let roots = format!("--conf=spark.local.dir={}", roots.join(","));
    let state = dir.path().join("state");
    let service = Service::start_after("unset SPARK_LOCAL_DIRS", &good, &state, &[&roots]);
    service.register("app", &[&good]).unwrap();
    service.assert_serves();
    assert!(service.degradation().contains("missing\": No such file"));
    assert_eq!(service.http("GET /health"), service.http("GET /ready"));
    assert_eq!(service.metric("unavailable_roots"), 2);

    write_outputs(&missing.join("blockmgr"), 1, 5);
    service
        .register("app", &[&missing.join("blockmgr")])
        .unwrap();
    service.assert_serves();
    assert_eq!(service.metric("unavailable_roots"), 1);
    assert!(service.stop().contains("starting without some roots"));
}

#[test]
fn only_the_blocks_on_a_disk_that_has_gone_fail() {
    let dir = tempfile::tempdir().unwrap();
    let [good, dead] = ["good", "dead"].map(|name| dir.path().join(name));
    write_outputs(&good, 20, 5);
    fs::create_dir(&dead).unwrap();
    let roots = [&good, &dead].map(|root| format!("--root={}", root.display()));
    let service = Service::start(dir.path(), &[&roots[0], &roots[1]]);
    fs::remove_dir(&dead).unwrap();
    wait_until(|| service.metric("unavailable_roots") == 1);

    let refusal = service.register("app", &[&good, &dead.join("../state")]);
    assert!(refusal.unwrap_err().contains("not under any"));
    // An output needs both its files, so most of them are put on the good disk.
    let dirs = [&*good, &good, &good, &good, &dead.join("blockmgr")];
    service.register("app", &dirs).unwrap();
    let failures = failures_among(&service, 20);
    assert!(failures.iter().all(|text| text.contains("/dead/blockmgr/")));

    fs::remove_dir_all(&good).unwrap();
    wait_until(|| service.http("GET /health").0 == 503);
    assert_eq!(service.http("GET /ready").0, 503);
    assert!(service.stop().contains("a root has become unavailable"));
}

/// A limit on the size of files stands in for a full disk, which only root could set up.
#[cfg(target_os = "linux")]
#[test]
fn a_store_that_cannot_be_written_degrades_the_service_until_it_can() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let dir = tempfile::tempdir().unwrap();
    let (root, state) = (dir.path(), &dir.path().join("state"));
    let limit_files = |service: &Service, current| {
        let limit = Rlimit {
            current,
            ..getrlimit(Resource::Fsize)
        };
        prlimit(
            Some(Pid::from_child(&service.child)),
            Resource::Fsize,
            limit,
        )
        .unwrap();
    };
    write_outputs(root, 1, 5);
    let service = Service::start_after("trap '' XFSZ", root, state, &[]);
    service.register("early", &[root]).unwrap();
    limit_files(&service, Some(0));
    service.register("app", &[root]).unwrap();
    service.assert_serves();
    wait_until(|| service.metric("store_write_failures_total") >= 3);
    assert!(service.degradation().contains("a restart would lose"));
    let (status, body) = service.http("GET /health");
    assert_eq!(status, 503);
    assert!(body.starts_with("the store cannot be written\n"), "{body}");
    assert_eq!(service.metric("store_writable"), 0);
    let added = apps(state, &["add", "added", "--no-secret"], "");
    assert_failure(&added, 1, "in force, but a restart would undo it");

    limit_files(&service, getrlimit(Resource::Fsize).maximum);
    wait_until(|| service.http("GET /health") == (200, "ok\n".into()));
    drop(service);
    let service = Service::start_after("trap '' XFSZ; ulimit -Sf 0", root, state, &[]);
    assert_eq!(service.metric("registered_applications"), 3);
    assert_eq!(service.metric("store_writable"), 0);
    service.assert_serves();
    assert!(service.stop().contains("serving from memory"));
}

#[test]
fn a_store_that_is_cut_short_is_set_aside_unchanged() {
    let dir = tempfile::tempdir().unwrap();
    let (root, state) = (dir.path(), &dir.path().join("state"));
    write_outputs(root, 1, 5);
    Service::start(root, &[]).register("app", &[root]).unwrap();
    let mut content = fs::read(state.join("executors.redb")).unwrap();
    content.truncate(content.len() - 4096);
    fs::write(state.join("executors.redb"), &content).unwrap();
    assert_failure(&apps(state, &["list"], ""), 1, "is damaged");

    let service = Service::start(root, &[]);
    let aside = state.join("executors.redb.damaged-1");
    assert!(fs::read(&aside).unwrap() == content);
    assert!(service.degradation().contains("set aside as"));
    assert_eq!(service.metric("stores_set_aside"), 1);
    service.register("app", &[root]).unwrap();
    service.assert_serves();
    fs::remove_file(aside).unwrap();
    wait_until(|| service.degradation().is_empty());
    assert!(service.stop().contains("the store is damaged"));
}

#[test]
fn only_the_blocks_in_a_directory_that_may_not_be_entered_fail() {
    let dir = tempfile::tempdir().unwrap();
    let (root, private) = (dir.path(), &dir.path().join("private"));
    fs::create_dir_all(private.join("blockmgr")).unwrap();
    let setup = match geteuid().is_root() {
        true => r#"set -- setpriv --bounding-set=-dac_override,-dac_read_search "$@""#,
        false => ":",
    };
    let service = Service::start_after(setup, root, &root.join("state"), &[]);
    fs::set_permissions(private, Permissions::from_mode(0o000)).unwrap();
    let refusal = service.register("app", &[&private.join("blockmgr")]);
    write_outputs(root, 20, 5);
    let dirs = [root, root, root, root, &private.join("blockmgr")];
    service.register("app", &dirs).unwrap();
    let failures = failures_among(&service, 20);
    fs::set_permissions(private, Permissions::from_mode(0o700)).unwrap();
    assert!(refusal.unwrap_err().contains("private: Permission denied"));
    assert!(
        failures
            .iter()
            .all(|text| text.contains("/private/") && text.contains("denied"))
    );
}

/// Asks for `count` blocks, of which some must fail and some must be served.
fn failures_among(service: &Service, count: i32) -> Vec<String> {
    let mut socket = service.request_blocks(count);
    let failures = Vec::from_iter((0..count).filter_map(|_| match read_message(&mut socket) {
        Message::ChunkFetchFailure { error, .. } => Some(error.to_string()),
        _ => None,
    }));
    assert!(
        (1..count as usize).contains(&failures.len()),
        "{failures:?}"
    );
    failures
}
