use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use flintwire_protocol::blocks::BlockMessage;
use flintwire_shuffle::{BlockClient, ClientConfig, DirLayout};
use flintwire_tokio::{Config, Module, SparkConf};
use serde_json::{Value, json};

use super::process::*;
use crate::support::*;

#[test]
fn registrations_outlive_a_kill_and_an_operator_can_list_and_remove_them() {
    let dir = tempfile::tempdir().unwrap();
    // Too long for the address of a socket.
    let (root, state) = (dir.path(), &dir.path().join("s".repeat(120)));
    let apps = |args: &[&str]| apps(state, args, "");
    assert_failure(&apps(&["list"]), 1, "cannot find");

    let service = Service::start_after(":", root, state, &[]);
    service.register("app", &[root]).unwrap();
    service.register("odd\nname", &[root]).unwrap();
    drop(service);
    assert_eq!(
        success(&apps(&["list"])),
        "app\t1 executor\nodd\\nname\t1 executor\n"
    );
    let listed = apps(&["list", "--long"]);
    let mut by_hand = flintwire(&["shuffle-apps", "list", "--state-dir"]);
    let shown = on_terminal(by_hand.arg(state), 80);
    assert_eq!(shown.replace('\r', ""), success(&listed));
    let lines = Vec::from_iter(success(&listed).lines());
    assert_eq!(lines.len(), 2);
    for (line, app_id) in lines.iter().zip(["app", "odd\\nname"]) {
        assert!(line.starts_with(&format!("{app_id}\t1 executor\tfirst seen 20")));
        assert!(line.ends_with(&format!("Z\t{}", root.display())));
    }

    let _service = Service::start_after(":", root, state, &[]);
    assert_eq!(
        success(&apps(&["remove", "odd\nname"])),
        "removed 1 executor of odd\\nname\n"
    );
    assert_failure(&apps(&["remove", "other"]), 1, "no application \"other\"");
    let listed: Value = success(&apps(&["list", "--json"])).parse().unwrap();
    assert_eq!(listed["app_id"], "app");
    assert_eq!(listed["executors"], json!(["7"]));
}

#[tokio::test]
async fn secrets_come_from_standard_input_survive_a_kill_and_stay_out_of_sight() {
    let dir = tempfile::tempdir().unwrap();
    let (root, state) = (dir.path(), &dir.path().join("state"));
    let args = [
        "--per-app-secrets",
        "--conf=spark.authenticate=true",
        "-vvv",
    ];
    let register = async |service: &Service, app_id: &str, secret: &str| {
        let conf = [
            ("spark.authenticate", "true"),
            ("spark.authenticate.secret", secret),
        ];
        let config = Config::from_spark(&SparkConf::from_iter(conf), Module::Shuffle).unwrap();
        let once = ClientConfig::default().registration_attempts(1);
        let client = BlockClient::new(&flintwire_tokio::transport(config), app_id, once);
        let layout = DirLayout::new(root.join(app_id).to_str(), 1).unwrap();
        client.register(&service.address, "7", &layout).await
    };

    assert_failure(&apps(state, &["add", "bare"], "\n"), 1, "is empty");
    assert_eq!(
        success(&apps(state, &["add", "bare"], "hush hush")),
        "added bare\n"
    );
    let service = Service::start(root, &args);
    success(&apps(state, &["add", "unix"], "hush hush\n"));
    success(&apps(state, &["add", "windows"], "\u{feff}hush hush\r\n"));
    success(&apps(state, &["add", "two-newlines"], "hush hush\n\n"));
    drop(service);

    let service = Service::start(root, &args);
    success(&apps(state, &["add", "late"], "hush hush\n"));
    for app_id in ["bare", "unix", "windows", "late"] {
        register(&service, app_id, "hush hush").await.unwrap();
    }
    for (app_id, secret) in [
        ("two-newlines", "hush hush"),
        ("stranger", "hush hush"),
        ("stranger", "replaced"),
        ("unix", "replaced"),
    ] {
        register(&service, app_id, secret).await.unwrap_err();
    }
    assert!(!success(&apps(state, &["list", "--json"], "")).contains("hush"));
    for entry in fs::read_dir(state).unwrap() {
        let mode = entry.unwrap().metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0);
    }
    let log = service.stop();
    assert!(log.contains("added an application") && !log.contains("hush"));
}

