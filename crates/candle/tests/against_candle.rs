//! Results and gradients against candle's own operators.

use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::{Optimizer, VarBuilder, VarMap};
use tilewright_candle::{Conv, ConvExt, Geometry, Padding};

/// Values without a pattern, the same on every run.
fn values(shape: &[usize]) -> Tensor {
    let len: usize = shape.iter().product();
    Tensor::from_iter((0..len).map(|at| ((at * at + len) as f32).sin()), &Device::Cpu).unwrap().reshape(shape).unwrap()
}

fn assert_close(got: &Tensor, expected: &Tensor, tolerance: f64) -> Result<()> {
    assert_eq!((got.dims(), got.dtype()), (expected.dims(), expected.dtype()));
    let (got, expected) = (got.to_dtype(DType::F64)?, expected.to_dtype(DType::F64)?);
    let (error, size) = ((got - &expected)?.norm()?.to_scalar::<f64>()?, expected.norm()?.to_scalar::<f64>()?);
    assert!(size > 0.0 && error <= tolerance * size, "error {error} beside {size}");
    Ok(())
}

type Layer<'a> = &'a dyn Fn(&Tensor, &Tensor) -> Result<Tensor>;

/// The output, and the gradients of a weighted sum of it.
fn assert_same_with_gradients(x: &[usize], w: &[usize], ours: Layer, theirs: Layer) -> Result<()> {
    let (x, w) = (Var::from_tensor(&values(x))?, Var::from_tensor(&values(w))?);
    let all = |layer: Layer| -> Result<_> {
        let y = layer(&x, &w)?;
        let grads = (&y * values(y.dims()))?.sum_all()?.backward()?;
        Ok([y, grads.get(&x).unwrap().clone(), grads.get(&w).unwrap().clone()])
    };
    all(ours)?.iter().zip(all(theirs)?).try_for_each(|(got, expected)| assert_close(got, &expected, 1e-5))
}

#[test]
fn one_and_two_axes_match() -> Result<()> {
    for (padding, stride, dilation, groups) in [(0, 1, 1, 1), (1, 2, 1, 2), (2, 1, 2, 4)] {
        assert_same_with_gradients(
            &[2, 4, 9, 9],
            &[8, 4 / groups, 3, 3],
            &|x, w| x.tw_conv2d(w, padding, stride, dilation, groups),
            &|x, w| x.conv2d(w, padding, stride, dilation, groups),
        )?;
        let (x, w) = (values(&[2, 4, 11]), values(&[8, 4 / groups, 3]));
        let expected = x.conv1d(&w, padding, stride, dilation, groups)?;
        assert_close(&x.tw_conv1d(&w, padding, stride, dilation, groups)?, &expected, 1e-5)?;
    }
    Ok(())
}

#[test]
fn transposed_forms_match() -> Result<()> {
    assert_same_with_gradients(
        &[2, 4, 5, 5],
        &[4, 3, 3, 3],
        &|x, w| x.tw_conv_transpose2d(w, 1, 1, 2, 1, 1),
        &|x, w| x.conv_transpose2d(w, 1, 1, 2, 1),
    )?;
    let (x, w) = (values(&[2, 4, 7]), values(&[4, 3, 4]));
    assert_close(&x.tw_conv_transpose1d(&w, 1, 1, 2, 1, 2)?, &x.conv_transpose1d(&w, 1, 1, 2, 1, 2)?, 1e-5)
}

#[test]
fn three_axes_are_sums_of_two() -> Result<()> {
    let by_planes = |x: &Tensor, w: &Tensor| {
        let plane =
            |at: usize, tap| x.get_on_dim(2, at + tap)?.conv2d(&w.get_on_dim(2, tap)?.contiguous()?, 0, 1, 1, 2);
        Tensor::stack(&(0..3).map(|at| plane(at, 0)? + plane(at, 1)?).collect::<Result<Vec<_>>>()?, 2)
    };
    assert_same_with_gradients(&[2, 4, 4, 5, 5], &[6, 2, 2, 3, 3], &|x, w| x.tw_conv3d(w, 0, 1, 1, 2), &by_planes)?;

    // The transposed convolution is the gradient of the plain one.
    let (x, w) = (Var::from_tensor(&values(&[2, 4, 4, 5, 5]))?, values(&[6, 2, 2, 3, 3]));
    let dy = values(&[2, 6, 3, 3, 3]);
    let grads = (by_planes(&x, &w)? * &dy)?.sum_all()?.backward()?;
    assert_close(&dy.tw_conv_transpose3d(&w, 0, 0, 1, 1, 2)?, grads.get(&x).unwrap(), 1e-5)
}

