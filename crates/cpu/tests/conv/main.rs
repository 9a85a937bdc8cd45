//! Convolution plans against the reference.

mod case;
mod methods;
mod planning;
mod promises;
#[allow(dead_code)]
#[path = "../numbers/samples.rs"]
mod samples;
