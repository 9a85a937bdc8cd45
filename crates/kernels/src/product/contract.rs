//! Cutting a product into register tiles.

use std::ptr::null;

use arrayvec::ArrayVec;
use tilewright_vector::Supported;

use super::tile::{Lanes, Shape, TileArgs, TileFn, max_rows};
use super::{Fused, Product, Terms, Tiling, W, X, Y};
use crate::nest::{MAX_LIST, arrange, even_part, for_each_list, iterations};
use crate::place::reach;
use crate::{Lookahead, Loop, Nest, coalesce, for_each_offset};

/// A product as `c = Σ a * b`, where a tile's rows share `b` and its columns share `a`.
struct Contraction {
    isa: Supported,
    pointers: (*const f32, *const f32, *mut f32),
    /// Steps in `a`, `b` and `c`.
    batches: Nest<3>,
    /// Steps in `a` and `c`.
    rows: Nest<2>,
    /// Steps in `b` and `c`.
    columns: Loop<2>,
    /// Steps in `a` and `b`.
    steps: Nest<2>,
    /// The innermost summed loop.
    depth: Loop<2>,
    sums_lanes: bool,
    accumulate: bool,
    watched: bool,
    result_is_far: bool,
    /// The bias and the residual, or null.
    addends: [*const f32; 2],
    limits: Option<[f32; 2]>,
}

/// Runs a product whose lanes step through `y` and one operand. Returns whether every sum was finite.
pub fn broadcast(isa: Supported, product: &Product, tiling: Tiling, lookahead: &mut Lookahead) -> bool {
    let (a, b) = match product.lanes.steps {
        [0, 1, 1] => (X, W),
        [1, 0, 1] => (W, X),
        steps => panic!("lanes with steps {steps:?} cannot be broadcast"),
    };
    assert!(tiling.terms == Terms::Single || isa.multiplies_pairs(), "this processor cannot multiply pairs");
    let mut contraction = Contraction::new(isa, product, a, b);
    contraction.columns = Loop::new(product.lanes.len, [1, 1]);
    // The innermost of the longest loops, so that little time goes on stepping from one run to the next.
    let enough = contraction.steps.iter().map(|each| each.len).max().unwrap_or(0).min(16);
    if let Some(longest) = contraction.steps.iter().rposition(|each| each.len >= enough) {
        contraction.depth = contraction.steps.remove(longest);
    }
    contraction.run(tiling, lookahead)
}

/// Runs a product whose lanes step through both operands and are summed. Returns whether every sum was finite.
pub fn dot(isa: Supported, product: &Product, tiling: Tiling, lookahead: &mut Lookahead) -> bool {
    assert_eq!(product.lanes.steps, [1, 1, 0], "lanes must run along both operands");
    let mut contraction = Contraction::new(isa, product, X, W);
    (contraction.depth, contraction.sums_lanes) = (Loop::new(product.lanes.len, [1, 1]), true);
    if let Some(&outer) = contraction.steps.last().filter(|outer| outer.continues(&contraction.depth)) {
        contraction.depth.len *= outer.len;
        contraction.steps.pop();
    }
    if let Some(shared) = contraction.batches.iter().rposition(|each| each.steps[0] == 0) {
        let Loop { len, steps: [_, b, c] } = contraction.batches.remove(shared);
        contraction.columns = Loop::new(len, [b, c]);
    }
    contraction.run(tiling, lookahead)
}