#[test]
fn views_are_read_where_they_lie() -> Result<()> {
    let x = values(&[3, 7, 8, 4]).permute((0, 3, 1, 2))?.narrow(0, 1, 2)?.narrow(3, 2, 5)?;
    let w = values(&[1, 4, 3, 3]).broadcast_as((5, 4, 3, 3))?;
    assert_close(&x.tw_conv2d(&w, 1, 1, 1, 1)?, &x.contiguous()?.conv2d(&w.contiguous()?, 1, 1, 1, 1)?, 1e-5)
}

#[test]
fn every_float_format_works() -> Result<()> {
    for (dtype, tolerance) in [(DType::F64, 1e-14), (DType::F16, 1e-3), (DType::BF16, 8e-3)] {
        let (x, w) = (values(&[1, 8, 6, 6]).to_dtype(dtype)?, values(&[4, 8, 3, 3]).to_dtype(dtype)?);
        let expected = x.to_dtype(DType::F64)?.conv2d(&w.to_dtype(DType::F64)?, 1, 1, 1, 1)?.to_dtype(dtype)?;
        assert_close(&x.tw_conv2d(&w, 1, 1, 1, 1)?, &expected, tolerance)?;
    }
    Ok(())
}

#[test]
fn a_converted_layer_trains_like_candles() -> Result<()> {
    let train = |convert: &dyn Fn(candle_nn::Conv2d) -> Box<dyn Module>| -> Result<_> {
        let (w, bias) = (Var::from_tensor(&values(&[6, 2, 3, 3]))?, Var::from_tensor(&values(&[6]))?);
        let config = candle_nn::Conv2dConfig { padding: 1, groups: 2, ..Default::default() };
        let layer = convert(candle_nn::Conv2d::new(w.as_tensor().clone(), Some(bias.as_tensor().clone()), config));
        let mut optimizer = candle_nn::SGD::new(vec![w.clone(), bias.clone()], 0.1)?;
        for _ in 0..3 {
            optimizer.backward_step(&layer.forward(&values(&[2, 4, 5, 5]))?.sqr()?.mean_all()?)?;
        }
        Tensor::cat(&[w.flatten_all()?, bias.flatten_all()?], 0)
    };
    assert_close(&train(&|layer| Box::new(Conv::from(layer)))?, &train(&|layer| Box::new(layer))?, 1e-5)
}

#[test]
fn a_loaded_layer_has_pytorchs_names_and_shapes() -> Result<()> {
    let variables = VarMap::new();
    let vb = VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu);
    let geometry = Geometry { groups: 2, transposed: true, padding: Padding::Same, ..Geometry::default() };
    let layer = Conv::load(4, 6, &[1, 3, 3], geometry, vb.pp("up"))?;
    assert_eq!(layer.forward(&values(&[1, 4, 2, 5, 5]))?.dims(), [1, 6, 2, 5, 5]);
    let held = variables.data().lock().unwrap();
    assert_eq!((held["up.weight"].dims(), held["up.bias"].dims()), (&[4, 3, 1, 3, 3][..], &[6][..]));
    Ok(())
}

#[test]
fn bad_calls_are_errors() -> Result<()> {
    let (x, w) = (values(&[1, 4, 5, 5]), values(&[2, 4, 3, 3]));
    for (result, cause) in [
        (x.tw_conv2d(&w, 0, 0, 1, 1), "stride"),
        (x.tw_conv2d(&w, 0, 1, 1, 0), "groups"),
        (x.tw_conv3d(&w, 0, 1, 1, 1), "5 axes"),
        (x.tw_conv2d(&w.to_dtype(DType::F64)?, 0, 1, 1, 1), "dtype"),
        (x.to_dtype(DType::U32)?.tw_conv2d(&w, 0, 1, 1, 1), "f32"),
        (x.tw_conv(&w, Some(&values(&[3])), &Geometry::default()), "bias"),
        (x.tw_conv2d(&w, 1 << 24, 1, 1, 1), "bytes"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}
