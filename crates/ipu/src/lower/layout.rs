//! How a tensor lies on the chip, and changing that.

use num_integer::Integer;
use tilewright_core::conv::Move;
use tilewright_core::{DType, Format, Result};

use crate::precision::DATA_PATH_BYTES;
use crate::program::{Program, Shard, Variable, VariableId, Vertex};
use crate::vertex::copy::{ReadClock, Regroup, Unit};

/// An axis of a forward layer's tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dimension {
    Groups,
    Batch,
    In,
    Out,
}

/// The innermost axis of a tensor on the chip, and how many of its elements lie together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Grouping {
    pub dimension: Dimension,
    pub run: u64,
    /// The axis's length.
    pub size: u64,
}

impl Grouping {
    /// Square blocks of whole loads turn in registers. Blocks that are ragged or wider than the matrix engine do not.
    pub fn transposition_unit(self, other: Self, format: Format) -> Unit {
        let load = DATA_PATH_BYTES / format.dtype().size() as u64;
        let is_regular =
            |Self { run, size, .. }| run.is_multiple_of(load) && run <= 4 * load && size.is_multiple_of(run);
        if is_regular(self) && is_regular(other) { Unit::Load } else { Unit::Element }
    }
}

/// A tensor on the chip.
#[derive(Clone, Debug)]
pub(super) struct Held {
    pub variable: VariableId,
    /// From the variable to the tensor in its usual shape.
    pub to_tensor: Vec<Move>,
    pub grouping: Grouping,
}

/// A layout that a tensor is wanted in.
#[derive(Clone, Debug)]
pub(super) struct Wanted {
    pub variable: Variable,
    /// From the tensor in its usual shape to the variable.
    pub from_tensor: Vec<Move>,
    pub grouping: Grouping,
    /// Whether those moves repeat, drop or interleave elements, so that no mere order of the tensor will do.
    pub reshapes: bool,
}

impl Wanted {
    /// The tensor in its usual shape, spread evenly over the tiles.
    pub fn usual(program: &Program, name: String, format: Format, shape: &[usize], grouping: Grouping) -> Self {
        let variable = Variable::spread(name, format, shape, program.machine().tiles as usize);
        Self { variable, from_tensor: Vec::new(), grouping, reshapes: false }
    }

    /// Adds the variable, as yet without values.
    pub fn allocate(self, program: &mut Program) -> Result<Held> {
        Ok(Held {
            variable: program.add(self.variable)?,
            to_tensor: Move::undo_all(&self.from_tensor),
            grouping: self.grouping,
        })
    }

    /// Adds the variable as the program's next input.
    pub fn load(self, program: &mut Program) -> Result<Held> {
        let moves = self.from_tensor.clone();
        self.allocate(program).inspect(|held| program.input(held.variable, moves))
    }
}

impl Held {
    /// The layout that this tensor has, for another of the same shape.
    pub fn layout(&self, program: &Program, name: &str) -> Wanted {
        let variable = &program[self.variable];
        Wanted {
            variable: variable.like(name, variable.format),
            from_tensor: Move::undo_all(&self.to_tensor),
            grouping: self.grouping,
            reshapes: false,
        }
    }

    /// Copies the tensor into another layout; `timed` reads the cycle counters before and after.
    ///
    /// The exchange puts whole blocks in their places. Another innermost axis takes a transposition too, on the side
    /// where the tiles hold less, and anything finer than a block is gathered by the tiles that receive it.
    pub fn rearrange(&self, program: &mut Program, name: &str, wanted: Wanted, timed: bool) -> Result<Held> {
        let (from, to, format) = (self.grouping, wanted.grouping, wanted.variable.format);
        let has_one_order = from.size.min(to.size) == 1;
        let transposition =
            (from.dimension != to.dimension && !has_one_order).then(|| from.transposition_unit(to, format));
        let run = if transposition.is_some() { to.run } else { from.run.gcd(&to.run) };
        let fills_loads = has_one_order || (run * format.dtype().size() as u64).is_multiple_of(DATA_PATH_BYTES);
        let gathers = wanted.reshapes || (transposition.is_none() && !fills_loads);
        let fullest = |variable: &Variable| variable.shards.iter().map(Shard::len).max();
        let senders_hold_less = fullest(&program[self.variable]) <= fullest(&wanted.variable);

        let regroup = |program: &mut Program, source: VariableId, vertex: Regroup| {
            let result = program.add(program[source].clone())?;
            program.compute(format!("{name}: {}", vertex.name()), vertex, &[source], result).map(|()| result)
        };
        timed.then(|| read_clock(program, name)).transpose()?;
        let source = match transposition {
            Some(unit) if senders_hold_less => regroup(program, self.variable, Regroup::Transpose(unit))?,
            _ => self.variable,
        };
        // Even where the order stays, the shapes differ.
        let moves =
            [&self.to_tensor[..], &wanted.from_tensor, &[Move::Transpose { rows: 1, columns: 1, inner: 1 }]].concat();
        let mut held = wanted.allocate(program)?;
        program.exchange(format!("{name}: rearrange"), source, held.variable, moves)?;
        if let Some(unit) = transposition.filter(|_| !senders_hold_less) {
            held.variable = regroup(program, held.variable, Regroup::Transpose(unit))?;
        }
        if gathers {
            held.variable =
                regroup(program, held.variable, Regroup::Gather(if fills_loads { Unit::Load } else { Unit::Element }))?;
        }
        timed.then(|| read_clock(program, name)).transpose()?;
        Ok(held)
    }
}

fn read_clock(program: &mut Program, name: &str) -> Result<()> {
    let tiles = program.machine().tiles as usize;
    let shards = (0..tiles).map(|tile| Shard::new(tile, std::iter::once(2 * tile..2 * tile + 2).collect()));
    let counts =
        program.add(Variable::new(format!("{name} cycle counts"), DType::U32, &[2 * tiles], shards.collect()))?;
    program.compute(format!("{name}: read cycle counter"), ReadClock, &[], counts)
}