impl Contraction {
    #[inline]
    fn new(isa: Supported, product: &Product, a: usize, b: usize) -> Self {
        let &Product { ref places, ref lanes, ref kept, ref summed, accumulate, watched, result_is_far, fused } =
            product;
        let all = || kept.iter().chain(summed).chain([lanes]);
        assert!(all().all(|each| each.len > 0), "a product needs at least one term and result");
        let outputs = reach(kept.iter().chain((lanes.steps[Y] != 0).then_some(lanes)), Y);
        let residual = fused.residual.map_or(null(), |residual| residual.readable(outputs.clone()));
        let (addends, limits) =
            ([product.checked_bias(), residual], Some(fused.limits).filter(|&limits| limits != Fused::NONE.limits));
        let pointers =
            (places[a].readable(reach(all(), a)), places[b].readable(reach(all(), b)), places[Y].writable(outputs));
        let (mut batches, mut rows) = (Nest::new(), Nest::new());
        for &Loop { len, steps } in kept.iter().filter(|each| each.len != 1) {
            match steps[b] {
                0 => rows.push(Loop::new(len, [steps[a], steps[Y]])),
                _ => batches.push(Loop::new(len, [steps[a], steps[b], steps[Y]])),
            }
        }
        coalesce(&mut rows);
        let mut steps = summed.iter().map(|each| Loop::new(each.len, [each.steps[a], each.steps[b]])).collect();
        arrange(&mut steps, 1);
        let (columns, depth) = (Loop::ONCE, Loop::ONCE);
        Self {
            isa,
            pointers,
            batches,
            rows,
            columns,
            steps,
            depth,
            sums_lanes: false,
            accumulate,
            watched,
            result_is_far,
            addends,
            limits,
        }
    }

    fn run(&self, tiling: Tiling, lookahead: &mut Lookahead) -> bool {
        let isa = self.isa.isa();
        let terms = if self.sums_lanes { tiling.depth * isa.lanes() } else { tiling.depth };
        let depth = even_part(self.depth.len, terms).next_multiple_of(if self.sums_lanes { isa.lanes() } else { 1 });
        let all_steps = iterations(&self.steps);
        let steps_at_once = even_part(all_steps, (terms / depth).min(MAX_LIST));
        let height = max_rows(isa.registers(), tiling.vectors, self.sums_lanes, tiling.terms);
        let rows_at_once = even_part(iterations(&self.rows), MAX_LIST - height).next_multiple_of(height);
        let mut finite = true;
        for_each_list(&self.rows, rows_at_once, |rows| {
            let mut tiles = Tiles::new(self, rows, tiling, lookahead);
            let mut run_steps = |[a, b, c]: [isize; 3], steps: &[[isize; 2]], done: usize| {
                let mut start = 0;
                while start < self.depth.len {
                    let [a, b] = self.depth.advance([a, b], start);
                    let ends = [done + start == 0, done + steps.len() == all_steps && start + depth >= self.depth.len];
                    finite &= tiles.run([a, b, c], steps, depth.min(self.depth.len - start), ends);
                    start += depth;
                }
            };
            if steps_at_once >= all_steps {
                for_each_list(&self.steps, steps_at_once, |steps| {
                    for_each_offset(&self.batches, [0; 3], &mut |at| run_steps(at, steps, 0));
                });
            } else {
                for_each_offset(&self.batches, [0; 3], &mut |at| {
                    let mut done = 0;
                    for_each_list(&self.steps, steps_at_once, |steps| {
                        run_steps(at, steps, done);
                        done += steps.len();
                    });
                });
            }
        });
        finite
    }
}

/// Rows dealt into tiles whose heights differ by one at most, so that no tile is too short to fill the pipeline.
#[derive(Clone, Copy)]
struct Part<'a> {
    rows: &'a [[isize; 2]],
    tiles: usize,
    /// For a whole strip of columns, and for the last strip.
    kernels: [TileFn; 2],
}

/// The tiles that cover some rows and every column, ready to run on one stretch of terms after another.
struct Tiles<'a> {
    contraction: &'a Contraction,
    parts: ArrayVec<Part<'a>, 2>,
    /// From one whole strip to the next. The last strip follows them.
    strips: Loop<2>,
    /// The multiply-adds of a tile's term, in vectors.
    size: usize,
    /// The lanes in use in the last vector of a whole strip, and of the last strip.
    last_lanes: [usize; 2],
    args: TileArgs,
}

