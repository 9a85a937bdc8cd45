//! Matrix products and fully connected layers against sums written out in `f64`.

use fastrand::Rng;
use tilewright::{
    Activation, Epilogue, Layout, Operands, PackedWeights, Pass, Product, Target, View, ViewMut, Weights, linear,
    linear_input_grad, linear_weight_grad, matmul,
};

/// Random values with permuted axes, gaps and reversals half of the time.
struct Sample {
    data: Vec<f32>,
    layout: Layout,
}

impl Sample {
    fn new(random: &mut Rng, shape: &[usize]) -> Self {
        let (mut order, plain) = ((0..shape.len()).rev().collect::<Vec<_>>(), random.bool());
        if !plain {
            random.shuffle(&mut order);
        }
        let (mut strides, mut step) = (vec![0isize; shape.len()], 1);
        for axis in order {
            strides[axis] = step * if plain { 1 } else { random.choice([1, 1, 2, -1]).unwrap() };
            step = strides[axis].abs() * shape[axis].max(1) as isize;
        }
        let layout = Layout::new(shape, &strides).unwrap();
        Self { data: layout.span().map(|_| random.f32() - 0.5).collect(), layout }
    }

    fn view(&self) -> View<'_> {
        View::with_layout(&self.data, self.layout.span().start.unsigned_abs(), self.layout.clone()).unwrap()
    }

    fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut::with_layout(&mut self.data, self.layout.span().start.unsigned_abs(), self.layout.clone()).unwrap()
    }

    /// Row-major, after broadcasting.
    fn values(&self, shape: &[usize]) -> Vec<f64> {
        let view = self.view();
        let view = view.clone().rearranged(view.origin(), self.layout.broadcast_to(shape).unwrap()).unwrap();
        view.scalars().map(|value| value.to_f64()).collect()
    }
}

#[track_caller]
fn assert_close(got: &View, expected: impl IntoIterator<Item = f64>) {
    let (values, expected) = (got.to_vec::<f32>().unwrap(), expected.into_iter().collect::<Vec<_>>());
    assert_eq!(values.len(), expected.len());
    assert!(values.iter().zip(&expected).all(|(&got, expected)| (f64::from(got) - expected).abs() < 1e-4), "{got:?}");
}

fn size(random: &mut Rng, most: usize) -> usize {
    if random.u8(..) < 8 { 0 } else { random.usize(1..=most) }
}

#[test]
fn products_broadcast_on_any_strides() {
    let random = &mut Rng::with_seed(1);
    for _ in 0..400 {
        let stack: Vec<usize> = (0..random.usize(..=3)).map(|_| size(random, 4)).collect();
        let [m, k, n] = [(); 3].map(|()| size(random, 20));
        let shape = |stack: &[usize], matrix: &[usize]| [stack, matrix].concat();
        let own_stack = |random: &mut Rng| {
            let kept = &stack[random.usize(..=stack.len()) * usize::from(random.bool())..];
            kept.iter().map(|&size| if random.u8(..4) == 0 { 1 } else { size }).collect::<Vec<_>>()
        };
        let (mut a_shape, mut b_shape) = (shape(&own_stack(random), &[m, k]), shape(&own_stack(random), &[k, n]));
        let whole = Product::Matmul.result_shape(Pass::Forward, &a_shape, &b_shape).unwrap();
        let stack = &whole[..whole.len() - 2];
        let (mut m, mut n, mut result) = (m, n, whole.to_vec());
        if b_shape.len() == 2 && random.u8(..3) == 0 {
            (b_shape, n, _) = (vec![k], 1, result.pop());
        }
        if a_shape.len() == 2 && random.u8(..3) == 0 {
            (a_shape, m, _) = (vec![k], 1, result.remove(stack.len()));
        }
        let [a, b, bias, mut out] = [&a_shape, &b_shape, &vec![n], &result].map(|shape| Sample::new(random, shape));
        let skipped = random.usize(..=result.len());
        let residual = Sample::new(random, &result[skipped..]);
        let (has_bias, has_residual) = (random.bool(), random.bool());

        let left = a.values(&shape(stack, &[m, k]));
        let right = b.values(&if b_shape.len() == 1 { shape(stack, &[k]) } else { shape(stack, &[k, n]) });
        let sums = (0..out.layout.len()).map(|at| {
            let (matrix, row, column) = (at / (m * n), at / n, at % n);
            (0..k).map(|inner| left[row * k + inner] * right[(matrix * k + inner) * n + column]).sum::<f64>()
        });
        let (a, b, packed) = (a.view(), b.view(), PackedWeights::new(&b.view()).unwrap());
        let second = if random.bool() { Weights::Plain(&b) } else { Weights::Packed(&packed) };
        let bare = matmul(&a, second).unwrap();
        assert_eq!(bare.layout(), &Layout::contiguous(&result).unwrap());
        assert_close(&bare.view(), sums.clone());

        let (biases, residuals) = (bias.values(&[n]), residual.values(&result));
        let (bias, residual) = (bias.view(), residual.view());
        let epilogue = Epilogue {
            bias: has_bias.then_some(&bias),
            residual: has_residual.then_some(&residual),
            activation: Some(Activation::Relu),
        };
        let operands = Operands { pass: Pass::Forward, first: &a, second, epilogue };
        Product::Matmul.run_into(&Target::default(), &operands, &mut out.view_mut()).unwrap();
        let added = |at: usize| f64::from(has_bias) * biases[at % n] + f64::from(has_residual) * residuals[at];
        assert_close(&out.view(), sums.enumerate().map(|(at, sum)| (sum + added(at)).max(0.0)));
    }
}

