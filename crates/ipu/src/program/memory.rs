//! Which variables are live at each step, and whether they fit their tiles.

use std::ops::{Range, RangeInclusive};

use tilewright_core::{Error, Result};

use super::{Program, Step, VariableId};

/// The variables that an overflow's message lists.
const LISTED_VARIABLES: usize = 4;

/// A step that is not a loop, with the number of times that it runs.
pub(super) struct Leaf<'a> {
    pub step: &'a Step,
    pub name: &'a str,
    pub times: u64,
}

/// A program's steps in order, each once, and the steps during which each variable takes memory.
pub(super) struct Liveness<'a> {
    program: &'a Program,
    pub leaves: Vec<Leaf<'a>>,
    spans: Vec<Option<RangeInclusive<usize>>>,
    /// The steps of each loop, inner loops first.
    loops: Vec<Range<usize>>,
}

/// The memory that a program uses.
pub(super) struct Usage {
    /// By step, on the fullest tile.
    pub by_step: Vec<u64>,
    /// By tile, at its fullest.
    pub by_tile: Vec<u64>,
}

impl Program {
    /// Checks that every tile has room for its live variables at every step.
    ///
    /// # Errors
    /// Names the first step that overflows, the fullest tile and its largest variables.
    pub fn check_memory(&self) -> Result<()> {
        Liveness::new(self)?.usage().map(drop)
    }
}

impl<'a> Liveness<'a> {
    pub fn new(program: &'a Program) -> Result<Self> {
        program.inputs.iter().chain(&program.outputs).try_for_each(|port| program.get(port.variable).map(drop))?;
        let mut liveness =
            Self { program, leaves: Vec::new(), spans: vec![None; program.variables.len()], loops: Vec::new() };
        // The inputs are the caller's, so they outlast the program.
        program.inputs.iter().for_each(|port| liveness.touch(port.variable, 0));
        liveness.visit(&program.steps, 1);
        let last = liveness.leaves.len().saturating_sub(1);
        program.inputs.iter().chain(&program.outputs).for_each(|port| liveness.touch(port.variable, last));
        // What enters or leaves a loop lasts through all of it, as the next iteration needs it or adds to it.
        for span in liveness.spans.iter_mut().flatten() {
            for steps in &liveness.loops {
                if steps.contains(span.start()) != steps.contains(span.end()) {
                    *span = steps.start.min(*span.start())..=(steps.end - 1).max(*span.end());
                }
            }
        }
        Ok(liveness)
    }

    fn touch(&mut self, id: VariableId, step: usize) {
        let span = &mut self.spans[id.0];
        *span = Some(span.as_ref().map_or(step..=step, |span| step.min(*span.start())..=step.max(*span.end())));
    }

    fn visit(&mut self, steps: &'a [Step], times: u64) {
        for step in steps {
            let start = self.leaves.len();
            let (name, used): (_, Vec<_>) = match step {
                Step::Exchange { name, transfers } => {
                    (name, transfers.iter().flat_map(|sent| [sent.from, sent.to]).collect())
                }
                Step::Compute { name, calls } => {
                    (name, calls.iter().flat_map(|call| call.inputs.iter().copied().chain([call.output])).collect())
                }
                Step::Repeat { count, body } => {
                    self.visit(body, times.saturating_mul(*count as u64));
                    self.loops.push(start..self.leaves.len());
                    continue;
                }
            };
            used.into_iter().for_each(|id| self.touch(id, start));
            self.leaves.push(Leaf { step, name, times });
        }
    }

    /// The variables that some step is the last to use.
    pub fn ending_at(&self, step: usize) -> impl Iterator<Item = VariableId> {
        self.matching(move |span| *span.end() == step)
    }

    fn matching(&self, test: impl Fn(&RangeInclusive<usize>) -> bool) -> impl Iterator<Item = VariableId> {
        (0..self.spans.len()).filter(move |&id| self.spans[id].as_ref().is_some_and(&test)).map(VariableId)
    }

    /// The live bytes, or an error that names the first step to overflow a tile.
    pub fn usage(&self) -> Result<Usage> {
        let program = self.program;
        let mut live = vec![0; program.machine.tiles as usize];
        let mut usage = Usage { by_step: Vec::new(), by_tile: live.clone() };
        for step in 0..self.leaves.len().max(1) {
            for variable in self.matching(|span| *span.start() == step).map(|id| &program[id]) {
                variable.shards.iter().for_each(|shard| live[shard.tile] += variable.footprint(shard));
            }
            usage.by_tile.iter_mut().zip(&live).for_each(|(peak, &now)| *peak = now.max(*peak));
            let (tile, bytes) = live.iter().copied().enumerate().rev().max_by_key(|tile| tile.1).unwrap_or_default();
            if bytes > program.machine.bytes_per_tile {
                return Err(self.overflow(step, tile, bytes));
            }
            usage.by_step.push(bytes);
            for variable in self.ending_at(step).map(|id| &program[id]) {
                variable.shards.iter().for_each(|shard| live[shard.tile] -= variable.footprint(shard));
            }
        }
        Ok(usage)
    }

    fn overflow(&self, step: usize, tile: usize, bytes: u64) -> Error {
        let live = self.matching(|span| span.contains(&step)).map(|id| &self.program[id]);
        let mut sizes: Vec<_> =
            live.filter_map(|live| Some((live.footprint(live.shard_on(tile)?), &live.name))).collect();
        sizes.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
        let largest: Vec<_> =
            sizes.iter().take(LISTED_VARIABLES).map(|(bytes, name)| format!("{name:?} ({bytes} bytes)")).collect();
        Error::Invalid(format!(
            "tile {tile} overflows at the step {:?}: {bytes} bytes are live, and it has {}. Its largest variables are {}. \
             It needs more tiles or a plan with less temporary memory",
            self.leaves.get(step).map_or("load", |leaf| leaf.name),
            self.program.machine.bytes_per_tile,
            largest.join(", "),
        ))
    }
}
