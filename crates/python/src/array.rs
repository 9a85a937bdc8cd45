//! Python's arrays as views, without copying.
//!
//! An operator borrows each [`Input`], then takes the caller's `out` or allocates an [`Output`], runs, and finishes.

use std::ptr;

use dlpark::python::ImportedDlpack;
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use tilewright::{DType, Dims, Error, Layout, View, ViewMut, Wanted};

use crate::error::{Result, type_error, value_error};
use crate::{dlpack, dtype};

const CACHE_LINE: usize = 64;

/// Keeps an array's memory alive.
enum Owner<'py> {
    NumPy(Bound<'py, PyAny>),
    Foreign { object: Bound<'py, PyAny>, _loan: ImportedDlpack },
}

impl<'py> Owner<'py> {
    fn object(&self) -> &Bound<'py, PyAny> {
        let (Self::NumPy(object) | Self::Foreign { object, .. }) = self;
        object
    }
}

/// An array's memory, as its owner describes it.
struct Memory<'py> {
    /// The element at index zero.
    data: *mut u8,
    dtype: DType,
    layout: Layout,
    writable: bool,
    owner: Owner<'py>,
}

impl<'py> Memory<'py> {
    /// None if the elements cannot be used as they lie: byte-swapped, not aligned, or yet to be negated.
    #[inline(always)]
    fn of(name: &str, object: &Bound<'py, PyAny>) -> Result<Option<Self>> {
        let array = match object.cast_exact::<PyUntypedArray>() {
            Ok(array) => array,
            Err(_) => match object.cast::<PyUntypedArray>() {
                Ok(_) if object.hasattr(intern!(object.py(), "_mask"))? => {
                    return Err(type_error(format!("{name} is a masked array; its mask would be ignored, so fill it")));
                }
                Ok(array) => array,
                Err(_) => return Self::foreign(name, object),
            },
        };
        let descr = array.dtype();
        let dtype = match dtype::known(&descr) {
            Some(dtype) => dtype,
            None if descr.is_native_byteorder() == Some(false) => return dtype::of(name, &descr).map(|_| None),
            None => dtype::of(name, &descr)?,
        };
        // SAFETY: the object is a NumPy array, and we hold a reference to it.
        let fields = unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
        let (shape, shift) = (array.shape(), dtype.size().trailing_zeros());
        let (mut strides, mut low_bits) = (Dims::from_slice(array.strides()), fields.data.addr());
        for (stride, &size) in strides.iter_mut().zip(shape) {
            low_bits |= if size > 1 { *stride as usize } else { 0 };
            *stride >>= shift;
        }
        if low_bits.trailing_zeros() < shift && !shape.contains(&0) {
            return Ok(None);
        }
        let (layout, writable) = (Layout::new(shape, &strides)?, fields.flags & NPY_ARRAY_WRITEABLE != 0);
        Ok(Some(Self { data: fields.data.cast(), dtype, layout, writable, owner: Owner::NumPy(object.clone()) }))
    }

    fn foreign(name: &str, object: &Bound<'py, PyAny>) -> Result<Option<Self>> {
        if dlpack::is_lazily_negated(object)? {
            return Ok(None);
        }
        let dlpack::Loan { data, dtype, layout, writable, keeper } = dlpack::borrow(name, object)?;
        let owner = Owner::Foreign { object: object.clone(), _loan: keeper };
        Ok(Some(Self { data, dtype, layout, writable, owner }))
    }

    /// The bytes from the lowest element to the highest, and how many elements precede the one at index zero.
    #[inline(always)]
    fn extent(&self) -> (*mut [u8], usize) {
        let (span, size) = (self.layout.span(), self.dtype.size());
        let start =
            if span.is_empty() { ptr::dangling_mut() } else { self.data.wrapping_offset(span.start * size as isize) };
        (ptr::slice_from_raw_parts_mut(start, span.len() * size), span.start.unsigned_abs())
    }
}

/// An array to read.
pub struct Input<'py> {
    name: &'static str,
    /// Lives as long as the owner, not for all of `'py`.
    view: View<'py>,
    owner: Owner<'py>,
}

impl<'py> Input<'py> {
    /// Borrows the argument called `name`. It is copied only if its elements cannot be used as they lie.
    #[inline(always)]
    pub fn new(name: &'static str, object: &Bound<'py, PyAny>) -> Result<Self> {
        let Some(memory) = Memory::of(name, object)? else { return Self::copy(name, object) };
        let (bytes, origin) = memory.extent();
        // SAFETY: an array's elements lie in one allocation, which `owner` keeps alive for as long as `view()` lends
        // it. We write to it nowhere, as `Output::given` refuses overlap; as with NumPy's own functions, other threads
        // must leave it alone during the call.
        let view = View::from_bytes(unsafe { &*bytes }, memory.dtype, origin, memory.layout)?;
        Ok(Self { name, view, owner: memory.owner })
    }

