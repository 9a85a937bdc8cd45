//! An axis as one linear equation between an input, a tap and an output.
//!
//! The equation treats the three alike, so a gradient is the same equation with roles exchanged. Solving it splits an
//! axis into phases, in each of which `input = output * stride + tap * dilation + offset`.

use std::ops::Range;

use num_integer::Integer;

use super::{Axis, OperandStage, Pass};

/// The stored elements of one tensor that take part along an axis, and their weight in the equation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    /// The elements that are neither truncated nor padding.
    pub range: Range<i64>,
    /// Never zero.
    pub coefficient: i64,
}

/// `input`, `tap` and `output` meet in a product when their weighted sum plus `constant` is zero, counting each from
/// the start of its range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    /// The first operand's index.
    pub input: Index,
    /// The second operand's index.
    pub tap: Index,
    /// The result's index.
    pub output: Index,
    /// The equation's constant term.
    pub constant: i64,
}

/// `len` stored indices: `first`, `first + step`, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progression {
    /// The first index.
    pub first: i64,
    /// The difference between neighbours; may be negative.
    pub step: i64,
    /// How many there are.
    pub len: usize,
}

/// Some of an axis's outputs with all their products. Counting along the three progressions,
/// `input = output * stride + tap * dilation + offset`, and inputs outside their progression are skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Phase {
    /// The inputs.
    pub inputs: Progression,
    /// The taps; empty if these outputs have no products.
    pub taps: Progression,
    /// The outputs.
    pub outputs: Progression,
    /// Positive, and shares no factor with `dilation`.
    pub stride: usize,
    /// Positive.
    pub dilation: usize,
    /// The input that the first output and tap meet.
    pub offset: i64,
}

impl Axis {
    /// The forward pass's equation.
    pub fn relation(&self) -> Relation {
        // An operand's index, and the staged position of its first kept element.
        let staged = |stage: &OperandStage, size: usize| {
            let range = stage.truncate_lower as i64..(size - stage.truncate_upper) as i64;
            let (dilation, first) = (stage.dilation as i64, stage.pad_lower as i64);
            match stage.flip {
                false => (range, dilation, first),
                true => (range, -dilation, stage.staged_size(size) as i64 - 1 - first),
            }
        };
        let (inputs, input_step, first_input) = staged(&self.input, self.input_size);
        let (taps, tap_step, first_tap) = staged(&self.kernel, self.kernel_size);
        let first_output = self.output.pad_lower as i64;
        Relation {
            input: Index { range: inputs, coefficient: -input_step },
            tap: Index { range: taps, coefficient: tap_step },
            output: Index {
                range: first_output..first_output + self.computed_size() as i64,
                coefficient: self.output.stride as i64,
            },
            constant: first_tap + self.output.truncate_lower as i64 - first_input,
        }
    }
}

impl Index {
    fn len(&self) -> i64 {
        self.range.end - self.range.start
    }
}

impl Relation {
    /// The forward equation with the roles that they have in `pass`.
    pub fn for_pass(self, pass: Pass) -> Self {
        let Self { input, tap, output, constant } = self;
        match pass {
            Pass::Forward => Self { input, tap, output, constant },
            Pass::InputGrad => Self { input: output, tap, output: input, constant },
            Pass::WeightGrad => Self { input, tap: output, output: tap, constant },
        }
    }

    /// The same products with the two operands exchanged.
    pub fn swapped(self) -> Self {
        Self { input: self.tap, tap: self.input, ..self }
    }

    /// Only the products of the outputs in `outputs`.
    pub fn restricted(&self, outputs: Range<i64>) -> Self {
        let Range { start, end } = self.output.range;
        let first = outputs.start.clamp(start, end);
        Self {
            output: Index { range: first..outputs.end.clamp(first, end), ..self.output },
            constant: self.constant + (first - start) * self.output.coefficient,
            ..self.clone()
        }
    }

    /// The stored input that a stored output and tap meet, if any.
    pub fn input_at(&self, output: i64, tap: i64) -> Option<i64> {
        if !self.output.range.contains(&output) || !self.tap.range.contains(&tap) {
            return None;
        }
        let rest = (output - self.output.range.start) * self.output.coefficient
            + (tap - self.tap.range.start) * self.tap.coefficient
            + self.constant;
        let (input, remainder) = (-rest).div_rem(&self.input.coefficient);
        (remainder == 0 && (0..self.input.len()).contains(&input)).then_some(input + self.input.range.start)
    }

    /// How many products there are.
    pub fn products(&self) -> u128 {
        self.phases().map(|phase| phase.products()).sum()
    }

    /// How many phases [`phases`](Self::phases) gives.
    pub fn phase_count(&self) -> usize {
        self.period().min(self.output.len()) as usize
    }

