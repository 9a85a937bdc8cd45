//! Matrix products and fully connected layers, each done as a convolution without spatial axes.

mod lowering;

use std::sync::Arc;

use tilewright_core::ensure;

use crate::plan::Request;
use crate::{
    DType, Epilogue, Error, Layout, Operands, Pass, Plan, Result, Target, Tensor, View, ViewMut, Wanted, Weights, cache,
};
use lowering::{FIRST, Lowered, OUT, RESIDUAL, SECOND};

/// `a @ b` on this processor, by NumPy's rules. The result is row-major and has `a`'s format.
pub fn matmul<'a>(a: &View, b: impl Into<Weights<'a>>) -> Result<Tensor> {
    Product::Matmul.run(&Target::default(), &Operands::bare(Pass::Forward, a, b.into()), a.dtype())
}

/// A fully connected layer on this processor: `x` is `(..., in)`, `w` is `(out, in)` and the result `(..., out)`.
pub fn linear<'a>(x: &View, w: impl Into<Weights<'a>>, epilogue: &Epilogue) -> Result<Tensor> {
    let operands = Operands { pass: Pass::Forward, first: x, second: w.into(), epilogue: *epilogue };
    Product::Linear.run(&Target::default(), &operands, x.dtype())
}

/// The gradient of [`linear`]'s input, from that of its output.
pub fn linear_input_grad<'a>(dy: &View, w: impl Into<Weights<'a>>) -> Result<Tensor> {
    Product::Linear.run(&Target::default(), &Operands::bare(Pass::InputGrad, dy, w.into()), dy.dtype())
}

/// The gradient of [`linear`]'s weights, summed over every leading axis.
pub fn linear_weight_grad(x: &View, dy: &View) -> Result<Tensor> {
    Product::Linear.run(&Target::default(), &Operands::bare(Pass::WeightGrad, x, dy.into()), x.dtype())
}

/// What the operands of a product mean. A bias has one value for each column of the result, and a residual
/// broadcasts to the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Product {
    /// `(..., m, k)` times `(..., k, n)`, with leading axes that broadcast; either may be a vector. Forward only.
    Matmul,
    /// Any pass of a fully connected layer.
    Linear,
}

impl Product {
    /// The product on any target, with a result of any format.
    pub fn run(self, target: &Target, operands: &Operands, dtype: DType) -> Result<Tensor> {
        let call = self.prepare(target, operands, dtype.into())?;
        let mut out = Tensor::zeros_like(dtype, call.result_layout())?;
        call.run(operands, &mut out.view_mut())?;
        Ok(out)
    }

    /// Writes the product.
    pub fn run_into(self, target: &Target, operands: &Operands, out: &mut ViewMut) -> Result<()> {
        self.prepare(target, operands, Wanted { dtype: out.dtype(), layout: Some(out.layout()) })?.run(operands, out)
    }

    /// Checks and plans a call without running it. The process's cache keeps it.
    pub fn prepare(self, target: &Target, operands: &Operands, wanted: Wanted) -> Result<Arc<ProductCall>> {
        let layouts = (operands.first.layout(), operands.second.layout(), wanted.layout);
        let fits = |held: &ProductCall| held.product == self && held.takes(operands, wanted) && held.target == *target;
        cache::get_or_make((self, Traits::of(operands, wanted), layouts), fits, || {
            let call = ProductCall::new(self, target, operands, wanted)?;
            let bytes = size_of::<ProductCall>() + call.plan.size_in_bytes();
            Ok((call, bytes))
        })
    }

    /// What callers name the two operands.
    pub fn argument_names(self, pass: Pass) -> [&'static str; 2] {
        let [first, second, _] = pass.argument_names();
        if self == Self::Matmul { ["a", "b"] } else { [first, second] }
    }
}

/// What a plan depends on besides layouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Traits {
    pass: Pass,
    dtypes: [DType; 3],
    packed: bool,
    has_residual: bool,
    has_bias: bool,
}

impl Traits {
    #[inline]
    fn of(&Operands { pass, first, second, epilogue }: &Operands, wanted: Wanted) -> Self {
        Self {
            pass,
            dtypes: [first.dtype(), second.dtype(), wanted.dtype],
            packed: matches!(second, Weights::Packed(_)),
            has_residual: epilogue.residual.is_some(),
            has_bias: epilogue.bias.is_some(),
        }
    }
}

/// A product that has been checked and planned. Fronts that allocate results themselves ask for one, then run it.
#[derive(Debug)]
pub struct ProductCall {
    product: Product,
    target: Target,
    traits: Traits,
    /// The caller's operands and result.
    layouts: [Layout; 3],
    residual: Option<Layout>,
    /// Whether the result's layout is the one chosen when none is asked for.
    default_result: bool,
    lowered: Lowered,
    /// Whether the caller's tensors are the layer's as they stand.
    direct: bool,
    /// Whether the plan takes packed weights, which it cannot where they must be seen in another shape.
    packed: bool,
    plan: Plan,
    seconds: Option<f64>,
}

