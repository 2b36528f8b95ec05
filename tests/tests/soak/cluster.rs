//! The nodes and their proxy: what is done to them, and what is measured.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use flintwire_tests::PATIENCE;
use rustix::process::Resource::{Fsize, Nofile};
use tempfile::TempDir;

use crate::child::{Child, Usage};
use crate::data::{Data, replace_file};
use crate::keys::Keys;
use crate::node::{Order, Role};
use crate::proxy::{Proxy, Weather};
use crate::services::{AES_MODES, IDLE_TIMEOUT, MODES, PORTS_PER_MODE, PORTS_PER_NODE};
use crate::tally::{Fault, Operation, Tally};
use crate::tenant::Tenant;
use crate::{disk, merge};

const NODES: usize = 4;

/// The first nodes, one on each runtime, are never killed.
const SURVIVORS: usize = 2;

/// The percentage of a core that a process with nothing to do may use, over [`WINDOW`]. In a debug
/// build, the upkeep of its four shuffle services and the reloading of its key take up to half of it.
const QUIET: f64 = 10.0;
const WINDOW: Duration = Duration::from_millis(500);
const SAMPLES: u32 = 10;

/// Work that is left over ends within a few windows, and a busy loop fills them all.
const ATTEMPTS: usize = 20;

/// For the stores of one node, which never hold more than a few rows.
const MAX_STATE_SIZE: u64 = 16 << 20;

pub(crate) struct Cluster {
    nodes: Vec<Child>,
    proxy: Proxy,
    data: Data,
    keys: Keys,
    /// The oldest first.
    tenants: VecDeque<Tenant>,
    last_removed: Option<Tenant>,
    starts: i32,
    seed: u64,
    rng: Rng,
    dir: TempDir,
}

/// # Traffic and faults
impl Cluster {
    pub(crate) fn start(seed: u64) -> Self {
        let (mut rng, dir) = (Rng::with_seed(seed), TempDir::new().unwrap());
        let (data, keys) = (Data::new(seed, dir.path()), Keys::in_dir(dir.path()));
        data.write_files();
        for (path, content) in keys.files() {
            replace_file(&path, &content);
        }
        let mut cluster = Self {
            nodes: Vec::new(),
            proxy: Proxy::start(NODES * PORTS_PER_NODE, &mut rng),
            data,
            keys,
            tenants: VecDeque::new(),
            last_removed: None,
            starts: 0,
            seed,
            rng,
            dir,
        };
        (0..NODES).for_each(|index| cluster.start_node(index));
        cluster
    }

    /// Waits until each node has had each kind of request answered by each other, in each mode.
    pub(crate) fn try_everything(&mut self) {
        self.order_all(Order::TryEverything);
    }

    pub(crate) fn start_storm(&mut self) {
        self.proxy.set(Weather::Stormy);
        self.order_all(Order::StartTraffic);
    }

    pub(crate) fn end_storm(&mut self) {
        self.proxy.set(Weather::Calm);
        self.order_all(Order::StopTraffic);
    }

    pub(crate) fn kill_one(&mut self, tally: &mut Tally) {
        self.let_run();
        let index = self.rng.usize(SURVIVORS..NODES);
        // Once it is dead, its ports may be anybody's.
        for port in 0..PORTS_PER_NODE {
            self.proxy.route(index * PORTS_PER_NODE + port, None);
        }
        self.data.node_faults().record(|| {
            tally.merge(self.nodes.remove(index).order(Order::TakeTally));
            self.start_node(index);
        });
        tally.count(Fault::Kill);
        self.nodes[index].order::<()>(Order::StartTraffic);
    }

    /// Leaves a node few descriptors or none, for a while.
    pub(crate) fn starve_one(&mut self, tally: &mut Tally) {
        self.let_run();
        let index = self.rng.usize(..NODES);
        let limit = self.rng.usize(..self.nodes[index].usage().descriptors);
        self.data.node_faults().record(|| {
            self.nodes[index].limit(Nofile, Some(limit as u64));
            self.let_run();
            self.nodes[index].limit(Nofile, None);
        });
        tally.count(Fault::Exhaustion);
    }

