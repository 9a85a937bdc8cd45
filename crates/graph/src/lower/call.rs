//! One node's inputs and settings, checked as they are read.

use std::ops::{Deref, DerefMut};

use tilewright_core::{DType, Dims, Error, Result, Scalar, ensure};

use super::{Lowered, Lowering};
use crate::graph::Node;
use crate::network::{Network, Op};
use crate::{Attribute, Constant, Id, Runner};

/// The most elements in an input that is a setting.
const LONGEST_SETTING: usize = 1 << 16;

/// A node that is being lowered. It stands for the network that the node's operations go into.
pub(super) struct Call<'a> {
    pub network: &'a mut Network,
    pub node: &'a Node,
    pub inputs: Vec<Option<Lowered>>,
    pub opset: i64,
    pub runner: Runner<'a>,
}

impl Deref for Call<'_> {
    type Target = Network;

    fn deref(&self) -> &Network {
        self.network
    }
}

impl DerefMut for Call<'_> {
    fn deref_mut(&mut self) -> &mut Network {
        self.network
    }
}

/// Defines the reader of one kind of attribute, which gives `None` if the node lacks it.
macro_rules! attribute_readers {
    ($($method:ident: $variant:ident($value:ident) -> $result:ty = $convert:expr, $kind:literal;)*) => {$(
        pub fn $method(&self, name: &str) -> Result<Option<$result>> {
            match self.attribute(name) {
                Some(Attribute::$variant($value)) => Ok(Some($convert)),
                Some(_) => Err(Error::Invalid(format!("attribute {name} must be {}", $kind))),
                None => Ok(None),
            }
        }
    )*};
}

impl<'a> Call<'a> {
    pub fn lower(&mut self) -> Result<Vec<Lowered>> {
        let results = match self.node.operator.lowering {
            Lowering::One(lower) => vec![lower(self)?],
            Lowering::Several(lower) => lower(self)?,
        };
        let (given, wanted) = (results.len(), self.node.outputs.len());
        ensure!(given >= wanted, "it gives {given} result(s), not {wanted}");
        let first_float = self.inputs.iter().flatten().find(|input| self[input.id].dtype == DType::F32);
        let names_format = matches!(self.name(), "Cast" | "CastLike");
        let inherited = first_float.filter(|_| !names_format).map_or(DType::F32, |input| input.declared);
        let declare = |id| match self[id].dtype {
            DType::F32 => Ok(Lowered { id, declared: inherited }),
            _ => Lowered::new(self.network, id),
        };
        results.into_iter().map(declare).collect()
    }

