use std::time::Duration;

/// Whether to repeat a request that has failed, and when. Asks, registrations and fetches all use it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retries {
    left: u32,
    wait: Duration,
}

impl Retries {
    /// Allows `count` more attempts after the first, each after a pause of `wait`.
    pub fn new(count: u32, wait: Duration) -> Self {
        Self { left: count, wait }
    }

    /// The same, for a setting that counts the first attempt too. Zero acts as one.
    pub fn for_attempts(attempts: u32, wait: Duration) -> Self {
        Self::new(attempts.saturating_sub(1), wait)
    }

    /// An attempt has failed. Gives the pause before the next one, or `None` if the failure is final.
    /// Each error type has a method `is_transient`.
    pub fn handle_failure(&mut self, is_transient: bool) -> Option<Duration> {
        self.left = self.left.checked_sub(1).filter(|_| is_transient)?;
        Some(self.wait)
    }
}