impl<'a> Tiles<'a> {
    #[inline]
    fn new(contraction: &'a Contraction, rows: &'a [[isize; 2]], tiling: Tiling, lookahead: &'a mut Lookahead) -> Self {
        let &Contraction { isa, pointers: (a, b, c), columns, depth, sums_lanes, watched, result_is_far, .. } =
            contraction;
        let Tiling { vectors, terms, .. } = tiling;
        let lanes = if sums_lanes { 1 } else { isa.isa().lanes() };
        let strips = Loop::new(columns.len - 1, columns.steps).grouped(vectors * lanes);
        let last = columns.len - strips.len * vectors * lanes;
        let (last_vectors, last_lanes) = (last.div_ceil(lanes), ((last - 1) & (lanes - 1)) + 1);
        let kernel = |rows: usize, vectors: usize, masked: bool| {
            let lanes = if masked { Lanes::LastMasked } else { Lanes::Whole };
            isa.with(Shape { rows, vectors, terms, lanes: if sums_lanes { Lanes::Summed } else { lanes } })
        };
        let count = rows.len().div_ceil(max_rows(isa.isa().registers(), vectors, sums_lanes, terms)).max(1);
        let (height, taller) = (rows.len() / count, rows.len() % count);
        let (first, second) = rows.split_at(taller * (height + 1));
        let mut parts = ArrayVec::new();
        for (height, tiles, rows) in [(height + 1, taller, first), (height, count - taller, second)] {
            if !rows.is_empty() {
                let kernels = [kernel(height, vectors, false), kernel(height, last_vectors, last_lanes < lanes)];
                parts.push(Part { rows, tiles, kernels });
            }
        }
        let dense = !sums_lanes && depth.steps[1] as usize <= vectors * lanes;
        let pace = if dense { (4 * depth.steps[1] as usize).div_ceil(count).min(128) } else { 0 };
        let args = TileArgs {
            a,
            b,
            c,
            rows,
            steps: &[],
            depth: 0,
            depth_steps: depth.steps,
            column_steps: columns.steps,
            last_lanes,
            addend: null(),
            bias: null(),
            limits: None,
            upcoming: (b, pace),
            lookahead: (lookahead, 0),
            watched,
            result_is_far,
        };
        Self {
            contraction,
            parts,
            strips,
            last_lanes: [lanes, last_lanes],
            size: height * if strips.len > 0 { vectors } else { last_vectors },
            args,
        }
    }

    /// Sums `depth` terms for each of `steps` in registers. They may be the first of a sum, or its last.
    #[inline]
    fn run(&mut self, at: [isize; 3], steps: &[[isize; 2]], depth: usize, [first, last]: [bool; 2]) -> bool {
        let &Contraction { accumulate, addends: [bias, residual], limits, .. } = self.contraction;
        let (args, (a, b, c)) = (&mut self.args, self.contraction.pointers);
        let (terms, first_step) = (steps.len() * depth, steps.first().map_or(0, |step| step[1]));
        let products =
            if self.contraction.sums_lanes { terms.div_ceil(self.contraction.isa.isa().lanes()) } else { terms };
        (args.a, args.steps, args.depth, args.limits) =
            (a.wrapping_offset(at[0]), steps, depth, limits.filter(|_| last));
        // SAFETY: `new` was lent it for as long as `self` lives.
        args.lookahead.1 = unsafe { (*args.lookahead.0).share(self.size * products) };
        let mut finite = true;
        for strip in 0..self.strips.len + 1 {
            let [b_at, c_at] = self.strips.advance([at[1], at[2]], strip);
            (args.b, args.c) = (b.wrapping_offset(b_at), c.wrapping_offset(c_at));
            let moved =
                |base: *const f32, offset: isize| if base.is_null() { base } else { base.wrapping_offset(offset) };
            args.addend = if first && !accumulate { moved(residual, c_at) } else { args.c };
            args.bias = if first { moved(bias, c_at - at[2]) } else { null() };
            // Packed weights lie in the order of their use, so what follows these terms' is wanted next.
            args.upcoming.0 = args.b.wrapping_offset(first_step + terms as isize * args.depth_steps[1]);
            let kind = usize::from(strip == self.strips.len);
            args.last_lanes = self.last_lanes[kind];
            for part in &self.parts {
                args.rows = part.rows;
                // SAFETY: the instruction set was detected, and `Contraction::new` checked every offset.
                finite &= unsafe { part.kernels[kind](args) };
                args.upcoming.0 = args.upcoming.0.wrapping_byte_add(part.tiles * terms * args.upcoming.1);
            }
        }
        finite
    }
}
