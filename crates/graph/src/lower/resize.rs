//! Resizing, as taps along each axis.

use tilewright_core::resample::{AxisTaps, Resampling, Tap};
use tilewright_core::{Dims, Error, Result, ensure};

use super::call::{axes, sizes};
use super::{Call, Operator, index, pool};
use crate::Id;

pub const OPERATORS: &[Operator] = &[Operator::new("Resize", resize).settings_from(1)];

const COORDINATES: [&str; 7] = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

/// What happens to one axis.
struct Stretch {
    axis: usize,
    from: usize,
    to: usize,
    /// The scale as a fraction, so that one that comes from two sizes is exact.
    scale: (f64, f64),
    /// The part of the input that a crop keeps, from 0 to 1.
    region: (f64, f64),
}

impl Stretch {
    /// Where a result lies in the input; nowhere if a crop puts it outside.
    fn source(&self, result: usize, coordinates: &str) -> Option<f64> {
        let (x, from, to) = (result as f64, self.from as f64, self.to as f64);
        let shrink = |x: f64| x * self.scale.1 / self.scale.0;
        let share = |whole: f64| if self.to > 1 { x * whole / (to - 1.0) } else { whole / 2.0 };
        Some(match coordinates {
            "pytorch_half_pixel" | "align_corners" if self.to == 1 => 0.0,
            "align_corners" => share(from - 1.0),
            "asymmetric" => shrink(x),
            "tf_half_pixel_for_nn" => shrink(x + 0.5),
            "half_pixel_symmetric" => (from - shrink(to)) / 2.0 + shrink(x + 0.5) - 0.5,
            "tf_crop_and_resize" => {
                let place = self.region.0 * (from - 1.0) + share((self.region.1 - self.region.0) * (from - 1.0));
                return (0.0..=from - 1.0).contains(&place).then_some(place);
            }
            _ => shrink(x + 0.5) - 0.5,
        })
    }
}

fn stretches(call: &mut Call, shape: &[usize]) -> Result<Vec<Stretch>> {
    let moved = call.ints("axes")?.map_or_else(|| Ok((0..shape.len()).collect()), |given| axes(&given, shape.len()))?;
    let count = moved.len();
    let region = call.float_setting(1)?.unwrap_or_default();
    let scales = call.float_setting(2)?.filter(|scales| !scales.is_empty());
    let wanted = call.int_setting("sizes", 3)?.filter(|sizes| !sizes.is_empty());
    let from = |at: usize| shape[moved[at]];
    ensure!((0..count).all(|at| from(at) > 0), "shape {shape:?} is empty along an axis that is resized");
    let results: Dims<(usize, (f64, f64))> = match (scales, wanted) {
        (Some(scales), None) => {
            let valid = scales.len() == count && scales.iter().all(|&scale| scale > 0.0 && scale.is_finite());
            ensure!(valid, "scales is {scales:?}, but needs {count} positive values");
            let size =
                |at: usize| if scales[at] == 1.0 { from(at) } else { (from(at) as f32 * scales[at] as f32) as _ };
            (0..count).map(|at| (size(at), (scales[at], 1.0))).collect()
        }
        (None, Some(wanted)) => {
            ensure!(wanted.len() == count, "sizes is {wanted:?}, but needs {count} values");
            let wanted = sizes("sizes", &wanted)?;
            let fractions = (0..count).map(|at| (wanted[at] as f64, from(at) as f64));
            let by_value = |a: &(f64, f64), b: &(f64, f64)| (a.0 * b.1).total_cmp(&(b.0 * a.1));
            let common = match call.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])? {
                "not_larger" => fractions.clone().min_by(by_value),
                "not_smaller" => fractions.clone().max_by(by_value),
                _ => None,
            };
            let scales = fractions.map(|own| common.unwrap_or(own)).enumerate();
            scales.map(|(at, scale)| ((from(at) as f64 * scale.0 / scale.1).round() as usize, scale)).collect()
        }
        _ => return Err(Error::Invalid("it needs either scales or sizes".into())),
    };
    let region = |at: usize| if region.len() == 2 * count { (region[at], region[count + at]) } else { (0.0, 1.0) };
    let stretch = |(at, (to, scale))| Stretch { axis: moved[at], from: from(at), to, scale, region: region(at) };
    Ok(results.into_iter().enumerate().map(stretch).collect())
}

fn nearest_taps(call: &Call, stretch: &Stretch, coordinates: &str) -> Result<AxisTaps> {
    let rounding = call.choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?;
    let round = |place: f64| match rounding {
        "round_prefer_floor" => (place - 0.5).ceil(),
        "round_prefer_ceil" => (place + 0.5).floor(),
        "floor" => place.floor(),
        _ => place.ceil(),
    };
    AxisTaps::new(stretch.from, stretch.to, 1, |result, taps| {
        let index = stretch.source(result, coordinates).map(|place| (round(place) as usize).min(stretch.from - 1));
        taps.extend(index.map(|index| Tap { index, weight: 1.0 }));
    })
}

fn filter_taps(call: &Call, stretch: &Stretch, coordinates: &str, cubic: bool) -> Result<AxisTaps> {
    let (a, excludes_outside) = (call.float("cubic_coeff_a")?.unwrap_or(-0.75), call.flag("exclude_outside", false)?);
    let widening = if call.flag("antialias", false)? { (stretch.scale.1 / stretch.scale.0).max(1.0) } else { 1.0 };
    let reach = widening * if cubic { 2.0 } else { 1.0 };
    let filter = |distance: f64| match distance.abs() / widening {
        d if !cubic => (1.0 - d).max(0.0),
        d if d < 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
        d if d < 2.0 => a * (d - 1.0) * (d - 2.0) * (d - 2.0),
        _ => 0.0,
    };
    let last = stretch.from as i64 - 1;
    AxisTaps::new(stretch.from, stretch.to, (2.0 * reach + 1.0) as usize, |result, taps| {
        let Some(place) = stretch.source(result, coordinates) else { return };
        let weights = ((place - reach).ceil() as i64..=(place + reach).floor() as i64)
            .filter(|index| !excludes_outside || (0..=last).contains(index))
            .map(|index| (index.clamp(0, last) as usize, filter(index as f64 - place)))
            .filter(|tap| tap.1 != 0.0);
        let total: f64 = weights.clone().map(|tap| tap.1).sum();
        taps.extend(weights.map(|(index, weight)| Tap { index, weight: (weight / total) as f32 }));
    })
}

fn resize(call: &mut Call) -> Result<Id> {
    let mut x = call.input(0)?;
    let (shape, mode) = (call.shape(x), call.choice("mode", &["nearest", "linear", "cubic"])?);
    let coordinates = call.choice("coordinate_transformation_mode", &COORDINATES)?;
    let crops = coordinates == "tf_crop_and_resize";
    let mut axes = vec![None; shape.len()];
    for stretch in stretches(call, &shape)?.iter().filter(|stretch| crops || stretch.scale.0 != stretch.scale.1) {
        let taps = match mode {
            "nearest" => nearest_taps(call, stretch, coordinates)?,
            _ => filter_taps(call, stretch, coordinates, mode == "cubic")?,
        };
        if mode == "nearest" && !crops && !call[x].dtype.fits_f32() {
            let indices: Vec<_> = (0..stretch.to).map(|result| taps.of(result)[0].index as i64).collect();
            x = index::pick(call, x, stretch.axis, &indices)?;
        } else {
            axes[stretch.axis] = Some(taps);
        }
    }
    let fill = call.float("extrapolation_value")?.unwrap_or(0.0) as f32;
    pool::resample(call, x, Resampling { axes, maximum: false, fill })
}