    /// Files vanish or are cut short, and writes fail. The limit on writes comes and goes, so that
    /// stages which have lost a write can still be finalized.
    pub(crate) fn fail_disk(&mut self, tally: &mut Tally) {
        self.data.disk_faults().record(|| {
            for _ in 0..4 {
                disk::damage_files(&self.data, &mut self.rng, tally);
                let node = &self.nodes[self.rng.usize(..NODES)];
                let most = 1 << self.rng.u32(10..=20);
                node.limit(Fsize, Some(self.rng.u64(..most)));
                tally.count(Fault::FullDisk);
                sleep(Duration::from_millis(self.rng.u64(..200)));
                node.limit(Fsize, None);
            }
            self.data.restore_map_outputs();
        });
    }

    pub(crate) fn collect(&mut self, tally: &mut Tally) {
        tally.merge(self.proxy.take_tally());
        for node in &mut self.nodes {
            tally.merge(node.order(Order::TakeTally));
        }
    }

    fn start_node(&mut self, index: usize) {
        let mut others = self.proxy.addresses.clone();
        let own = index * PORTS_PER_NODE..(index + 1) * PORTS_PER_NODE;
        others.drain(own.clone());
        self.starts += 1;
        let node = Child::start(&Role {
            index,
            // Far more than the stages that a node runs before it is killed.
            first_merge_id: self.starts * 10_000,
            data_seed: self.seed,
            traffic_seed: self.rng.u64(..),
            dir: self.dir.path().into(),
            others,
        });
        for (port, &address) in own.zip(&node.greeting.addresses) {
            self.proxy.route(port, Some(address));
        }
        self.nodes.insert(index, node);
    }

    fn order_all(&mut self, order: Order) {
        self.nodes.iter_mut().for_each(|node| node.order(order));
    }

    fn let_run(&mut self) {
        sleep(Duration::from_millis(self.rng.u64(..600)));
    }
}

/// # What an operator does
impl Cluster {
    pub(crate) fn rotate_keys(&mut self, tally: &mut Tally) {
        let servers = Vec::from_iter((0..NODES).map(|node| self.service((node, "TLS"))));
        self.keys.rotate(&servers, &mut self.rng);
        tally.count(Operation::Rotation);
    }

    /// Adds an application and removes the oldest. The others, and the one that was removed last
    /// time, are tried again, since their service may have been killed meanwhile.
    pub(crate) fn change_tenants(&mut self, tally: &mut Tally) {
        let home = (self.rng.usize(..NODES), self.rng.choice(AES_MODES).unwrap());
        let tenant = Tenant::add(home, self.service(home), &self.data, &mut self.rng);
        self.tenants.push_back(tenant);
        tally.count(Operation::AppAdded);
        for tenant in &self.tenants {
            tenant.check_admitted(self.service(tenant.home), &self.data, tally);
            tenant.check_confined(self.service(tenant.home), &self.data, tally);
        }
        if let Some(tenant) = &self.last_removed {
            tenant.check_removed(self.service(tenant.home), tally);
        }
        self.remove_tenants(1, tally);
    }

    pub(crate) fn remove_tenants(&mut self, spared: usize, tally: &mut Tally) {
        while self.tenants.len() > spared {
            let tenant = self.tenants.pop_front().unwrap();
            tenant.remove(self.service(tenant.home));
            tenant.check_removed(self.service(tenant.home), tally);
            tally.count(Operation::AppRemoved);
            self.last_removed = Some(tenant);
        }
    }

    /// The address of a shuffle service itself, and not the proxy's.
    fn service(&self, (node, mode): (usize, &str)) -> SocketAddr {
        let (ports, _) = self.nodes[node]
            .greeting
            .addresses
            .as_chunks::<PORTS_PER_MODE>();
        let [.., blocks] = ports[MODES.iter().position(|&name| name == mode).unwrap()];
        blocks
    }
}

/// # No busy loop
///
/// Each gives the load of the busiest node, once that is [`QUIET`].
impl Cluster {
    /// With requests under way, writers blocked, and no byte moving.
    pub(crate) fn load_while_stalled(&mut self) -> f64 {
        quiet_load("stalled", || {
            self.let_run();
            self.proxy.set(Weather::Frozen);
            self.order_all(Order::Flood);
            // Each attempt has a stall of its own, since the timeout might end a busy loop.
            sleep(IDLE_TIMEOUT / 4);
            let load = self.load();
            self.proxy.set(Weather::Stormy);
            load
        })
    }

