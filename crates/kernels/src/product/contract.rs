//! Cutting a product into register tiles.

use tilewright_vector::Supported;

use super::tile::{Lanes, Shape, TileArgs, max_rows};
use super::{Product, Tiling, W, X, Y};
use crate::nest::{MAX_LIST, arrange, even_part, for_each_list, iterations};
use crate::place::reach;
use crate::{Loop, Nest, coalesce, for_each_offset};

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
}

/// Runs a product whose lanes step through `y` and one operand. Returns whether every sum was finite.
pub fn broadcast(isa: Supported, product: &Product, tiling: Tiling) -> bool {
    let (a, b) = match product.lanes.steps {
        [0, 1, 1] => (X, W),
        [1, 0, 1] => (W, X),
        steps => panic!("lanes with steps {steps:?} cannot be broadcast"),
    };
    let mut contraction = Contraction::new(isa, product, a, b);
    contraction.columns = Loop::new(product.lanes.len, [1, 1]);
    // The innermost of the longest loops, so that little time goes on stepping from one run to the next.
    let enough = contraction.steps.iter().map(|each| each.len).max().unwrap_or(0).min(16);
    if let Some(longest) = contraction.steps.iter().rposition(|each| each.len >= enough) {
        contraction.depth = contraction.steps.remove(longest);
    }
    contraction.run(tiling)
}

/// Runs a product whose lanes step through both operands and are summed. Returns whether every sum was finite.
pub fn dot(isa: Supported, product: &Product, tiling: Tiling) -> bool {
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
    contraction.run(tiling)
}

impl Contraction {
    #[inline]
    fn new(isa: Supported, product: &Product, a: usize, b: usize) -> Self {
        let Product { places, lanes, kept, summed, accumulate } = product;
        let all = || kept.iter().chain(summed).chain([lanes]);
        let outputs = reach(kept.iter().chain((lanes.steps[Y] != 0).then_some(lanes)), Y);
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
        Self { isa, pointers, batches, rows, columns, steps, depth, sums_lanes: false, accumulate: *accumulate }
    }

    fn run(&self, tiling: Tiling) -> bool {
        let isa = self.isa.isa();
        let terms = if self.sums_lanes { tiling.depth * isa.lanes() } else { tiling.depth };
        let depth = even_part(self.depth.len, terms).next_multiple_of(if self.sums_lanes { isa.lanes() } else { 1 });
        let steps_at_once = even_part(iterations(&self.steps), (terms / depth).min(MAX_LIST));
        let height = max_rows(isa.registers(), tiling.vectors);
        let rows_at_once = even_part(iterations(&self.rows), MAX_LIST - height).next_multiple_of(height);
        let mut finite = true;
        for_each_list(&self.rows, rows_at_once, |rows| {
            let tiles = RowTiles::new(rows, height);
            let mut run_steps = |at: [isize; 3], steps: &[[isize; 2]], mut accumulate: bool| {
                for start in (0..self.depth.len.max(1)).step_by(depth) {
                    let [a, b] = self.depth.advance([at[0], at[1]], start);
                    let run = Run { at: [a, b, at[2]], steps, depth: depth.min(self.depth.len - start), accumulate };
                    finite &= self.run_columns(&run, &tiles, tiling.vectors);
                    accumulate = true;
                }
            };
            if steps_at_once >= iterations(&self.steps) {
                for_each_list(&self.steps, steps_at_once, |steps| {
                    for_each_offset(&self.batches, [0; 3], &mut |at| run_steps(at, steps, self.accumulate));
                });
            } else {
                for_each_offset(&self.batches, [0; 3], &mut |at| {
                    let mut accumulate = self.accumulate;
                    for_each_list(&self.steps, steps_at_once, |steps| {
                        run_steps(at, steps, std::mem::replace(&mut accumulate, true));
                    });
                });
            }
        });
        finite
    }

    #[inline]
    fn run_columns(&self, run: &Run, tiles: &RowTiles, vectors: usize) -> bool {
        let lanes = if self.sums_lanes { 1 } else { self.isa.isa().lanes() };
        let (a, b, c) = self.pointers;
        let first_step = run.steps.first().map_or(0, |step| step[1]);
        // Packed weights lie in the order of their use, so what follows this run's is wanted next.
        let upcoming =
            b.wrapping_offset(run.at[1] + first_step + (run.steps.len() * run.depth) as isize * self.depth.steps[1]);
        let dense = !self.sums_lanes && self.depth.steps[1] as usize <= vectors * lanes;
        let pace = if dense { (4 * self.depth.steps[1] as usize).div_ceil(tiles.count).min(128) } else { 0 };
        let mut finite = true;
        let mut column = 0;
        while column < self.columns.len {
            let width = (self.columns.len - column).min(vectors * lanes);
            let (whole, rest) = (width >> lanes.trailing_zeros(), width & (lanes - 1));
            let [b_at, c_at] = self.columns.advance([run.at[1], run.at[2]], column);
            let mut args = TileArgs {
                a: a.wrapping_offset(run.at[0]),
                b: b.wrapping_offset(b_at),
                c: c.wrapping_offset(c_at),
                rows: &[],
                steps: run.steps,
                depth: run.depth,
                depth_steps: self.depth.steps,
                column_steps: self.columns.steps,
                last_lanes: rest,
                accumulate: run.accumulate,
                upcoming: (upcoming, pace),
            };
            let lanes = match (self.sums_lanes, rest) {
                (true, _) => Lanes::Summed,
                (false, 0) => Lanes::Whole,
                (false, _) => Lanes::LastMasked,
            };
            for &(height, count, rows) in tiles.parts.iter().filter(|part| part.1 > 0) {
                args.rows = rows;
                let kernel = self.isa.with(Shape { rows: height, vectors: whole + usize::from(rest > 0), lanes });
                // SAFETY: the instruction set was detected, and `new` checked every offset that the loops reach.
                finite &= unsafe { kernel(&args) };
                args.upcoming.0 = args.upcoming.0.wrapping_byte_add(count * run.steps.len() * run.depth * pace);
            }
            column += width;
        }
        finite
    }
}

/// Terms that are summed in registers.
struct Run<'a> {
    at: [isize; 3],
    steps: &'a [[isize; 2]],
    depth: usize,
    accumulate: bool,
}

/// Rows dealt into tiles whose heights differ by one at most, so that no tile is too short to fill the pipeline.
struct RowTiles<'a> {
    count: usize,
    /// A height, how many tiles have it, and their rows.
    parts: [(usize, usize, &'a [[isize; 2]]); 2],
}

impl<'a> RowTiles<'a> {
    fn new(rows: &'a [[isize; 2]], max_height: usize) -> Self {
        let count = rows.len().div_ceil(max_height).max(1);
        let (height, taller) = (rows.len() / count, rows.len() % count);
        let (first, second) = rows.split_at(taller * (height + 1));
        Self {
            count,
            parts: [(height + 1, taller, first), (height, if height > 0 { count - taller } else { 0 }, second)],
        }
    }
}
