//! Folded constants and packed weights, which a model's programs share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tilewright_graph::{Id, Place, Schedule};

use super::program::{fold, view_of};
use crate::{Layout, PackedWeights, Result, Tensor};

/// Values that last as long as some program holds them.
///
/// The lock is never waited for: a thread that finds it held, as after a fork, makes a value of its own.
#[derive(Debug)]
struct Shared<Key, Value>(Mutex<HashMap<Key, Weak<Value>>>);

impl<Key, Value> Default for Shared<Key, Value> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Key: Eq + std::hash::Hash, Value> Shared<Key, Value> {
    fn get_or_make(&self, key: Key, make: impl FnOnce() -> Result<Arc<Value>>) -> Result<Arc<Value>> {
        if let Some(held) = self.0.try_lock().ok().and_then(|values| values.get(&key)?.upgrade()) {
            return Ok(held);
        }
        let value = make()?;
        if let Ok(mut values) = self.0.try_lock() {
            if values.len() == values.capacity() {
                values.retain(|_, value| value.strong_count() > 0);
            }
            values.insert(key, Arc::downgrade(&value));
        }
        Ok(value)
    }
}

#[derive(Debug, Default)]
pub(super) struct Constants {
    tensors: Shared<u64, Tensor>,
    weights: Shared<(u64, usize, Layout), PackedWeights>,
}

impl Constants {
    pub fn tensor(&self, schedule: &Schedule, id: Id) -> Result<Arc<Tensor>> {
        self.tensors.get_or_make(schedule.fingerprint(id), || schedule.constant(id, &fold))
    }

    /// The weights at a place in a constant. They have the place's shape, and are row-major.
    pub fn weights(&self, schedule: &Schedule, id: Id, place: &Place) -> Result<Arc<PackedWeights>> {
        self.weights.get_or_make((schedule.fingerprint(id), place.origin, place.layout.clone()), || {
            let tensor = schedule.constant(id, &fold)?;
            Ok(Arc::new(
                match place.layout == *tensor.layout() && place.layout == Layout::contiguous(tensor.shape())? {
                    true => PackedWeights::shared(tensor),
                    false => PackedWeights::new(&view_of(tensor.view().into_bytes(), place)?)?,
                },
            ))
        })
    }
}
