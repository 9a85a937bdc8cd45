//! A model's programs, and which inputs each takes.

use std::sync::Arc;

use tilewright::{DType, Graph, MemoryOrder, Model, Target, Tensor, View};

/// Pads a list of any length with one value, which is an input that is compiled in.
fn padding() -> Model {
    let mut graph = Graph::new();
    let (x, value) = (graph.input("x", DType::F32, ["length".into()]), graph.input("value", DType::F32, []));
    let pads = graph.constant(Tensor::from_slice(&[1i64, 0], &[2]).unwrap());
    let y = graph.apply("Pad", &[x, pads, value], &[]).unwrap();
    graph.output("y", y).unwrap();
    Model::new(graph, &Target::default()).unwrap()
}

fn inputs<'a>(x: &'a [f32], value: &'a [f32; 1]) -> [View<'a>; 2] {
    [View::new(x, &[x.len()]).unwrap(), View::new(value, &[]).unwrap()]
}

#[test]
fn a_program_refuses_other_formats_and_other_compiled_values() {
    let program = padding().prepare(&inputs(&[1.0, 2.0], &[5.0])).unwrap();
    let mut y = program.allocate_outputs().unwrap().remove(0);
    assert!(program.run(&inputs(&[1.0, 2.0], &[6.0]), &mut [y.view_mut()]).is_err());
    let integers = [View::new(&[1i32, 2], &[2]).unwrap(), View::new(&[5.0f32], &[]).unwrap()];
    assert!(program.run(&integers, &mut [y.view_mut()]).is_err());
    program.run(&inputs(&[3.0, 4.0], &[5.0]), &mut [y.view_mut()]).unwrap();
    assert_eq!(y.view().to_vec::<f32>().unwrap(), [5.0, 3.0, 4.0]);
}

#[test]
fn a_compiled_nan_is_found_again() {
    let model = padding();
    let prepare = || model.prepare(&inputs(&[1.0], &[f32::NAN])).unwrap();
    assert!(Arc::ptr_eq(&prepare(), &prepare()));
}

#[test]
fn the_program_unused_for_longest_makes_way() {
    let (model, x) = (padding(), [0.0; 17]);
    let prepare = |length: usize| model.prepare(&inputs(&x[..length], &[0.0])).unwrap();
    let programs: Vec<_> = (1..=16).map(prepare).collect();
    prepare(1);
    prepare(17);
    assert!(Arc::ptr_eq(&programs[0], &prepare(1)));
    assert!(!Arc::ptr_eq(&programs[1], &prepare(2)));
}

#[test]
fn a_scale_is_refused_rather_than_ignored() {
    let mut graph = Graph::new();
    let x = graph.input("x", DType::E4M3, ["length".into()]);
    let y = graph.apply("Identity", &[x], &[]).unwrap();
    graph.output("y", y).unwrap();
    let model = Model::new(graph, &Target::default()).unwrap();
    let x = Tensor::zeros(DType::E4M3, &[2], MemoryOrder::ChannelsFirst).unwrap();
    assert!(model.run(&[x.view()]).is_ok());
    let error = model.run(&[x.view().with_scale(3).unwrap()]).unwrap_err();
    assert!(error.to_string().contains("no scale"), "{error}");
}
