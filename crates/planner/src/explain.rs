//! A plan in words and figures, the same for every target.

use std::fmt;

use serde::Serialize;

/// What a plan chose, what it is expected to cost and what it beat.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    /// A short name for the method, fit for a table.
    pub method: String,
    /// Each decision, as a name and a value.
    pub decisions: Vec<(String, String)>,
    /// The unit of every time here.
    pub unit: Unit,
    /// The estimate.
    pub time: f64,
    /// The parts that add up to the estimate.
    pub terms: Vec<Term>,
    /// Temporary memory.
    pub temp_bytes: u64,
    /// The next best plans.
    pub runners_up: Vec<RunnerUp>,
}

/// How a target counts time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Wall-clock seconds.
    Seconds,
    /// Clock cycles.
    Cycles,
}

/// One part of an estimate.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Term {
    /// What the time goes on.
    pub name: &'static str,
    /// How much.
    pub time: f64,
}

/// A plan that lost.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RunnerUp {
    /// Its method.
    pub method: String,
    /// Its estimate.
    pub time: f64,
    /// Its temporary memory.
    pub temp_bytes: u64,
}

impl Unit {
    /// A time with its unit, scaled for reading.
    pub fn format(self, time: f64) -> String {
        match self {
            Self::Cycles => format!("{time:.0} cycles"),
            Self::Seconds if time >= 1.0 => format!("{time:.2} s"),
            Self::Seconds if time >= 1e-3 => format!("{:.2} ms", time * 1e3),
            Self::Seconds => format!("{:.2} us", time * 1e6),
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "method: {}", self.method)?;
        for (name, value) in &self.decisions {
            writeln!(f, "  {name:<24}{value}")?;
        }
        writeln!(f, "estimate: {}, {} temporary bytes", self.unit.format(self.time), self.temp_bytes)?;
        for term in self.terms.iter().filter(|term| term.time > 0.0) {
            writeln!(
                f,
                "  {:<24}{:>16}{:>5.0}%",
                term.name,
                self.unit.format(term.time),
                100.0 * term.time / self.time
            )?;
        }
        if !self.runners_up.is_empty() {
            writeln!(f, "runners-up:")?;
        }
        for rival in &self.runners_up {
            let (time, ratio) = (self.unit.format(rival.time), rival.time / self.time);
            writeln!(f, "  {:<40}{time:>16}{ratio:>6.2}x{:>12} bytes", rival.method, rival.temp_bytes)?;
        }
        Ok(())
    }
}
