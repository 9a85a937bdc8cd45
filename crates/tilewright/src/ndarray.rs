//! Views to and from the arrays of the `ndarray` crate, without copying. Needs the feature `ndarray`.
//!
//! ```
//! use ndarray::{Array3, array, s};
//! use tilewright::ndarray::{array_view, view, view_mut};
//! use tilewright::{Conv, ConvParams, Epilogue, Geometry, conv};
//!
//! let (x, w) = (array![[[1.0f32, 2.0, 3.0, 4.0]]], array![[[1.0f32, 10.0]]]);
//! let reversed = x.slice(s![.., .., ..;-1]);
//! let y = conv(&view(&reversed)?, &view(&w)?, &Geometry::default(), &Epilogue::default())?;
//! assert_eq!(array_view::<f32>(y.view())?, array![[[34.0, 23.0, 12.0]]].into_dyn());
//!
//! let layer = Conv::new(ConvParams::from_shapes(x.shape(), w.shape(), &Geometry::default())?)?;
//! let mut out = Array3::<f32>::zeros((1, 1, 3));
//! layer.forward_into(&view(&x)?, &view(&w)?, &Epilogue::default(), &mut view_mut(&mut out)?)?;
//! assert_eq!(out, array![[[21.0, 32.0, 43.0]]]);
//!
//! assert_eq!(array_view::<f32>(view(&reversed)?)?, reversed.into_dyn());
//! assert!(view(&x.slice(s![.., .., ..;2])).is_err());
//! # Ok::<(), tilewright::Error>(())
//! ```

use ::ndarray::{ArrayRef, ArrayViewD, Dimension, ShapeBuilder};

use crate::{Element, Error, Layout, Result, View, ViewMut};

/// An array to read. Its axes may lie in any order and direction, but without gaps, as others may have borrowed those.
pub fn view<T: Element, D: Dimension>(array: &ArrayRef<T, D>) -> Result<View<'_>> {
    let (origin, layout) = placement(array)?;
    View::with_layout(array.as_slice_memory_order().ok_or_else(|| has_gaps(&layout))?, origin, layout)
}

/// An array to write, on the same terms as [`view`].
pub fn view_mut<T: Element, D: Dimension>(array: &mut ArrayRef<T, D>) -> Result<ViewMut<'_>> {
    let (origin, layout) = placement(array)?;
    ViewMut::with_layout(array.as_slice_memory_order_mut().ok_or_else(|| has_gaps(&layout))?, origin, layout)
}

/// Any view, such as a result's, as an array.
pub fn array_view<T: Element>(view: View<'_>) -> Result<ArrayViewD<'_, T>> {
    view.elements::<T>()?;
    // ndarray takes a negative stride as its two's complement, and an empty array with none.
    let stride = |&stride: &isize| if view.layout().is_empty() { 0 } else { stride as usize };
    let shape = view.shape().to_vec().strides(view.layout().strides().iter().map(stride).collect());
    ArrayViewD::from_shape(shape, bytemuck::try_cast_slice(view.into_bytes()).unwrap_or_default())
        .map_err(|error| Error::Invalid(error.to_string()))
}

fn placement<T, D: Dimension>(array: &ArrayRef<T, D>) -> Result<(usize, Layout)> {
    let layout = Layout::new(array.shape(), array.strides())?;
    Ok((layout.span().start.unsigned_abs(), layout))
}

fn has_gaps(layout: &Layout) -> Error {
    Error::Invalid(format!("the array has gaps or repeats ({layout:?}); copy it with `as_standard_layout`"))
}
