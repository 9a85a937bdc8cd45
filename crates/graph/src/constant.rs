//! The tensors that a model stores.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use tilewright_core::{DType, Dims, Error, Result, Tensor};

use crate::onnx::ExternalData;

/// A tensor that is part of a model. One that lies in a file of its own is read when it is first needed.
pub struct Constant {
    dtype: DType,
    shape: Dims<usize>,
    /// Equal only for constants with the same contents.
    identity: u64,
    pub(crate) external: Option<ExternalData>,
    tensor: OnceLock<Arc<Tensor>>,
}

fn fresh_identity() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Constant {
    /// A constant that is in memory.
    pub fn new(tensor: Tensor) -> Arc<Self> {
        Self::held(tensor, fresh_identity())
    }

    /// A small constant that is made again for each input size, and so is known by its contents.
    pub(crate) fn literal(tensor: Tensor) -> Arc<Self> {
        let mut hasher = DefaultHasher::new();
        tensor.view().bytes().hash(&mut hasher);
        Self::held(tensor, hasher.finish())
    }

    pub(crate) fn external(dtype: DType, shape: Dims<usize>, data: ExternalData) -> Arc<Self> {
        Arc::new(Self { dtype, shape, identity: fresh_identity(), external: Some(data), tensor: OnceLock::new() })
    }

    fn held(tensor: Tensor, identity: u64) -> Arc<Self> {
        let (dtype, shape) = (tensor.dtype(), Dims::from_slice(tensor.shape()));
        Arc::new(Self { dtype, shape, identity, external: None, tensor: Arc::new(tensor).into() })
    }

    /// The format of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements.
    pub fn tensor(&self) -> Result<&Arc<Tensor>> {
        if let Some(tensor) = self.tensor.get() {
            return Ok(tensor);
        }
        let external = self.external.as_ref().ok_or_else(|| Error::Invalid("a constant has no data".into()))?;
        let tensor = external.read(self.dtype, &self.shape)?;
        Ok(self.tensor.get_or_init(|| Arc::new(tensor)))
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "constant {} ({} {:?})", self.identity, self.dtype, self.shape)
    }
}
