//! One normal form for the many ways to write the same axis.

use std::ops::Range;

use super::{Axis, ConvParams, OperandStage, OutputStage, Pass, Relation};

impl ConvParams {
    /// The same layer on the same tensors, with every axis in [canonical form](Axis::canonical).
    pub fn canonical(&self) -> Self {
        Self { axes: self.axes.iter().map(Axis::canonical).collect(), ..self.clone() }
    }
}

impl Axis {
    /// The same products, written so that whatever takes no part is truncation or output padding, and no padding,
    /// stride, dilation or flip is left that could cancel.
    pub fn canonical(&self) -> Self {
        let relation = self.relation();
        let taking_part = |pass| relation.clone().for_pass(pass).active_outputs();
        let outputs = taking_part(Pass::Forward);
        if outputs.is_empty() {
            return self.without_products();
        }
        let stride = self.output.stride;
        let first = self.output.truncate_lower + (outputs.start - self.output.pad_lower) * stride;
        let last = first + (outputs.len() - 1) * stride;
        let mut truncation = [first, self.slid_size() - 1 - last];
        let mut input = self.input.narrowed(self.input_size, taking_part(Pass::InputGrad));
        let mut kernel = self.kernel.narrowed(self.kernel_size, taking_part(Pass::WeightGrad));
        for ((input, kernel), output) in input.staged_pads().into_iter().zip(kernel.staged_pads()).zip(&mut truncation)
        {
            cancel(input, kernel);
            cancel(input, output);
        }
        let output = OutputStage {
            truncate_lower: truncation[0],
            truncate_upper: truncation[1],
            stride: if outputs.len() == 1 { 1 } else { stride },
            pad_lower: outputs.start,
            pad_upper: self.output_size() - outputs.end,
        };
        Self { input, kernel, output, ..*self }
    }

    /// Each operand becomes one zero of padding, and every output is padding.
    fn without_products(&self) -> Self {
        let unread = |size| OperandStage { truncate_upper: size, pad_upper: 1, ..OperandStage::default() };
        let output = OutputStage { truncate_upper: 1, pad_upper: self.output_size(), ..OutputStage::default() };
        Self { input: unread(self.input_size), kernel: unread(self.kernel_size), output, ..*self }
    }
}

fn cancel(a: &mut usize, b: &mut usize) {
    let common = (*a).min(*b);
    *a -= common;
    *b -= common;
}

impl OperandStage {
    /// Keeps only the stored elements in `read`, with padding in place of the others.
    fn narrowed(&self, size: usize, read: Range<usize>) -> Self {
        let (truncate_lower, truncate_upper) = (read.start, size - read.end);
        let mut stage = Self {
            truncate_lower,
            truncate_upper,
            pad_lower: self.pad_lower + (truncate_lower - self.truncate_lower) * self.dilation,
            pad_upper: self.pad_upper + (truncate_upper - self.truncate_upper) * self.dilation,
            ..*self
        };
        if read.len() == 1 {
            let [pad_lower, pad_upper] = stage.staged_pads().map(|pad| *pad);
            stage = Self { pad_lower, pad_upper, dilation: 1, flip: false, ..stage };
        }
        stage
    }

    /// The padding at the start and at the end, as it lies after the flip.
    fn staged_pads(&mut self) -> [&mut usize; 2] {
        match self.flip {
            false => [&mut self.pad_lower, &mut self.pad_upper],
            true => [&mut self.pad_upper, &mut self.pad_lower],
        }
    }
}

impl Relation {
    /// The stored outputs from the first that has a product to the last; empty if none has.
    pub fn active_outputs(&self) -> Range<usize> {
        let ends = self.phases().filter_map(|phase| {
            // Later taps meet earlier outputs, so each end comes from the first tap, on its side, that meets any.
            let mut met = (0..phase.taps.len).map(|tap| phase.outputs_at(tap)).filter(|outputs| !outputs.is_empty());
            let highest = met.next()?;
            let lowest = met.next_back().map_or(highest.start, |outputs| outputs.start);
            Some([lowest, highest.end - 1].map(|place| phase.outputs.at(place as i64) as usize))
        });
        ends.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]).map_or(0..0, |[first, last]| first..last + 1)
    }
}