    /// Borrows an argument that may be `None`.
    #[inline(always)]
    pub fn optional(name: &'static str, object: Option<&Bound<'py, PyAny>>) -> Result<Option<Self>> {
        object.map(|object| Self::new(name, object)).transpose()
    }

    #[cold]
    fn copy(name: &'static str, object: &Bound<'py, PyAny>) -> Result<Self> {
        let py = object.py();
        if dlpack::is_lazily_negated(object)? {
            return Self::new(name, &object.call_method0("resolve_neg")?);
        }
        let native = object.getattr(intern!(py, "dtype"))?.call_method1(intern!(py, "newbyteorder"), ("=",))?;
        Self::new(name, &py.import("numpy")?.call_method1(intern!(py, "array"), (object, native))?)
    }

    /// Gives FP8 elements their scale.
    #[inline(always)]
    pub fn set_scale(&mut self, scale: i32) -> Result<()> {
        self.view.set_scale(scale).map_err(|error| value_error(format!("{}: {error}", self.name)))
    }

    pub fn view(&self) -> &View<'_> {
        &self.view
    }
}

/// An array to write.
pub struct Output<'py> {
    /// Lives as long as the owner, not for all of `'py`.
    view: ViewMut<'py>,
    owner: Owner<'py>,
    /// The foreign array whose library a new result belongs in.
    example: Option<Bound<'py, PyAny>>,
}

impl<'py> Output<'py> {
    /// Borrows the caller's `out`, which must lie clear of every input.
    #[inline(always)]
    pub fn given(out: &Bound<'py, PyAny>, inputs: &[Option<&Input>]) -> Result<Self> {
        let Some(memory) = Memory::of("out", out)? else {
            return Err(value_error("out must be aligned, in native byte order and not a negated view".into()));
        };
        if !memory.writable {
            return Err(value_error("out is read-only".into()));
        }
        let overlaps = |input: &&&Input| overlap(input.view.bytes(), memory.extent().0);
        if let Some(input) = inputs.iter().flatten().find(overlaps) {
            return Err(value_error(format!(
                "out overlaps the memory that {} spans; give a separate array",
                input.name
            )));
        }
        Self::new(memory, None)
    }

    /// A new array with a dense layout that starts on a cache line, to be returned in the library that `like` is from.
    pub fn allocate(dtype: DType, layout: Layout, like: &Input<'py>) -> Result<Self> {
        Self::allocate_in(like.owner.object().py(), dtype, layout, Some(like))
    }

    /// As [`allocate`](Self::allocate); with nothing to be like, the array is NumPy's.
    pub fn allocate_in(py: Python<'py>, dtype: DType, layout: Layout, like: Option<&Input<'py>>) -> Result<Self> {
        let size = dtype.size();
        let (len, slack) = (layout.len(), CACHE_LINE / size);
        // NumPy's own allocator, for its huge pages and so that tracemalloc sees the result.
        // SAFETY: without data, NumPy allocates its own.
        let (buffer, start) =
            unsafe { new_array(py, dtype, &[len + slack], None) }.map_err(|_| Error::OutOfMemory(len * size))?;
        let data = start.wrapping_add(start.addr().wrapping_neg() % CACHE_LINE);
        let strides = byte_strides(&layout, size);
        // SAFETY: a dense layout spans `len` elements, which the buffer has after `data`, and the array takes over our
        // reference to the buffer.
        let array = unsafe {
            let (array, _) = new_array(py, dtype, layout.shape(), Some((&strides, data)))?;
            PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), buffer.into_ptr());
            array
        };
        let example =
            like.filter(|like| matches!(like.owner, Owner::Foreign { .. })).map(|like| like.owner.object().clone());
        Self::new(Memory { data, dtype, layout, writable: true, owner: Owner::NumPy(array) }, example)
    }

    #[inline(always)]
    fn new(memory: Memory<'py>, example: Option<Bound<'py, PyAny>>) -> Result<Self> {
        let (bytes, origin) = memory.extent();
        // SAFETY: as in `Input::new`; both callers have made sure that it is writable and shared with no input.
        let view = ViewMut::from_bytes(unsafe { &mut *bytes }, memory.dtype, origin, memory.layout)?;
        Ok(Self { view, owner: memory.owner, example })
    }

    /// Checks the `dtype` argument, if there is one, against the array.
    #[inline(always)]
    pub fn check_dtype(&self, dtype: Option<DType>) -> Result<()> {
        match dtype.filter(|&dtype| dtype != self.dtype()) {
            Some(dtype) => Err(type_error(format!("dtype is {dtype}, but out holds {}", self.dtype()))),
            None => Ok(()),
        }
    }

    /// Gives FP8 elements their scale.
    #[inline(always)]
    pub fn set_scale(&mut self, scale: i32) -> Result<()> {
        self.view.set_scale(scale).map_err(|error| value_error(format!("the result: {error}")))
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        self.view.reborrow()
    }

    pub fn wanted(&self) -> Wanted<'_> {
        Wanted { dtype: self.dtype(), layout: Some(self.layout()) }
    }

    pub fn dtype(&self) -> DType {
        self.view.dtype()
    }

    pub fn layout(&self) -> &Layout {
        self.view.layout()
    }

    /// Has `work` fill the array, and returns it. Other Python threads run meanwhile, unless the work is expected to
    /// take so few `seconds` that waiting to get the interpreter back would cost more.
    #[inline(always)]
    pub fn fill(
        mut self,
        seconds: Option<f64>,
        work: impl FnOnce(&mut ViewMut) -> tilewright::Result<()> + Send,
    ) -> Result<Bound<'py, PyAny>> {
        let (object, view) = (self.owner.object(), &mut self.view);
        match seconds {
            Some(seconds) if seconds < 5e-6 => work(view)?,
            _ => object.py().detach(|| work(view))?,
        }
        match &self.example {
            Some(example) => Ok(dlpack::convert_like(object, example)?),
            None => Ok(object.clone()),
        }
    }
}

