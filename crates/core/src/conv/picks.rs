//! Where each entry of a rearranged axis comes from, as a rule: a table could be as long as a whole tensor.

use super::Relation;

/// For each new entry of an axis, the old one that it copies, or none for a zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Picks {
    /// `first`, `first + step` and so on, in every `spacing`th place from `start`.
    Run {
        /// The new length.
        count: usize,
        /// The first place that is not a zero.
        start: usize,
        /// The distance between such places.
        spacing: usize,
        /// What goes in the first.
        first: usize,
        /// How the next differs.
        step: isize,
        /// How many places are filled at most.
        filled: usize,
    },
    /// For each of this many outputs, the input that each tap meets.
    Windows(Relation, usize),
    /// Each of `blocks * rows` entries in its own block's column of `blocks`.
    Diagonal {
        /// The blocks along the diagonal.
        blocks: usize,
        /// The entries in each.
        rows: usize,
    },
    /// Each of this many old entries from one of the places where these picks put it.
    Undone(Box<Picks>, usize),
}

impl Picks {
    /// The new length.
    pub fn count(&self) -> usize {
        match self {
            Self::Run { count, .. } | Self::Undone(_, count) => *count,
            Self::Windows(relation, outputs) => outputs * (relation.tap.range.end - relation.tap.range.start) as usize,
            Self::Diagonal { blocks, rows } => blocks * blocks * rows,
        }
    }

    /// Every pick, in order.
    pub(super) fn listed(&self) -> Box<dyn Iterator<Item = Option<usize>> + '_> {
        match *self {
            Self::Run { count, start, spacing, first, step, filled } => Box::new((0..count).map(move |place| {
                let offset =
                    place.checked_sub(start).filter(|offset| offset % spacing == 0 && offset / spacing < filled)?;
                first.checked_add_signed((offset / spacing) as isize * step)
            })),
            Self::Windows(ref relation, outputs) => Box::new((0..outputs as i64).flat_map(move |output| {
                relation.tap.range.clone().map(move |tap| relation.input_at(output, tap).map(|input| input as usize))
            })),
            Self::Diagonal { blocks, rows } => Box::new(
                (0..self.count()).map(move |place| (place / blocks / rows == place % blocks).then_some(place / blocks)),
            ),
            Self::Undone(ref picks, count) => {
                let mut places = vec![None; count];
                for (place, pick) in picks.listed().enumerate() {
                    pick.and_then(|pick| places.get_mut(pick)).into_iter().for_each(|slot| *slot = Some(place));
                }
                Box::new(places.into_iter())
            }
        }
    }

    /// `count` neighbours from `first`, forwards or backwards.
    pub(super) fn run(first: usize, step: isize, count: usize) -> Self {
        Self::Run { count, start: 0, spacing: 1, first, step, filled: count }
    }
}
