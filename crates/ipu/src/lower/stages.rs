//! Combining, across tiles, the rows of partial results.

use std::collections::HashMap;

use tilewright_core::{Format, Result};

use crate::partition::share;
use crate::precision::DATA_PATH_BYTES;
use crate::program::{Program, Shard, Variable, VariableId};

/// One stage's variables.
pub(super) struct Stage {
    /// Each tile's rows, for its run of the outputs.
    pub gathered: VariableId,
    /// Where it puts their combination.
    pub combined: VariableId,
    pub is_last: bool,
}

/// Takes a variable whose pieces are each one row of a whole region down to one row, in stages with these fan-ins. All
/// the tiles of a region share each stage's work; `combine` adds the compute set. The last stage writes `format`.
pub(super) fn combine_rows(
    program: &mut Program,
    name: &str,
    (mut partials, format): (VariableId, Format),
    fan_ins: &[u64],
    mut combine: impl FnMut(&mut Program, Stage) -> Result<()>,
) -> Result<VariableId> {
    let first = program[partials].clone();
    let mut by_region: HashMap<_, Vec<&Shard>> = HashMap::new();
    first.shards.iter().for_each(|shard| by_region.entry(&shard.region).or_default().push(shard));
    by_region.values_mut().for_each(|shards| shards.sort_by_key(|shard| shard.rows.start));
    // Whole vectors, which are two loads wide, suit the fastest vertices.
    let grain = 2 * DATA_PATH_BYTES as usize / first.format.dtype().size();

    for (stage, &fan_in) in fan_ins.iter().enumerate() {
        let (source, is_last) =
            (program[partials].like(format!("{name} gathered partials"), first.format), stage + 1 == fan_ins.len());
        let rows = source.rows.div_ceil(fan_in as usize);
        let (mut gathered, mut combined) = (Vec::new(), Vec::new());
        for (tiles, row) in by_region.values().flat_map(|tiles| (0..rows).map(move |row| (tiles, row))) {
            let team = &tiles[share(tiles.len(), rows, row)];
            for (place, &shard) in team.iter().enumerate() {
                let run = shard.clone().dealt(team.len(), place, grain);
                gathered.push(Shard { rows: share(source.rows, rows, row), ..run.clone() });
                combined.push(Shard { rows: row..row + 1, ..run });
            }
        }
        let result = match is_last {
            true => source.like(format!("{name} result"), format),
            false => source.like(format!("{name} partials"), first.format),
        };
        let combined = program.add(Variable { rows, shards: combined, ..result })?;
        let gathered = program.add(Variable { shards: gathered, ..source })?;
        program.exchange(format!("{name}: exchange partials"), partials, gathered, Vec::new())?;
        combine(program, Stage { gathered, combined, is_last })?;
        partials = combined;
    }
    Ok(partials)
}
