//! Spark's network stack, written once for any async runtime.

mod conf;

pub use conf::{ConfError, SparkConf};
