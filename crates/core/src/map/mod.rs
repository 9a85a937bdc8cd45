//! Element-wise expressions over tensors that broadcast against each other.

mod ops;
mod parse;

pub use ops::{BinaryOp, UnaryOp};

use crate::{Activation, DType, Dims, Error, Result, View, ensure};

/// The largest magnitude up to which an `f64` holds every integer.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

/// One step of an expression, which takes its operands from a stack and leaves its result there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Node {
    /// An element of the input with this number.
    Input(usize),
    /// The same number everywhere.
    Constant(f64),
    /// Takes one value.
    Unary(UnaryOp),
    /// Takes two values.
    Binary(BinaryOp),
    /// Takes a condition, the value where it is true and the value where it is not.
    Select,
}

/// A formula for each element of a result. Build one with operators and methods, or [`parse`](Self::parse) it.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr(Vec<Node>);

/// An input of an expression.
#[derive(Clone, Copy, Debug)]
pub enum MapInput<'a> {
    /// A tensor that broadcasts to the result's shape.
    Tensor(&'a View<'a>),
    /// What the output holds before the call, for work in place.
    Output,
}

impl Node {
    /// How many values it takes from the stack.
    pub fn arity(self) -> usize {
        match self {
            Self::Input(_) | Self::Constant(_) => 0,
            Self::Unary(_) => 1,
            Self::Binary(_) => 2,
            Self::Select => 3,
        }
    }
}

impl Expr {
    /// An element of the input with this number.
    pub fn input(number: usize) -> Self {
        Self(vec![Node::Input(number)])
    }

    /// `op(self)`.
    pub fn unary(self, op: UnaryOp) -> Self {
        self.then([], Node::Unary(op))
    }

    /// `activation(self)`.
    pub fn activate(self, activation: Activation) -> Self {
        self.unary(UnaryOp::Activation(activation))
    }

    /// `op(self, other)`.
    pub fn binary(self, op: BinaryOp, other: impl Into<Self>) -> Self {
        self.then([other.into()], Node::Binary(op))
    }

    /// `then` where this is true, else `otherwise`.
    pub fn select(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        self.then([then.into(), otherwise.into()], Node::Select)
    }

    fn then<const N: usize>(mut self, others: [Self; N], node: Node) -> Self {
        self.0.extend(others.into_iter().flat_map(|other| other.0).chain([node]));
        self
    }

    /// The steps, operands first.
    pub fn nodes(&self) -> &[Node] {
        &self.0
    }

    /// The most values that are on the stack at once.
    pub fn depth(&self) -> usize {
        let heights = self.0.iter().scan(0, |height, node| {
            *height = *height + 1 - node.arity();
            Some(*height)
        });
        heights.max().unwrap_or(0)
    }

    /// The result's format unless the caller names one: bool after a test, or else one that suits all the inputs.
    pub fn default_dtype(&self, inputs: &[DType]) -> DType {
        match self.0.last() {
            Some(Node::Binary(op)) if op.gives_bool() => return DType::Bool,
            Some(Node::Unary(UnaryOp::Not)) => return DType::Bool,
            _ => {}
        }
        let float = |dtype: &DType| if dtype.is_fp8() { Some(DType::F32) } else { dtype.is_float().then_some(*dtype) };
        let wider = |a: DType, b: DType| match a == b {
            true => a,
            false if a.fits_f32() && b.fits_f32() => DType::F32,
            false => DType::F64,
        };
        let ranges = || inputs.iter().filter_map(|input| input.integer_range());
        let holds_all = |dtype: &DType| {
            dtype.integer_range().is_some_and(|own| ranges().all(|range| own.0 <= range.0 && range.1 <= own.1))
        };
        let integer = match ranges().next() {
            Some(_) => DType::ALL.into_iter().filter(holds_all).min_by_key(|dtype| dtype.size()),
            None => Some(DType::I64),
        };
        (inputs.iter().filter_map(float).reduce(wider))
            .or(integer.filter(|_| self.keeps_integers()))
            .unwrap_or(inputs.iter().copied().fold(DType::F32, wider))
    }

    /// The format of the values on the stack: `i64` for integer work, else `f32` if it holds every tensor, else `f64`.
    pub fn working_dtype(&self, inputs: &[DType], out: DType) -> Result<DType> {
        let all = || inputs.iter().chain([&out]);
        let mut orders = false;
        for node in &self.0 {
            match *node {
                Node::Input(number) => {
                    ensure!(
                        number < inputs.len(),
                        "the expression reads input {number}, but there are {}",
                        inputs.len()
                    );
                }
                Node::Unary(UnaryOp::Abs | UnaryOp::Activation(_)) | Node::Binary(BinaryOp::Max | BinaryOp::Min) => {
                    orders = true
                }
                Node::Binary(op) => {
                    orders |= op.apply_to_integers(0, 1) != op.apply_to_integers(1, 0) && op.gives_bool()
                }
                _ => {}
            }
        }
        if all().any(|dtype| dtype.is_float()) || !self.keeps_integers() {
            return Ok(if all().all(|dtype| dtype.fits_f32()) { DType::F32 } else { DType::F64 });
        }
        if orders && inputs.contains(&DType::U64) {
            return Err(Error::UnsupportedType("expressions cannot order uint64 values; cast them to int64".into()));
        }
        Ok(DType::I64)
    }

    fn keeps_integers(&self) -> bool {
        self.0.iter().all(|node| match *node {
            Node::Constant(value) => value.fract() == 0.0 && value.abs() <= EXACT_INTEGERS,
            Node::Unary(op) => op.apply_to_integer(0).is_some(),
            Node::Binary(op) => op.apply_to_integers(0, 0).is_some(),
            Node::Input(_) | Node::Select => true,
        })
    }

    /// The definition for one element of each input, in `f64`.
    ///
    /// # Panics
    /// If the expression reads an input that is not given.
    pub fn evaluate(&self, inputs: &[f64]) -> f64 {
        let mut stack = Dims::<f64>::new();
        for node in &self.0 {
            let first = stack.len() - node.arity();
            let value = match (*node, &stack[first..]) {
                (Node::Input(number), _) => inputs[number],
                (Node::Constant(value), _) => value,
                (Node::Unary(op), x) => op.apply(x[0]),
                (Node::Binary(op), x) => op.apply(x[0], x[1]),
                (Node::Select, x) => x[if x[0] != 0.0 { 1 } else { 2 }],
            };
            stack.truncate(first);
            stack.push(value);
        }
        stack[0]
    }
}

impl From<f64> for Expr {
    fn from(value: f64) -> Self {
        Self(vec![Node::Constant(value)])
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<Other: Into<Expr>> std::ops::$operator<Other> for Expr {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                self.binary(BinaryOp::$operator, other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl std::ops::Neg for Expr {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

/// The shape that these broadcast to, by NumPy's rule: last axes align, and a size of 1 stretches.
pub fn broadcast_shapes<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Result<Dims<usize>> {
    let mut result = Dims::new();
    for shape in shapes {
        let mut pairs = result.iter().rev().zip(shape.iter().rev());
        ensure!(
            pairs.all(|(&a, &b)| a == b || a == 1 || b == 1),
            "shapes {result:?} and {shape:?} do not broadcast: counted from the end, sizes must be equal or 1"
        );
        result.insert_many(0, std::iter::repeat_n(1, shape.len().saturating_sub(result.len())));
        for (size, &other) in result.iter_mut().rev().zip(shape.iter().rev()).filter(|pair| *pair.0 == 1) {
            *size = other;
        }
    }
    Ok(result)
}
