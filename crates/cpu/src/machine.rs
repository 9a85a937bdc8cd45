//! A CPU as the planner sees it.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tilewright_vector::{Isa, Supported};

/// The description of a CPU. Planning depends on this and the job alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// The processor's model.
    pub name: String,
    /// The widest instruction set to use.
    pub isa: Isa,
    /// How many threads may work on one job.
    pub threads: usize,
    /// Bytes of level-1 data cache per core.
    pub l1_bytes: usize,
    /// Bytes of level-2 cache per core.
    pub l2_bytes: usize,
    /// Bytes of the last cache, which cores share.
    pub l3_bytes: usize,
    /// Cycles per second under load.
    pub clock_hz: f64,
    /// Full-width vector multiply-adds that a core starts per cycle.
    pub fma_per_cycle: f64,
}

impl Machine {
    /// The machine that this process runs on.
    pub fn host() -> &'static Self {
        static HOST: OnceLock<Machine> = OnceLock::new();
        HOST.get_or_init(|| Self {
            name: String::new(),
            isa: Supported::best().isa(),
            threads: crate::threads::count(),
            l1_bytes: 48 << 10,
            l2_bytes: 1 << 20,
            l3_bytes: 32 << 20,
            clock_hz: 4e9,
            fma_per_cycle: 2.0,
        })
    }
}
