//! The vertices that could compute a layer, best first.

use std::fmt;

use serde::Serialize;
use tilewright_core::{ConvParams, Result, ensure};

use crate::Precision::{Float, Half, Quarter};
use crate::constraints::{Count, MethodConstraint, MethodKind, allows, pinned};
use crate::estimate::quirks;
use crate::{Constraints, Job, Pass, Precision};

/// The taps that SLIC holds at once.
pub(crate) const SLIC_WINDOW: u64 = 4;

/// What a vertex's inner loop does. The order of the variants breaks ties between candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(tag = "method", rename_all = "snake_case")]
pub enum Method {
    /// A dot product along the input channels.
    Hmac {
        /// Whether the vertex keeps its state in 16 bits; it costs the same either way.
        use_limited_version: bool,
    },
    /// Multiply-adds across groups of one channel each.
    Vmac,
    /// A block of weights in the matrix engine, times a stream of positions.
    Amp {
        /// The units of the engine in use.
        conv_units: u64,
        /// The input elements per load.
        input_load_elems: u64,
    },
    /// A window of taps in the matrix engine, sliding along the innermost axis.
    Slic {
        /// The chains of units in use.
        chains: u64,
        /// The taps in the window.
        window_width: u64,
    },
    /// A row of inputs times a row of weights.
    OuterProduct,
}

/// A method with its types and its innermost block sizes, to which the layer is padded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Candidate {
    /// The method.
    #[serde(flatten)]
    pub method: Method,
    /// The type that the vertex reads.
    pub input_type: Precision,
    /// The type in which it accumulates.
    pub partial_type: Precision,
    /// Groups per block.
    pub conv_groups_per_group: u64,
    /// Input channels per block.
    pub in_chans_per_group: u64,
    /// Output channels per block.
    pub partial_chans_per_group: u64,
}

impl Method {
    pub(crate) fn kind(self) -> MethodKind {
        match self {
            Self::Hmac { .. } => MethodKind::Hmac,
            Self::Vmac => MethodKind::Vmac,
            Self::Amp { .. } => MethodKind::Amp,
            Self::Slic { .. } => MethodKind::Slic,
            Self::OuterProduct => MethodKind::OuterProduct,
        }
    }

    /// The method's usual name.
    pub fn name(self) -> &'static str {
        ["AMP", "SLIC", "HMAC", "VMAC", "outer product"][self.kind() as usize]
    }
}

impl Candidate {
    pub(crate) fn new(method: Method, input_type: Precision, partial_type: Precision, blocks: [u64; 3]) -> Self {
        let [conv_groups_per_group, in_chans_per_group, partial_chans_per_group] = blocks;
        Self { method, input_type, partial_type, conv_groups_per_group, in_chans_per_group, partial_chans_per_group }
    }

    /// The method, its block sizes and how much of the matrix engine it uses.
    pub fn summary(&self) -> String {
        match self.method {
            Method::Amp { conv_units, .. } => format!("{self} on {conv_units} units"),
            Method::Slic { chains, .. } => format!("{self} on {chains} chains"),
            _ => self.to_string(),
        }
    }

    /// Groups, input channels and output channels per block.
    pub fn blocks(&self) -> [u64; 3] {
        [self.conv_groups_per_group, self.in_chans_per_group, self.partial_chans_per_group]
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [groups, inputs, outputs] = self.blocks();
        write!(f, "{} {groups}x{inputs}x{outputs}", self.method.name())
    }
}

/// The vertices that could compute the job's layer as it stands, most promising first.
///
/// `joint` asks for those of a joint fully connected plan, and `tile_expand_dims` for those that can follow an
/// expansion on the tile.
pub fn candidates(job: &Job, joint: bool, tile_expand_dims: bool) -> Result<Vec<Candidate>> {
    job.machine.validate()?;
    job.options.validate()?;
    let (layer, constraints) = (&job.layer, &job.options.plan_constraints);
    Request {
        job,
        pass: job.options.pass,
        layer,
        constraints,
        partials: job.options.partials_type,
        joint,
        tile_expand_dims,
    }
    .ranked()
}

/// What a list of candidates depends on. The pass, layer, constraints and partials stand in for the job's own.
pub(crate) struct Request<'a> {
    pub job: &'a Job,
    pub pass: Pass,
    pub layer: &'a ConvParams,
    pub constraints: &'a Constraints,
    pub partials: Precision,
    pub joint: bool,
    pub tile_expand_dims: bool,
}

