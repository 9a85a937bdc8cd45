//! The vertices that lowered programs are made of, each beside its cycle estimator.

pub(crate) mod cast;
pub(crate) mod convolve;
pub(crate) mod copy;
pub(crate) mod elementwise;
pub(crate) mod reduce;
