//! The shuffle service and the block client: over sockets on both runtimes, and against real Spark.

mod applications;
mod client;
mod clusters;
mod cold;
mod confinement;
mod faulty_disk;
mod hung;
mod live;
mod merging;
mod monitoring;
mod operating;
mod recovery;
mod serving;
mod support;
mod takeover;
mod upgrade;
