//! What each reduction does to vectors of `f32`.

use tilewright_vector::Vector;

use crate::math::{exp_of_negative, log_of_normal};

/// A reduction so far, in each lane. Only log-add uses the second vector.
pub(super) type State<V> = [V; 2];

/// A reduction of each lane by itself.
pub(super) trait Fold: 'static {
    /// An input that changes nothing.
    const IDENTITY: f32;
    /// How many of the state's vectors are used.
    const PARTS: usize = 1;

    /// Combines two results.
    fn combine<V: Vector>(a: V, b: V) -> V;

    /// What an input contributes.
    #[inline(always)]
    fn term<V: Vector>(x: V) -> V {
        x
    }

    /// Takes in `N` inputs, a power of two. They combine in pairs first, which is more accurate and hides latency.
    #[inline(always)]
    fn absorb<V: Vector, const N: usize>(state: State<V>, mut inputs: [V; N]) -> State<V> {
        for input in &mut inputs {
            *input = Self::term(*input);
        }
        [Self::combine(state[0], in_pairs::<Self, V, N>(inputs)), state[1]]
    }

    #[inline(always)]
    fn merge<V: Vector>(a: State<V>, b: State<V>) -> State<V> {
        [Self::combine(a[0], b[0]), a[1]]
    }

    #[inline(always)]
    fn finish<V: Vector>(state: State<V>) -> V {
        state[0]
    }
}

#[inline(always)]
fn in_pairs<F: Fold + ?Sized, V: Vector, const N: usize>(mut values: [V; N]) -> V {
    for level in (0..N.ilog2()).rev() {
        for at in 0..1 << level {
            values[at] = F::combine(values[at], values[at + (1 << level)]);
        }
    }
    values[0]
}

macro_rules! folds {
    ($($name:ident: $identity:expr, |$a:ident, $b:ident| $combine:expr $(, |$x:ident| $term:expr)?;)*) => {$(
        pub(super) struct $name;

        impl Fold for $name {
            const IDENTITY: f32 = $identity;

            #[inline(always)]
            fn combine<V: Vector>($a: V, $b: V) -> V {
                $combine
            }

            $(#[inline(always)]
            fn term<V: Vector>($x: V) -> V {
                $term
            })?
        }
    )*};
}

folds! {
    Add: 0.0, |a, b| a + b;
    SquareAdd: 0.0, |a, b| a + b, |x| x * x;
    Mul: 1.0, |a, b| a * b;
    Max: f32::NEG_INFINITY, |a, b| a.maximum(b);
    Min: f32::INFINITY, |a, b| a.minimum(b);
}

/// Keeps the largest input so far, and the sum of each input's exponential over that one's. So it reads inputs once.
pub(super) struct LogAdd;

/// `exp(x - peak)`. Terms too small to matter count as `exp(-40)`, and so does the NaN from a peak that is not finite;
/// such a peak is the result anyway.
#[inline(always)]
fn share<V: Vector>(x: V, peak: V) -> V {
    exp_of_negative((x - peak).max(x.filled(-40.0)))
}

impl Fold for LogAdd {
    const PARTS: usize = 2;
    const IDENTITY: f32 = f32::NEG_INFINITY;

    #[inline(always)]
    fn combine<V: Vector>(a: V, b: V) -> V {
        a.maximum(b)
    }

    #[inline(always)]
    fn absorb<V: Vector, const N: usize>([old_peak, sum]: State<V>, mut inputs: [V; N]) -> State<V> {
        let peak = old_peak.maximum(in_pairs::<Self, V, N>(inputs));
        for input in &mut inputs {
            *input = share(*input, peak);
        }
        [peak, sum.mul_add(share(old_peak, peak), in_pairs::<Add, V, N>(inputs))]
    }

    #[inline(always)]
    fn merge<V: Vector>(a: State<V>, b: State<V>) -> State<V> {
        let peak = a[0].maximum(b[0]);
        [peak, a[1].mul_add(share(a[0], peak), b[1] * share(b[0], peak))]
    }

    #[inline(always)]
    fn finish<V: Vector>([peak, sum]: State<V>) -> V {
        peak + log_of_normal(sum.max(sum.filled(1.0)), sum.filled(0.0))
    }
}
