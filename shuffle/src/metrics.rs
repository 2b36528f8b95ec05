//! Prometheus metrics. Labels come from fixed lists, the names of disks and a bounded number of
//! applications.

use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

/// A set of metrics that can be written out as one page.
#[derive(Debug)]
pub(crate) struct Page(Registry);

impl Page {
    pub(crate) fn new() -> Self {
        Self(Registry::with_prefix("flintwire_shuffle"))
    }

    pub(crate) fn counter(&mut self, name: &str, help: &str) -> Counter {
        self.add(name, help, Counter::default())
    }

    pub(crate) fn counters(&mut self, name: &str, help: &str) -> Counters {
        self.add(name, help, Family::default())
    }

    pub(crate) fn gauge(&mut self, name: &str, help: &str) -> Gauge {
        self.add(name, help, Gauge::default())
    }

    /// From 10 microseconds to 10 seconds.
    pub(crate) fn timer(&mut self, name: &str, help: &str) -> Timer {
        Timer(self.add(
            name,
            help,
            Histogram::new(exponential_buckets(1e-5, 4.0, 11)),
        ))
    }

    pub(crate) fn fine_timer(&mut self, name: &str, help: &str) -> Timer {
        Timer(self.add(name, help, fine_histogram()))
    }

    pub(crate) fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }

    /// Adds series whose labels come and go.
    #[cfg(feature = "service")]
    pub(crate) fn collect(&mut self, collector: impl prometheus_client::collector::Collector) {
        self.0.register_collector(Box::new(collector));
    }

    /// In Prometheus's own format, which came before OpenMetrics.
    #[cfg(feature = "service")]
    pub(crate) fn render_classic(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::prometheus_text::encode(&mut text, &self.0)
            .expect("writing to a String cannot fail");
        text
    }

    pub(crate) fn render(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.0)
            .expect("writing to a String cannot fail");
        text
    }
}

/// From 250 microseconds to two minutes, which is Spark's timeout.
pub(crate) fn fine_histogram() -> Histogram {
    Histogram::new(exponential_buckets(2.5e-4, 2.0, 20))
}

/// Counters told apart by one label.
pub(crate) type Counters = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Debug, Clone)]
pub(crate) struct Timer(Histogram);

impl Timer {
    pub(crate) fn observe_since(&self, start: Instant) {
        self.0.observe(start.elapsed().as_secs_f64());
    }

    /// Observes the time from `start` until the result is dropped.
    pub(crate) fn until_dropped(&self, start: Instant) -> impl Send + use<> {
        struct Running(Timer, Instant);

        impl Drop for Running {
            fn drop(&mut self) {
                self.0.observe_since(self.1);
            }
        }

        Running(self.clone(), start)
    }
}
