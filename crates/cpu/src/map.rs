//! Element-wise expressions.

use smallvec::{SmallVec, smallvec};
use tilewright_core::map::{Expr, MapInput};
use tilewright_core::{Dims, Layout, Result, ViewMut};
use tilewright_streams::map::{Evaluator, TILE};
use tilewright_streams::{Base, Walk};

use crate::crew::Crew;
use crate::{Machine, Options};

/// Writes the expression's value for each element of `out`, reading each input once.
pub fn map(expr: &Expr, inputs: &[MapInput], out: &mut ViewMut, options: &Options) -> Result<()> {
    let mut tensors: Dims<_> = smallvec![(Base::of_mut(out), out.format())];
    let mut layouts: SmallVec<[Layout; 4]> = smallvec![out.layout().clone()];
    for input in inputs {
        let (tensor, layout) = match input {
            MapInput::Tensor(view) => ((Base::of(view), view.format()), view.layout().broadcast_to(out.shape())?),
            MapInput::Output => (tensors[0], out.layout().clone()),
        };
        tensors.push(tensor);
        layouts.push(layout);
    }
    let dtypes: Dims<_> = tensors[1..].iter().map(|tensor| tensor.1.dtype()).collect();
    let (working, crew) = (expr.working_dtype(&dtypes, out.dtype())?, Crew::new(Machine::host(), options)?);
    if out.layout().is_empty() {
        return Ok(());
    }
    let walk = Walk::new(out.shape(), &layouts.iter().map(Layout::strides).collect::<Dims<_>>(), TILE);
    let evaluator = Evaluator::new(crew.isa, expr, &walk, &tensors, working);
    let (cycles, floats) = (0.2 * out.layout().len() as f64 * expr.nodes().len() as f64, evaluator.scratch_floats());
    crew.for_cycles(cycles).within(options, 4 * floats)?.share_with_scratch(walk.tiles(), floats, |tiles, scratch| {
        // SAFETY: the walk was made for these tensors, a view cannot overlap `out`, and each task has tiles of its own.
        unsafe { evaluator.run(tiles, scratch) }
    })
}
