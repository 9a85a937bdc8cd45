//! Expressions whose inputs are named by the network's results, so that they can be put into one another.

use tilewright_core::map::{Expr, Node};
use tilewright_core::{DType, Result};

use super::Rewriter;
use crate::network::{Network, Op, Operation};
use crate::{Id, Kernel};

/// Past these, an expression's values would not stay in cache.
const MOST_STEPS: usize = 48;
const MOST_INPUTS: usize = 6;

/// An expression's steps, in which an input's number is its [`Id`].
pub struct Formula(pub Vec<Node>);

impl Formula {
    /// The operation as a formula, if it is an expression that works in `f32`. Single numbers become constants.
    pub fn of(rewriter: &Rewriter, operation: &Operation) -> Option<Self> {
        let Op::Kernel(Kernel::Map(expr)) = &operation.op else { return None };
        let mut dtypes = operation.inputs.iter().map(|&id| rewriter.network[id].dtype).chain([operation.dtype]);
        let step = |&node| match node {
            Node::Input(position) => {
                let id = operation.inputs[position];
                rewriter.number(id).map_or(Node::Input(id.0), Node::Constant)
            }
            other => other,
        };
        dtypes
            .all(|dtype| matches!(dtype, DType::F32 | DType::Bool))
            .then(|| Self(expr.nodes().iter().map(step).collect()))
    }

    /// The distinct inputs, in the order that they are computed.
    pub fn inputs(&self) -> Vec<Id> {
        let mut inputs: Vec<_> =
            self.0.iter().filter_map(|node| if let Node::Input(id) = node { Some(Id(*id)) } else { None }).collect();
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }

    /// This formula with an input's own formula in its place, if that has one and the whole is not too long.
    pub fn with_inlined(&self, rewriter: &Rewriter, input: Id) -> Option<Self> {
        let inner = Self::of(rewriter, &rewriter.network[input])?;
        let steps = self
            .0
            .iter()
            .flat_map(|node| if *node == Node::Input(input.0) { &inner.0 } else { std::slice::from_ref(node) });
        let merged = Self(steps.copied().collect());
        (merged.0.len() <= MOST_STEPS && merged.inputs().len() <= MOST_INPUTS).then_some(merged)
    }

    /// Adds it with the shape and format of another operation.
    pub fn add_to(&self, network: &mut Network, like: &Operation) -> Result<Id> {
        let inputs = self.inputs();
        let expr = evaluate(&self.0, |node, operands: Vec<Expr>| {
            let mut operands = operands.into_iter();
            let mut next = || operands.next().expect("as many as its arity");
            match node {
                Node::Input(id) => Expr::input(inputs.partition_point(|input| input.0 < id)),
                Node::Constant(value) => value.into(),
                Node::Unary(op) => next().unary(op),
                Node::Binary(op) => next().binary(op, next()),
                Node::Select => next().select(next(), next()),
            }
        });
        network.kernel(Kernel::Map(expr), &inputs, &like.shape, like.dtype)
    }
}

/// Goes through an expression's steps, with `apply` giving each one's value from those of its operands.
pub fn evaluate<T>(steps: &[Node], apply: impl Fn(Node, Vec<T>) -> T) -> T {
    let mut stack = Vec::new();
    for &node in steps {
        let operands = stack.split_off(stack.len() - node.arity());
        stack.push(apply(node, operands));
    }
    stack.swap_remove(0)
}
