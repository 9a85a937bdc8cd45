//! One pass of a layer as steps of a tile program.

use tilewright_core::conv::{Move, Rewritten, Role};
use tilewright_core::{ConvParams, Format, Pass as Gradient, Result};

use super::Tiling;
use super::cast::cast_variable;
use super::layout::{Dimension, Grouping, Held, Wanted};
use super::stages::{Stage, combine_rows};
use crate::estimate::quirks::Accounting;
use crate::estimate::support::Support;
use crate::job::derivation;
use crate::method::Engine;
use crate::program::{PADDING, Program, Shard, Step, Transfer, Variable, VariableId};
use crate::vertex::convolve::Convolve;
use crate::vertex::copy::{Fill, Slice};
use crate::vertex::elementwise::{Accumulate, AddRows};
use crate::{Job, Method, PassPlan, Precision, Split};

const OPERANDS: [Role; 2] = [Role::Input, Role::Weights];

/// A plan for one pass of a forward layer, ready to be lowered.
pub(super) struct PassLowering<'a> {
    job: &'a Job,
    plan: &'a PassPlan,
    forward: &'a ConvParams,
    gradient: Gradient,
    /// What the names of its steps and variables start with.
    pub name: String,
    tiling: Tiling<'a>,
    /// From the forward layer to the padded one that the tiles compute.
    chain: Rewritten,
    support: Support,
}

impl<'a> PassLowering<'a> {
    /// `plan` is for the layer that `gradient` makes of `forward`.
    pub fn new(
        job: &'a Job,
        plan: &'a PassPlan,
        (forward, gradient): (&'a ConvParams, Gradient),
        first_tile: Option<usize>,
    ) -> Self {
        let (tiling, mut chain) = (Tiling::new(job, plan, first_tile), Rewritten::new(forward));
        derivation(gradient).into_iter().for_each(|rewrite| chain.push(rewrite));
        plan.transformed.extend(&mut chain);
        tiling.pad(&mut chain);
        let name = ["forward", "backward", "weight update"][gradient as usize].into();
        Self { job, plan, forward, gradient, name, tiling, chain, support: Support::new(job) }
    }

    /// The role that the pass's first or second operand has on the tiles.
    fn role_of(&self, operand: usize) -> Role {
        OPERANDS[operand ^ usize::from(self.plan.transform().swap_operands)]
    }

    /// What callers name the first operand, the second operand and the result.
    fn tensor_name(&self, tensor: usize) -> &'static str {
        [["x", "w", "y"], ["dy", "w", "dx"], ["x", "dy", "dw"]][self.gradient as usize][tensor]
    }

    /// How the vertices group their operands (for [`Split::In`]) or their result (for [`Split::Out`]).
    fn grouping(&self, channels: Split) -> Grouping {
        use Dimension::{Batch, In, Out};
        let [leading, summed, produced] =
            [[Batch, In, Out], [Batch, Out, In], [In, Batch, Out]][self.gradient as usize];
        let (groups, grain) = (self.plan.grains[Split::Groups], self.plan.grains[channels]);
        let dimension = match channels {
            _ if groups > 1 || self.plan.transform().combine_conv_groups_factor > 1 => Dimension::Groups,
            Split::In => summed,
            _ if self.plan.transform().swap_operands => leading,
            _ => produced,
        };
        let layer = self.forward;
        let size =
            [layer.groups, layer.batch, layer.in_channels_per_group, layer.out_channels_per_group][dimension as usize];
        Grouping { dimension, run: (groups * grain).min(size as u64), size: size as u64 }
    }

    /// The layout in which the vertices want an operand to live.
    pub fn wanted(&self, operand: usize, format: Format) -> Wanted {
        let (role, tiling) = (self.role_of(operand), &self.tiling);
        let from_tensor = [
            self.forward.to_group_major(self.gradient.roles()[operand]),
            self.chain.operand_moves(role).1,
            vec![tiling.slicing(role)],
        ];
        let name = format!("{} {}", self.name, self.tensor_name(operand));
        let variable = Variable {
            rows: tiling.slices(role),
            ..Variable::new(name, format, &tiling.shape(role), tiling.homes(role))
        };
        Wanted {
            variable,
            from_tensor: from_tensor.concat(),
            grouping: self.grouping(Split::In),
            reshapes: self.reshapes(role),
        }
    }

