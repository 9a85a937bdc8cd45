//! Evaluating an expression a tile at a time, so that each tensor passes through memory once.

mod steps;

use std::ops::Range;

use tilewright_core::map::{Expr, Node};
use tilewright_core::{Cast, DType, Dims, Format};
use tilewright_vector::Supported;

use crate::tile::Window;
use crate::{Base, Converter, Walk};
use steps::Step;

/// The elements in a tile of an expression's walk; a few such values then share L1.
pub const TILE: usize = 1024;

/// An expression resolved to kernels for its tensors.
pub struct Evaluator<'a> {
    expr: &'a Expr,
    walk: &'a Walk,
    /// The output, then the inputs, each with its cast from or to the working format.
    tensors: Dims<(Base, Converter)>,
    working: DType,
    step: unsafe fn(&Step),
}

impl<'a> Evaluator<'a> {
    /// `tensors` are the output and then the inputs, as in `walk`, whose tiles have at most [`TILE`] elements.
    /// `working` is the expression's [working format](Expr::working_dtype).
    pub fn new(isa: Supported, expr: &'a Expr, walk: &'a Walk, tensors: &[(Base, Format)], working: DType) -> Self {
        let converters = tensors.iter().enumerate().map(|(number, &(base, format))| match number {
            0 => (base, Converter::new(isa, working, format, &Cast::default())),
            _ => (base, Converter::new(isa, format, working, &Cast::default())),
        });
        Self { expr, walk, tensors: converters.collect(), working, step: steps::kernel(isa, working) }
    }

    /// The scratch that [`run`](Self::run) needs, in `f32`s.
    pub fn scratch_floats(&self) -> usize {
        2 * self.expr.depth() * TILE * self.working.size() / 4
    }

    /// Computes some tiles of the output.
    ///
    /// # Safety
    /// The bases are those of tensors with the walk's strides and their formats. An input is the output itself or
    /// apart from it, and nothing else touches these tiles of the output. `scratch` starts on a multiple of 8 bytes.
    pub unsafe fn run(&self, tiles: Range<usize>, scratch: &mut [f32]) {
        let (size, nodes, (out, narrow)) = (self.working.size(), self.expr.nodes(), &self.tensors[0]);
        let slots = scratch[..self.scratch_floats()].as_mut_ptr().cast::<u8>();
        // The value at each height lies in one of that height's two slots, or in a tensor that needs no conversion. No
        // step works in place, since the compiler's vector loops would then fall back to their scalar forms.
        let mut stack = Dims::<*mut u8>::new();
        for place in tiles.map(|tile| self.walk.place(tile)) {
            let (extent, out) = (place.extent, place.window(0, *out));
            stack.clear();
            for (number, &node) in nodes.iter().enumerate() {
                let height = stack.len() - node.arity();
                let mut to = slots.wrapping_add(2 * height * TILE * size);
                if stack.get(height) == Some(&to) {
                    to = to.wrapping_add(TILE * size);
                }
                if let Node::Input(input) = node {
                    let (base, widen) = &self.tensors[input + 1];
                    let from = place.window(input + 1, *base);
                    if widen.is_copy() && from.is_dense(extent) && nodes.len() > 1 {
                        to = from.base.pointer();
                    } else {
                        // SAFETY: a place lies within each tensor, and a slot holds a tile.
                        unsafe { widen.run_tile(from, Window::dense(to, size, extent), extent, None) }
                    }
                } else {
                    if number + 1 == nodes.len()
                        && narrow.is_copy()
                        && out.is_dense(extent)
                        && !stack.contains(&out.base.pointer())
                    {
                        to = out.base.pointer();
                    }
                    let from = [0, 1, 2].map(|operand| stack.get(height + operand).copied().unwrap_or(to).cast_const());
                    // SAFETY: each operand is a tile of working values, apart from `to`.
                    unsafe { (self.step)(&Step { node, from, to, len: place.len() }) }
                }
                stack.truncate(height);
                stack.push(to);
            }
            if stack[0] != out.base.pointer() {
                // SAFETY: the result is in a slot, and the caller vouches for the output.
                unsafe { narrow.run_tile(Window::dense(stack[0], size, extent), out, extent, None) }
            }
        }
    }
}