    pub fn name(&self) -> &'static str {
        self.node.operator.name
    }

    pub fn optional(&self, position: usize) -> Option<Id> {
        Some((*self.inputs.get(position)?)?.id)
    }

    pub fn input(&self, position: usize) -> Result<Id> {
        self.optional(position).ok_or_else(|| Error::Invalid(format!("input {position} is missing")))
    }

    pub fn inputs<const N: usize>(&self) -> Result<[Id; N]> {
        (0..N).try_for_each(|position| self.input(position).map(drop))?;
        Ok(std::array::from_fn(|position| self.optional(position).unwrap_or(Id(0))))
    }

    /// Every input, of which there is at least one.
    pub fn all_inputs(&self) -> Result<Vec<Id>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    /// The format that the graph gives an input.
    pub fn declared(&self, position: usize) -> Option<DType> {
        Some((*self.inputs.get(position)?)?.declared)
    }

    /// Refuses what the `f32` kernels would compute less exactly than its format asks.
    pub fn expect_floats(&self, ids: &[Id]) -> Result<()> {
        match ids.iter().map(|&id| self[id].dtype).find(|&dtype| dtype != DType::F32) {
            Some(dtype) => Err(Error::UnsupportedType(format!("it takes float32, float16 or bfloat16, not {dtype}"))),
            None => Ok(()),
        }
    }

    /// The shape of a `(batch, channels, *spatial)` tensor with at least this many axes.
    pub fn shape_of_rank(&self, x: Id, least: usize) -> Result<Dims<usize>> {
        ensure!(self.rank(x) >= least, "the input has shape {:?}, but needs at least {least} axes", self[x].shape);
        Ok(self.shape(x))
    }

    pub fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        self.node.attributes.iter().find(|attribute| attribute.0 == name).map(|attribute| &attribute.1)
    }

    attribute_readers! {
        int: Int(value) -> i64 = *value, "an integer";
        float: Float(value) -> f64 = f64::from(*value), "a float";
        text: Text(value) -> &'a str = value, "a string";
        ints: Ints(value) -> Vec<i64> = value.clone(), "a list of integers";
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    /// A string attribute that is one of `choices`; the first by default.
    pub fn choice(&self, name: &str, choices: &[&'a str]) -> Result<&'a str> {
        let text = self.text(name)?.unwrap_or(choices[0]);
        ensure!(choices.contains(&text), "{name} is {text:?}; it must be one of {}", choices.join(", "));
        Ok(text)
    }

    /// An integer attribute that counts something.
    pub fn count(&self, name: &str, default: Option<i64>) -> Result<usize> {
        let count =
            self.int(name)?.or(default).ok_or_else(|| Error::Invalid(format!("attribute {name} is missing")))?;
        ensure!((1..1 << 31).contains(&count), "{name} is {count}; it must be from 1 to 2^31");
        Ok(count as usize)
    }

    /// A list attribute with `len` lengths; one value stands for them all.
    pub fn lengths(&self, name: &str, len: usize, least: usize) -> Result<Dims<usize>> {
        let given = self.ints(name)?.filter(|given| !given.is_empty()).unwrap_or(vec![least as i64]);
        let in_range = given.iter().all(|length| (least as i64..1 << 31).contains(length));
        ensure!(in_range, "{name} is {given:?}; each must be from {least} to 2^31");
        ensure!(given.len() == len || given.len() == 1, "{name} is {given:?}, but needs {len} values");
        Ok((0..len).map(|at| given[at % given.len()] as usize).collect())
    }

    /// The attribute `axis`, for a tensor of this rank.
    pub fn axis(&self, rank: usize, default: i64) -> Result<usize> {
        Ok(axes(&[self.int("axis")?.unwrap_or(default)], rank)?[0])
    }

    /// The values of an input that is a setting.
    pub fn setting(&mut self, position: usize) -> Result<Option<Vec<Scalar>>> {
        let Some(id) = self.optional(position) else { return Ok(None) };
        ensure!(self[id].constant, "the values of input {position} decide a shape, so they must be given");
        ensure!(self.len(id) <= LONGEST_SETTING, "input {position} has over {LONGEST_SETTING} elements");
        let tensor = self.evaluate(id, self.runner)?;
        let values = tensor.view().scalars().collect();
        // Later shapes are worked out from this one, and need not start from the beginning.
        if !self[id].inputs.is_empty() {
            let operation = &mut self.network.operations[id.0];
            (operation.op, operation.inputs) = (Op::Constant(Constant::literal((*tensor).clone())), vec![]);
        }
        Ok(Some(values))
    }

    pub fn float_setting(&mut self, position: usize) -> Result<Option<Vec<f64>>> {
        Ok(self.setting(position)?.map(|values| values.into_iter().map(Scalar::to_f64).collect()))
    }

    /// Integers that newer opsets pass as an input and older ones as an attribute.
    pub fn int_setting(&mut self, name: &str, position: usize) -> Result<Option<Vec<i64>>> {
        let integer = |value| match value {
            Scalar::Integer(value) => Ok(value.clamp(i64::MIN.into(), i64::MAX.into()) as i64),
            Scalar::Float(value) => Err(Error::Invalid(format!("{name} has {value:?}, but must be integers"))),
        };
        match self.setting(position)? {
            Some(values) => values.into_iter().map(integer).collect::<Result<_>>().map(Some),
            None => self.ints(name),
        }
    }

    pub fn required_ints(&mut self, name: &str, position: usize) -> Result<Vec<i64>> {
        self.int_setting(name, position)?.ok_or_else(|| Error::Invalid(format!("{name} is missing")))
    }
}

/// Distinct axes of a tensor of this rank; negative ones count from the end.
pub fn axes(given: &[i64], rank: usize) -> Result<Dims<usize>> {
    let mut axes = Dims::new();
    for &axis in given {
        ensure!((-(rank as i64)..rank as i64).contains(&axis), "axis {axis} is not among a tensor's {rank} axes");
        let axis = axis.rem_euclid(rank as i64) as usize;
        ensure!(!axes.contains(&axis), "{given:?} names axis {axis} twice");
        axes.push(axis);
    }
    Ok(axes)
}

pub fn sizes(name: &str, given: &[i64]) -> Result<Dims<usize>> {
    ensure!(given.iter().all(|&size| size >= 0), "{name} is {given:?}; none may be negative");
    Ok(given.iter().map(|&size| size as usize).collect())
}
