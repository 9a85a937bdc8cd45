//! Toom-Cook transforms, generated from their points at compile time.
//!
//! The points are pairs `±p`, then 0 if the count is even, then infinity. A pair's two rows differ only in the sign of
//! their odd columns, so they share their even and odd sums.

use tilewright_vector::{Vector, WithVector};

use super::line::{Access, LineFn, Linear, Lines};
use super::{Algorithm, MAX_TOOM_COOK_INPUTS as MAX, Stage};

/// A row for each position, and a column for each element.
type Matrix = [[f64; MAX]; MAX];

/// The positive points for each count: the multiples of 1/8 with the least [`error_gain`] on three taps, or within 5% of
/// it for less work. Such points keep the input transform exact.
const fn positive_points(count: usize) -> &'static [f64] {
    match count {
        3 | 4 => &[1.0],
        5 => &[0.375, 1.25],
        6 => &[0.625, 1.5],
        7 => &[0.25, 0.875, 1.75],
        _ => &[0.5, 1.0, 2.0],
    }
}

/// The finite point at a position.
const fn point(count: usize, position: usize) -> f64 {
    let positive = positive_points(count);
    match position / 2 {
        pair if pair >= positive.len() => 0.0,
        pair if position.is_multiple_of(2) => positive[pair],
        pair => -positive[pair],
    }
}

/// Each row is the polynomial that vanishes at every other finite point, scaled to have a leading 1, or mirrored from
/// its pair's.
const fn input_matrix(count: usize) -> Matrix {
    let mut matrix = [[0.0; MAX]; MAX];
    let mut position = 0;
    while position < count {
        let mirrored = position % 2 == 1 && position / 2 < positive_points(count).len();
        matrix[position][0] = if mirrored && count % 2 == 1 { -1.0 } else { 1.0 };
        let mut root = 0;
        while root < count - 1 {
            let mut power = MAX;
            while root != position && power > 0 {
                power -= 1;
                let lower = if power > 0 { matrix[position][power - 1] } else { 0.0 };
                matrix[position][power] = lower - point(count, root) * matrix[position][power];
            }
            root += 1;
        }
        position += 1;
    }
    matrix
}

/// Each row is the first `columns` powers of its point; infinity picks the last.
const fn output_matrix(count: usize, columns: usize) -> Matrix {
    let mut matrix = [[0.0; MAX]; MAX];
    matrix[count - 1][columns - 1] = 1.0;
    let mut position = 0;
    while position < count - 1 {
        let (mut column, mut power) = (0, 1.0);
        while column < columns {
            matrix[position][column] = power;
            (column, power) = (column + 1, power * point(count, position));
        }
        position += 1;
    }
    matrix
}

/// The powers again, each row divided by the value that its input polynomial has at its own point.
const fn weights_matrix(count: usize, taps: usize) -> Matrix {
    let (inputs, powers) = (input_matrix(count), output_matrix(count, count));
    let mut matrix = output_matrix(count, taps);
    let mut position = 0;
    while position < count - 1 {
        let (mut column, mut value) = (0, 0.0);
        while column < count {
            value += inputs[position][column] * powers[position][column];
            column += 1;
        }
        while column > 0 {
            column -= 1;
            matrix[position][column] /= value;
        }
        position += 1;
    }
    matrix
}

/// Each product's rounding error is in proportion to its own size, and the errors add in squares.
pub(super) fn error_gain(count: usize, taps: usize) -> f64 {
    const fn squares(row: &[f64; MAX]) -> f64 {
        let (mut column, mut sum) = (0, 0.0);
        while column < MAX {
            (column, sum) = (column + 1, sum + row[column] * row[column]);
        }
        sum
    }
    const VARIANCE: [[f64; MAX]; MAX + 1] = {
        let mut table = [[0.0; MAX]; MAX + 1];
        let mut case = 3 * MAX;
        while case < (MAX + 1) * MAX {
            let (count, taps) = (case / MAX, case % MAX);
            if taps >= 2 && taps < count {
                let outputs = count + 1 - taps;
                let (x, w, y) = (input_matrix(count), weights_matrix(count, taps), output_matrix(count, outputs));
                let mut at = 0;
                while at < count {
                    table[count][taps] += squares(&x[at]) * squares(&w[at]) * squares(&y[at]) / (outputs * taps) as f64;
                    at += 1;
                }
            }
            case += 1;
        }
        table
    };
    VARIANCE[count][taps].sqrt()
}

/// `sum + coefficient * value`, with the zeros and ones folded away once the loops are unrolled.
#[inline(always)]
fn add_term<V: Vector, const EDGE: bool>(
    line: &Access<V, EDGE>,
    sum: Option<V>,
    coefficient: f64,
    value: V,
) -> Option<V> {
    let factor = line.splat(coefficient as f32);
    match (sum, coefficient) {
        (_, 0.0) => sum,
        (None, 1.0) => Some(value),
        (None, _) => Some(value * factor),
        (Some(sum), 1.0) => Some(sum + value),
        (Some(sum), -1.0) => Some(sum - value),
        (Some(sum), _) => Some(value.mul_add(factor, sum)),
    }
}

