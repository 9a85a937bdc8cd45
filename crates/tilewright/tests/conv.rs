//! The convolution API as a Rust user meets it.

use rayon::prelude::*;
use tilewright::{
    Activation, Conv, ConvParams, DType, Epilogue, Error, Geometry, Job, Layout, MemoryOrder, Options, Padding, Pass,
    Result, Role, Target, Tensor, View, ViewMut, conv, conv_transpose, trial::Trial,
};

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.view().to_vec().unwrap()
}

fn ones(params: &ConvParams, role: Role, order: MemoryOrder) -> Tensor {
    let mut tensor = Tensor::zeros(DType::F32, &params.shape(role), order).unwrap();
    tensor.view_mut().elements_mut().unwrap().fill(1.0f32);
    tensor
}

fn square(channels: usize, side: usize) -> ConvParams {
    let geometry = Geometry { padding: Padding::Same, ..Geometry::default() };
    ConvParams::from_shapes(&[2, channels, side, side], &[channels, channels, 3, 3], &geometry).unwrap()
}

#[test]
fn functions_and_layers_give_the_definition() -> Result<()> {
    let (x, w) = (View::new(&[1.0f32, 2.0, 3.0], &[1, 1, 3])?, View::new(&[1.0f32, 10.0], &[1, 1, 2])?);
    let (geometry, plain) = (Geometry::default(), Epilogue::default());
    assert_eq!(values(&conv(&x, &w, &geometry, &plain)?), [21.0, 32.0]);
    assert_eq!(values(&conv_transpose(&x, &w, &geometry, &plain)?), [1.0, 12.0, 23.0, 30.0]);

    let layer = Conv::new(ConvParams::from_shapes(x.shape(), w.shape(), &geometry)?)?;
    let (bias, dy) = (View::new(&[-25.0f32], &[1])?, View::new(&[1.0f32, 2.0], &[1, 1, 2])?);
    let fused = Epilogue { bias: Some(&bias), activation: Some(Activation::Relu), ..plain };
    assert_eq!(values(&layer.forward(&x, &layer.pack(&w)?, &fused)?), [0.0, 7.0]);
    assert_eq!(values(&layer.input_grad(&dy, &w)?), [1.0, 12.0, 20.0]);
    assert_eq!(values(&layer.weight_grad(&x, &dy)?), [5.0, 8.0]);

    let mut reversed = [f32::NAN; 2];
    layer.forward_into(
        &x,
        &w,
        &plain,
        &mut ViewMut::with_layout(&mut reversed, 1, Layout::new(&[1, 1, 2], &[0, 0, -1])?)?,
    )?;
    assert_eq!(reversed, [32.0, 21.0]);
    Ok(())
}

#[test]
fn results_take_the_layout_of_the_input() -> Result<()> {
    let params = square(3, 5);
    let w = ones(&params, Role::Weights, MemoryOrder::ChannelsFirst);
    for order in [MemoryOrder::ChannelsFirst, MemoryOrder::ChannelsLast] {
        let x = ones(&params, Role::Input, order);
        assert_eq!(
            Conv::new(params.clone())?.forward(&x.view(), &w.view(), &Epilogue::default())?.layout(),
            x.layout()
        );
    }
    Ok(())
}

#[test]
fn a_repeated_call_allocates_nothing() -> Result<()> {
    for (params, order) in [(square(3, 5), MemoryOrder::ChannelsFirst), (square(48, 24), MemoryOrder::ChannelsLast)] {
        let [x, w, dy, mut dx, mut dw, mut y] =
            [0, 1, 2, 0, 1, 2].map(|at| ones(&params, Pass::Forward.roles()[at], order));
        let layer = Conv::new(params)?;
        let packed = layer.pack(&w.view())?;
        let mut step = || {
            layer.forward_into(&x.view(), &packed, &Epilogue::default(), &mut y.view_mut()).unwrap();
            layer.forward_into(&x.view(), &w.view(), &Epilogue::default(), &mut y.view_mut()).unwrap();
            layer.input_grad_into(&dy.view(), &w.view(), &mut dx.view_mut()).unwrap();
            layer.weight_grad_into(&x.view(), &dy.view(), &mut dw.view_mut()).unwrap();
        };
        step();
        assert_eq!(allocation_counter::measure(step).count_total, 0);
    }
    Ok(())
}

#[test]
fn one_layer_serves_a_rayon_pool() -> Result<()> {
    let params = square(32, 16);
    let [x, w, _] = Pass::Forward.roles().map(|role| ones(&params, role, MemoryOrder::ChannelsLast));
    let layer = Conv::on(params, Target::Host(Options { threads: Some(2), ..Options::default() }))?;
    let packed = layer.pack(&w.view())?;
    let run = |_| layer.forward(&x.view(), &packed, &Epilogue::default()).map(|y| values(&y));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let results: Vec<_> = pool.install(|| (0..64).into_par_iter().map(run).collect::<Result<_>>())?;
    assert!((results[0][0] - 4.0 * 32.0).abs() < 1e-2);
    assert!(results.iter().all(|result| *result == results[0]));
    Ok(())
}

#[test]
fn a_layer_from_open_fields_is_checked() {
    let params = ConvParams { groups: 0, ..square(3, 5) };
    let expected = Error::Invalid("groups is 0; it must be at least 1".into());
    assert_eq!(Conv::new(params.clone()).unwrap_err(), expected);
    assert_eq!(Job::new(params).plan().unwrap_err(), expected);
}

#[test]
fn jobs_survive_json_and_run_right_in_every_pass() -> Result<()> {
    for pass in Pass::ALL {
        let mut job =
            Job { pass, layout: MemoryOrder::ChannelsLast, name: Some("a".into()), ..Job::new(square(20, 9)) };
        job.options.insert("reproducible".into(), true.into());
        assert_eq!(Job::from_json(job.to_json())?, job);
        let mut trial = Trial::new(&job)?;
        assert_eq!(trial.error()?, 1.0, "a result of zeros is all error");
        trial.run(&job.plan()?)?;
        assert!(trial.error()? < 1e-5);
    }
    Ok(())
}
