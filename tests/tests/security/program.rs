//! The `flintwire` program takes the same settings.

use std::process::Command;

use flintwire_tests::{Files, Process, flintwire};

use super::*;

#[test]
fn a_file_is_served_only_to_who_knows_the_secret() {
    let files = Files::samples();
    std::fs::write(files.join("secret"), "abc\n").unwrap();
    let mut serve = command("serve");
    serve.arg(files.path()).arg("--conf").arg(format!(
        "spark.authenticate.secret.file={}",
        files.join("secret").display()
    ));
    let mut server = Process::spawn(&mut serve);
    let uri = format!("spark://{}/files/small", server.line_after("listening on "));

    let get = |secret| {
        let mut get = command("get");
        get.args([&uri, "--output=-"])
            .env("_SPARK_AUTH_SECRET", secret)
            .output()
            .unwrap()
    };
    assert!(get("YWJjCg==").stdout == Files::sample(1001));

    let refused = get(WRONG_SECRET.1);
    assert!(!refused.status.success() && refused.stdout.is_empty());
    let complaint = String::from_utf8(refused.stderr).unwrap();
    assert!(complaint.contains(WRONG_SECRET.0), "{complaint}");
    let logs = complaint + &server.log();
    assert!(
        !logs.contains(WRONG_SECRET.1) && !logs.contains("YWJj"),
        "{logs}"
    );
}

#[test]
fn aes_is_recommended_once_to_a_server_whose_clients_ask_for_sasl_encryption() {
    let files = Files::samples();
    let settings = sasl()
        .into_iter()
        .map(|(key, value)| format!("--conf={key}={value}"));
    let mut server = Process::spawn(
        flintwire()
            .arg("serve")
            .arg(files.path())
            .args(settings.clone()),
    );
    let uri = format!("spark://{}/files/small", server.line_after("listening on "));
    for _ in 0..2 {
        let mut get = flintwire();
        get.args(["get", &uri, "--output=-"]).args(settings.clone());
        get.arg(format!("--conf={}=true", SASL_ENCRYPTION.0));
        assert!(get.output().unwrap().stdout == Files::sample(1001));
    }
    let log = server.log();
    assert_eq!(
        log.matches("spark.network.crypto.enabled=true").count(),
        1,
        "{log}"
    );
}

/// SASL inside TLS, with no secret yet and all logging on.
fn command(name: &str) -> Command {
    let mut command = flintwire();
    command
        .args([name, "-vvv"])
        .env_remove("_SPARK_AUTH_SECRET");
    for (key, value) in with(tls_from_stores(), [("spark.authenticate", "true")]) {
        command.arg(format!("--conf={key}={value}"));
    }
    command
}
