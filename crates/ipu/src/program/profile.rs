//! A program's cycles and memory, counted without running it.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use tilewright_core::Result;

use super::memory::Liveness;
use super::{Call, Cycles, Program, Step, Transfer};

/// What a program does, step by step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Profile {
    /// The sum of the steps' cycles.
    pub cycles: u64,
    /// The steps in order; one in a loop is listed once.
    pub steps: Vec<StepProfile>,
    /// The most live bytes on any tile, operands and results included.
    pub peak_bytes: u64,
    /// The most live bytes on each tile.
    pub tile_bytes: Vec<u64>,
}

/// One step of a profile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StepProfile {
    /// What the step is for.
    pub name: String,
    /// What the tiles do.
    pub kind: StepKind,
    /// The slowest tile's cycles, over all the times that the step runs.
    pub cycles: u64,
    /// How many times it runs.
    pub times: u64,
    /// The tiles that compute or receive.
    pub tiles: u64,
    /// The live bytes on the fullest tile.
    pub live_bytes: u64,
    /// The kinds of vertex in a compute set.
    pub vertices: Vec<String>,
}

/// What the tiles do in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// They wait for each other.
    Sync,
    /// They send and receive.
    Exchange,
    /// They run vertices.
    Compute,
}

impl StepKind {
    /// The name that it has in JSON.
    pub fn name(self) -> &'static str {
        ["sync", "exchange", "compute"][self as usize]
    }
}

impl Program {
    /// The cycles of each step and the live memory of each tile.
    ///
    /// # Errors
    /// If the program overflows a tile.
    pub fn profile(&self) -> Result<Profile> {
        let liveness = Liveness::new(self)?;
        let usage = liveness.usage()?;
        let (mut steps, sync) = (Vec::new(), self.machine.overheads.sync);
        for (leaf, &live_bytes) in liveness.leaves.iter().zip(&usage.by_step) {
            let mut record = |kind, by_tile: &[u64], vertices| {
                let cycles = by_tile.iter().copied().max().unwrap_or(0).saturating_mul(leaf.times);
                let tiles = by_tile.iter().filter(|&&cycles| cycles > 0).count() as u64;
                steps.push(StepProfile {
                    name: leaf.name.into(),
                    kind,
                    cycles,
                    times: leaf.times,
                    tiles,
                    live_bytes,
                    vertices,
                });
            };
            match leaf.step {
                Step::Exchange { transfers, .. } => {
                    record(StepKind::Sync, &vec![sync; self.machine.tiles as usize], Vec::new());
                    record(StepKind::Exchange, &self.exchange_cycles(transfers), Vec::new());
                }
                Step::Compute { calls, .. } => {
                    let vertices: BTreeSet<_> = calls.iter().map(|call| call.vertex.name()).collect();
                    record(
                        StepKind::Compute,
                        &self.compute_cycles(calls),
                        vertices.into_iter().map(String::from).collect(),
                    );
                }
                Step::Repeat { .. } => {}
            }
        }
        let cycles = steps.iter().fold(0u64, |cycles, step| cycles.saturating_add(step.cycles));
        Ok(Profile {
            cycles,
            steps,
            peak_bytes: usage.by_step.into_iter().max().unwrap_or(0),
            tile_bytes: usage.by_tile,
        })
    }

    /// Each tile's cycles. It sends a value once however many tiles take it.
    fn exchange_cycles(&self, transfers: &[Transfer]) -> Vec<u64> {
        let machine = &self.machine;
        let bus = machine.tiles_per_shared_exchange_bus as usize;
        let mut by_tile = vec![[0; 2]; machine.tiles as usize];
        for Transfer { from, to, moves } in transfers {
            let (from, to) = (&self[*from], &self[*to]);
            // A reordering leaves next to nothing on the tile where it was.
            let kept = |tile| match (from.shard_on(tile), to.shard_on(tile)) {
                (Some(source), Some(destination)) if moves.is_empty() => source.overlap(destination),
                _ => 0,
            };
            for shard in &from.shards {
                by_tile[shard.tile][0] += machine.exchange_cycles(from.bytes(shard.len() - kept(shard.tile)));
            }
            for shard in &to.shards {
                let remote = shard.len() - kept(shard.tile);
                let on_bus = shard.tile / bus * bus..(shard.tile / bus + 1) * bus;
                let pooled =
                    on_bus.into_iter().all(|tile| to.shard_on(tile).is_some_and(|other| other.equals_elsewhere(shard)));
                let bytes = to.bytes(remote).div_ceil(if pooled { bus as u64 } else { 1 });
                by_tile[shard.tile][1] += machine.exchange_cycles(bytes);
            }
        }
        let conflict = |cycles: u64| cycles * machine.overheads.exchange_conflict_percent / 100;
        by_tile
            .into_iter()
            .map(|[sending, receiving]| sending.max(receiving) + conflict(sending.min(receiving)))
            .collect()
    }

    /// Each tile's cycles. A worker's vertex goes to the worker with least to do.
    fn compute_cycles(&self, calls: &[Call]) -> Vec<u64> {
        let (machine, workers) = (&self.machine, self.machine.workers_per_tile);
        let mut by_tile: Vec<Option<(u64, Vec<u64>)>> = vec![None; machine.tiles as usize];
        for Call { vertex, tiles, inputs, output } in calls {
            for &tile in tiles {
                let inputs: Vec<_> = inputs.iter().map(|&id| self.piece(id, tile)).collect();
                let (whole, each) =
                    by_tile[tile].get_or_insert_with(|| (machine.overheads.launch, vec![0; workers as usize]));
                match vertex.cycles(machine, &inputs, self.piece(*output, tile)) {
                    Cycles::Tile(cycles) => *whole += cycles,
                    Cycles::Worker(cycles) => each.iter_mut().min().into_iter().for_each(|least| *least += cycles),
                }
            }
        }
        let total = |(whole, each): (u64, Vec<u64>)| whole + workers * each.into_iter().max().unwrap_or(0);
        by_tile.into_iter().map(|tile| tile.map_or(0, total)).collect()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.steps.iter().map(|step| step.name.chars().count()).max().unwrap_or(0).max(4);
        writeln!(
            f,
            "{:<width$}  {:<8}{:>10}{:>7}{:>7}{:>7}{:>12}  vertices",
            "step", "kind", "cycles", "share", "times", "tiles", "live bytes"
        )?;
        for StepProfile { name, kind, cycles, times, tiles, live_bytes, vertices } in &self.steps {
            let (kind, share) = (kind.name(), 100.0 * *cycles as f64 / self.cycles.max(1) as f64);
            let line = format!(
                "{name:<width$}  {kind:<8}{cycles:>10}{share:>6.1}%{times:>7}{tiles:>7}{live_bytes:>12}  {}",
                vertices.join(", ")
            );
            writeln!(f, "{}", line.trim_end())?;
        }
        writeln!(f, "{} cycles; at most {} bytes live on a tile", self.cycles, self.peak_bytes)
    }
}