#[test]
fn files_are_measured_and_deleted_on_request_whether_or_not_the_service_runs() {
    for is_running in [true, false] {
        let dir = tempfile::tempdir().unwrap();
        let [state, own, precious] = ["state", "own", "precious"].map(|name| dir.path().join(name));
        let service = Service::start(dir.path(), &[]);
        let confine = format!("--confine-to={}", own.display());
        success(&apps(&state, &["add", "app", "--no-secret", &confine], ""));
        write_outputs(&own, 2, 1008);
        write_outputs(&precious, 1, 1);
        let refusal = service.register("app", &[&precious]).unwrap_err();
        assert!(refusal.contains("not within application app's directory"));
        service.register("app", &[&own]).unwrap();
        let _service = is_running.then_some(service);

        let listed = apps(&state, &["list", "--disk-use"], "");
        assert!(success(&listed).contains("\t2.00 KiB in 4 files\t"));
        symlink(&precious, own.join("00/rdd_0_0")).unwrap();
        let removed = apps(&state, &["remove", "app", "--delete-files"], "");
        assert!(success(&removed).ends_with(" in 5 files\n"));
        assert!(!own.exists());
        assert_eq!(fs::read_dir(precious.join("00")).unwrap().count(), 2);
    }
}

#[test]
fn retention_can_be_tried_first_and_logs_what_it_deletes() {
    let dir = tempfile::tempdir().unwrap();
    let (root, own) = (dir.path(), &dir.path().join("own"));
    write_outputs(own, 1, 84);
    Service::start(root, &[]).register("app", &[own]).unwrap();

    let retention = "--conf=spark.flintwire.shuffle.retention=100ms";
    let dry_run = "--conf=spark.flintwire.shuffle.retention.dryRun=true";
    let what = format!(
        "the blocks of an unused application app_id=\"app\" dirs=[{own:?}] files=2 bytes=100"
    );
    let mut service = Service::start(root, &[retention, dry_run]);
    let log = std::io::BufReader::new(service.child.stderr.take().unwrap());
    let line = std::io::BufRead::lines(log).next().unwrap().unwrap();
    assert!(line.contains(&format!("would delete {what}")), "{line}");
    service.assert_serves();
    drop(service);

    let service = Service::start(root, &[retention]);
    wait_until(|| service.metric("expired_applications_total") == 1);
    assert_eq!(service.metric("deleted_bytes_total"), 100);
    assert_eq!(fs::read_dir(own.join("00")).unwrap().count(), 0);
    assert!(service.stop().contains(&format!("deleted {what}")));
}

#[test]
fn a_users_files_stay_whatever_a_peer_registers_and_are_named() {
    let dir = tempfile::tempdir().unwrap();
    let (thesis, service) = (dir.path().join("thesis"), Service::start(dir.path(), &[]));
    write_outputs(&thesis, 1, 5);
    let files = ["draft.tex", "00/app.log"].map(|name| thesis.join(name));
    files
        .iter()
        .try_for_each(|file| fs::write(file, "mine"))
        .unwrap();
    service.register("app", &[&thesis]).unwrap();

    let remove = BlockMessage::RemoveBlocks {
        app_id: "app".into(),
        exec_id: "7".into(),
        block_ids: vec!["app.log".into()],
    };
    ask(&mut connect(&service.address), remove.to_bytes()).unwrap();
    let removed = apps(
        &dir.path().join("state"),
        &["remove", "app", "--delete-files"],
        "",
    );
    assert_eq!(removed.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&removed.stderr).contains("draft.tex"));
    assert!(files.iter().all(|file| file.exists()));
    assert_eq!(fs::read_dir(thesis.join("00")).unwrap().count(), 1);
    let log = service.stop();
    assert!(
        log.contains("draft.tex") && log.matches("app.log").count() == 2,
        "{log}"
    );
}
