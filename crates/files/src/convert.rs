//! Casting a tensor file or a whole checkpoint, a piece at a time.

use std::cmp::Reverse;
use std::io::{self, Write};

use tilewright::{Cast, CastAccuracy, DType, Format, MemoryOrder, Target, Tensor, Tolerance, ViewMut};

use crate::error::invalid;
use crate::source::{Entry, PIECE, Source};
use crate::tensors::FileKind;
use crate::{FileError, Result, TensorPath, npy, safetensors, write_atomically};

/// How to cast a file.
#[derive(Clone, Debug)]
pub struct Conversion {
    /// The format to cast to.
    pub to: DType,
    /// What a `.npy` file's elements are, where its header cannot say.
    pub from: Option<DType>,
    /// One FP8 scale for every tensor; otherwise each gets its best.
    pub scale: Option<i32>,
    /// Overflow and rounding.
    pub cast: Cast,
    /// If any value moves by more than this, nothing is written.
    pub tolerance: Option<Tolerance>,
    /// A checkpoint's tensors whose names contain one of these stay as they are, as do its integers and booleans.
    pub keep: Vec<String>,
    /// Where the casts run.
    pub target: Target,
}

/// What became of one tensor.
#[derive(Clone, Debug)]
pub struct Converted {
    /// Its name.
    pub name: String,
    /// Its shape.
    pub shape: Vec<usize>,
    /// The name of the format that it had.
    pub from: String,
    /// Its new format and what the cast did; none if it was copied.
    pub cast: Option<(Format, CastAccuracy)>,
}

impl Conversion {
    /// To the nearest values of a format, with the best scales, on this processor.
    pub fn to(to: DType) -> Self {
        let (cast, target) = (Cast::default(), Target::default());
        Self { to, from: None, scale: None, cast, tolerance: None, keep: Vec::new(), target }
    }

    /// Writes `output` whole or not at all, and calls `progress` with the share of the work that is done.
    ///
    /// FP8 scales go in a checkpoint's metadata, and everything that reads the file here applies them.
    pub fn run(&self, input: &TensorPath, output: &TensorPath, progress: &dyn Fn(f64)) -> Result<Vec<Converted>> {
        let (mut source, entries) = FileError::blame(&input.file, || Source::open(input, self.from))?;
        let kind = FileError::blame(&output.file, || self.check_output(input, output, &entries))?;
        let is_checkpoint = source.notes.is_some();
        let chosen = |entry: &Entry| {
            let kept = self.keep.iter().any(|part| entry.name.contains(part));
            entry.format.is_some_and(|format| !is_checkpoint || format.dtype().is_float() && !kept)
        };
        let surveys = self.to.is_fp8() && self.scale.is_none();
        let total: u64 = entries.iter().map(|entry| entry.bytes << u32::from(surveys && chosen(entry))).sum();
        let mut done = 0;
        let mut advance = |bytes: usize| {
            done += bytes;
            progress(done as f64 / total as f64);
        };

        let mut steps = Vec::new();
        for entry in &entries {
            let to =
                chosen(entry).then(|| FileError::blame(&input.file, || self.format(&mut source, entry, &mut advance)));
            steps.push((entry, to.transpose()?));
        }
        // Wider elements go first, so that every tensor is aligned.
        steps.sort_by_key(|(entry, to)| Reverse(to.map_or(entry.stored.bitsize(), |to| 8 * to.dtype().size())));

        let mut report = Vec::new();
        write_atomically(&output.file, |file| {
            match (kind, &steps[..]) {
                (FileKind::Npy, [(entry, _)]) => npy::write_header(file, self.to, &entry.shape)?,
                _ => {
                    let listed = steps.iter().map(|(entry, to)| entry.listed(output.name.as_deref(), *to));
                    let listed = listed.collect::<io::Result<Vec<_>>>()?;
                    safetensors::write_header(file, source.notes.clone().unwrap_or_default(), &listed)?
                }
            }
            let mut cast = self.cast;
            for &(entry, to) in &steps {
                let accuracy = self.write(&mut source, entry, to, &mut cast, file, &mut advance)?;
                let from = entry.format.map_or(entry.stored.to_string(), |format| format.to_string());
                let (name, shape) = (entry.name.clone(), entry.shape.clone());
                report.push(Converted { name, shape, from, cast: to.map(|to| (to, accuracy)) });
            }
            Ok(())
        })?;
        report.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(report)
    }

    fn check_output(&self, input: &TensorPath, output: &TensorPath, entries: &[Entry]) -> io::Result<FileKind> {
        let kind = FileKind::of(&output.file)?;
        self.cast.check_format(self.to).and(Format::new(self.to, self.scale.unwrap_or(0))).map_err(invalid)?;
        if output.file.canonicalize().is_ok_and(|output| input.file.canonicalize().is_ok_and(|input| input == output)) {
            return Err(io::Error::other("it is the input, whose values a cast may lose; write to another file"));
        }
        match (kind, entries) {
            (FileKind::Npy, [_]) => npy::stored_type(self.to).map(drop)?,
            (FileKind::Safetensors, [_]) => safetensors::check_replaceable(output)?,
            (FileKind::Safetensors, _) if output.name.is_none() => {}
            _ => return Err(invalid(format!("{} tensors need a whole .safetensors file", entries.len()))),
        }
        Ok(kind)
    }

    /// The format that a tensor gets, which for FP8 may take a pass over it.
    fn format(&self, source: &mut Source, entry: &Entry, advance: &mut impl FnMut(usize)) -> io::Result<Format> {
        if !self.to.is_fp8() || self.scale.is_some() {
            return Format::new(self.to, self.scale.unwrap_or(0)).map_err(invalid);
        }
        let mut largest = 0f64;
        source.for_each_piece(entry, |piece| {
            largest = largest.max(tilewright::largest_magnitude(piece).map_err(invalid)?);
            advance(piece.bytes().len());
            Ok(())
        })?;
        Format::fitting(self.to, largest).map_err(invalid)
    }

    /// Writes one tensor, cast if it has a new format, and moves `cast`'s random numbers on.
    fn write(
        &self,
        source: &mut Source,
        entry: &Entry,
        to: Option<Format>,
        cast: &mut Cast,
        file: &mut impl Write,
        advance: &mut impl FnMut(usize),
    ) -> io::Result<CastAccuracy> {
        let mut accuracy = CastAccuracy::default();
        let room = [PIECE.min(entry.bytes as usize)];
        let mut room = to.map(|to| Tensor::zeros(to, &room, MemoryOrder::default())).transpose().map_err(invalid)?;
        source.for_each_piece(entry, |piece| {
            advance(piece.bytes().len());
            let Some(room) = &mut room else { return file.write_all(piece.bytes()) };
            let mut out: ViewMut = room.view_mut().rearranged(0, piece.layout().clone()).map_err(invalid)?;
            self.target.cast(piece, &mut out, cast).map_err(invalid)?;
            let tolerance = self.tolerance.unwrap_or_default();
            accuracy =
                accuracy.merge(tilewright::cast_accuracy(piece, out.format(), cast, tolerance).map_err(invalid)?);
            *cast = cast.skip(piece.layout().len() as u64);
            file.write_all(out.bytes())
        })?;
        match (self.tolerance, accuracy.beyond_tolerance) {
            (Some(_), moved @ 1..) => Err(invalid(format!(
                "not written: {moved} of the {} values of {:?} would move by more than the tolerance",
                accuracy.count, entry.name
            ))),
            _ => Ok(accuracy),
        }
    }
}
