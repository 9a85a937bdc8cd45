//! One operation of an expression on a run of values.

use std::marker::PhantomData;

use tilewright_core::DType;
use tilewright_core::map::{BinaryOp, Node, UnaryOp};
use tilewright_vector::{Kernel, Supported, Vector};

use crate::activation::{Activate, map_vectors};
use crate::codec::{Single, for_each_vector};
use crate::math;

/// The node's operands have `len` readable values each, and `to` as many writable. Runs are the same or apart.
pub(super) struct Step {
    pub node: Node,
    pub from: [*const u8; 3],
    pub to: *mut u8,
    pub len: usize,
}

pub(super) fn kernel(isa: Supported, working: DType) -> unsafe fn(&Step) {
    match working {
        DType::F32 => isa.function::<Singles>(),
        DType::F64 => isa.function::<ByDefinition<f64>>(),
        _ => isa.function::<ByDefinition<i64>>(),
    }
}

/// A working format.
trait Value: Copy + Default + PartialEq {
    fn constant(value: f64) -> Self;
    fn unary(self, op: UnaryOp) -> Self;
    fn binary(self, op: BinaryOp, other: Self) -> Self;
}

macro_rules! float_values {
    ($($float:ty),*) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl Value for $float {
            #[inline(always)]
            fn constant(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn unary(self, op: UnaryOp) -> Self {
                op.apply(self as f64) as Self
            }

            #[inline(always)]
            fn binary(self, op: BinaryOp, other: Self) -> Self {
                op.apply(self as f64, other as f64) as Self
            }
        }
    )*};
}

// Where `f32` arithmetic gives the same as `f64` arithmetic rounded, the compiler drops the widening.
float_values!(f32, f64);

impl Value for i64 {
    #[inline(always)]
    fn constant(value: f64) -> Self {
        value as Self
    }

    #[inline(always)]
    fn unary(self, op: UnaryOp) -> Self {
        op.apply_to_integer(self).unwrap_or_default()
    }

    #[inline(always)]
    fn binary(self, op: BinaryOp, other: Self) -> Self {
        op.apply_to_integers(self, other).unwrap_or_default()
    }
}

/// Loops over the definitions, which the compiler vectorises once the operation is a constant.
struct ByDefinition<T>(PhantomData<T>);

impl<T: Value> Kernel for ByDefinition<T> {
    type Args = Step;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(&Step { node, from, to, len }: &Step) {
        let (from, to) = (from.map(<*const u8>::cast::<T>), to.cast::<T>());
        macro_rules! each {
            (|$($x:ident $operand:literal),*| $value:expr) => {
                for at in 0..len {
                    // SAFETY: the caller vouches for the runs.
                    unsafe {
                        $(let $x = from[$operand].add(at).read();)*
                        to.add(at).write($value)
                    }
                }
            };
        }
        macro_rules! dispatch {
            ($($unary:ident)*; $($binary:ident)*) => {
                match node {
                    $(Node::Unary(UnaryOp::$unary) => each!(|x 0| x.unary(UnaryOp::$unary)),)*
                    $(Node::Binary(BinaryOp::$binary) => each!(|a 0, b 1| a.binary(BinaryOp::$binary, b)),)*
                    Node::Unary(op) => each!(|x 0| x.unary(op)),
                    Node::Select => each!(|test 0, a 1, b 2| if test != T::default() { a } else { b }),
                    Node::Constant(value) => each!(| | T::constant(value)),
                    Node::Input(_) => unreachable!("the evaluator reads inputs"),
                }
            };
        }
        dispatch!(
            Neg Abs Square Sqrt Floor Ceil Round Not;
            Add Sub Mul Div Pow Max Min Less LessEqual Greater GreaterEqual Equal NotEqual And Or
        )
    }
}

/// `f32`, with vector code for the elementary functions.
struct Singles;

impl Kernel for Singles {
    type Args = Step;
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(step: &Step) {
        let (from, to, len) = (step.from[0].cast::<f32>(), step.to.cast::<f32>(), step.len);
        match step.node {
            Node::Unary(UnaryOp::Exp) => map_vectors!(V, from, to, len, |x| math::exp(x)),
            Node::Unary(UnaryOp::Log) => map_vectors!(V, from, to, len, |x| math::log(x)),
            Node::Unary(UnaryOp::Erf) => map_vectors!(V, from, to, len, |x| math::erf(x)),
            Node::Unary(UnaryOp::Rsqrt) => map_vectors!(V, from, to, len, |x| x.filled(1.0) / x.sqrt()),
            // SAFETY: the caller's promise is the same.
            Node::Unary(UnaryOp::Activation(activation)) => unsafe {
                V::enter::<Activate>(&Activate { activation, from, to, len })
            },
            // SAFETY: as above.
            _ => unsafe { ByDefinition::<f32>::run::<V>(step) },
        }
    }
}
