//! Keeps requests from changing the state while it is being handed over, and after.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use parking_lot::{Mutex, RwLock};

#[derive(Debug)]
pub(crate) struct Gate {
    phase: RwLock<Phase>,
    /// By kind of traffic.
    passes: [AtomicUsize; 2],
    /// Follows the phase, since every block asks for it.
    has_handed_over: AtomicBool,
    successor: Shared<oneshot::Receiver<u32>>,
    announce_successor: Mutex<Option<oneshot::Sender<u32>>>,
}

#[derive(Debug, Clone)]
enum Phase {
    Open,
    /// Until this resolves.
    Paused(Shared<oneshot::Receiver<()>>),
    HandedOver,
}

/// What a pass is for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Traffic {
    /// A hand-over waits for these, or fails.
    Request,
    /// A hand-over waits for these only a moment, since a peer can make one last.
    Push,
}

/// The right to use the state, until it is dropped.
pub(crate) struct Pass<'a>(&'a AtomicUsize);

/// Opens the gate again when it is dropped, unless it has been committed.
pub(super) struct Pause<'a> {
    gate: &'a Gate,
    _wake_on_drop: oneshot::Sender<()>,
}

impl Gate {
    pub(crate) fn new() -> Self {
        let (announce, successor) = oneshot::channel();
        Self {
            phase: RwLock::new(Phase::Open),
            passes: Default::default(),
            has_handed_over: AtomicBool::new(false),
            successor: successor.shared(),
            announce_successor: Mutex::new(Some(announce)),
        }
    }

    /// Waits out a pause. `None` means that the state is now another process's.
    pub(crate) async fn enter(&self, traffic: Traffic) -> Option<Pass<'_>> {
        loop {
            let pause = match &*self.phase.read() {
                Phase::Open => {
                    let count = &self.passes[traffic as usize];
                    count.fetch_add(1, Ordering::Relaxed);
                    return Some(Pass(count));
                }
                Phase::Paused(pause) => pause.clone(),
                Phase::HandedOver => return None,
            };
            let _ = pause.await;
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(*self.phase.read(), Phase::Open)
    }

    pub(crate) fn has_handed_over(&self) -> bool {
        self.has_handed_over.load(Ordering::Relaxed)
    }

    /// The id of the process that takes over, once one has.
    pub(crate) async fn successor(&self) -> u32 {
        (self.successor.clone().await).expect("the gate holds the sender until it has sent")
    }

    /// `None` unless the gate is open.
    pub(super) fn pause(&self) -> Option<Pause<'_>> {
        let (mut phase, (wake, pause)) = (self.phase.write(), oneshot::channel());
        matches!(*phase, Phase::Open).then(|| {
            *phase = Phase::Paused(pause.shared());
            Pause {
                gate: self,
                _wake_on_drop: wake,
            }
        })
    }
}

impl Pause<'_> {
    /// Whether all the passes of one kind have been dropped.
    pub(super) fn is_clear_of(&self, traffic: Traffic) -> bool {
        self.gate.passes[traffic as usize].load(Ordering::Acquire) == 0
    }

    pub(super) fn commit(self, successor: u32) {
        self.gate.has_handed_over.store(true, Ordering::Relaxed);
        *self.gate.phase.write() = Phase::HandedOver;
        if let Some(announce) = self.gate.announce_successor.lock().take() {
            let _ = announce.send(successor);
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        if !self.gate.has_handed_over() {
            *self.gate.phase.write() = Phase::Open;
        }
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Release);
    }
}

#[test]
fn a_request_waits_out_a_pause_and_learns_how_it_ended() {
    let gate = Gate::new();
    for commits in [false, true] {
        let early = gate.enter(Traffic::Request).now_or_never().unwrap();
        let pause = gate.pause().unwrap();
        let mut late = Box::pin(gate.enter(Traffic::Request));
        assert!((&mut late).now_or_never().is_none() && gate.pause().is_none());
        assert!(!pause.is_clear_of(Traffic::Request) && pause.is_clear_of(Traffic::Push));
        drop(early);
        assert!(pause.is_clear_of(Traffic::Request));
        match commits {
            true => pause.commit(7),
            false => drop(pause),
        }
        assert_eq!(late.now_or_never().unwrap().is_none(), commits);
        assert_eq!(gate.successor().now_or_never(), commits.then_some(7));
    }
}