    /// Whether the plan's transforms do more to an operand than reorder it.
    fn reshapes(&self, role: Role) -> bool {
        let layer =
            derivation(self.gradient).map_or(self.forward.clone(), |rewrite| rewrite.apply(&self.forward.canonical()));
        let mut chain = Rewritten::new(&layer);
        self.plan.transformed.extend(&mut chain);
        chain.operand_moves(role).1.iter().any(|step| matches!(step, Move::Select { .. }) && !step.is_identity())
    }

    /// Makes an operand the program's next input, in the layout that suits this pass best. Returns the tensor as the
    /// caller has it, and the variable that the pass reads.
    pub fn load(&self, program: &mut Program, operand: usize, format: Format) -> Result<(Held, VariableId)> {
        let wanted = self.wanted(operand, format);
        if !wanted.reshapes {
            return wanted.load(program).map(|held| (held.clone(), held.variable));
        }
        let grouping = wanted.grouping;
        let shape = self.forward.shape(self.gradient.roles()[operand]);
        let held = Wanted::usual(program, self.tensor_name(operand).into(), format, &shape, grouping).load(program)?;
        self.take(program, operand, &held).map(|variable| (held, variable))
    }

    /// Copies an operand that is on the chip already into the layout of this pass.
    pub fn take(&self, program: &mut Program, operand: usize, held: &Held) -> Result<VariableId> {
        let (name, wanted) = (
            format!("{} {}", self.name, self.tensor_name(operand)),
            self.wanted(operand, program[held.variable].format),
        );
        Ok(held.rearrange(program, &name, wanted, self.job.options.insert_transforms_cycle_count_progs)?.variable)
    }

    /// Adds the pass's steps, on its first and second operands in the [wanted](Self::wanted) layouts.
    pub fn compute(&self, program: &mut Program, operands: [VariableId; 2]) -> Result<Held> {
        let homes = if self.plan.transform().swap_operands { [operands[1], operands[0]] } else { operands };
        let (name, output, iterations) = (&self.name, self.job.output_type, self.plan.partition.iterations() as usize);
        let is_summing = self.plan.partition[Split::InSerial] > 1;
        let each_type = if is_summing { self.plan.result_type } else { output };
        let before_loop = self.plan.broadcast_input_before_loop && !is_summing;
        let input = before_loop.then(|| self.gather(program, &[(Role::Input, homes[0])])).transpose()?;

        let mut result = program.repeat(iterations, |program| {
            let wanted: Vec<_> = OPERANDS.into_iter().zip(homes).skip(usize::from(before_loop)).collect();
            let gathered = [input.unwrap_or_default(), self.gather(program, &wanted)?].concat();
            let sums =
                self.multiply(program, gathered).and_then(|partials| self.reduce(program, partials, each_type))?;
            if iterations == 1 {
                return Ok(sums);
            }
            let (mut total, support) = (program[sums].like(format!("{name} total"), each_type.dtype()), self.support);
            total.rows = self.tiling.slices(Role::Output);
            total.shards.iter_mut().for_each(|shard| shard.rows = 0..total.rows);
            let total = program.add(total)?;
            match is_summing {
                true => program.compute(
                    format!("{name}: add to total"),
                    Accumulate { support, precision: each_type },
                    &[sums],
                    total,
                ),
                false => program.compute(
                    format!("{name}: update slice"),
                    Slice { support, precision: each_type, updates: true },
                    &[sums],
                    total,
                ),
            }?;
            Ok(total)
        })?;
        if each_type != output {
            result = cast_variable(program, &format!("{name}: cast"), result, output.dtype().into(), None)?;
        }
        let unslicing = Move::undo_all(&[self.tiling.slicing(Role::Output)]);
        let to_tensor =
            [unslicing, self.chain.result_moves(), self.forward.from_group_major(self.gradient.roles()[2])].concat();
        Ok(Held { variable: result, to_tensor, grouping: self.grouping(Split::Out) })
    }