#[test]
fn a_fully_connected_layer_has_both_gradients() {
    let random = &mut Rng::with_seed(2);
    for _ in 0..200 {
        let leading: Vec<usize> = (0..random.usize(..=3)).map(|_| size(random, 5)).collect();
        let (rows, inputs, outputs) = (leading.iter().product(), size(random, 40), size(random, 40));
        let shapes = [[&leading[..], &[inputs]].concat(), vec![outputs, inputs], [&leading[..], &[outputs]].concat()];
        let samples = shapes.each_ref().map(|shape| Sample::new(random, shape));
        let [x, w, dy] = samples.each_ref().map(|sample| sample.values(sample.layout.shape()));
        let (mut y, mut dx, mut dw) = (vec![0.0; dy.len()], vec![0.0; x.len()], vec![0.0; w.len()]);
        for (row, output, input) in
            (0..rows).flat_map(|row| (0..outputs).flat_map(move |o| (0..inputs).map(move |i| (row, o, i))))
        {
            let (at_x, at_w, at_y) = (row * inputs + input, output * inputs + input, row * outputs + output);
            y[at_y] += x[at_x] * w[at_w];
            dx[at_x] += dy[at_y] * w[at_w];
            dw[at_w] += x[at_x] * dy[at_y];
        }
        let [x, w, dy] = samples.each_ref().map(Sample::view);
        let packed = PackedWeights::new(&w).unwrap();
        let w = if random.bool() { Weights::Plain(&w) } else { Weights::Packed(&packed) };
        let got = [linear_input_grad(&dy, w), linear_weight_grad(&x, &dy), linear(&x, w, &Epilogue::default())];
        for ((got, shape), expected) in got.into_iter().map(Result::unwrap).zip(shapes).zip([dx, dw, y]) {
            assert_eq!(got.shape(), shape);
            assert_close(&got.view(), expected);
        }
    }
}

#[test]
fn old_contents_of_the_output_are_never_read() {
    for inner in [3, 0] {
        let (ones, mut out) = ([1.0f32; 51], [f32::NAN; 7 * 17]);
        let (a, b) = (View::new(&ones[..7 * inner], &[7, inner]), View::new(&ones[..17 * inner], &[inner, 17]));
        let (a, b) = (a.unwrap(), b.unwrap());
        let operands = Operands::bare(Pass::Forward, &a, (&b).into());
        Product::Matmul
            .run_into(&Target::default(), &operands, &mut ViewMut::new(&mut out, &[7, 17]).unwrap())
            .unwrap();
        assert_eq!(out, [inner as f32; 7 * 17]);
    }
}

#[test]
fn mismatches_name_both_shapes() {
    let refusal = |a: &[usize], b: &[usize]| Product::Matmul.result_shape(Pass::Forward, a, b).unwrap_err().to_string();
    assert_eq!(
        refusal(&[2, 3], &[4, 5]),
        "a has shape [2, 3] and b has [4, 5]; they must be (..., m, k) and (..., k, n)"
    );
    assert!(refusal(&[2, 1, 3], &[4, 3, 5]).ends_with("the leading axes must broadcast"));
    assert!(refusal(&[], &[1]).ends_with("each needs at least one axis"));
    let integers = View::new(&[1i32], &[1]).unwrap();
    assert_eq!(
        matmul(&integers, &integers).unwrap_err().to_string(),
        "a holds int32, but products need floats; cast it"
    );
}
