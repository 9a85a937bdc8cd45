//! Tile machines as data.

use std::fs::File;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tilewright_core::{Error, Result, ensure};

use crate::Precision;
use crate::parse::{self, unknown};

/// The version of the machine file that this release writes.
const FILE_VERSION: u64 = 1;

/// A bulk-synchronous machine of tiles with private memory. Loads are 64 bits wide on all of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    /// What plans and messages call it.
    pub name: String,
    /// How many tiles there are.
    pub tiles: u64,
    /// Each tile's memory.
    pub bytes_per_tile: u64,
    /// Threads that take turns on a tile, one instruction each.
    pub workers_per_tile: u64,
    /// What one tile can send, and receive, in a cycle.
    pub exchange_bytes_per_cycle: u64,
    /// Neighbours that pool their buses when they receive the same data; 1 if none do.
    pub tiles_per_shared_exchange_bus: u64,
    /// The best rate of a copy within a tile.
    pub memcpy_bytes_per_cycle: u64,
    /// The size of the matrix engine.
    pub conv_units: ConvUnits,
    /// The rate at which 128-bit loads fill the matrix engine; ordinary loads reach half of it.
    pub conv_unit_weight_load_bytes_per_cycle: u64,
    /// The most partials, the first row aside, that the contiguous reduction vertex can hold.
    pub contiguous_reduce_bytes: u64,
    /// The longest hardware loop.
    pub repeat_count_max: u64,
    /// The narrowest store that does not disturb its neighbours.
    pub atomic_store_bytes: u64,
    /// Costs that profiles count and estimates do not.
    pub overheads: Overheads,
}

/// Units of the matrix engine, by input and partial type; 0 where it lacks the pairing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConvUnits {
    /// Float inputs and partials.
    pub float_float: u64,
    /// Half inputs with float partials.
    pub half_float: u64,
    /// Half inputs and partials.
    pub half_half: u64,
    /// Quarter inputs with half partials; a machine without these has no FP8 instructions at all.
    pub quarter_half: u64,
}

/// What a profile counts beyond bandwidth and the vertices' own loops. Times are in tile cycles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Overheads {
    /// For all tiles to meet before an exchange, and for its first word to arrive.
    pub sync: u64,
    /// For the supervisor to start a compute set's vertices and see them end.
    pub launch: u64,
    /// To transpose one load's worth of elements, or one element where the blocks do not line up with loads.
    pub transpose: u64,
    /// To gather the same from an address of its own, as an expansion does.
    pub gather: u64,
    /// The share of a tile's sending or receiving, whichever is shorter, that cannot overlap the other, because each
    /// message needs both its ends free.
    pub exchange_conflict_percent: u64,
}

impl Machine {
    /// The names that [`builtin`](Self::builtin) knows.
    pub const BUILTIN: [&str; 3] = ["ipu1", "ipu2", "ipu21"];

    /// Graphcore's Mk1 (`ipu1`), Mk2 (`ipu2`) or Mk2 with FP8 (`ipu21`).
    pub fn builtin(name: &str) -> Result<Self> {
        let mk2 = Self {
            name: name.into(),
            tiles: 1472,
            bytes_per_tile: 624 << 10,
            workers_per_tile: 6,
            exchange_bytes_per_cycle: 4,
            tiles_per_shared_exchange_bus: 2,
            memcpy_bytes_per_cycle: 8,
            conv_units: ConvUnits { float_float: 16, half_float: 8, half_half: 16, quarter_half: 0 },
            conv_unit_weight_load_bytes_per_cycle: 16,
            contiguous_reduce_bytes: 32 << 10,
            repeat_count_max: 65535,
            atomic_store_bytes: 4,
            overheads: Overheads { sync: 250, launch: 300, transpose: 7, gather: 12, exchange_conflict_percent: 40 },
        };
        match name {
            "ipu1" => Ok(Self {
                tiles: 1216,
                bytes_per_tile: 256 << 10,
                conv_units: ConvUnits { float_float: 8, half_half: 8, ..mk2.conv_units },
                contiguous_reduce_bytes: 0,
                repeat_count_max: 4095,
                ..mk2
            }),
            "ipu2" => Ok(mk2),
            "ipu21" => Ok(Self { conv_units: ConvUnits { quarter_half: 16, ..mk2.conv_units }, ..mk2 }),
            _ => Err(unknown("tile machine", name, Self::BUILTIN)),
        }
    }

    /// Whether a target's name is that of a machine file.
    pub fn is_file_name(target: &str) -> bool {
        Path::new(target).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    }

    /// A built-in machine by its name, or the machine in a file whose name ends in `.toml`.
    pub fn named(target: &str) -> Result<Self> {
        if !Self::is_file_name(target) {
            return Self::builtin(target);
        }
        let in_file = |error: &dyn std::fmt::Display| Error::Invalid(format!("machine file {target}: {error}"));
        let text = File::open(target)
            .map(DecodeReaderBytes::new)
            .and_then(std::io::read_to_string)
            .map_err(|error| in_file(&error))?;
        Self::from_toml(&text).map_err(|error| in_file(&error))
    }