impl Request<'_> {
    pub fn ranked(&self) -> Result<Vec<Candidate>> {
        use MethodKind::{Amp, Hmac, OuterProduct, Slic, Vmac};
        let kinds = match &self.constraints.method {
            Some(method) => std::slice::from_ref(&method.kind),
            None if self.tile_expand_dims => &[Amp],
            None if self.pass.is_fully_connected() => &[Amp, Hmac, Vmac, OuterProduct],
            None => &[Amp, Slic, Hmac, Vmac, OuterProduct],
        };
        let mut found = Vec::new();
        for &kind in kinds {
            let open = MethodConstraint::new(kind);
            let method = self.constraints.method.as_ref().unwrap_or(&open);
            match kind {
                Amp => self.amp(method, &mut found),
                Slic => self.slic(method, &mut found)?,
                Hmac => self.hmac(method, &mut found),
                Vmac => self.vmac(&mut found),
                OuterProduct => self.outer_product(&mut found),
            }
        }
        if let Some(extension) = self.constraints.extension() {
            found.retain(|candidate| {
                extension.partials_type.is_none_or(|wanted| wanted == candidate.partial_type)
                    && !matches!(candidate.method, Method::Slic { chains, .. } if !allows(extension.chains, chains))
            });
        }

        let mut scored: Vec<_> = found.into_iter().map(|candidate| (self.score(&candidate), candidate)).collect();
        scored.sort_by(|([rate_a, waste_a], a), ([rate_b, waste_b], b)| {
            let by_merit = rate_b.total_cmp(rate_a).then(waste_a.total_cmp(waste_b));
            by_merit.then(a.partial_type.cmp(&b.partial_type)).then(a.cmp(b))
        });
        scored.dedup();
        Ok(scored.into_iter().map(|(_, candidate)| candidate).collect())
    }

    /// The useful multiply-adds per cycle, and the share that padding wastes.
    fn score(&self, candidate: &Candidate) -> [f64; 2] {
        let (inputs, outputs) = (self.inputs(), self.layer.out_channels_per_group as u64);
        let padded = inputs.next_multiple_of(candidate.in_chans_per_group) as f64
            * outputs.next_multiple_of(candidate.partial_chans_per_group) as f64;
        let waste = (padded - inputs as f64 * outputs as f64) / padded.max(1.0);
        [quirks::ranking_rate(candidate) as f64 * (1.0 - waste), waste]
    }

    fn inputs(&self) -> u64 {
        self.layer.in_channels_per_group as u64
    }

    fn has_one_tap(&self) -> bool {
        self.layer.axes.iter().all(|axis| axis.kernel_size == 1)
    }

    fn is_joint_forward(&self) -> bool {
        self.joint && self.pass == Pass::FcTrainingFwd
    }

    fn pins(&self) -> [Count; 3] {
        let constraints = self.constraints;
        [constraints.conv_groups_per_group, constraints.in_chans_per_group, constraints.partial_chans_per_group]
    }

    /// What the matrix engine reads: half stands in for quarter on a machine without FP8.
    fn engine_input(&self, partial: Precision) -> Precision {
        match self.job.input_type {
            Quarter if self.job.machine.units(Quarter, partial) == 0 => Half,
            input => input,
        }
    }

    fn amp(&self, method: &MethodConstraint, found: &mut Vec<Candidate>) {
        found.extend(self.amp_with(method, self.partials));
        // A sum that fits one pass through the engine is rounded once whatever its partials are.
        let one_pass = self.job.input_type.weights_per_unit();
        if self.job.output_type < self.partials && self.inputs() <= one_pass && self.has_one_tap() {
            let narrow = self.amp_with(method, self.job.output_type).into_iter();
            found.extend(narrow.filter(|amp| self.inputs().next_multiple_of(amp.in_chans_per_group) == one_pass));
        }
    }

    fn amp_with(&self, method: &MethodConstraint, partial: Precision) -> Vec<Candidate> {
        let partial = partial.max(self.job.input_type);
        let input = self.engine_input(partial);
        let (all_units, weights) = (self.job.machine.units(input, partial), input.weights_per_unit());
        let [_, in_pin, out_pin] = self.pins();
        let mut found = Vec::new();
        if all_units == 0 || !allows(method.conv_input_load_elems, input.vector()) {
            return found;
        }
        let fewer_units = (all_units > 8 && input != Quarter).then_some(8);
        for units in [all_units].into_iter().chain(fewer_units).filter(|&units| allows(method.conv_units, units)) {
            let square = units == all_units && weights > units && input != Quarter && self.pass != Pass::FcInferenceFwd;
            let amp = Method::Amp { conv_units: units, input_load_elems: input.vector() };
            for inputs in [weights, weights / 2, weights / 4] {
                if allows(in_pin, inputs) && (!self.is_joint_forward() || inputs.is_multiple_of(units)) {
                    let outputs = [units].into_iter().chain(square.then_some(weights)).filter(|&n| allows(out_pin, n));
                    found.extend(outputs.map(|outputs| Candidate::new(amp, input, partial, [1, inputs, outputs])));
                }
            }
        }
        found
    }

    fn allows_groups(&self, groups: u64) -> bool {
        allows(self.constraints.conv_groups_per_group, groups)
            && (groups == 16 || !self.job.options.experimental_slic_vmac16)
    }

    fn slic(&self, method: &MethodConstraint, found: &mut Vec<Candidate>) -> Result<()> {
        if self.job.input_type == Float {
            return Ok(());
        }
        let [_, in_pin, out_pin] = self.pins();
        if let (Some(inputs), Some(outputs)) = (pinned(in_pin), pinned(out_pin)) {
            ensure!(
                inputs == outputs,
                "inChansPerGroup is {inputs} and partialChansPerGroup is {outputs}, but SLIC needs them equal; \
                 constrain the method too"
            );
        }
        let input = self.engine_input(self.partials);
        let units = self.job.machine.units(input, self.partials);
        if self.joint || units == 0 {
            return Ok(());
        }
        let wide = self.partials == Half && units >= 16;
        let shapes: &[[u64; 2]] = match input {
            Quarter => &[[1, 8]],
            _ if wide => &[[1, 4], [2, 2], [4, 1], [8, 1], [16, 1]],
            _ => &[[1, 4], [2, 2], [4, 1]],
        };
        for chains in wide.then_some(4).into_iter().chain((input == Half).then_some(2)) {
            let slic = Method::Slic { chains, window_width: pinned(method.window_width).unwrap_or(SLIC_WINDOW) };
            for &[groups, channels] in shapes {
                if self.allows_groups(groups) && allows(in_pin, channels) && allows(out_pin, channels) {
                    found.push(Candidate::new(slic, input, self.partials, [groups, channels, channels]));
                }
            }
        }
        Ok(())
    }

    fn hmac(&self, method: &MethodConstraint, found: &mut Vec<Candidate>) {
        let input = self.job.input_type.max(Half);
        let (step, outputs) = (2 - input.is_float(), 2 - self.partials.is_float());
        let [group_pin, in_pin, out_pin] = self.pins();
        if !allows(group_pin, 1) || !allows(out_pin, outputs) {
            return;
        }
        let hmac = Method::Hmac { use_limited_version: method.use_limited_version.is_none_or(|limited| limited.0) };
        let total = self.inputs().max(1).next_multiple_of(step);
        let units = self.job.machine.units(input, self.partials).max(1);
        let (mut inputs, last) = pinned(in_pin).map_or((step, total), |inputs| (inputs, inputs.min(total)));
        while inputs <= last && inputs.is_multiple_of(step) {
            if self.is_joint_forward() && inputs != 1 && !inputs.is_multiple_of(units) {
                inputs = inputs.next_multiple_of(units);
                continue;
            }
            found.push(Candidate::new(hmac, input, self.partials, [1, inputs, outputs]));
            // On to the smallest block that needs fewer blocks.
            match total.div_ceil(inputs) - 1 {
                0 => break,
                fewer => inputs = total.div_ceil(fewer).next_multiple_of(step),
            }
        }
    }

    fn vmac(&self, found: &mut Vec<Candidate>) {
        let sizes: &[u64] = match (self.job.input_type, self.partials) {
            (Float, _) => &[],
            (_, Float) => &[4],
            _ => &[4, 8, 16],
        };
        let sizes = sizes.iter().filter(|&&groups| self.allows_groups(groups));
        found.extend(sizes.map(|&groups| Candidate::new(Method::Vmac, Half, self.partials, [groups, 1, 1])));
    }

    fn outer_product(&self, found: &mut Vec<Candidate>) {
        let (input, [_, in_pin, out_pin]) = (self.job.input_type, self.pins());
        let precise_enough = input >= self.partials || (self.inputs() == 1 && self.has_one_tap());
        if input != Quarter && precise_enough && allows(in_pin, 1) {
            let outputs = pinned(out_pin).unwrap_or(input.vector());
            found.push(Candidate::new(Method::OuterProduct, input, input, [1, 1, outputs]));
        }
    }
}
