//! A CPU as the planner sees it.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tilewright_core::{Error, Result};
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
    /// Whether it multiplies pairs of `bf16` at that rate too, and so twice as many.
    pub doubles_bf16: bool,
}

impl Machine {
    /// The machine that this process runs on.
    ///
    /// Nothing here is timed, so the description, and with it every plan, is the same from run to run.
    pub fn host() -> &'static Self {
        static HOST: OnceLock<Machine> = OnceLock::new();
        HOST.get_or_init(|| {
            let mut machine = Self {
                name: format!("unknown {} processor", std::env::consts::ARCH),
                isa: requested_isa().ok().flatten().unwrap_or(Supported::best().isa()),
                threads: crate::threads::count(),
                l1_bytes: 32 << 10,
                l2_bytes: 512 << 10,
                l3_bytes: 8 << 20,
                clock_hz: 3e9,
                fma_per_cycle: 2.0,
                doubles_bf16: false,
            };
            machine.detect();
            machine.l3_bytes = machine.l3_bytes.max(machine.l2_bytes);
            if machine.isa == Isa::Plain {
                // A multiply and an add in place of each fused instruction.
                machine.fma_per_cycle /= 2.0;
            }
            machine
        })
    }

    /// Checks `TILEWRIGHT_THREADS` and `TILEWRIGHT_ISA`. [`host`](Self::host) passes over a bad value.
    pub fn check_environment() -> Result<()> {
        crate::threads::requested().and(requested_isa()).map(drop)
    }

    /// One core's peak by this description, in GFLOP/s of `f32`.
    pub fn peak_gflops(&self) -> f64 {
        2.0 * self.isa.lanes() as f64 * self.fma_per_cycle * self.clock_hz * 1e-9
    }

    /// Its instruction set, or this processor's best if it lacks that.
    #[inline]
    pub(crate) fn supported_isa(&self) -> Supported {
        self.isa.supported().unwrap_or_else(Supported::best)
    }

    fn set_cache(&mut self, level: usize, bytes: usize) {
        // Hypervisors report empty caches at times.
        match level {
            _ if bytes < 8 << 10 => {}
            1 => self.l1_bytes = bytes,
            2 => self.l2_bytes = bytes,
            3 => self.l3_bytes = bytes,
            _ => {}
        }
    }

    #[cfg(target_arch = "x86_64")]
    fn detect(&mut self) {
        use raw_cpuid::{CacheType, CpuId};

        let cpu = CpuId::new();
        if let Some(brand) = cpu.get_processor_brand_string() {
            self.name = brand.as_str().trim().to_owned();
        }
        for cache in cpu.get_cache_parameters().into_iter().flatten() {
            if cache.cache_type() != CacheType::Instruction {
                let lines = cache.associativity() * cache.physical_line_partitions() * cache.sets();
                self.set_cache(cache.level().into(), lines * cache.coherency_line_size());
            }
        }
        let (family, model) = cpu.get_feature_info().map_or((0, 0), |info| (info.family_id(), info.model_id()));
        // Typical clocks under load, and the bits of multiply-add that a core starts per cycle. Only AMD and its
        // licensee use these family numbers.
        let (clock_hz, fma_bits) = match (family, model) {
            (0x15 | 0x16 | 0x18, _) | (0x17, ..0x30) => (3.2e9, 256),
            (0x17 | 0x19, _) => (3.5e9, 512),
            // Zen 5 for laptops keeps Zen 4's width.
            (0x1a, 0x20..0x40 | 0x60..0x70) => (3.7e9, 512),
            (0x1a, _) => (3.7e9, 1024),
            // Intel's client cores with AVX-512 have one wide unit: Cannon, Ice, Tiger and Rocket Lake.
            (6, 0x66 | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7) => (3.5e9, 512),
            _ => (self.clock_hz, 1024),
        };
        self.clock_hz = clock_hz;
        // Intel's cores have the instruction, but start half as many.
        self.doubles_bf16 = family >= 0x19 && Supported::best().multiplies_pairs();
        self.fma_per_cycle = (f64::from(fma_bits) / (32 * self.isa.lanes()) as f64).min(2.0);
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn detect(&mut self) {
        if cfg!(target_vendor = "apple") {
            // The M1's performance cores, four of which share 12 MiB.
            (self.name, self.clock_hz, self.fma_per_cycle) = ("Apple silicon".into(), 3.2e9, 4.0);
            (self.l1_bytes, self.l2_bytes, self.l3_bytes) = (128 << 10, 3 << 20, 12 << 20);
            return;
        }
        let read = |path: &str| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/{path}")).ok();
        let number = |path: &str| read(path)?.trim().trim_end_matches('K').parse::<usize>().ok();
        for index in 0..4 {
            let holds_data = read(&format!("cache/index{index}/type")).is_some_and(|kind| kind.trim() != "Instruction");
            let [level, kibibytes] = ["level", "size"].map(|field| number(&format!("cache/index{index}/{field}")));
            if let (true, Some(level), Some(kibibytes)) = (holds_data, level, kibibytes) {
                self.set_cache(level, kibibytes << 10);
            }
        }
        if let Some(kilohertz) = number("cpufreq/cpuinfo_max_freq") {
            self.clock_hz = kilohertz as f64 * 1e3;
        }
        let id = read("regs/identification/midr_el1")
            .and_then(|id| u64::from_str_radix(id.trim().trim_start_matches("0x"), 16).ok());
        // The implementer and the part number.
        let (name, fma_per_cycle) = match id.map(|id| (id >> 24 & 0xff, id >> 4 & 0xfff)) {
            Some((0x41, 0xd03)) => ("Cortex-A53", 1.0),
            Some((0x41, 0xd05)) => ("Cortex-A55", 1.0),
            Some((0x41, 0xd08)) => ("Cortex-A72", 1.0),
            Some((0x41, 0xd0b)) => ("Cortex-A76", 2.0),
            Some((0x41, 0xd0c)) => ("Neoverse N1", 2.0),
            Some((0x41, 0xd49)) => ("Neoverse N2", 2.0),
            Some((0x41, 0xd40)) => ("Neoverse V1", 4.0),
            Some((0x41, 0xd4f)) => ("Neoverse V2", 4.0),
            Some((0x61, _)) => ("Apple silicon", 4.0),
            _ => return,
        };
        (self.name, self.fma_per_cycle) = (name.into(), fma_per_cycle);
    }
}

/// An environment variable's value, unless it is blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

fn requested_isa() -> Result<Option<Isa>> {
    let Some(text) = variable("TILEWRIGHT_ISA") else { return Ok(None) };
    let usable = || Supported::all().map(Supported::isa);
    usable().find(|isa| isa.name().eq_ignore_ascii_case(&text)).map(Some).ok_or_else(|| {
        let names: Vec<_> = usable().map(Isa::name).collect();
        Error::Invalid(format!("TILEWRIGHT_ISA is {text:?}; this processor has {}", names.join(", ")))
    })
}