/// Lends `work` the bytes and formats of two short, row-major NumPy arrays of one shape that lie apart. It is the quick
/// way for calls that take less time than describing their arrays would; `None` sends a call the usual way.
#[inline(always)]
pub fn with_short_runs<T>(
    input: &Bound<PyAny>,
    out: &Bound<PyAny>,
    work: impl FnOnce(&[u8], DType, &mut [u8], DType) -> Option<T>,
) -> Option<T> {
    const LONGEST: usize = 8192;
    let run = |array: &Bound<PyUntypedArray>, flags| {
        // SAFETY: the object is a NumPy array, and we hold a reference to it.
        let fields = unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
        let len = array.len();
        let dtype =
            dtype::known(&array.dtype()).filter(|_| fields.flags & flags == flags && (1..=LONGEST).contains(&len))?;
        Some((ptr::slice_from_raw_parts_mut(fields.data.cast::<u8>(), len * dtype.size()), dtype))
    };
    let (input, out) = (input.cast_exact::<PyUntypedArray>().ok()?, out.cast_exact::<PyUntypedArray>().ok()?);
    let flags = npyffi::NPY_ARRAY_C_CONTIGUOUS | npyffi::NPY_ARRAY_ALIGNED;
    let ((read, from), (written, to)) = (run(input, flags)?, run(out, flags | NPY_ARRAY_WRITEABLE)?);
    if overlap(read, written) || !input.shape().iter().eq(out.shape()) {
        return None;
    }
    // SAFETY: as in `Input::new` and `Output::new`; the runs are the arrays' elements, and lie apart.
    unsafe { work(&*read, from, &mut *written, to) }
}

#[inline(always)]
fn overlap(a: *const [u8], b: *const [u8]) -> bool {
    a.addr().max(b.addr()) < (a.addr() + a.len()).min(b.addr() + b.len())
}

/// A layout gives short axes a stride of 0, which other libraries take for broadcasting; they get a dense one.
fn byte_strides(layout: &Layout, size: usize) -> Dims<isize> {
    let mut strides = Dims::from_slice(layout.strides());
    let mut step = 1;
    for (stride, &length) in strides.iter_mut().zip(layout.shape()).rev() {
        let own = if length > 1 { *stride } else { step };
        step = step.max(own * length as isize);
        *stride = own * size as isize;
    }
    strides
}

/// A writable NumPy array and the address of its data.
///
/// # Safety
/// If strides and data are given, they describe memory that outlives the array.
unsafe fn new_array<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    over: Option<(&[isize], *mut u8)>,
) -> PyResult<(Bound<'py, PyAny>, *mut u8)> {
    let descr = dtype::descriptor(py, dtype)?.clone().into_dtype_ptr();
    let (strides, data, flags) = match over {
        Some((strides, data)) => (strides.as_ptr().cast_mut(), data, NPY_ARRAY_WRITEABLE),
        None => (ptr::null_mut(), ptr::null_mut(), 0),
    };
    // SAFETY: NumPy takes over the descriptor and only reads the shape and strides, whose sizes fit an `isize`.
    unsafe {
        let (kind, dims) = (npyffi::get_type_object(py, NpyTypes::PyArray_Type), shape.as_ptr().cast_mut().cast());
        let rank = shape.len() as _;
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            kind,
            descr,
            rank,
            dims,
            strides,
            data.cast(),
            flags,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        let data = (*npyffi::_PyArray_GET_ITEM_DATA(array.as_ptr().cast())).data.cast();
        Ok((array, data))
    }
}
