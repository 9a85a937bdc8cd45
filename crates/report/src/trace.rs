//! A survey as a trace that Perfetto opens.

use serde_json::{Value, json};
use tilewright::Unit;

use crate::Summary;

const ESTIMATED: u32 = 1;
const MEASURED: u32 = 2;

/// The layers end to end in the Trace Event format: as estimated, with each estimate's terms within it, and as measured.
///
/// A tile machine's cycle is shown as a nanosecond.
pub fn trace(summary: &Summary) -> Value {
    let (nanoseconds, estimated) = match summary.unit {
        Unit::Seconds => (1e9, "estimated"),
        Unit::Cycles => (1.0, "estimated (1 ns is 1 cycle)"),
    };
    let named = |what: &str, track: u32, name: &str| json!({"ph": "M", "pid": 1, "tid": track, "name": what, "args": {"name": name}});
    // Whole nanoseconds, so that rounding cannot make neighbours overlap.
    let slice = |track: u32, name: &str, start: f64, length: f64, args: Value| json!({"ph": "X", "pid": 1, "tid": track, "name": name, "ts": start / 1e3, "dur": length / 1e3, "args": args});
    let mut events =
        vec![named("process_name", ESTIMATED, &summary.machine), named("thread_name", ESTIMATED, estimated)];
    events.extend(summary.measured_seconds.map(|_| named("thread_name", MEASURED, "measured")));
    let (mut estimated_end, mut measured_end) = (0.0, 0.0);
    for row in &summary.layers {
        let layer = row.layer;
        let args = json!({"operator": layer.operator, "result": row.shape(), "method": row.method, "temp_bytes": row.temp_bytes});
        if let Some(length) = layer.measured_seconds.map(|seconds| (seconds * 1e9).round()) {
            events.push(slice(MEASURED, &layer.name, measured_end, length, args.clone()));
            measured_end += length;
        }
        let Some((plan, estimate)) = layer.plan.as_ref().zip(row.estimate) else { continue };
        let (mut start, length) = (estimated_end, (estimate * nanoseconds).round());
        events.push(slice(ESTIMATED, &layer.name, start, length, args));
        estimated_end += length;
        for term in plan.explain().terms {
            let length = (term.time * nanoseconds).floor().min(estimated_end - start);
            if length > 0.0 {
                events.push(slice(ESTIMATED, term.name, start, length, json!({})));
                start += length;
            }
        }
    }
    json!({"displayTimeUnit": "ns", "traceEvents": events})
}
