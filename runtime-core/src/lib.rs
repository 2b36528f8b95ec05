//! Spark's network stack, written once for any async runtime.
