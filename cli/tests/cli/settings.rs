use std::fs;

use crate::support::*;

#[test]
fn a_bad_value_names_its_key_in_every_network_command() {
    for command in [
        &["serve", "."][..],
        &["get", "spark://127.0.0.1:0/files/a"],
        &["bench", "serve"],
        &["bench", "rpc"],
    ] {
        let output = run(&[command, &["--conf", "spark.network.timeout=soon"]].concat());
        assert_failure(
            &output,
            1,
            r#"invalid spark.network.timeout: "soon" is not a time"#,
        );
    }
}

#[test]
fn a_file_takes_effect_and_a_flag_wins_over_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}# Défauts\r\nspark.master  local[*]\r\nspark.network.timeout\t50ms \r\n";
    fs::write(&file, text).unwrap();
    let (_silent, address) = scripted_server();
    let uri = format!("spark://{address}/files/a");
    let get = [
        "get",
        &uri,
        "--properties-file",
        file.path().to_str().unwrap(),
    ];

    assert_failure(&run(&get), 1, "50ms");
    let flag = ["--conf", "spark.network.timeout=70ms"];
    assert_failure(&run(&[&get[..], &flag].concat()), 1, "70ms");
}

#[test]
fn a_malformed_flag_is_not_repeated_and_a_missing_file_is_named() {
    let output = run(&["serve", ".", "--conf", "spark.authenticate.secret hunter2"]);
    assert_failure(&output, 1, "flintwire: --conf takes KEY=VALUE\n");
    let output = run(&["serve", ".", "--properties-file", "absent.conf"]);
    assert_failure(&output, 1, "cannot read absent.conf");
}