    /// Reads a machine file. With `base = "ipu2"` or the like, it need only give what differs.
    pub fn from_toml(text: &str) -> Result<Self> {
        let file = toml::from_str(text).map_err(|error| Error::Invalid(error.to_string().trim_end().into()))?;
        Self::from_value(file)
    }

    /// Reads what a machine file holds from a JSON object.
    pub fn from_value(description: Value) -> Result<Self> {
        let mut fields: parse::Object = parse::typed("the machine", description)?;
        let version = fields.remove("version").map_or(Ok(FILE_VERSION), |version| parse::typed("version", version))?;
        ensure!(version == FILE_VERSION, "version is {version}, but this release reads version {FILE_VERSION}");
        let base: Option<String> = fields.remove("base").map(|base| parse::typed("base", base)).transpose()?;
        let template = Self::builtin(base.as_deref().unwrap_or("ipu2"))?;
        let mut whole = serde_json::json!(template);
        let keys = whole.as_object().into_iter().flat_map(|known| known.keys().map(String::as_str));
        parse::check_keys("machine setting", &fields, keys.chain(["version", "base"]))?;
        if base.is_none() {
            whole = serde_json::json!({ "overheads": template.overheads });
        }
        whole["name"] = "custom".into();
        for (key, value) in fields {
            match (&mut whole[&key], value) {
                (Value::Object(table), Value::Object(changes)) => table.extend(changes),
                (slot, value) => *slot = value,
            }
        }
        let machine: Self = parse::typed("the machine", whole)?;
        machine.validate()?;
        Ok(machine)
    }

    /// The machine as a file that [`from_toml`](Self::from_toml) reads.
    pub fn to_toml(&self) -> Result<String> {
        let fields = toml::to_string(self).map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(format!("version = {FILE_VERSION}\n{fields}"))
    }

    /// The same machine with another number of tiles.
    pub fn with_tiles(self, tiles: u64) -> Result<Self> {
        let machine = Self { tiles, ..self };
        machine.validate()?;
        Ok(machine)
    }

    /// Checks that every figure is one that a machine could have.
    pub fn validate(&self) -> Result<()> {
        ensure!(!self.name.contains(char::is_control), "name is {:?}; it must have no control characters", self.name);
        let Overheads { sync, launch, transpose, gather, exchange_conflict_percent } = self.overheads;
        for (name, value, range) in [
            ("tiles", self.tiles, 1..=1 << 20),
            ("bytes_per_tile", self.bytes_per_tile, 64..=1 << 40),
            ("workers_per_tile", self.workers_per_tile, 1..=64),
            ("exchange_bytes_per_cycle", self.exchange_bytes_per_cycle, 1..=4096),
            ("tiles_per_shared_exchange_bus", self.tiles_per_shared_exchange_bus, 1..=64),
            ("memcpy_bytes_per_cycle", self.memcpy_bytes_per_cycle, 1..=4096),
            ("conv_unit_weight_load_bytes_per_cycle", self.conv_unit_weight_load_bytes_per_cycle, 1..=4096),
            ("contiguous_reduce_bytes", self.contiguous_reduce_bytes, 0..=1 << 40),
            ("repeat_count_max", self.repeat_count_max, 16..=1 << 32),
            ("atomic_store_bytes", self.atomic_store_bytes, 1..=8),
            ("overheads.sync", sync, 0..=1 << 20),
            ("overheads.launch", launch, 0..=1 << 20),
            ("overheads.transpose", transpose, 0..=1 << 10),
            ("overheads.gather", gather, 0..=1 << 10),
            ("overheads.exchange_conflict_percent", exchange_conflict_percent, 0..=100),
        ] {
            ensure!(range.contains(&value), "{name} is {value}; it must be from {} to {}", range.start(), range.end());
        }
        let ConvUnits { float_float, half_float, half_half, quarter_half } = self.conv_units;
        let names = ["float_float", "half_float", "half_half", "quarter_half"];
        for (name, units) in names.into_iter().zip([float_float, half_float, half_half, quarter_half]) {
            let valid = units == 0 || (units.is_power_of_two() && (2..=256).contains(&units));
            ensure!(valid, "conv_units.{name} is {units}; it must be 0 or a power of two from 2 to 256");
        }
        Ok(())
    }

    /// Whether the machine has FP8 instructions.
    pub fn has_fp8(&self) -> bool {
        self.conv_units.quarter_half > 0
    }

    /// Units of the matrix engine for a pairing of types.
    pub(crate) fn units(&self, input: Precision, partial: Precision) -> u64 {
        match (input, partial) {
            (Precision::Float, _) => self.conv_units.float_float,
            (Precision::Half, Precision::Float) => self.conv_units.half_float,
            (Precision::Half, _) => self.conv_units.half_half,
            (Precision::Quarter, Precision::Float) => 0,
            (Precision::Quarter, _) => self.conv_units.quarter_half,
        }
    }

    /// Cycles for one tile to receive this many bytes by itself.
    pub(crate) fn exchange_cycles(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.exchange_bytes_per_cycle)
    }
}
