//! SLIC: a window of taps rests in the matrix engine and slides along the innermost axis.

use super::{Engine, Floor, Work};
use crate::Precision::{Half, Quarter};
use crate::candidate::SLIC_WINDOW;

fn windows(work: &Work) -> u64 {
    let row = work.last().taps;
    row.div_ceil(SLIC_WINDOW) * (work.taps() / row)
}

pub(super) fn cycles(engine: &Engine, chains: u64, work: &Work) -> u64 {
    if engine.input == Quarter {
        return quarter(engine, work);
    }
    let slic = Slic::new(engine, chains);
    let [first, later] = [1, 0].map(|first| slic.sweep(work, first));
    let (windows, repeats) = (windows(work), slic.repeats());
    let first = engine.accounting.slic_first_sweeps(repeats) * first;
    slic.supervisor(work, windows) + work.groups * (first + (windows - 1) * repeats * later)
}

pub(super) fn floor(engine: &Engine, chains: u64, least: &Work) -> Floor {
    let stride = least.last().stride as f64;
    if engine.input == Quarter {
        let (per_sweep, per_position) = (112 + 20 * engine.workers, 2.0 * stride);
        return Floor { fixed: 43, per_block: 103, per_sweep, per_run: 38.0, per_position, ..Floor::default() };
    }
    let (slic, windows, float) = (Slic::new(engine, chains), windows(least), engine.float_partials());
    // The first window is counted once and the others once per repeat, so the mean grows with the windows.
    let repeats = (1 + (windows - 1) * slic.repeats()) as f64 / windows as f64;
    let per_run = 10 - slic.narrow + 3 * float + slic.passes * (9 - float);
    Floor {
        fixed: slic.supervisor(least, windows),
        per_sweep: (repeats * (engine.workers * slic.worker_start_up()) as f64) as u64,
        per_run: repeats * per_run as f64,
        per_position: repeats * slic.passes as f64 * stride,
        ..Floor::default()
    }
}

struct Slic<'a> {
    engine: &'a Engine,
    groups: u64,
    /// Times that a row goes through the engine.
    passes: u64,
    /// 1 for half partials on two chains, which write only half a word per position.
    narrow: u64,
}

impl<'a> Slic<'a> {
    fn new(engine: &'a Engine, chains: u64) -> Self {
        let narrow = u64::from(chains == 2 && engine.candidate.partial_type == Half);
        Self { engine, groups: engine.candidate.conv_groups_per_group, passes: 4 / chains, narrow }
    }

    /// The engine holds four groups, so a larger block takes several sweeps per window.
    fn repeats(&self) -> u64 {
        self.groups.div_ceil(4)
    }

    fn worker_start_up(&self) -> u64 {
        17 + 4 * u64::from(self.groups > 4) + 2 * self.narrow
    }

    fn supervisor(&self, work: &Work, windows: u64) -> u64 {
        let load = match self.groups {
            1 => 34,
            2 => 109,
            4 => 97,
            _ => 103,
        };
        let (per_window, per_group) = match self.groups {
            ..=4 => (load + 26 - 4 * self.narrow, 21),
            _ => (self.repeats() * (load + 27) + 16, 29),
        };
        let loads = windows * self.engine.accounting.slic_weight_loads(work.groups);
        18 - 3 * self.narrow + work.groups * (per_group - 3 * self.narrow) + loads * per_window
    }

    /// `first` is 1 for the first window, which overwrites the partials.
    fn sweep(&self, work: &Work, first: u64) -> u64 {
        let (engine, narrow, float) = (self.engine, self.narrow, self.engine.float_partials());
        let row = |len| match (work.last().stride, len) {
            (_, 1) => 13,
            (1, _) if len < 5 + narrow => 17 - 4 * first + len,
            (1, _) => 10 + len + 3 * narrow * (1 - first),
            (_, 2) => 15,
            _ => 9 + 2 * len,
        };
        let (most, _) =
            engine.worker_totals(work, |len| 10 - narrow + first + 3 * float + self.passes * (row(len) - float));
        engine.workers * (self.worker_start_up() + most) + narrow * first * (2 + 2 * work.batch * work.field())
    }
}

fn quarter(engine: &Engine, work: &Work) -> u64 {
    let [first, later] = [([11, 13, 17, 18], 9), ([28, 30, 33, 33], 25)].map(|(short, start_up)| {
        let row = |len: u64| match (work.last().stride, len) {
            (1, ..=4) => short[len as usize - 1],
            (1, _) => start_up + len,
            (_, 2) => 12,
            _ => 7 + 2 * len,
        };
        engine.workers * (20 + engine.worker_totals(work, |len| 24 + 2 * row(len)).0)
    });
    43 + work.groups * (215 + first + (windows(work) - 1) * (112 + later))
}
