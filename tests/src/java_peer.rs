use std::net::{Ipv4Addr, SocketAddr};

use crate::{Files, Process, Spark};

/// Spark's own transport under remote control. `TransportPeer.java` lists the commands.
#[derive(Debug)]
pub struct JavaPeer {
    process: Process,
    files: Files,
}

impl JavaPeer {
    /// Starts a JVM with these `spark.*` settings.
    pub fn start(spark: Spark, settings: &[(&str, &str)]) -> Self {
        let files = Files::samples();
        let process = spark.start("TransportPeer", arguments(&files, settings));
        Self { process, files }
    }

    /// Replaces the settings for later listeners and connections, which is quicker than a new JVM.
    pub fn configure(&mut self, settings: &[(&str, &str)]) {
        let arguments = arguments(&self.files, settings).join("\t");
        self.ok(&format!("configure {arguments}"));
    }

    /// The directory that it serves from and saves to.
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// Starts a server.
    pub fn listen(&mut self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ok("listen").parse().unwrap()).into()
    }

    /// Connects to a server on loopback, and authenticates if the settings say so.
    pub fn connect(&mut self, server: SocketAddr) -> Result<(), String> {
        self.ask(&format!("connect {}", server.port())).map(drop)
    }

    /// Runs a command, and returns its result or the first line of its exception.
    pub fn ask(&mut self, command: &str) -> Result<String, String> {
        self.process.send(command);
        let answer = self.process.line();
        match answer.split_once(' ') {
            Some(("ok", result)) => Ok(result.to_owned()),
            Some(("failed", cause)) => Err(cause.to_owned()),
            _ => panic!("`{command}` was answered with `{answer}`"),
        }
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn ok(&mut self, command: &str) -> String {
        self.ask(command).expect(command)
    }

    /// Runs a command that must fail with this in its cause.
    #[track_caller]
    pub fn fails(&mut self, command: &str, cause: &str) {
        let failure = self.ask(command).expect_err(command);
        assert!(failure.contains(cause), "`{command}`: {failure}");
    }

    /// Sends every kind of request down the newest connection, and checks the answers.
    ///
    /// The other end must be a test peer that serves `remote`.
    pub fn exercise(&mut self, remote: &Files) {
        assert_eq!(self.ok("rpc"), "");
        assert_eq!(self.ok("rpc grüße 🔥"), "grüße 🔥");
        assert_eq!(self.ok("rpc call call there and back"), "there and back");
        self.fails("rpc fail on purpose", "on purpose");
        self.ok("echoes 500");
        self.ok("send a note");
        assert_eq!(self.ok("rpc last-one-way"), "a note");

        assert_eq!(self.ok("meta app 1 2 3"), "3 app 1 2");
        self.fails("meta app 1 2 -1", "no such partition");
        self.fails("chunk 404 0 copy", "Failure while fetching");
        self.fails(
            "download /files/missing copy",
            "Stream '/files/missing' was not found.",
        );

        for (name, len) in Files::SAMPLES {
            let stream = self.ok(&format!("rpc open {name} {name}"));
            for fetch in [
                format!("chunk {stream} 0 copy"),
                format!("download {stream}_1 copy"),
                format!("download /files/{name} copy"),
            ] {
                assert_eq!(self.ok(&fetch), len.to_string());
                self.files.assert_sample("copy", len);
            }
            assert_eq!(self.ok(&format!("upload upload {name}")), len.to_string());
            remote.assert_sample("upload", len);
        }
    }
}

fn arguments(files: &Files, settings: &[(&str, &str)]) -> Vec<String> {
    let directory = ("dir", files.path().to_str().unwrap());
    let pairs = settings.iter().chain([&directory]);
    pairs.map(|(key, value)| format!("{key}={value}")).collect()
}