    /// The phases, which share the outputs out among them.
    pub fn phases(&self) -> impl Iterator<Item = Phase> + '_ {
        (0..self.phase_count()).map(|index| self.phase(index))
    }

    /// Outputs this far apart meet the same taps.
    fn period(&self) -> i64 {
        self.input.coefficient.abs() / self.input.coefficient.gcd(&self.output.coefficient)
    }

    /// The phase that starts `index` outputs into the range.
    pub fn phase(&self, index: usize) -> Phase {
        let period = self.period();
        let outputs = (self.output.len() - index as i64 + period - 1) / period;
        let outputs =
            Progression { first: self.output.range.start + index as i64, step: period, len: outputs as usize };

        // With the output's coefficient made positive: modulus * (±input) = along * output + across * tap + constant.
        let sign = self.output.coefficient.signum();
        let (along, across) = (self.output.coefficient * sign, self.tap.coefficient * sign);
        let modulus = self.input.coefficient.abs();
        let mut constant = self.constant * sign + along * index as i64;
        let mut inputs = Progression { first: self.input.range.start, step: 1, len: self.input.len() as usize };
        if self.input.coefficient * sign > 0 {
            (inputs.first, inputs.step) = (self.input.range.end - 1, -1);
            constant += modulus * (self.input.len() - 1);
        }

        // The taps that make the right side a multiple of the modulus.
        let euclid = across.extended_gcd(&modulus);
        let tap_step = modulus / euclid.gcd;
        let first_tap = (i128::from(-constant / euclid.gcd) * i128::from(euclid.x)).rem_euclid(tap_step.into()) as i64;
        if constant % euclid.gcd != 0 || first_tap >= self.tap.len() {
            let taps = Progression { first: self.tap.range.start, step: 1, len: 0 };
            return Phase { inputs, taps, outputs, stride: 1, dilation: 1, offset: 0 };
        }
        let count = (self.tap.len() - first_tap + tap_step - 1) / tap_step;
        let (first_tap, step) =
            if across > 0 { (first_tap, tap_step) } else { (first_tap + (count - 1) * tap_step, -tap_step) };
        let taps = Progression { first: self.tap.range.start + first_tap, step, len: count as usize };
        let stride = (along / along.gcd(&modulus)) as usize;
        let dilation = (across.abs() / euclid.gcd) as usize;
        Phase { inputs, taps, outputs, stride, dilation, offset: (constant + across * first_tap) / modulus }.reduced()
    }
}

impl Progression {
    /// The stored index at a place in the progression.
    #[inline]
    pub fn at(&self, place: i64) -> i64 {
        self.first + place * self.step
    }
}

impl Phase {
    /// Leaves out the inputs that a factor common to stride and dilation steps over.
    fn reduced(mut self) -> Self {
        if self.taps.len == 1 {
            self.dilation = self.stride;
        } else if self.outputs.len == 1 {
            self.stride = self.dilation;
        }
        let factor = self.stride.gcd(&self.dilation);
        let (offset, skipped) = self.offset.div_mod_floor(&(factor as i64));
        let len = self.inputs.len.saturating_sub(skipped as usize).div_ceil(factor);
        let inputs = Progression { first: self.inputs.at(skipped), step: self.inputs.step * factor as i64, len };
        Self { inputs, stride: self.stride / factor, dilation: self.dilation / factor, offset, ..self }
    }

    /// The taps that meet an input, not padding, at one output.
    pub fn taps_at(&self, output: usize) -> Range<usize> {
        steps_within(self.offset + (output * self.stride) as i64, self.dilation, self.taps.len, self.inputs.len)
    }

    /// The outputs at which one tap meets an input, not padding.
    pub fn outputs_at(&self, tap: usize) -> Range<usize> {
        steps_within(self.offset + (tap * self.dilation) as i64, self.stride, self.outputs.len, self.inputs.len)
    }

    /// How many products there are.
    pub fn products(&self) -> u128 {
        if self.taps.len < self.outputs.len {
            (0..self.taps.len).map(|tap| self.outputs_at(tap).len() as u128).sum()
        } else {
            (0..self.outputs.len).map(|output| self.taps_at(output).len() as u128).sum()
        }
    }
}

/// The `n` below `count` for which `start + n * step` lies in `0..limit`.
#[inline]
pub fn steps_within(start: i64, step: usize, count: usize, limit: usize) -> Range<usize> {
    let reaching = |bound: i64| match (bound - start).max(0) as usize {
        distance if step == 1 || distance == 0 => distance.min(count),
        distance => distance.div_ceil(step).min(count),
    };
    reaching(0)..reaching(limit as i64)
}
