use std::time::Duration;

/// How fast a total grows, averaged over about `SECONDS`.
#[derive(Debug, Default)]
pub(crate) struct Rate<const SECONDS: u16> {
    total: f64,
    per_second: f64,
}

impl<const SECONDS: u16> Rate<SECONDS> {
    /// Takes the total, `elapsed` after the last one.
    pub(crate) fn sample(&mut self, total: f64, elapsed: Duration) {
        let seconds = elapsed.as_secs_f64().max(1e-3);
        let weight = 1.0 - (-seconds / f64::from(SECONDS)).exp();
        self.per_second += weight * ((total - self.total) / seconds - self.per_second);
        self.total = total;
    }

    pub(crate) fn per_second(&self) -> f64 {
        self.per_second
    }
}

#[test]
fn it_follows_a_steady_rate_however_it_is_sampled_and_fades_after_it() {
    for step in [1, 5] {
        let mut rate = Rate::<2>::default();
        for second in (step..=20).step_by(step as usize) {
            rate.sample(100.0 * second as f64, Duration::from_secs(step));
        }
        assert_eq!(rate.per_second().round(), 100.0);
        rate.sample(2000.0, Duration::from_secs(20));
        assert_eq!(rate.per_second().round(), 0.0);
    }
}
