//! What convolutions and products share: packed weights, the epilogue, FP8 scales and the result.

use std::sync::Arc;

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tilewright::{Call, Epilogue, Layout, Operands, Pass, ProductCall, ViewMut, Wanted, Weights};

use crate::arguments::{self, Optional};
use crate::array::{Input, Output};
use crate::dtype;
use crate::error::{Result, value_error};

/// A copy of weights that packs itself for each plan at its first use.
#[pyclass(module = "tilewright", frozen)]
pub struct PackedWeights(pub tilewright::PackedWeights);

#[pymethods]
impl PackedWeights {
    /// The shape of the weights.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.tensor().shape())
    }

    /// The type of the weights.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        dtype::descriptor(py, self.0.tensor().dtype()).cloned()
    }
}

/// Copies weights that many calls will use, with their FP8 scale. Later changes to `w` are not seen.
#[pyfunction]
#[pyo3(signature = (w, *, scale=None), text_signature = "(w, *, scale=0)")]
pub fn pack(py: Python, w: &Bound<PyAny>, scale: Optional) -> Result<PackedWeights> {
    let mut w = Input::new("w", w)?;
    w.set_scale(scale.map_or(Ok(0), |scale| arguments::integer("scale", scale))?)?;
    let view = w.view();
    Ok(PackedWeights(py.detach(|| tilewright::PackedWeights::new(view))?))
}

/// An operand that may be packed.
enum WeightsInput<'a, 'py> {
    Plain(Input<'py>),
    Packed(&'a tilewright::PackedWeights),
}

impl<'a, 'py> WeightsInput<'a, 'py> {
    #[inline(always)]
    fn new(name: &'static str, object: &'a Bound<'py, PyAny>, pass: Pass) -> Result<Self> {
        match object.cast_exact::<PackedWeights>() {
            // The weight gradient's second operand is `dy`.
            Ok(packed) if pass != Pass::WeightGrad => Ok(Self::Packed(&packed.get().0)),
            _ => Ok(Self::Plain(Input::new(name, object)?)),
        }
    }

    fn set_scale(&mut self, scale: i32) -> Result<()> {
        match self {
            Self::Plain(input) => input.set_scale(scale),
            Self::Packed(packed) => match packed.tensor().format().scale() {
                own if own == scale => Ok(()),
                own => Err(value_error(format!("scales has {scale} for weights that were packed with scale={own}"))),
            },
        }
    }

    fn weights(&self) -> Weights<'_> {
        match self {
            Self::Plain(input) => Weights::Plain(input.view()),
            Self::Packed(packed) => Weights::Packed(packed),
        }
    }

    fn plain(&self) -> Option<&Input<'py>> {
        match self {
            Self::Plain(input) => Some(input),
            Self::Packed(_) => None,
        }
    }
}

/// What the caller asked to have done with a pass's result.
#[derive(Default)]
pub struct Finish<'a, 'py> {
    pub bias: Optional<'a, 'py>,
    pub residual: Optional<'a, 'py>,
    pub activation: Optional<'a, 'py>,
    pub dtype: Optional<'a, 'py>,
    pub scales: Optional<'a, 'py>,
    pub out: Optional<'a, 'py>,
}

/// A convolution or a product that is ready to run.
pub trait Prepared: Send + Sync {
    fn layout(&self) -> &Layout;
    fn estimate(&self) -> Option<f64>;
    fn fill(&self, operands: &Operands, out: &mut ViewMut) -> tilewright::Result<()>;
}

impl Prepared for Call {
    fn layout(&self) -> &Layout {
        self.result_layout()
    }

    fn estimate(&self) -> Option<f64> {
        self.plan().seconds()
    }

    fn fill(&self, operands: &Operands, out: &mut ViewMut) -> tilewright::Result<()> {
        self.plan().run(operands, out)
    }
}

impl Prepared for ProductCall {
    fn layout(&self) -> &Layout {
        self.result_layout()
    }

    fn estimate(&self) -> Option<f64> {
        self.seconds()
    }

    fn fill(&self, operands: &Operands, out: &mut ViewMut) -> tilewright::Result<()> {
        self.run(operands, out)
    }
}

/// Borrows a pass's two operands, which callers know by `names`, and runs what `prepare` makes of them.
#[inline(always)]
pub fn run<'py, Ready: Prepared>(
    prepare: impl FnOnce(&Operands, Wanted) -> Result<Arc<Ready>>,
    pass: Pass,
    names: [&'static str; 2],
    [first, second]: [&Bound<'py, PyAny>; 2],
    finish: &Finish<'_, 'py>,
) -> Result<Bound<'py, PyAny>> {
    let (first, second) = (&mut Input::new(names[0], first)?, &mut WeightsInput::new(names[1], second, pass)?);
    let [first_scale, second_scale, out_scale] = arguments::scales(finish.scales)?;
    if finish.scales.is_some() {
        first.set_scale(first_scale)?;
        second.set_scale(second_scale)?;
    }
    let (bias, residual) = (Input::optional("bias", finish.bias)?, Input::optional("residual", finish.residual)?);
    let epilogue = Epilogue {
        bias: bias.as_ref().map(Input::view),
        residual: residual.as_ref().map(Input::view),
        activation: arguments::activation(finish.activation)?,
    };
    let operands = Operands { pass, first: first.view(), second: second.weights(), epilogue };
    let dtype = dtype::optional(finish.dtype)?;
    let (call, mut out) = match finish.out {
        Some(out) => {
            let out = Output::given(out, &[Some(first), second.plain(), bias.as_ref(), residual.as_ref()])?;
            out.check_dtype(dtype)?;
            (prepare(&operands, out.wanted())?, out)
        }
        None => {
            let dtype = dtype.unwrap_or(first.view().dtype());
            let call = prepare(&operands, dtype.into())?;
            let out = Output::allocate(dtype, call.layout().clone(), first)?;
            (call, out)
        }
    };
    out.set_scale(out_scale)?;
    out.fill(call.estimate(), |out| call.fill(&operands, out))
}
