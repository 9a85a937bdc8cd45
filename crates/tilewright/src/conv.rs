//! Convolution layers and their gradients.

use std::sync::{Arc, Mutex};

use crate::{
    Call, ConvParams, DType, Epilogue, Geometry, Layout, PackedWeights, Pass, Result, Role, Target, Tensor, View,
    ViewMut, Wanted, cache,
};

/// Three passes, each in two layouts.
const REMEMBERED_PLANS: usize = 6;

/// Convolves `x` with `w` on this processor. The result has `x`'s format and order of axes in memory.
pub fn conv<'a>(x: &View, w: impl Into<Weights<'a>>, geometry: &Geometry, epilogue: &Epilogue) -> Result<Tensor> {
    let operands = Operands { pass: Pass::Forward, first: x, second: w.into(), epilogue: *epilogue };
    Call::by_shapes(geometry, &Target::default(), &operands, x.dtype().into())?.run(&operands)
}

/// As [`conv`] with [`Geometry::transposed`] set: `w` is `(in, out / groups, *kernel)`.
pub fn conv_transpose<'a>(
    x: &View,
    w: impl Into<Weights<'a>>,
    geometry: &Geometry,
    epilogue: &Epilogue,
) -> Result<Tensor> {
    conv(x, w, &Geometry { transposed: true, ..geometry.clone() }, epilogue)
}

/// Weights as they lie, or packed. Functions take a `&View` or a `&PackedWeights` in its place.
#[derive(Clone, Copy, Debug)]
pub enum Weights<'a> {
    /// Read anew at every call.
    Plain(&'a View<'a>),
    /// Packed once for many calls.
    Packed(&'a PackedWeights),
}

impl Weights<'_> {
    /// The shape and strides.
    pub fn layout(&self) -> &Layout {
        match self {
            Self::Plain(view) => view.layout(),
            Self::Packed(packed) => packed.tensor().layout(),
        }
    }

    /// The format of the elements.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Plain(view) => view.dtype(),
            Self::Packed(packed) => packed.tensor().dtype(),
        }
    }
}

impl<'a, 'data: 'a> From<&'a View<'data>> for Weights<'a> {
    fn from(view: &'a View<'data>) -> Self {
        Self::Plain(view)
    }
}

impl<'a> From<&'a PackedWeights> for Weights<'a> {
    fn from(packed: &'a PackedWeights) -> Self {
        Self::Packed(packed)
    }
}

/// Everything that one pass reads.
#[derive(Clone, Copy, Debug)]
pub struct Operands<'a> {
    /// Which tensor is computed.
    pub pass: Pass,
    /// `x`, or `dy` for the input gradient.
    pub first: &'a View<'a>,
    /// `w`, or `dy` for the weight gradient.
    pub second: Weights<'a>,
    /// What is done to the result.
    pub epilogue: Epilogue<'a>,
}

impl<'a> Operands<'a> {
    /// A pass with no epilogue.
    pub fn bare(pass: Pass, first: &'a View<'a>, second: Weights<'a>) -> Self {
        Self { pass, first, second, epilogue: Epilogue::default() }
    }
}

/// A layer on a target. It remembers its last few plans, so a repeated call neither searches nor hashes.
///
/// Results have the format and the order of axes in memory of the first operand; the `_into` forms write to any.
#[derive(Debug)]
pub struct Conv {
    params: ConvParams,
    target: Target,
    /// Never waited for: a thread that finds it locked, as after a fork, asks the process's cache.
    recent: Mutex<Recent>,
}

#[derive(Debug, Default)]
struct Recent {
    generation: u64,
    calls: Vec<Arc<Call>>,
}

impl Conv {
    /// A layer on this processor, with the default options.
    pub fn new(params: ConvParams) -> Result<Self> {
        Self::on(params, Target::default())
    }

    /// A layer on any target.
    pub fn on(params: ConvParams, target: Target) -> Result<Self> {
        params.validate()?;
        Ok(Self { params, target, recent: Mutex::default() })
    }

