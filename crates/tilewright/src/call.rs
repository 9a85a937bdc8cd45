//! A call that has been checked and planned, kept so that the next one like it is only compared.

use std::sync::Arc;

use tilewright_core::ensure;

use crate::plan::Request;
use crate::{ConvParams, DType, Geometry, Layout, Operands, Pass, Plan, Result, Target, Tensor, View, Weights, cache};

/// The result that a call is to give.
#[derive(Clone, Copy, Debug)]
pub struct Wanted<'a> {
    /// Its format.
    pub dtype: DType,
    /// Its layout; if none, it is dense, with the first operand's order of axes.
    pub layout: Option<&'a Layout>,
}

impl From<DType> for Wanted<'_> {
    fn from(dtype: DType) -> Self {
        Self { dtype, layout: None }
    }
}

/// A plan with the tensors that it is for. Fronts that allocate results themselves ask for one, then run its plan.
#[derive(Debug)]
pub struct Call {
    plan: Plan,
    pass: Pass,
    layouts: [Layout; 3],
    dtypes: [DType; 3],
    packed: bool,
    /// Whether the result's layout is the one chosen when none is asked for.
    default_result: bool,
}

/// A call of the free functions, which know a layer only by its shapes.
struct ByShapes {
    geometry: Geometry,
    target: Target,
    call: Arc<Call>,
}

impl Call {
    pub(crate) fn new(params: &ConvParams, target: &Target, operands: &Operands, wanted: Wanted) -> Result<Self> {
        let Operands { pass, first, second, .. } = *operands;
        let default = Layout::dense(&params.shape(pass.roles()[2]), first.layout().order())?;
        let layouts = [first.layout(), second.layout(), wanted.layout.unwrap_or(&default)];
        let (dtypes, packed) = ([first.dtype(), second.dtype(), wanted.dtype], matches!(second, Weights::Packed(_)));
        let plan = Plan::new(&Request { params, pass, layouts, dtypes, packed }, target)?;
        Ok(Self {
            plan,
            pass,
            default_result: *layouts[2] == default,
            layouts: layouts.map(Clone::clone),
            dtypes,
            packed,
        })
    }

    /// Checks and plans a forward pass whose layer follows from the operands' shapes. The process's cache keeps it.
    pub fn by_shapes(geometry: &Geometry, target: &Target, operands: &Operands, wanted: Wanted) -> Result<Arc<Self>> {
        ensure!(operands.pass == Pass::Forward, "a gradient's layer does not follow from its operands; use a Conv");
        let (x, w) = (operands.first.layout(), operands.second.layout());
        // Calls that differ only in what this leaves out take turns in one entry, and still find their plans.
        let key = (x, w.shape(), geometry, wanted.dtype, wanted.layout.is_some());
        let fits =
            |held: &ByShapes| held.call.takes(operands, wanted) && held.geometry == *geometry && held.target == *target;
        let held = cache::get_or_make(key, fits, || {
            let call = Self::new(&ConvParams::from_shapes(x.shape(), w.shape(), geometry)?, target, operands, wanted)?;
            let bytes = size_of::<ByShapes>() + size_of::<Self>() + call.plan.size_in_bytes();
            Ok((ByShapes { geometry: geometry.clone(), target: target.clone(), call: Arc::new(call) }, bytes))
        })?;
        held.call.check_epilogue(operands)?;
        Ok(held.call.clone())
    }

    /// The plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The shape and strides of the result.
    pub fn result_layout(&self) -> &Layout {
        &self.layouts[2]
    }

    /// Whether these tensors are like the ones that were planned for.
    #[inline]
    pub(crate) fn takes(&self, operands: &Operands, wanted: Wanted) -> bool {
        let Operands { pass, first, second, .. } = *operands;
        (self.pass, self.packed) == (pass, matches!(second, Weights::Packed(_)))
            && self.dtypes == [first.dtype(), second.dtype(), wanted.dtype]
            && self.layouts[0] == *first.layout()
            && self.layouts[1] == *second.layout()
            && wanted.layout.map_or(self.default_result, |layout| self.layouts[2] == *layout)
    }

    #[inline]
    pub(crate) fn check_epilogue(&self, operands: &Operands) -> Result<()> {
        let shape = self.result_layout().shape();
        if let Some(bias) = operands.epilogue.bias.map(View::shape) {
            ensure!(bias == &shape[1..2], "bias has shape {bias:?}, but needs {:?}, one value a channel", &shape[1..2]);
        }
        if let Some(residual) = operands.epilogue.residual.map(View::shape) {
            ensure!(residual == shape, "residual has shape {residual:?}, but needs the result's, {shape:?}");
        }
        Ok(())
    }

    /// Runs a call that asked for no layout, into a new tensor.
    pub(crate) fn run(&self, operands: &Operands) -> Result<Tensor> {
        let mut result = Tensor::zeros(self.dtypes[2], self.result_layout().shape(), self.layouts[0].order())?;
        self.plan.run(operands, &mut result.view_mut())?;
        Ok(result)
    }
}