    /// With a connection waiting at every listener, and no descriptor to accept it with.
    pub(crate) fn load_while_starved(&self) -> f64 {
        let mut waiting = Vec::new();
        for node in &self.nodes {
            node.limit(Nofile, Some(0));
            let addresses = node.greeting.addresses.iter();
            waiting.extend(addresses.map(|address| TcpStream::connect(address).unwrap()));
        }
        let load = quiet_load("out of descriptors", || self.load());
        for node in &self.nodes {
            node.limit(Nofile, None);
        }
        load
    }

    pub(crate) fn load_while_idle(&self) -> f64 {
        quiet_load("idle", || self.load())
    }

    fn load(&self) -> f64 {
        let start = Instant::now();
        let before: Vec<_> = self.nodes.iter().map(Child::cpu_time).collect();
        let mut awake = [0; NODES];
        for _ in 0..SAMPLES {
            sleep(WINDOW / SAMPLES);
            for (count, node) in awake.iter_mut().zip(&self.nodes) {
                *count += u32::from(node.is_runnable());
            }
        }
        // On a crowded machine a busy loop gets little time, but it still never sleeps.
        if awake.iter().any(|&count| count > SAMPLES * 3 / 4) {
            return 100.0;
        }
        let used = (self.nodes.iter().zip(before)).map(|(node, before)| node.cpu_time() - before);
        100.0 * used.max().unwrap().div_duration_f64(start.elapsed())
    }
}

fn quiet_load(state: &str, mut measure: impl FnMut() -> f64) -> f64 {
    let mut loads = Vec::new();
    while loads.len() < ATTEMPTS {
        match measure() {
            load @ ..=QUIET => return load,
            load => loads.push(load),
        }
    }
    panic!("a busy loop while {state}: {loads:.0?} percent of a core");
}

/// # No leak
impl Cluster {
    /// A service may keep only the files of each other node's last stage, and a small store. Gives
    /// the most that any has of those files, and the most bytes of state that any node has.
    pub(crate) fn check_disk_use(&self) -> (usize, u64) {
        let files = disk::most_merged_files(&self.data);
        let most = (NODES - 1) * merge::MAX_FILES;
        assert!(files <= most, "a service has kept {files} merged files");
        let sizes = (0..NODES).map(|node| disk::state_size(&self.data, node));
        let size = sizes.max().unwrap();
        assert!(size <= MAX_STATE_SIZE, "a node has {size} bytes of state");
        (files, size)
    }

    /// What the survivors use once they have only the descriptors that they started with.
    pub(crate) fn baseline(&mut self) -> Vec<Usage> {
        let settle = |index: usize| {
            let descriptors = self.nodes[index].greeting.descriptors;
            let goal = format!("{descriptors} descriptors");
            self.settle(index, &goal, |usage| usage.descriptors == descriptors)
        };
        (0..SURVIVORS).map(settle).collect()
    }

    /// The survivors' names and what they use, once they are back at their baseline.
    pub(crate) fn return_to(&mut self, baseline: &[Usage]) -> Vec<(String, Usage)> {
        let settle = |(index, before): (usize, &Usage)| {
            let after = self.settle(index, &before.to_string(), |now| now.is_back_at(before));
            (self.nodes[index].name.clone(), after)
        };
        baseline.iter().enumerate().map(settle).collect()
    }

    fn settle(&mut self, index: usize, goal: &str, holds: impl Fn(&Usage) -> bool) -> Usage {
        let (node, start) = (&mut self.nodes[index], Instant::now());
        loop {
            self.proxy.cut_all();
            sleep(Duration::from_millis(50));
            let usage = node.usage();
            if holds(&usage) {
                return usage;
            }
            let (name, is_overdue) = (&node.name, start.elapsed() > PATIENCE / 5);
            assert!(!is_overdue, "{name} has {usage}, and began with {goal}");
        }
    }
}
