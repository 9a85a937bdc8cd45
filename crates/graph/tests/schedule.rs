//! Graphs from the builder are scheduled without running anything.

use tilewright_core::conv::{Geometry, Padding};
use tilewright_core::{Activation, DType, Error, Layout, MemoryOrder, Tensor};
use tilewright_graph::{Argument, Attribute, Buffer, Graph, Kernel, Schedule, Value};

const SHAPE: [usize; 4] = [1, 16, 8, 8];
const BYTES: usize = 16 * 8 * 8 * size_of::<f32>();

fn conv(graph: &mut Graph, x: Value, channels: usize) -> Value {
    let w = graph.constant(Tensor::zeros(DType::F32, &[16, channels, 3, 3], MemoryOrder::ChannelsFirst).unwrap());
    graph.conv(x, w, None, &Geometry { padding: Padding::all(1), ..Geometry::default() }).unwrap()
}

fn schedule(build: impl FnOnce(&mut Graph, Value) -> Value) -> Schedule {
    let mut graph = Graph::new();
    let x = graph.input("x", DType::F32, SHAPE.map(Into::into));
    let last = build(&mut graph, x);
    let y = graph.apply("GlobalMaxPool", &[last], &[]).unwrap();
    graph.output("y", y).unwrap();
    let arguments = [Argument::Layout(Layout::contiguous(&SHAPE).unwrap())];
    graph.schedule(&arguments, &|_| Err(Error::Invalid("nothing needs to be computed".into())), None).unwrap()
}

#[test]
fn a_long_chain_takes_turns_with_two_buffers() {
    let schedule = schedule(|graph, x| (0..20).fold(x, |x, _| conv(graph, x, 16)));
    assert_eq!((schedule.steps.len(), schedule.working_bytes()), (21, 2 * BYTES));
    assert_eq!(schedule.steps[20].output.buffer, Buffer::Output(0));
}

#[test]
fn every_activation_of_the_builder_goes_into_the_convolution() {
    for (name, activation) in Activation::NAMED {
        let schedule = schedule(|graph, x| {
            let sums = conv(graph, x, 16);
            graph.activation(sums, activation).unwrap()
        });
        assert!(
            matches!(&schedule.steps[0].kernel, Kernel::Conv(conv) if conv.activation == Some(activation)),
            "{name}"
        );
    }
}

#[test]
fn a_dense_block_is_joined_without_copies() {
    let schedule = schedule(|graph, x| {
        let mut features = vec![conv(graph, x, 16)];
        let join =
            |graph: &mut Graph, parts: &[Value]| graph.apply("Concat", parts, &[("axis", Attribute::Int(1))]).unwrap();
        for count in 1..5 {
            let joined = join(graph, &features);
            let active = graph.apply("Abs", &[joined], &[]).unwrap();
            features.push(conv(graph, active, 16 * count));
        }
        join(graph, &features)
    });
    assert!(schedule.steps.iter().all(|step| !step.is_copy()));
    assert_eq!(schedule.working_bytes(), (5 + 4) * BYTES);
}

#[test]
fn for_threads_only_tensors_of_one_size_share_memory() {
    let mut schedule = schedule(|graph, x| {
        let large = (0..3).fold(x, |x, _| conv(graph, x, 16));
        let window = ["kernel_shape", "strides"].map(|name| (name, Attribute::Ints(vec![2, 2])));
        let small = graph.apply("MaxPool", &[large], &window).unwrap();
        (0..3).fold(small, |x, _| conv(graph, x, 16))
    });
    schedule.keep_threads_apart(2 * BYTES);
    assert_eq!(schedule.working_bytes(), 2 * BYTES);
    schedule.keep_threads_apart(4 * BYTES);
    assert_eq!(schedule.working_bytes(), 2 * BYTES + 2 * BYTES / 4);
}