/// Elements to positions: the inputs' transform if there are as many of each, else the weights'.
struct Spread<const COUNT: usize, const ELEMENTS: usize>;

impl<const COUNT: usize, const ELEMENTS: usize> Spread<COUNT, ELEMENTS> {
    const MATRIX: Matrix = if ELEMENTS == COUNT { input_matrix(COUNT) } else { weights_matrix(COUNT, ELEMENTS) };

    /// The even and the odd columns' sums. The last columns come first, since the leading coefficient is 1.
    #[inline(always)]
    fn sums<V: Vector, const EDGE: bool>(
        line: &Access<V, EDGE>,
        elements: &[V; ELEMENTS],
        position: usize,
    ) -> [Option<V>; 2] {
        let mut sums = [None; 2];
        for from_end in 1..ELEMENTS + 1 {
            let column = ELEMENTS - from_end;
            sums[column % 2] = add_term(line, sums[column % 2], Self::MATRIX[position][column], elements[column]);
        }
        sums
    }
}

impl<const COUNT: usize, const ELEMENTS: usize> Linear for Spread<COUNT, ELEMENTS> {
    const ELEMENTS: usize = ELEMENTS;
    const SHORT: bool = true;

    #[inline(always)]
    unsafe fn apply<V: Vector, const EDGE: bool>(line: &mut Access<V, EDGE>) {
        let mut elements = [line.zero; ELEMENTS];
        // SAFETY: this reads `ELEMENTS` elements and writes `COUNT` positions.
        unsafe {
            for index in 0..ELEMENTS {
                elements[index] = line.element(index);
            }
            line.watch(&elements);
            macro_rules! positions {
                ($($position:literal)*) => {$(
                    if const { $position < COUNT && ($position % 2 == 0 || $position == COUNT - 1) } {
                        match Self::sums(line, &elements, $position) {
                            [Some(even), Some(odd)] if $position + 2 < COUNT => {
                                line.push_position(even + odd);
                                line.push_position(even - odd);
                            }
                            // The rows of 0 and infinity have one parity only.
                            [even, odd] => line.push_position(even.or(odd).unwrap_or(line.zero)),
                        }
                    }
                )*};
            }
            positions!(0 1 2 3 4 5 6 7);
        }
    }
}

/// Positions to outputs.
struct Gather<const COUNT: usize, const ELEMENTS: usize>;

impl<const COUNT: usize, const ELEMENTS: usize> Gather<COUNT, ELEMENTS> {
    const MATRIX: Matrix = output_matrix(COUNT, ELEMENTS);
}

impl<const COUNT: usize, const ELEMENTS: usize> Linear for Gather<COUNT, ELEMENTS> {
    const ELEMENTS: usize = ELEMENTS;
    const SHORT: bool = true;

    #[inline(always)]
    unsafe fn apply<V: Vector, const EDGE: bool>(line: &mut Access<V, EDGE>) {
        let mut sums = [None; ELEMENTS];
        // SAFETY: this reads `COUNT` positions and writes `ELEMENTS` elements.
        unsafe {
            macro_rules! positions {
                ($($position:literal)*) => {$(
                    if const { $position < COUNT && ($position % 2 == 0 || $position == COUNT - 1) } {
                        let first = line.next_position();
                        let mut by_parity = [first; 2];
                        if $position + 2 < COUNT {
                            let second = line.next_position();
                            by_parity = [first + second, first - second];
                        }
                        for index in 0..ELEMENTS {
                            sums[index] = add_term(line, sums[index], Self::MATRIX[$position][index], by_parity[index % 2]);
                        }
                    }
                )*};
            }
            positions!(0 1 2 3 4 5 6 7);
            let mut values = [line.zero; ELEMENTS];
            for index in 0..ELEMENTS {
                values[index] = sums[index].unwrap_or(line.zero);
            }
            line.set_elements(&values);
        }
    }
}

/// Finds the kernel for one of an algorithm's transforms.
pub(super) struct Select(pub Algorithm, pub Stage);

impl WithVector for Select {
    type Output = LineFn;

    fn call<V: Vector>(self) -> LineFn {
        let Self(algorithm, stage) = self;
        macro_rules! select {
            ($($count:literal: $($elements:literal)*;)*) => {
                match (algorithm.inputs(), stage) {
                    $(
                        ($count, Stage::Input) => V::enter::<Lines<Spread<$count, $count>>>,
                        $(
                            ($count, Stage::Weights) if algorithm.taps == $elements => V::enter::<Lines<Spread<$count, $elements>>>,
                            ($count, Stage::Output) if algorithm.outputs == $elements => V::enter::<Lines<Gather<$count, $elements>>>,
                        )*
                    )*
                    _ => unreachable!("no transform for {algorithm:?}"),
                }
            };
        }
        select!(3: 2; 4: 2 3; 5: 2 3 4; 6: 2 3 4 5; 7: 2 3 4 5 6; 8: 2 3 4 5 6 7;)
    }
}