    /// The layer.
    pub fn params(&self) -> &ConvParams {
        &self.params
    }

    /// Where it runs.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// A copy of the weights that packs itself for each plan at its first use. Later changes to `w` are not seen.
    pub fn pack(&self, w: &View) -> Result<PackedWeights> {
        self.params.check_shape(Role::Weights, "w", w.shape())?;
        PackedWeights::new(w)
    }

    /// The layer's output.
    pub fn forward<'a>(&self, x: &View, w: impl Into<Weights<'a>>, epilogue: &Epilogue) -> Result<Tensor> {
        self.run(&Operands { pass: Pass::Forward, first: x, second: w.into(), epilogue: *epilogue }, x.dtype())
    }

    /// Writes the layer's output.
    pub fn forward_into<'a>(
        &self,
        x: &View,
        w: impl Into<Weights<'a>>,
        epilogue: &Epilogue,
        out: &mut ViewMut,
    ) -> Result<()> {
        self.run_into(&Operands { pass: Pass::Forward, first: x, second: w.into(), epilogue: *epilogue }, out)
    }

    /// The gradient of the input, from that of the output.
    pub fn input_grad<'a>(&self, dy: &View, w: impl Into<Weights<'a>>) -> Result<Tensor> {
        self.run(&Operands::bare(Pass::InputGrad, dy, w.into()), dy.dtype())
    }

    /// Writes the gradient of the input.
    pub fn input_grad_into<'a>(&self, dy: &View, w: impl Into<Weights<'a>>, out: &mut ViewMut) -> Result<()> {
        self.run_into(&Operands::bare(Pass::InputGrad, dy, w.into()), out)
    }

    /// The gradient of the weights, from the input and the gradient of the output.
    pub fn weight_grad(&self, x: &View, dy: &View) -> Result<Tensor> {
        self.run(&Operands::bare(Pass::WeightGrad, x, dy.into()), x.dtype())
    }

    /// Writes the gradient of the weights.
    pub fn weight_grad_into(&self, x: &View, dy: &View, out: &mut ViewMut) -> Result<()> {
        self.run_into(&Operands::bare(Pass::WeightGrad, x, dy.into()), out)
    }

    /// Any pass, with a result of any format. The result is allocated only once the call is known to be valid.
    pub fn run(&self, operands: &Operands, dtype: DType) -> Result<Tensor> {
        self.prepare(operands, dtype.into())?.run(operands)
    }

    /// Writes the result of any pass.
    pub fn run_into(&self, operands: &Operands, out: &mut ViewMut) -> Result<()> {
        self.prepare(operands, Wanted { dtype: out.dtype(), layout: Some(out.layout()) })?.plan().run(operands, out)
    }

    /// Checks and plans a call without running it.
    pub fn prepare(&self, operands: &Operands, wanted: Wanted) -> Result<Arc<Call>> {
        let generation = cache::generation();
        let remembered = self.recent.try_lock().ok().filter(|recent| recent.generation == generation);
        let found =
            remembered.and_then(|recent| recent.calls.iter().find(|call| call.takes(operands, wanted)).cloned());
        let call = match found {
            Some(call) => call,
            None => self.remember(Arc::new(Call::new(&self.params, &self.target, operands, wanted)?), generation),
        };
        call.check_epilogue(operands)?;
        Ok(call)
    }

    fn remember(&self, call: Arc<Call>, generation: u64) -> Arc<Call> {
        if let Ok(mut recent) = self.recent.try_lock() {
            let kept = if recent.generation == generation { REMEMBERED_PLANS - 1 } else { 0 };
            recent.generation = generation;
            recent.calls.truncate(kept);
            recent.calls.insert(0, call.clone());
        }
        call
    }
}

impl Clone for Conv {
    fn clone(&self) -> Self {
        Self { params: self.params.clone(), target: self.target.clone(), recent: Mutex::default() }
    }
}
