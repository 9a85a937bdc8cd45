//! Rearrangements of a dense array, as data.

use super::Picks;

/// One rearrangement of a row-major array. A list of them takes a tensor from one layer's form to another's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    /// `[_, rows, columns, inner]` becomes `[_, columns, rows, inner]`.
    Transpose {
        /// The outer of the two axes.
        rows: usize,
        /// The inner of the two axes.
        columns: usize,
        /// Elements that move together.
        inner: usize,
    },
    /// `[outer, len, inner]` becomes `[outer, picks.count(), inner]`.
    Select {
        /// The axes before the one picked from.
        outer: usize,
        /// The length of the axis picked from.
        len: usize,
        /// Elements that move together.
        inner: usize,
        /// Where each new entry comes from; one from outside the axis is a zero.
        picks: Picks,
    },
}

impl Move {
    /// Cuts an axis to `new_len`, or fills it up to that with zeros.
    pub fn resize([outer, len, inner]: [usize; 3], new_len: usize) -> Self {
        Self::Select { outer, len, inner, picks: Picks::run(0, 1, new_len) }
    }

    /// `[_, first, middle, last]` becomes `[_, last, middle, first]`.
    pub fn exchange_ends(first: usize, middle: usize, last: usize) -> Vec<Self> {
        vec![
            Self::Transpose { rows: first, columns: middle * last, inner: 1 },
            Self::Transpose { rows: middle, columns: last, inner: first },
        ]
    }

    /// The array after all the moves.
    ///
    /// # Panics
    /// If the moves were [not made for](Self::len_after) the array's length.
    pub fn apply_all<T: Copy>(moves: &[Self], data: Vec<T>, zero: T) -> Vec<T> {
        moves.iter().filter(|step| !step.is_identity()).fold(data, |data, step| step.apply(&data, zero))
    }

    /// The length of an array after all the moves, or `None` if they were not made for its length.
    pub fn len_after(moves: &[Self], len: usize) -> Option<usize> {
        moves.iter().try_fold(len, |total, step| match *step {
            Self::Transpose { rows, columns, inner } => {
                total.is_multiple_of(rows.checked_mul(columns)?.checked_mul(inner)?).then_some(total)
            }
            Self::Select { outer, len, inner, ref picks } => {
                let around = outer.checked_mul(inner)?;
                let fits = around.checked_mul(len)? == total;
                around.checked_mul(picks.count()).filter(|_| fits)
            }
        })
    }

    /// The moves that bring back every element that these moves keep, with zeros for those that they drop.
    pub fn undo_all(moves: &[Self]) -> Vec<Self> {
        moves.iter().rev().map(Self::undone).collect()
    }

    fn undone(&self) -> Self {
        match *self {
            Self::Transpose { rows, columns, inner } => Self::Transpose { rows: columns, columns: rows, inner },
            Self::Select { outer, len, inner, ref picks } => {
                Self::Select { outer, len: picks.count(), inner, picks: Picks::Undone(Box::new(picks.clone()), len) }
            }
        }
    }

    /// Whether every element stays where it is.
    pub fn is_identity(&self) -> bool {
        match self {
            Self::Transpose { rows, columns, inner } => *rows <= 1 || *columns <= 1 || *inner == 0,
            Self::Select { len, picks, .. } => picks.count() == *len && picks.listed().eq((0..*len).map(Some)),
        }
    }

    fn apply<T: Copy>(&self, data: &[T], zero: T) -> Vec<T> {
        let mut moved = Vec::with_capacity(data.len());
        match *self {
            Self::Transpose { rows, columns, inner } => {
                for matrix in data.chunks_exact(rows * columns * inner) {
                    for column in (0..columns).map(|column| &matrix[column * inner..]) {
                        match inner {
                            1 => moved.extend(column.iter().step_by(columns)),
                            _ => column.chunks(columns * inner).for_each(|row| moved.extend(&row[..inner])),
                        }
                    }
                }
            }
            Self::Select { outer, len, inner, ref picks } => {
                let picks: Vec<_> = picks.listed().map(|pick| pick.filter(|&pick| pick < len)).collect();
                for slab in (0..outer).map(|slab| &data[slab * len * inner..]) {
                    for pick in &picks {
                        match pick {
                            Some(at) => moved.extend(&slab[at * inner..][..inner]),
                            None => moved.resize(moved.len() + inner, zero),
                        }
                    }
                }
            }
        }
        moved
    }
}
