//! Convolution layers and their gradients.

use std::sync::Mutex;

use smallvec::SmallVec;
use tilewright_core::ensure;

use crate::plan::Request;
use crate::{
    ConvParams, DType, Epilogue, Geometry, Layout, PackedWeights, Pass, Plan, Result, Role, Target, Tensor, View,
    ViewMut, cache,
};

/// Three passes, each in two layouts.
const REMEMBERED_PLANS: usize = 6;

/// Convolves `x` with `w` on this processor. The result has `x`'s format and order of axes in memory.
pub fn conv<'a>(x: &View, w: impl Into<Weights<'a>>, geometry: &Geometry, epilogue: &Epilogue) -> Result<Tensor> {
    let w = w.into();
    let params = ConvParams::from_shapes(x.shape(), w.layout().shape(), geometry)?;
    Conv::new(params)?.forward(x, w, epilogue)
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
    fn gradient(pass: Pass, first: &'a View<'a>, second: Weights<'a>) -> Self {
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
    plans: SmallVec<[Plan; REMEMBERED_PLANS]>,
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
        self.run(&Operands::gradient(Pass::InputGrad, dy, w.into()), dy.dtype())
    }

    /// Writes the gradient of the input.
    pub fn input_grad_into<'a>(&self, dy: &View, w: impl Into<Weights<'a>>, out: &mut ViewMut) -> Result<()> {
        self.run_into(&Operands::gradient(Pass::InputGrad, dy, w.into()), out)
    }

    /// The gradient of the weights, from the input and the gradient of the output.
    pub fn weight_grad(&self, x: &View, dy: &View) -> Result<Tensor> {
        self.run(&Operands::gradient(Pass::WeightGrad, x, dy.into()), x.dtype())
    }

    /// Writes the gradient of the weights.
    pub fn weight_grad_into(&self, x: &View, dy: &View, out: &mut ViewMut) -> Result<()> {
        self.run_into(&Operands::gradient(Pass::WeightGrad, x, dy.into()), out)
    }

    /// Any pass, with a result of any format. The result is allocated only once the call is known to be valid.
    pub fn run(&self, operands: &Operands, dtype: DType) -> Result<Tensor> {
        let layout = self.result_layout(operands)?;
        let plan = self.plan(operands, dtype, &layout)?;
        let mut result = Tensor::zeros(dtype, layout.shape(), operands.first.layout().order())?;
        plan.run(operands, &mut result.view_mut())?;
        Ok(result)
    }

    /// Writes the result of any pass.
    pub fn run_into(&self, operands: &Operands, out: &mut ViewMut) -> Result<()> {
        self.plan(operands, out.dtype(), out.layout())?.run(operands, out)
    }

    /// The layout of the result that [`run`](Self::run) allocates.
    pub fn result_layout(&self, operands: &Operands) -> Result<Layout> {
        Layout::dense(&self.params.shape(operands.pass.roles()[2]), operands.first.layout().order())
    }

    /// Checks a call whose result has this format and layout, and returns the plan that it would run.
    pub fn plan(&self, operands: &Operands, dtype: DType, result: &Layout) -> Result<Plan> {
        let Operands { pass, first, second, epilogue } = operands;
        let plan = self.remembered(&Request {
            params: &self.params,
            pass: *pass,
            layouts: [first.layout(), second.layout(), result],
            dtypes: [first.dtype(), second.dtype(), dtype],
            packed: matches!(second, Weights::Packed(_)),
        })?;
        let shape = result.shape();
        if let Some(bias) = epilogue.bias.map(View::shape) {
            ensure!(bias == &shape[1..2], "bias has shape {bias:?}, but needs {:?}, one value a channel", &shape[1..2]);
        }
        if let Some(residual) = epilogue.residual.map(View::shape) {
            ensure!(residual == shape, "residual has shape {residual:?}, but needs the result's, {shape:?}");
        }
        Ok(plan)
    }

    fn remembered(&self, request: &Request) -> Result<Plan> {
        let generation = cache::generation();
        if let Ok(recent) = self.recent.try_lock()
            && recent.generation == generation
            && let Some(plan) = recent.plans.iter().find(|plan| plan.serves(request))
        {
            return Ok(plan.clone());
        }
        let plan = Plan::new(request, &self.target)?;
        if let Ok(mut recent) = self.recent.try_lock() {
            let kept = if recent.generation == generation { REMEMBERED_PLANS - 1 } else { 0 };
            recent.generation = generation;
            recent.plans.truncate(kept);
            recent.plans.insert(0, plan.clone());
        }
        Ok(plan)
    }
}

impl Clone for Conv {
    fn clone(&self) -> Self {
        Self { params: self.params.clone(), target: self.target.clone(), recent: Mutex::default() }
    }
}
