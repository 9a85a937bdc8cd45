//! Tile programs: variables mapped to tiles, compute sets of vertices, exchanges and loops.
//!
//! A vertex of your own is a type with a [`Vertex`] implementation, which holds its cycle estimator too:
//!
//! ```
//! use tilewright_core::DType;
//! use tilewright_ipu::Machine;
//! use tilewright_ipu::program::{Cycles, Operand, Output, Piece, Program, Variable, Vertex};
//!
//! #[derive(Debug)]
//! struct Square;
//!
//! impl Vertex for Square {
//!     fn name(&self) -> &str {
//!         "square"
//!     }
//!
//!     fn cycles(&self, _: &Machine, _: &[Piece], output: Piece) -> Cycles {
//!         Cycles::Worker(8 + output.shard.len() as u64)
//!     }
//!
//!     fn run(&self, inputs: &[Operand], output: &mut Output) {
//!         inputs[0].values.iter().enumerate().for_each(|(at, value)| output.set(at, value * value));
//!     }
//! }
//!
//! let mut program = Program::new(Machine::builtin("ipu2")?)?;
//! let x = Variable::spread("x", DType::F16, &[3], 1472);
//! let y = program.add(x.like("y", DType::F16))?;
//! let x = program.add(x)?;
//! program.input(x, vec![]);
//! program.compute("square", Square, &[x], y)?;
//! program.output(y, vec![]);
//!
//! assert_eq!(program.simulate(vec![vec![1.0, 2.0, 47.0]], None)?, [[1.0, 4.0, 2208.0]]); // 2209 is not a half
//! assert!(program.profile()?.cycles > 6 * 11);
//! # Ok::<(), tilewright_core::Error>(())
//! ```

mod join;
mod memory;
mod profile;
mod simulate;
mod variable;
mod vertex;

use std::ops::Index;
use std::sync::Arc;

use tilewright_core::conv::Move;
use tilewright_core::{Result, ensure};

pub use profile::{Profile, StepKind, StepProfile};
pub use variable::{Region, Shard, Variable, VariableId};
pub use vertex::{Cycles, Operand, Output, Piece, Vertex};
pub(crate) use vertex::{converted, scalar};

use crate::Machine;

/// The zero that padding is made of. Vertices tell it from a zero in the data by its sign, so that a product with it is
/// skipped and cannot turn an infinity into NaN.
pub(crate) const PADDING: f64 = -0.0;

/// A program for one machine. It runs step by step, and each step lasts as long as its slowest tile.
#[derive(Clone, Debug)]
pub struct Program {
    machine: Machine,
    variables: Vec<Variable>,
    steps: Vec<Step>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

/// A variable that the host writes before the program, or reads after it.
#[derive(Clone, Debug)]
struct Port {
    variable: VariableId,
    /// From the host's array to the variable, or from the variable to the host's array.
    moves: Vec<Move>,
}

/// One step of a program.
#[derive(Clone, Debug)]
pub enum Step {
    /// All tiles synchronise, and then send and receive.
    Exchange {
        /// What profiles call it.
        name: String,
        /// What is sent.
        transfers: Vec<Transfer>,
    },
    /// Each tile runs its vertices.
    Compute {
        /// What profiles call it.
        name: String,
        /// The vertices.
        calls: Vec<Call>,
    },
    /// A loop.
    Repeat {
        /// Its iterations.
        count: usize,
        /// Its steps.
        body: Vec<Step>,
    },
}

/// Fills every piece of one variable from another of the same format.
#[derive(Clone, Debug)]
pub struct Transfer {
    /// The source.
    pub from: VariableId,
    /// The destination.
    pub to: VariableId,
    /// How the elements are reordered on the way; without moves, the two have the same shape.
    pub moves: Vec<Move>,
}

/// One vertex on each of some tiles.
#[derive(Clone, Debug)]
pub struct Call {
    /// The vertex.
    pub vertex: Arc<dyn Vertex>,
    /// Where it runs; each has a piece of every variable below.
    pub tiles: Vec<usize>,
    /// What it reads.
    pub inputs: Vec<VariableId>,
    /// What it writes, and may read.
    pub output: VariableId,
}

impl Index<VariableId> for Program {
    type Output = Variable;

