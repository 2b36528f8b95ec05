//! The registry and its clean-up, with the time as an argument.

mod cleanup;
mod store;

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
        Registry::for_service(super::start_disks(&transport, &config).await?, config.rules).await?,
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
