//! Finding the activations that exporters write out as several operators.

use std::sync::LazyLock;

use tilewright_core::map::{BinaryOp, Expr, Node, UnaryOp};
use tilewright_core::{Activation, DType, Result};

use super::Rewriter;
use super::formula::{Formula, evaluate};
use crate::Id;
use crate::network::Operation;

/// Sums and products match in any order.
const SPELLINGS: [(Activation, &str); 14] = [
    (Activation::Relu, "max(x, 0)"),
    (Activation::Relu6, "clamp(x, 0, 6)"),
    (Activation::Relu6, "min(relu(x), 6)"),
    (Activation::Silu, "x * sigmoid(x)"),
    (Activation::Gelu, "x * 0.5 * (1 + erf(x / 1.41421356))"),
    (Activation::GeluTanh, "x * 0.5 * (1 + tanh(0.79788456 * (x + 0.044715 * x * x * x)))"),
    (Activation::GeluTanh, "x * 0.5 * (1 + tanh(0.79788456 * x * (1 + 0.044715 * x * x)))"),
    (Activation::HardSigmoid, "clamp(x / 6 + 0.5, 0, 1)"),
    (Activation::HardSigmoid, "relu6(x + 3) / 6"),
    (Activation::HardSigmoid, "clamp(x + 3, 0, 6) / 6"),
    (Activation::HardSwish, "x * hard_sigmoid(x)"),
    (Activation::HardSwish, "x * clamp(x / 6 + 0.5, 0, 1)"),
    (Activation::HardSwish, "x * relu6(x + 3) / 6"),
    (Activation::HardSwish, "x * clamp(x + 3, 0, 6) / 6"),
];

/// A number times some factors.
struct Product {
    coefficient: f64,
    factors: Vec<String>,
}

impl Product {
    fn of(factor: String) -> Self {
        Self { coefficient: 1.0, factors: vec![factor] }
    }

    fn times(self, other: &Self) -> Self {
        Self {
            coefficient: self.coefficient * other.coefficient,
            factors: [self.factors, other.factors.clone()].concat(),
        }
    }

    fn text(mut self) -> String {
        self.factors.sort();
        format!("{:.5e}*{}", self.coefficient, self.factors.join("*"))
    }
}

/// Text that is equal for expressions of one input that differ only in order, or in a constant's seventh digit.
fn canonical(steps: &[Node]) -> String {
    let product = evaluate(steps, |node, mut operands: Vec<Product>| match (node, &operands[..]) {
        (Node::Input(_), _) => Product::of("x".into()),
        (Node::Constant(coefficient), _) => Product { coefficient, factors: vec![] },
        (Node::Binary(BinaryOp::Mul), _) => operands.remove(0).times(&operands[0]),
        (Node::Binary(BinaryOp::Div), [a, b]) if b.factors.is_empty() => {
            Product { coefficient: 1.0 / b.coefficient, factors: vec![] }.times(a)
        }
        (Node::Binary(BinaryOp::Pow), [a, b]) if b.factors.is_empty() && b.coefficient == 3.0 => {
            Product { coefficient: 1.0, factors: vec![] }.times(a).times(a).times(a)
        }
        _ => {
            let mut texts: Vec<_> = operands.into_iter().map(Product::text).collect();
            if matches!(node, Node::Binary(BinaryOp::Add | BinaryOp::Max | BinaryOp::Min)) {
                texts.sort();
            }
            Product::of(format!("{node:?}({})", texts.join(",")))
        }
    });
    product.text()
}

/// Makes one activation of an expression that, with those before it, spells one out.
pub fn recognise(rewriter: &mut Rewriter, operation: &Operation) -> Result<Option<Id>> {
    static KNOWN: LazyLock<[String; SPELLINGS.len()]> =
        LazyLock::new(|| SPELLINGS.map(|(_, text)| canonical(Expr::parse(text, &["x"]).expect("valid").nodes())));
    let inline_latest = |formula: &Formula| formula.with_inlined(rewriter, *formula.inputs().last()?);
    let spelled = |formula: Formula| {
        let [x] = formula.inputs()[..] else { return None };
        let (text, input) = (canonical(&formula.0), &rewriter.network[x]);
        let fits = input.shape == operation.shape && [input.dtype, operation.dtype] == [DType::F32; 2];
        Some((x, SPELLINGS[KNOWN.iter().position(|known| fits && *known == text)?].0))
    };
    let longest =
        std::iter::successors(Formula::of(rewriter, operation), inline_latest).take(12).filter_map(spelled).last();
    let add = |(x, activation): (Id, _)| {
        Formula(vec![Node::Input(x.0), Node::Unary(UnaryOp::Activation(activation))])
            .add_to(&mut rewriter.network, operation)
    };
    longest.map(add).transpose()
}