    fn index(&self, id: VariableId) -> &Variable {
        &self.variables[id.0]
    }
}

impl Program {
    /// A program that does nothing.
    pub fn new(machine: Machine) -> Result<Self> {
        machine.validate()?;
        Ok(Self { machine, variables: Vec::new(), steps: Vec::new(), inputs: Vec::new(), outputs: Vec::new() })
    }

    /// The machine.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Every variable, in the order in which they were added.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// The steps.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Adds a variable. It takes memory from the first step that uses it to the last.
    pub fn add(&mut self, mut variable: Variable) -> Result<VariableId> {
        variable.shards.sort_by_key(|shard| shard.tile);
        variable.validate(self.machine.tiles)?;
        self.variables.push(variable);
        Ok(VariableId(self.variables.len() - 1))
    }

    /// Makes a variable the next input: the host's row-major array reaches it through `moves`.
    pub fn input(&mut self, variable: VariableId, moves: Vec<Move>) {
        self.inputs.push(Port { variable, moves });
    }

    /// Makes a variable the next output: it reaches the host's row-major array through `moves`.
    pub fn output(&mut self, variable: VariableId, moves: Vec<Move>) {
        self.outputs.push(Port { variable, moves });
    }

    /// Adds a compute set with one vertex on each tile that holds some of `output`.
    pub fn compute(
        &mut self,
        name: impl Into<String>,
        vertex: impl Vertex + 'static,
        inputs: &[VariableId],
        output: VariableId,
    ) -> Result<()> {
        let tiles = self.get(output)?.shards.iter().filter(|shard| !shard.is_empty()).map(|shard| shard.tile).collect();
        let call = Call { vertex: Arc::new(vertex), tiles, inputs: inputs.to_vec(), output };
        self.push(Step::Compute { name: name.into(), calls: vec![call] })
    }

    /// Adds an exchange of one variable.
    pub fn exchange(
        &mut self,
        name: impl Into<String>,
        from: VariableId,
        to: VariableId,
        moves: Vec<Move>,
    ) -> Result<()> {
        self.push(Step::Exchange { name: name.into(), transfers: vec![Transfer { from, to, moves }] })
    }

    /// Adds a loop around the steps that `body` adds; with a count of 1, just those steps.
    pub fn repeat<T>(&mut self, count: usize, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let start = self.steps.len();
        let result = body(self)?;
        if count != 1 {
            let body = self.steps.split_off(start);
            self.steps.push(Step::Repeat { count, body });
        }
        Ok(result)
    }

    /// Adds any step.
    pub fn push(&mut self, step: Step) -> Result<()> {
        self.check(&step)?;
        self.steps.push(step);
        Ok(())
    }

    fn get(&self, id: VariableId) -> Result<&Variable> {
        ensure!(id.0 < self.variables.len(), "{id:?} belongs to another program");
        Ok(&self[id])
    }

    fn check(&self, step: &Step) -> Result<()> {
        match step {
            Step::Repeat { body, .. } => body.iter().try_for_each(|step| self.check(step))?,
            Step::Exchange { name, transfers } => {
                for Transfer { from, to, moves } in transfers {
                    let (from, to) = (self.get(*from)?, self.get(*to)?);
                    let names = format_args!("the step {name:?} sends {:?} to {:?}", from.name, to.name);
                    ensure!(from.format == to.format, "{names}, but {} is not {}", from.format, to.format);
                    let fits = match moves.is_empty() {
                        true => (from.rows, &from.shape) == (to.rows, &to.shape),
                        false => Move::len_after(moves, from.len()) == Some(to.len()),
                    };
                    ensure!(fits, "{names}, but their shapes {:?} and {:?} do not match", from.shape, to.shape);
                }
            }
            Step::Compute { name, calls } => {
                for Call { tiles, inputs, output, .. } in calls {
                    for &id in inputs.iter().chain([output]) {
                        let variable = self.get(id)?;
                        for &tile in tiles {
                            let (held, variable) = (variable.place_of(tile).is_some(), &variable.name);
                            ensure!(held, "the step {name:?} uses {variable:?} on tile {tile}, which has none of it");
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// A variable's piece on a tile that is known to have one.
    fn piece(&self, id: VariableId, tile: usize) -> Piece<'_> {
        let variable = &self[id];
        Piece { shard: variable.shard_on(tile).expect("checked when the step was added"), format: variable.format }
    }
}
