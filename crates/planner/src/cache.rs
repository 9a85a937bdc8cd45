//! Plans kept for reuse, within a number of bytes.

use std::collections::HashMap;
use std::hash::Hash;
use std::mem;

/// A cache that forgets what has gone unused for longest, a generation at a time.
#[derive(Debug)]
pub struct PlanCache<Key, Plan> {
    limit: usize,
    recent: Generation<Key, Plan>,
    older: Generation<Key, Plan>,
}

#[derive(Debug)]
struct Generation<Key, Plan> {
    plans: HashMap<Key, (Plan, usize)>,
    bytes: usize,
}

impl<Key, Plan> Default for Generation<Key, Plan> {
    fn default() -> Self {
        Self { plans: HashMap::new(), bytes: 0 }
    }
}

impl<Key: Eq + Hash, Plan: Clone> PlanCache<Key, Plan> {
    /// An empty cache that holds at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, recent: Generation::default(), older: Generation::default() }
    }

    /// The plan for a key, if it is still held.
    pub fn get(&mut self, key: &Key) -> Option<Plan> {
        if let Some((plan, _)) = self.recent.plans.get(key) {
            return Some(plan.clone());
        }
        let (key, (plan, bytes)) = self.older.plans.remove_entry(key)?;
        self.older.bytes -= bytes;
        self.insert(key, plan.clone(), bytes);
        Some(plan)
    }

    /// Holds a plan that takes `bytes` with its key, unless that is over half the limit.
    pub fn insert(&mut self, key: Key, plan: Plan, bytes: usize) {
        if bytes > self.limit / 2 {
            return;
        }
        if self.recent.bytes + bytes > self.limit / 2 {
            self.older = mem::take(&mut self.recent);
        }
        self.recent.bytes += bytes;
        if let Some((_, replaced)) = self.recent.plans.insert(key, (plan, bytes)) {
            self.recent.bytes -= replaced;
        }
    }

    /// The bytes held now.
    pub fn bytes(&self) -> usize {
        self.recent.bytes + self.older.bytes
    }
}