    /// Brings each tile this iteration's share of some operands.
    fn gather(&self, program: &mut Program, operands: &[(Role, VariableId)]) -> Result<Vec<VariableId>> {
        let (mut gathered, mut transfers) = (Vec::new(), Vec::new());
        for &(role, mut home) in operands {
            if program[home].rows > 1 {
                let mut slice = Variable {
                    rows: 1,
                    ..program[home].like(format!("{} slice", program[home].name), program[home].format)
                };
                slice.shards.iter_mut().for_each(|shard| shard.rows = 0..1);
                let (slice, vertex) = (
                    program.add(slice)?,
                    Slice { support: self.support, precision: self.job.input_type, updates: false },
                );
                program.compute(format!("{}: take slice", self.name), vertex, &[home], slice)?;
                home = slice;
            }
            let source = &program[home];
            let mut needed = Variable {
                shards: self.tiling.needed(role),
                ..source.like(format!("{} on the tile", source.name), source.format)
            };
            needed.shards.sort_by_key(|shard| shard.tile);
            if role == Role::Weights && self.job.options.use_128bit_conv_unit_load {
                needed.alignment = 16;
            }
            if needed.shards != source.shards {
                let to = program.add(needed)?;
                transfers.push(Transfer { from: std::mem::replace(&mut home, to), to, moves: Vec::new() });
            }
            gathered.push(home);
        }
        if !transfers.is_empty() {
            program.push(Step::Exchange { name: format!("{}: exchange operands", self.name), transfers })?;
        }
        Ok(gathered)
    }

    /// The products of each tile's input and weights.
    fn multiply(&self, program: &mut Program, mut operands: Vec<VariableId>) -> Result<VariableId> {
        let (name, candidate, tiling) = (&self.name, self.plan.candidate, &self.tiling);
        if candidate.input_type != self.job.input_type {
            for operand in &mut operands {
                *operand = cast_variable(
                    program,
                    &format!("{name}: cast operand"),
                    *operand,
                    candidate.input_type.dtype().into(),
                    None,
                )?;
            }
        }
        let vertex = Convolve {
            engine: Engine::new(self.job, candidate, Accounting::Actual),
            layer: tiling.layer.clone(),
            expanded_axes: self.plan.transform().tile_expand_dims.clone(),
            always_nearest: self.job.options.disable_sr_for_amp_vertices,
        };
        let shards = tiling.needed(Role::Output);
        let partials = Variable::new(
            format!("{name} partials"),
            candidate.partial_type.dtype(),
            &tiling.shape(Role::Output),
            shards,
        );
        let partials = program.add(Variable { rows: self.plan.partition.depth() as usize, ..partials })?;
        let padding = self.padding(program, &vertex.engine, operands[1], partials);
        if padding.shards.iter().any(|shard| !shard.is_empty()) {
            operands.push(program.add(padding)?);
            program.compute(format!("{name}: pad"), Fill(PADDING), &[], operands[2])?;
        }
        program.compute(format!("{name}: convolve"), vertex, &operands, partials)?;
        Ok(partials)
    }

    /// The zeros that fill the matrix engine's last fold of taps, and the inputs that those taps reach.
    fn padding(&self, program: &Program, engine: &Engine, weights: VariableId, partials: VariableId) -> Variable {
        let (axis, fold) = engine.fold(self.tiling.layer.axes.len());
        let fold = if engine.candidate.method == Method::Vmac { 1 } else { fold as usize };
        let (weights, mut end) = (&program[weights], 0);
        let shard = |(weights, outputs): (&Shard, &Shard)| {
            let (taps, channels) = (weights.region[2 + axis].len(), weights.region.len() - 1);
            let positions = outputs.len() / outputs.region[channels].len() / outputs.region[2 + axis].len();
            let per_tap = weights.len() / taps + positions * weights.region[channels].len();
            let start = end;
            end = start + (taps.next_multiple_of(fold) - taps) * per_tap;
            Shard::new(weights.tile, std::iter::once(start..end).collect())
        };
        let shards = weights.shards.iter().zip(&program[partials].shards).map(shard).collect();
        Variable::new(format!("{} padding", self.name), weights.format, &[end], shards)
    }

    /// Adds up the tiles' partial sums.
    fn reduce(&self, program: &mut Program, mut partials: VariableId, to: Precision) -> Result<VariableId> {
        let (name, support, fan_ins) = (&self.name, self.support, self.support.fan_ins(self.plan.partition.depth()));
        let from = if fan_ins.is_empty() { to } else { self.plan.result_type };
        if from != self.plan.candidate.partial_type {
            partials = cast_variable(program, &format!("{name}: cast"), partials, from.dtype().into(), None)?;
        }
        combine_rows(
            program,
            name,
            (partials, to.dtype().into()),
            &fan_ins,
            |program, Stage { gathered, combined, is_last }| {
                program.compute(
                    format!("{name}: reduce"),
                    AddRows { support, from, to: if is_last { to } else { from } },
                    &[gathered],
                    combined,
                )
            },
        )
    }
}
