//! Keeps the merger's applications in step with the registry's.

use std::path::Path;
use std::sync::Arc;

use flintwire_runtime::Failure;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value};
use tracing::info;

use super::engine::Engine;
use super::records;
use crate::Registration;
use crate::disk::{Place, Registry};

/// From now on, tells the merger of each registration and each removal.
pub(super) fn follow(engine: &Arc<Engine>) {
    // Held while an application's attempt is changed in both the registry and the merger.
    let membership = Arc::<Mutex<()>>::default();
    let (weak, lock) = (Arc::downgrade(engine), membership.clone());
    engine.registry.on_registration(move |registration| {
        (weak.upgrade()).map_or(Ok(()), |engine| register(&engine, &lock, registration))
    });
    let weak = Arc::downgrade(engine);
    engine.registry.on_removal(move |app_id| {
        let _membership = membership.lock();
        if let Some(engine) = weak.upgrade() {
            engine.tell(|merger| merger.remove_application(app_id));
        }
    });
}

/// Makes the executor's attempt the current one, if it asks for merging and is the first of that
/// attempt. Blocks on its disks.
fn register(
    engine: &Arc<Engine>,
    membership: &Mutex<()>,
    registration: &Registration,
) -> Result<(), Failure> {
    let Some(request) = MergeRequest::parse(&registration.shuffle_manager)? else {
        return Ok(());
    };
    let (app_id, attempt) = (registration.executor.app_id(), request.attempt);
    let is_new = || engine.inspect(|merger| merger.is_new_attempt(app_id, attempt));
    if !is_new() {
        return Ok(());
    }
    let places = request.place(&engine.registry, registration)?;
    let _membership = membership.lock();
    if is_new() {
        let dirs = records::note_attempt(&engine.registry, registration, attempt, places)?;
        info!(?app_id, attempt, dirs = ?dirs.registered(), "merging for an application");
        engine.tell(|merger| merger.register(app_id, attempt, dirs));
    }
    Ok(())
}

/// What an executor's registration says about merging.
#[derive(Debug, PartialEq)]
struct MergeRequest {
    attempt: i32,
    dir_name: String,
}

impl MergeRequest {
    /// Reads `<class>:<JSON>`. Spark follows the JSON with stray braces.
    fn parse(shuffle_manager: &str) -> Result<Option<Self>, Failure> {
        let json = shuffle_manager.split_once(':').map_or("", |(_, json)| json);
        let Ok(settings) = Map::deserialize(&mut serde_json::Deserializer::from_str(json)) else {
            return Ok(None);
        };
        let dir_name = settings.get("mergeDir").and_then(Value::as_str);
        let dir_name = (dir_name.filter(|name| is_plain_name(name)))
            .ok_or("mergeDir must be the plain name of a directory")?;
        let attempt = match settings.get("attemptId") {
            None | Some(Value::Null) => Ok(-1),
            Some(Value::String(text)) => text.parse(),
            Some(other) => other.to_string().parse(),
        };
        Ok(Some(Self {
            attempt: attempt.map_err(|_| "attemptId must be a whole number")?,
            dir_name: dir_name.into(),
        }))
    }

    /// Admits the directory beside each of the executor's. Blocks on their disks.
    fn place(
        &self,
        registry: &Registry,
        registration: &Registration,
    ) -> Result<Vec<Place>, Failure> {
        let app_id = registration.executor.app_id();
        if !is_plain_name(app_id) {
            return Err("An appId that cannot be part of a file name cannot merge".into());
        }
        let place = |dir: &String| {
            let beside = Path::new(dir).with_file_name(&self.dir_name);
            registry.place(app_id, &beside.to_string_lossy())
        };
        registration.layout.dirs().iter().map(place).collect()
    }
}

fn is_plain_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\\', '\0'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_after_the_class_is_read_as_spark_writes_it() {
        let parse = |json: &str| MergeRequest::parse(&format!("a.Manager{json}"));
        for (json, attempt) in [
            (r#":{"mergeDir":"m:1"}}}"#, -1),
            (r#":{"mergeDir":"m:1","attemptId":"2"}}}"#, 2),
            (r#": { "attemptId": 3, "mergeDir": "m:1", "new": [] }"#, 3),
        ] {
            let dir_name = "m:1".into();
            assert_eq!(parse(json), Ok(Some(MergeRequest { attempt, dir_name })));
        }
        for json in ["", ":", ":{", ":7", r#":{"mergeDir"}"#] {
            assert_eq!(parse(json), Ok(None));
        }
        for name in [
            r#""""#,
            r#"".""#,
            r#""..""#,
            r#""a/b""#,
            r#""a\\b""#,
            r#""\u0000""#,
            "null",
        ] {
            let failure = parse(&format!(r#":{{"mergeDir":{name}}}"#)).unwrap_err();
            assert!(failure.text().starts_with("mergeDir"));
        }
        assert!(parse(":{}").is_err());
        let failure = parse(r#":{"mergeDir":"m","attemptId":"x"}"#).unwrap_err();
        assert!(failure.text().starts_with("attemptId"));
    }
}
