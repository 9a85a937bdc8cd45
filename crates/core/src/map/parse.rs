//! Expressions as text, with Python's operators and precedence.

use super::{BinaryOp, Expr, Node, UnaryOp};
use crate::{Activation, Error, Result};

const DEEPEST: usize = 100;

/// Each infix operator with its precedence. Longer spellings come before their prefixes.
const INFIX: [(&str, BinaryOp, u8); 13] = [
    ("or", BinaryOp::Or, 1),
    ("and", BinaryOp::And, 2),
    ("<=", BinaryOp::LessEqual, COMPARISON),
    (">=", BinaryOp::GreaterEqual, COMPARISON),
    ("==", BinaryOp::Equal, COMPARISON),
    ("!=", BinaryOp::NotEqual, COMPARISON),
    ("<", BinaryOp::Less, COMPARISON),
    (">", BinaryOp::Greater, COMPARISON),
    ("+", BinaryOp::Add, 5),
    ("-", BinaryOp::Sub, 5),
    ("**", BinaryOp::Pow, 8),
    ("*", BinaryOp::Mul, 6),
    ("/", BinaryOp::Div, 6),
];
const COMPARISON: u8 = 4;
const NEGATION: u8 = 7;

const UNARY: [(&str, UnaryOp); 12] = [
    ("abs", UnaryOp::Abs),
    ("square", UnaryOp::Square),
    ("sqrt", UnaryOp::Sqrt),
    ("rsqrt", UnaryOp::Rsqrt),
    ("exp", UnaryOp::Exp),
    ("log", UnaryOp::Log),
    ("erf", UnaryOp::Erf),
    ("sin", UnaryOp::Sin),
    ("cos", UnaryOp::Cos),
    ("floor", UnaryOp::Floor),
    ("ceil", UnaryOp::Ceil),
    ("round", UnaryOp::Round),
];
const OTHER_FUNCTIONS: &str = "leaky_relu(x, SLOPE), max(a, b), min(a, b), clamp(x, low, high), where(test, a, b)";

impl Expr {
    /// Reads a formula such as `relu(a * b + 1)`. Each of `names` stands for the input with its place in the list.
    pub fn parse(text: &str, names: &[&str]) -> Result<Self> {
        let mut parser = Parser { text, rest: text.trim_start(), names, depth: 0 };
        let expr = parser.expression(0)?;
        if parser.rest.is_empty() { Ok(expr) } else { Err(parser.error("expected an operator")) }
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    names: &'a [&'a str],
    depth: usize,
}

impl<'a> Parser<'a> {
    fn error(&self, problem: &str) -> Error {
        let column = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        Error::Invalid(format!("in the expression {:?}, at character {column}: {problem}", self.text))
    }

    /// The name that comes next, or nothing.
    fn word(&self) -> &'a str {
        self.rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or("")
    }

    fn comes_next(&self, token: &str) -> bool {
        if token.starts_with(char::is_alphabetic) { self.word() == token } else { self.rest.starts_with(token) }
    }

    fn take(&mut self, token: &str) -> bool {
        let found = self.comes_next(token);
        if found {
            self.rest = self.rest[token.len()..].trim_start();
        }
        found
    }

    fn close(&mut self) -> Result<()> {
        if self.take(")") { Ok(()) } else { Err(self.error("expected `)`")) }
    }

    /// Reads operands joined by operators of at least this precedence.
    fn expression(&mut self, least: u8) -> Result<Expr> {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(self.error(&format!("it nests more than {DEEPEST} deep")));
        }
        let (mut left, mut compared) = (self.operand()?, false);
        while let Some((token, op, precedence)) = INFIX.into_iter().find(|infix| self.comes_next(infix.0))
            && precedence >= least
        {
            if compared && precedence == COMPARISON {
                return Err(self.error("comparisons do not chain; join them with `and`"));
            }
            compared = precedence == COMPARISON;
            self.take(token);
            let right = self.expression(if op == BinaryOp::Pow { NEGATION } else { precedence + 1 })?;
            left = match (op, right.nodes()) {
                (BinaryOp::Pow, [Node::Constant(2.0)]) => left.unary(UnaryOp::Square),
                _ => left.binary(op, right),
            };
        }
        self.depth -= 1;
        Ok(left)
    }

    fn operand(&mut self) -> Result<Expr> {
        if self.take("-") {
            let negated = self.expression(NEGATION)?;
            return Ok(if let [Node::Constant(value)] = negated.nodes() { Expr::from(-value) } else { -negated });
        }
        if self.take("not") {
            return Ok(self.expression(COMPARISON)?.unary(UnaryOp::Not));
        }
        if self.take("(") {
            return self.expression(0).and_then(|inner| self.close().map(|()| inner));
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return self.number();
        }
        let name = self.word();
        if name.is_empty() {
            return Err(self.error("expected a number, a name or `(`"));
        }
        if self.rest[name.len()..].trim_start().starts_with('(') {
            return self.call(name);
        }
        let value = match (self.names.iter().position(|known| *known == name), name) {
            (Some(number), _) => Expr::input(number),
            (None, "inf") => f64::INFINITY.into(),
            (None, "nan") => f64::NAN.into(),
            (None, "pi") => std::f64::consts::PI.into(),
            _ => return Err(self.error(&format!("{name} is not an input; the inputs are {:?}", self.names))),
        };
        self.take(name);
        Ok(value)
    }

    fn number(&mut self) -> Result<Expr> {
        let ends = |&(at, c): &(usize, char)| {
            !(c.is_ascii_alphanumeric() || c == '.' || "+-".contains(c) && self.rest[..at].ends_with(['e', 'E']))
        };
        let digits = &self.rest[..self.rest.char_indices().find(ends).map_or(self.rest.len(), |end| end.0)];
        let value: f64 = digits.parse().map_err(|_| self.error(&format!("{digits} is not a number")))?;
        self.take(digits);
        Ok(value.into())
    }

    fn call(&mut self, name: &str) -> Result<Expr> {
        let start = self.rest;
        self.rest = self.rest[name.len()..].trim_start();
        self.take("(");
        let mut arguments = vec![self.expression(0)?];
        while self.take(",") {
            arguments.push(self.expression(0)?);
        }
        self.close()?;
        let unary = || UNARY.into_iter().chain(Activation::NAMED.map(|(name, op)| (name, UnaryOp::Activation(op))));
        let (count, mut arguments) = (arguments.len(), arguments.into_iter());
        let mut next = || arguments.next();
        let mut apply = || match (name, count) {
            (_, 1) => Some(next()?.unary(unary().find(|known| known.0 == name)?.1)),
            ("max", 2) => Some(next()?.binary(BinaryOp::Max, next()?)),
            ("min", 2) => Some(next()?.binary(BinaryOp::Min, next()?)),
            ("leaky_relu", 2) => match (next()?, next()?.nodes()) {
                (x, [Node::Constant(slope)]) => Some(x.activate(Activation::LeakyRelu(*slope as f32))),
                _ => None,
            },
            ("clamp", 3) => Some(next()?.binary(BinaryOp::Max, next()?).binary(BinaryOp::Min, next()?)),
            ("where", 3) => Some(next()?.select(next()?, next()?)),
            _ => None,
        };
        apply().ok_or_else(|| {
            self.rest = start;
            let known: Vec<_> = unary().map(|known| format!("{}(x)", known.0)).collect();
            self.error(&format!("no {name} takes these arguments; there are {}, {OTHER_FUNCTIONS}", known.join(", ")))
        })
    }
}
