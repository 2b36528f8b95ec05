//! The nodes and their proxy: what is done to them, and what is measured.

use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use flintwire_tests::PATIENCE;
use tempfile::TempDir;

use crate::child::{Child, Usage};
use crate::data::Data;
use crate::node::{Order, Role};
use crate::proxy::{Proxy, Weather};
use crate::services::{IDLE_TIMEOUT, PORTS_PER_NODE};
use crate::tally::{Fault, Tally};

const NODES: usize = 4;

/// The first nodes, one on each runtime, are never killed.
const SURVIVORS: usize = 2;

/// The percentage of a core that a process with nothing to do may use, over [`WINDOW`].
const QUIET: f64 = 5.0;
const WINDOW: Duration = Duration::from_millis(500);
const SAMPLES: u32 = 10;

/// Work that is left over ends within a few windows, and a busy loop fills them all.
const ATTEMPTS: usize = 20;

pub(crate) struct Cluster {
    nodes: Vec<Child>,
    proxy: Proxy,
    seed: u64,
    rng: Rng,
    dir: TempDir,
}

/// # Traffic and faults
impl Cluster {
    pub(crate) fn start(seed: u64) -> Self {
        let (mut rng, dir) = (Rng::with_seed(seed), TempDir::new().unwrap());
        Data::new(seed, dir.path()).write_files();
        let mut cluster = Self {
            nodes: Vec::new(),
            proxy: Proxy::start(NODES * PORTS_PER_NODE, &mut rng),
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
        tally.merge(self.nodes.remove(index).order(Order::TakeTally));
        tally.add_fault(Fault::Kill);
        self.start_node(index);
        self.nodes[index].order::<()>(Order::StartTraffic);
    }

    /// Leaves a node few descriptors or none, for a while.
    pub(crate) fn starve_one(&mut self, tally: &mut Tally) {
        self.let_run();
        let index = self.rng.usize(..NODES);
        let limit = self.rng.usize(..self.nodes[index].usage().descriptors);
        self.nodes[index].limit_descriptors(Some(limit as u64));
        tally.add_fault(Fault::Exhaustion);
        self.let_run();
        self.nodes[index].limit_descriptors(None);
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
        let node = Child::start(&Role {
            index,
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
            node.limit_descriptors(Some(0));
            let addresses = node.greeting.addresses.iter();
            waiting.extend(addresses.map(|address| TcpStream::connect(address).unwrap()));
        }
        let load = quiet_load("out of descriptors", || self.load());
        for node in &self.nodes {
            node.limit_descriptors(None);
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
