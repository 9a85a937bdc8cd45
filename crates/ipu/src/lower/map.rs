//! Element-wise expressions as tile programs.

use tilewright_core::map::Expr;
use tilewright_core::{DType, Error, Format, Result};

use super::check_cast;
use crate::Machine;
use crate::program::{Program, Variable};
use crate::vertex::elementwise::Evaluate;

/// The program that evaluates an expression for each of `len` elements. Every input has that many, and lies as the
/// result does.
pub fn map(machine: &Machine, expr: &Expr, len: usize, inputs: &[Format], to: Format) -> Result<Program> {
    let dtypes: Vec<_> = inputs.iter().map(|format| format.dtype()).collect();
    let working = expr.working_dtype(&dtypes, to.dtype())?;
    if working != DType::F32 {
        return Err(Error::UnsupportedType(format!(
            "a tile machine evaluates expressions in float32, but this one needs {working}"
        )));
    }
    dtypes.iter().chain([&to.dtype()]).try_for_each(|&dtype| check_cast(dtype, working))?;
    let mut program = Program::new(machine.clone())?;
    let result = Variable::spread("result", to, &[len], machine.tiles as usize);
    let mut operands = Vec::new();
    for (number, &format) in inputs.iter().enumerate() {
        operands.push(program.add(result.like(format!("input {number}"), format))?);
        program.input(operands[number], Vec::new());
    }
    let result = program.add(result)?;
    program.compute("evaluate", Evaluate(expr.clone()), &operands, result)?;
    program.output(result, Vec::new());
    Ok(program)
}
