//! What the registry admits, and what its store keeps.

use super::*;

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
        (
            include_bytes!("../../../tests/samples/format-1.redb"),
            [2, 1],
        ),
        (
            include_bytes!("../../../tests/samples/format-2.redb"),
            [3, 1],
        ),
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
async fn a_service_that_would_not_ask_for_a_configured_secret_does_not_start() {
    let (host, transport) = (Host::new(), flintwire_tokio::transport(Default::default()));
    let config = host
        .config()
        .application("app", AppConfig::default().secret("hush"));
    let refusal = ShuffleService::start(&transport, "127.0.0.1:0", config).await;
    assert!(refusal.unwrap_err().to_string().contains("per_app_secrets"));
}
