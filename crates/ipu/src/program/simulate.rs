//! Running a program on real data.

use std::collections::HashMap;
use std::rc::Rc;

use tilewright_core::conv::Move;
use tilewright_core::{Cast, Error, Noise, Result, Rounding, ensure};

use super::memory::Liveness;
use super::{Call, Operand, Output, PADDING, Program, Shard, Step, Transfer, VariableId, converted, scalar};

/// The memory of all the tiles.
struct Chip<'a> {
    program: &'a Program,
    /// By variable and piece. Tiles that were sent the same values share them until one writes.
    memory: Vec<Vec<Option<Rc<Vec<f64>>>>>,
    noise: Option<Noise>,
}

impl Program {
    /// Runs the program on one row-major array for each input, and returns one for each output.
    ///
    /// Inputs are first rounded to their variables' formats. With a `seed`, vertices round stochastically.
    ///
    /// # Errors
    /// If an array has the wrong length, or the program overflows a tile.
    pub fn simulate(&self, inputs: Vec<Vec<f64>>, seed: Option<u64>) -> Result<Vec<Vec<f64>>> {
        ensure!(
            inputs.len() == self.inputs.len(),
            "the program has {} inputs, not {}",
            self.inputs.len(),
            inputs.len()
        );
        let liveness = Liveness::new(self)?;
        liveness.usage()?;
        let memory = self.variables.iter().map(|variable| vec![None; variable.shards.len()]).collect();
        let mut chip = Chip { program: self, memory, noise: seed.map(Noise::new) };

        for (port, mut values) in self.inputs.iter().zip(inputs) {
            let variable = &self[port.variable];
            let fits = Move::len_after(&port.moves, values.len()) == Some(variable.len());
            ensure!(fits, "the input {:?} cannot be filled from {} values", variable.name, values.len());
            let format = variable.format;
            values.iter_mut().for_each(|value| *value = converted(scalar(*value, format), format, &Cast::default(), 0));
            chip.deliver(port.variable, &Move::apply_all(&port.moves, values, PADDING));
        }
        let mut done = 0;
        for step in &self.steps {
            chip.run(step, 0)?;
            // Give the host's memory back as the tiles' is given back.
            let count = leaf_count(step);
            for id in (done..done + count).flat_map(|leaf| liveness.ending_at(leaf)) {
                if self.outputs.iter().all(|port| port.variable != id) {
                    chip.memory[id.0].fill(None);
                }
            }
            done += count;
        }
        let read = |port: &super::Port| {
            let variable = &self[port.variable];
            ensure!(Move::len_after(&port.moves, variable.len()).is_some(), "the moves do not fit {:?}", variable.name);
            Ok(Move::apply_all(&port.moves, chip.collect(port.variable)?, 0.0))
        };
        self.outputs.iter().map(read).collect()
    }
}

fn leaf_count(step: &Step) -> usize {
    match step {
        Step::Repeat { body, .. } => body.iter().map(leaf_count).sum(),
        _ => 1,
    }
}

impl Chip<'_> {
    fn run(&mut self, step: &Step, iteration: usize) -> Result<()> {
        match step {
            Step::Repeat { count, body } => {
                for iteration in 0..*count {
                    body.iter().try_for_each(|step| self.run(step, iteration))?;
                }
            }
            Step::Exchange { transfers, .. } => {
                // Everything is sent before anything arrives.
                let sent: Vec<_> = transfers.iter().map(|sent| self.collect(sent.from)).collect::<Result<_>>()?;
                for (Transfer { to, moves, .. }, values) in transfers.iter().zip(sent) {
                    self.deliver(*to, &Move::apply_all(moves, values, PADDING));
                }
            }
            Step::Compute { calls, .. } => {
                for call in calls {
                    call.tiles.iter().for_each(|&tile| self.call(call, tile, iteration));
                }
            }
        }
        Ok(())
    }

    /// A variable's values from all its tiles.
    fn collect(&self, id: VariableId) -> Result<Vec<f64>> {
        let (variable, mut whole) = (&self.program[id], Vec::new());
        whole.try_reserve_exact(variable.len()).map_err(|_| Error::OutOfMemory(variable.len() * size_of::<f64>()))?;
        whole.resize(variable.len(), 0.0);
        for (shard, values) in variable.shards.iter().zip(&self.memory[id.0]) {
            let Some(mut values) = values.as_deref().map(Vec::as_slice) else { continue };
            shard.for_each_run(&variable.shape, |run| {
                whole[run.clone()].copy_from_slice(&values[..run.len()]);
                values = &values[run.len()..];
            });
        }
        Ok(whole)
    }

    /// Gives each tile its piece of a variable.
    fn deliver(&mut self, id: VariableId, whole: &[f64]) {
        let (variable, mut delivered) = (&self.program[id], HashMap::new());
        for (shard, slot) in variable.shards.iter().zip(&mut self.memory[id.0]) {
            let Shard { rows, region, part, .. } = shard;
            let values = delivered.entry((rows, region, part)).or_insert_with(|| {
                let mut values = Vec::with_capacity(shard.len());
                shard.for_each_run(&variable.shape, |run| values.extend(&whole[run]));
                Rc::new(values)
            });
            *slot = Some(values.clone());
        }
    }

    fn slot(&mut self, id: VariableId, tile: usize) -> &mut Rc<Vec<f64>> {
        let variable = &self.program[id];
        let place = variable.place_of(tile).expect("checked when the step was added");
        self.memory[id.0][place].get_or_insert_with(|| Rc::new(vec![0.0; variable.shards[place].len()]))
    }

    fn call(&mut self, Call { vertex, inputs, output, .. }: &Call, tile: usize, iteration: usize) {
        let program = self.program;
        let held: Vec<_> = inputs.iter().map(|&id| (program.piece(id, tile), self.slot(id, tile).clone())).collect();
        let inputs: Vec<_> =
            held.iter().map(|(piece, values)| Operand { shard: piece.shard, format: piece.format, values }).collect();
        // No vertex draws as many numbers as this skips.
        self.noise = self.noise.map(|noise| noise.skip(1 << 36));
        let rounding = Cast { rounding: self.noise.map_or(Rounding::Nearest, Rounding::Stochastic), ..Cast::default() };
        let piece = program.piece(*output, tile);
        let values = Rc::make_mut(self.slot(*output, tile));
        vertex.run(&inputs, &mut Output { shard: piece.shard, format: piece.format, iteration, values, rounding });
    }
}
