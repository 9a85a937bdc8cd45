//! The extension module behind the `tilewright` Python package: arrays and arguments in, calls to the Rust API out.

mod arguments;
mod array;
mod cast;
mod conv;
mod dlpack;
mod dtype;
mod elementwise;
mod error;
mod ipu;
mod model;
mod normalize;
mod operands;
mod params;
mod plan;
mod product;
mod reduce;
mod settings;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::cast::{best_scale, cast, cast_accuracy, from_metadata, to_metadata};
    #[pymodule_export]
    use crate::conv::{Conv, conv, conv_transpose};
    #[pymodule_export]
    use crate::elementwise::elementwise;
    #[pymodule_export]
    use crate::ipu::{
        MultiPlan, Profile, Step, candidates, memory_curve, plan_together, profile, profile_cast, profile_reduce,
    };
    #[pymodule_export]
    use crate::model::{Model, load_onnx};
    #[pymodule_export]
    use crate::normalize::{batch_norm, batch_norm_grad, channel_moments};
    #[pymodule_export]
    use crate::operands::{PackedWeights, pack};
    #[pymodule_export]
    use crate::params::ConvParams;
    #[pymodule_export]
    use crate::plan::{Plan, plan};
    #[pymodule_export]
    use crate::product::{linear, linear_input_grad, linear_weight_grad, matmul};
    #[pymodule_export]
    use crate::reduce::{explain_reduce, reduce};
    #[pymodule_export]
    use crate::settings::{
        cache_info, clear_cache, clear_tuning, describe_target, load_tuning, set_cache_limit, share_openmp, time_plans,
        tune,
    };

    #[pymodule_init]
    fn check_environment(_module: &pyo3::Bound<pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        Ok(tilewright::Machine::check_environment().map_err(crate::error::Raise::from)?)
    }

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
