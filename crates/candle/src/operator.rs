//! One pass of a layer as a custom operator of candle's.
//!
//! Any of a layer's three tensors follows from the other two, so a pass's gradients are the other two passes.

use std::sync::Arc;

use candle_core::{CpuStorage, CustomOp2, CustomOp3, Error, Layout, Result, Shape, Tensor, WithDType};
use tilewright::{ConvParams, Dims, Element, Epilogue, Geometry, Operands, Pass, View, ViewMut, bf16, f16};

/// A tensor as candle gives it to an operator.
type Stored<'a> = (&'a CpuStorage, &'a Layout);

struct Operator {
    layer: Arc<tilewright::Conv>,
    pass: Pass,
}

pub(crate) fn convolve(x: &Tensor, w: &Tensor, bias: Option<&Tensor>, geometry: &Geometry) -> Result<Tensor> {
    let layer =
        ConvParams::from_shapes(x.dims(), w.dims(), geometry).and_then(tilewright::Conv::new).map_err(Error::wrap)?;
    let forward = Operator { layer: Arc::new(layer), pass: Pass::Forward };
    match bias {
        Some(bias) => x.apply_op3(w, bias, forward),
        None => x.apply_op2(w, forward),
    }
}

impl Operator {
    fn run(&self, first: Stored, second: Stored, bias: Option<Stored>) -> Result<(CpuStorage, Shape)> {
        match first.0 {
            CpuStorage::F32(_) => self.run_as::<f32>(first, second, bias),
            CpuStorage::F64(_) => self.run_as::<f64>(first, second, bias),
            CpuStorage::F16(_) => self.run_as::<f16>(first, second, bias),
            CpuStorage::BF16(_) => self.run_as::<bf16>(first, second, bias),
            _ => Err(Error::msg("a convolution's tensors must hold f32, f64, f16 or bf16")),
        }
    }

    fn run_as<T: WithDType + Element>(
        &self,
        first: Stored,
        second: Stored,
        bias: Option<Stored>,
    ) -> Result<(CpuStorage, Shape)> {
        let (first, second, bias) = (view::<T>(first)?, view::<T>(second)?, bias.map(view::<T>).transpose()?);
        let epilogue = Epilogue { bias: bias.as_ref(), ..Epilogue::default() };
        let operands = Operands { pass: self.pass, first: &first, second: (&second).into(), epilogue };
        let shape = self.layer.params().shape(self.pass.roles()[2]);
        let mut values = tilewright::zeroed::<T>(&shape).map_err(Error::wrap)?;
        (ViewMut::new(&mut values, &shape).and_then(|mut out| self.layer.run_into(&operands, &mut out)))
            .map_err(Error::wrap)?;
        Ok((T::to_cpu_storage_owned(values), Shape::from_dims(&shape)))
    }

    /// The gradient of the operand at `place`, if anything may ask for it.
    fn gradient(&self, place: usize, operands: [&Tensor; 2], grad: &Tensor) -> Result<Option<Tensor>> {
        if !operands[place].track_op() {
            return Ok(None);
        }
        let roles = self.pass.roles();
        let pass = Pass::ALL.into_iter().find(|pass| pass.roles()[2] == roles[place]).expect("a pass gives each role");
        let known = |at: usize| if pass.roles()[at] == roles[2] { grad } else { operands[1 - place] };
        known(0).apply_op2(known(1), Self { layer: self.layer.clone(), pass }).map(Some)
    }
}

fn view<'a, T: WithDType + Element>((storage, layout): Stored<'a>) -> Result<View<'a>> {
    let (values, strides) = (storage.as_slice::<T>()?, layout.stride().iter().map(|&stride| stride as isize));
    tilewright::Layout::new(layout.dims(), &strides.collect::<Dims<_>>())
        .and_then(|strided| View::with_layout(values, layout.start_offset(), strided))
        .map_err(Error::wrap)
}

const NAME: &str = "tilewright's convolution, which runs on the CPU";

impl CustomOp2 for Operator {
    fn name(&self) -> &'static str {
        NAME
    }

    fn cpu_fwd(&self, a: &CpuStorage, a_at: &Layout, b: &CpuStorage, b_at: &Layout) -> Result<(CpuStorage, Shape)> {
        self.run((a, a_at), (b, b_at), None)
    }

    fn bwd(&self, a: &Tensor, b: &Tensor, _: &Tensor, grad: &Tensor) -> Result<(Option<Tensor>, Option<Tensor>)> {
        Ok((self.gradient(0, [a, b], grad)?, self.gradient(1, [a, b], grad)?))
    }
}

impl CustomOp3 for Operator {
    fn name(&self) -> &'static str {
        NAME
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        x_at: &Layout,
        w: &CpuStorage,
        w_at: &Layout,
        bias: &CpuStorage,
        bias_at: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        self.run((x, x_at), (w, w_at), Some((bias, bias_at)))
    }

    fn bwd(
        &self,
        x: &Tensor,
        w: &Tensor,
        bias: &Tensor,
        y: &Tensor,
        grad: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let (dx, dw) = CustomOp2::bwd(self, x, w, y, grad)?;
        // Candle sums in the tensor's own format, where a narrow one would stall.
        let wide = if grad.dtype() == candle_core::DType::F64 { grad.dtype() } else { candle_core::DType::F32 };
        let others: Vec<usize> = (0..grad.rank()).filter(|&axis| axis != 1).collect();
        let sum = || grad.to_dtype(wide)?.sum(others)?.to_dtype(grad.dtype());
        Ok((dx, dw, bias.track_op().then(sum).transpose()?))
    }
}