impl ProductCall {
    fn new(product: Product, target: &Target, operands: &Operands, wanted: Wanted) -> Result<Self> {
        let (traits, first, second) = (Traits::of(operands, wanted), operands.first.layout(), operands.second.layout());
        let names = product.argument_names(traits.pass).into_iter().chain(["the result"]);
        if let Some((name, dtype)) = names.zip(traits.dtypes).find(|(_, dtype)| !dtype.is_float()) {
            return Err(Error::UnsupportedType(format!("{name} holds {dtype}, but products need floats; cast it")));
        }
        let default = Layout::contiguous(&product.result_shape(traits.pass, first.shape(), second.shape())?)?;
        let out = wanted.layout.unwrap_or(&default);
        let (shape, expected) = (out.shape(), default.shape());
        ensure!(shape == expected, "out has shape {shape:?}, but the product has {expected:?}");
        let residual = operands.epilogue.residual.map(|residual| residual.layout().clone());
        let broadcast = residual.as_ref().map(|residual| residual.broadcast_to(shape)).transpose();
        let broadcast = broadcast.map_err(|error| Error::Invalid(format!("residual: {error}")))?;
        let tensors = [first, second, out, broadcast.as_ref().unwrap_or(out)];
        let lowered = Lowered::new(product, &traits, tensors, target.host_options().is_some())?;

        let layouts = [FIRST, SECOND, OUT].map(|tensor| &lowered.layouts[tensor]);
        let packed = traits.packed && layouts[SECOND] == second;
        let request = Request { params: &lowered.params, pass: traits.pass, layouts, dtypes: traits.dtypes, packed };
        let plan = Plan::new(&request, &target.for_product(product))?;
        Ok(Self {
            product,
            target: target.clone(),
            traits,
            seconds: plan.seconds().map(|seconds| seconds * lowered.repeats() as f64),
            plan,
            direct: layouts == [first, second, out] && residual.as_ref().is_none_or(|r| r.shape() == shape),
            layouts: [first, second, out].map(Clone::clone),
            default_result: *out == default,
            residual,
            lowered,
            packed,
        })
    }

    #[inline]
    fn takes(&self, operands: &Operands, wanted: Wanted) -> bool {
        self.traits == Traits::of(operands, wanted)
            && self.layouts[FIRST] == *operands.first.layout()
            && self.layouts[SECOND] == *operands.second.layout()
            && self.residual.as_ref() == operands.epilogue.residual.map(View::layout)
            && wanted.layout.map_or(self.default_result, |layout| self.layouts[OUT] == *layout)
    }

    /// The shape and strides of the result.
    pub fn result_layout(&self) -> &Layout {
        &self.layouts[OUT]
    }

    /// The plan of the layer, which runs [`repeats`](Self::repeats) times.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// More than 1 where the leading axes' strides keep them from joining the layer's batch and groups.
    pub fn repeats(&self) -> usize {
        self.lowered.repeats()
    }

    /// The time that [`run`](Self::run) is expected to take; none if the target is simulated.
    pub fn seconds(&self) -> Option<f64> {
        self.seconds
    }

    /// Multiplies tensors with the layouts and formats that it was planned for.
    pub fn run(&self, operands: &Operands, out: &mut ViewMut) -> Result<()> {
        let wanted = Wanted { dtype: out.dtype(), layout: Some(out.layout()) };
        ensure!(self.takes(operands, wanted), "the tensors are not like those that the product was planned for");
        if let Some(bias) = operands.epilogue.bias.map(View::shape) {
            let columns = self.lowered.layouts[OUT].shape()[1];
            ensure!(bias == [columns], "bias has shape {bias:?}, but needs [{columns}], one value a column");
        }
        if self.direct { self.plan.run(operands, out) } else { self.run_lowered(operands, out) }
    }

    fn run_lowered(&self, operands: &Operands, out: &mut ViewMut) -> Result<()> {
        let second = match operands.second {
            Weights::Plain(view) => view.clone(),
            Weights::Packed(packed) => packed.tensor().view(),
        };
        for offsets in (0..self.repeats()).map(|repeat| self.lowered.offsets(repeat)) {
            let (first, second) = (self.part(FIRST, operands.first, offsets)?, self.part(SECOND, &second, offsets)?);
            let residual = operands.epilogue.residual.map(|view| self.part(RESIDUAL, view, offsets)).transpose()?;
            let part = Operands {
                pass: operands.pass,
                first: &first,
                second: if self.packed { operands.second } else { Weights::Plain(&second) },
                epilogue: Epilogue { residual: residual.as_ref(), ..operands.epilogue },
            };
            let origin = out.origin().wrapping_add_signed(offsets[OUT]);
            self.plan.run(&part, &mut out.reborrow().rearranged(origin, self.lowered.layouts[OUT].clone())?)?;
        }
        Ok(())
    }

    fn part<'a>(&self, tensor: usize, whole: &View<'a>, offsets: [isize; 4]) -> Result<View<'a>> {
        let origin = whole.origin().wrapping_add_signed(offsets[tensor]);
        whole.clone().rearranged(origin, self.lowered.layouts[tensor].clone())
    }
}
