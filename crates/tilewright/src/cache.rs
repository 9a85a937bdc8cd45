//! The plans that this process keeps for reuse, shared by every operator and thread and bounded in bytes.

use std::any::Any;
use std::hash::{BuildHasher, Hash};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, TryLockError};

use arc_swap::ArcSwapOption;
use tilewright_planner::PlanCache;

use crate::Result;

/// The limit that a process starts with, in bytes.
pub const DEFAULT_LIMIT: usize = 8 << 20;

/// What the table and the reference counts add to each plan.
const ENTRY_BYTES: usize = 96;

type Plans = PlanCache<u64, Arc<dyn Any + Send + Sync>>;

struct Shared {
    plans: Mutex<Plans>,
    limit: usize,
    process: u32,
}

static SHARED: ArcSwapOption<Shared> = ArcSwapOption::const_empty();
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// The most bytes that the cache holds.
pub fn limit() -> usize {
    SHARED.load().as_ref().map_or(DEFAULT_LIMIT, |shared| shared.limit)
}

/// The bytes that the cache holds now.
pub fn bytes() -> usize {
    with_plans(|plans| plans.bytes())
}

/// Empties the cache and gives it a new limit; 0 turns it off.
pub fn set_limit(bytes: usize) {
    start_afresh(bytes);
    GENERATION.fetch_add(1, Ordering::AcqRel);
}

/// Forgets every plan, including those that layers remember.
pub fn clear() {
    set_limit(limit());
}

/// Changes whenever plans that were handed out earlier should be forgotten.
pub(crate) fn generation() -> u64 {
    GENERATION.load(Ordering::Acquire)
}

/// The plan filed under `key`, or else the one that `make` returns with its size in bytes.
///
/// Only the key's hash is kept, so a look-up copies nothing; `fits` must tell whether a plan is the one for this key.
pub(crate) fn get_or_make<Plan: Any + Send + Sync>(
    key: impl Hash,
    fits: impl FnOnce(&Plan) -> bool,
    make: impl FnOnce() -> Result<(Plan, usize)>,
) -> Result<Arc<Plan>> {
    let hash = foldhash::quality::FixedState::default().hash_one((generation(), key));
    if let Some(plan) = with_plans(|plans| plans.get(&hash)).and_then(|plan| plan.downcast().ok())
        && fits(&plan)
    {
        return Ok(plan);
    }
    let (plan, bytes) = make()?;
    let plan = Arc::new(plan);
    with_plans(|plans| plans.insert(hash, plan.clone(), bytes + ENTRY_BYTES));
    Ok(plan)
}

fn start_afresh(limit: usize) {
    SHARED.store(Some(Arc::new(Shared { plans: Mutex::new(PlanCache::new(limit)), limit, process: process::id() })));
}

fn with_plans<T>(work: impl FnOnce(&mut Plans) -> T) -> T {
    loop {
        let current = SHARED.load();
        let plans = current.as_ref().and_then(|shared| match shared.plans.try_lock() {
            Ok(plans) => Some(plans),
            // After a fork the holder may be a thread that this process does not have.
            Err(TryLockError::WouldBlock) if shared.process != process::id() => None,
            Err(_) => Some(shared.plans.lock().unwrap_or_else(PoisonError::into_inner)),
        });
        match plans {
            Some(mut plans) => return work(&mut plans),
            None => start_afresh(limit()),
        }
    }
}
