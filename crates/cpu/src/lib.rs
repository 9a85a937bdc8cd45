//! The CPU as a tile machine: cores are tiles, L2 is tile memory, and traffic beyond L2 is the exchange.

pub mod cast;
pub mod conv;
mod crew;
mod machine;
pub mod map;
pub mod normalize;
mod options;
mod peak;
pub mod reduce;
pub mod resample;
pub mod rows;
pub mod threads;

pub use machine::Machine;
pub use options::Options;
pub use peak::measure_peak_gflops;
pub use tilewright_vector::Isa;
