use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A limit on something that applications share, such as bytes of memory or places in a queue.
///
/// No application may hold more than it leaves free. One that is alone stops at half of the limit,
/// and a second one that floods stops at a quarter, so the next application always finds room.
///
/// ```
/// use flintwire_protocol::disks::Budget;
///
/// let mut budget = Budget::new(100);
/// let held = budget.share("greedy").take(50).unwrap();
/// assert_eq!([budget.share("greedy").room(), budget.share("other").room()], [0, 25]);
/// drop(held);
/// assert_eq!(budget.used(), 0);
/// ```
#[derive(Debug)]
pub struct Budget {
    total: Arc<Total>,
    shares: HashMap<Arc<str>, Share>,
}

/// One application's part of a [`Budget`]. Clones refer to the same part.
#[derive(Debug, Clone)]
pub struct Share(Arc<ShareState>);

/// An amount that is taken from a [`Share`], and goes back when the lease is dropped.
#[derive(Debug)]
pub struct Lease {
    share: Share,
    amount: usize,
}

#[derive(Debug)]
struct Total {
    limit: usize,
    used: AtomicUsize,
}

#[derive(Debug)]
struct ShareState {
    total: Arc<Total>,
    used: AtomicUsize,
}

impl Budget {
    /// A budget of which nothing is used.
    pub fn new(limit: usize) -> Self {
        let used = AtomicUsize::new(0);
        Self {
            total: Arc::new(Total { limit, used }),
            shares: HashMap::new(),
        }
    }

    /// The share of an application.
    pub fn share(&mut self, app_id: &str) -> Share {
        if let Some(share) = self.shares.get(app_id) {
            return share.clone();
        }
        // Pruning only when the table would otherwise grow keeps its cost constant for each call.
        if self.shares.len() == self.shares.capacity() {
            (self.shares).retain(|_, share| Arc::strong_count(&share.0) > 1);
            self.shares.reserve(self.shares.len());
        }
        let (total, used) = (self.total.clone(), AtomicUsize::new(0));
        let share = Share(Arc::new(ShareState { total, used }));
        self.shares.insert(app_id.into(), share.clone());
        share
    }

    /// What all applications hold together.
    pub fn used(&self) -> usize {
        self.total.used.load(Relaxed)
    }

    /// The limit on [`used`](Self::used).
    pub fn limit(&self) -> usize {
        self.total.limit
    }
}

impl Share {
    /// What the application holds.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// How much more the application could take now.
    pub fn room(&self) -> usize {
        self.room_at(self.0.total.used.load(Relaxed))
    }

    /// A lease of nothing, which can grow.
    pub fn lease(&self) -> Lease {
        let share = self.clone();
        Lease { share, amount: 0 }
    }

    /// A lease of `amount`, if there is room.
    pub fn take(&self, amount: usize) -> Option<Lease> {
        let mut lease = self.lease();
        lease.grow(amount).then_some(lease)
    }

    /// A lease for something that exists already, and so cannot be refused.
    pub fn take_past_limit(&self, amount: usize) -> Lease {
        let mut lease = self.lease();
        lease.resize(amount);
        lease
    }

    fn room_at(&self, total_used: usize) -> usize {
        let free = self.0.total.limit.saturating_sub(total_used);
        free.saturating_sub(self.used()) / 2
    }
}

impl Lease {
    /// What it holds.
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Takes `more` if there is room, and says whether there was.
    #[must_use]
    pub fn grow(&mut self, more: usize) -> bool {
        let grown = |used| (more <= self.share.room_at(used)).then(|| used + more);
        let ShareState { total, used } = &*self.share.0;
        let has_grown = total.used.fetch_update(Relaxed, Relaxed, grown).is_ok();
        if has_grown {
            used.fetch_add(more, Relaxed);
            self.amount += more;
        }
        has_grown
    }

    /// Changes what it holds, whatever the limit.
    pub fn resize(&mut self, amount: usize) {
        // Atomic addition wraps, so this also shrinks.
        let change = amount.wrapping_sub(self.amount);
        self.share.0.total.used.fetch_add(change, Relaxed);
        self.share.0.used.fetch_add(change, Relaxed);
        self.amount = amount;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}
