//! Reading ONNX files.

mod proto;
mod tensor;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::io::Read;
use std::path::Path;

use prost::Message;
use prost::bytes::Bytes;
pub(crate) use tensor::{ExternalData, dtype};
use tilewright_core::{Error, Result, ensure};

use crate::graph::Source;
use crate::{Attribute, Dimension, Graph, Input, OPSETS, Value, in_context, lower};

/// Protocol buffers' own limit; a larger model keeps its weights as external data.
const MAX_FILE_BYTES: u64 = 2 << 30;

impl Graph {
    /// Reads an ONNX file. External data is read when it is first needed, so planning can do without it.
    pub fn read_onnx(path: &Path) -> Result<Self> {
        let read = || {
            let unreadable = |error: std::io::Error| Error::Invalid(error.to_string());
            let metadata = path.metadata().map_err(unreadable)?;
            ensure!(metadata.is_file(), "it is not a regular file");
            ensure!(metadata.len() <= MAX_FILE_BYTES, "it has {} bytes; ONNX's limit is 2 GiB", metadata.len());
            import(read_file(path, metadata.len() as usize).map_err(unreadable)?, Some(path))
        };
        read().map_err(in_context(|| path.display().to_string()))
    }

    /// Reads the contents of an ONNX file that has no external data.
    pub fn from_onnx(bytes: Vec<u8>) -> Result<Self> {
        import(bytes.into(), None)
    }
}

/// Reads into huge pages, as faulting in small ones takes longer than the reading.
fn read_file(path: &Path, len: usize) -> std::io::Result<Bytes> {
    let mut pages = memmap2::MmapMut::map_anon(len)?;
    // Only advice: small pages serve where the system has no huge ones.
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    std::fs::File::open(path)?.read_exact(&mut pages)?;
    Ok(Bytes::from_owner(pages))
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn import(bytes: Bytes, path: Option<&Path>) -> Result<Graph> {
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        "it is a Git LFS pointer; fetch the model with `git lfs pull`"
    );
    let damaged = |why: String| Error::Invalid(format!("it is truncated, or not an ONNX model ({why})"));
    let model = proto::Model::decode(bytes).map_err(|error| damaged(error.to_string()))?;
    let source = model.graph.ok_or_else(|| damaged("it has no graph".into()))?;
    check_operators(&source)?;
    let opset = model.opset_import.iter().find(|set| is_standard(&set.domain));
    let opset = opset.ok_or_else(|| damaged("it names no opset".into()))?.version;
    let (first, last) = OPSETS.into_inner();
    ensure!(OPSETS.contains(&opset), "its opset is {opset}; opsets {first} to {last} are supported");
    ensure!(source.sparse_initializer.is_empty(), "sparse initializers are not supported");

    let mut graph = Graph { opset, ..Graph::new() };
    let mut values: HashMap<&str, Value> = HashMap::new();
    for stored in &source.initializer {
        let constant = tensor::constant(stored, path).map_err(in_context(|| format!("tensor {:?}", stored.name)))?;
        values.insert(&stored.name, graph.add(Source::Constant(constant)));
    }
    // Older files list the initializers among the inputs too.
    for info in &source.input {
        if !values.contains_key(info.name.as_str()) {
            let input = input(info).map_err(in_context(|| format!("input {:?}", info.name)))?;
            values.insert(&info.name, graph.add_input(input));
        }
    }
    for index in running_order(&source.node)? {
        let node = &source.node[index];
        add_node(&mut graph, node, &mut values, path).map_err(in_context(|| format!("node {}", label(node))))?;
    }
    for info in &source.output {
        graph.output(&info.name, find(&values, &info.name).map_err(in_context(|| "an output".into()))?)?;
    }
    ensure!(!graph.outputs.is_empty(), "it has no outputs");
    Ok(graph)
}

fn find(values: &HashMap<&str, Value>, name: &str) -> Result<Value> {
    values.get(name).copied().ok_or_else(|| Error::Invalid(format!("no input, initializer or node gives {name:?}")))
}

fn name(node: &proto::Node) -> &str {
    node.output.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name)
}

fn label(node: &proto::Node) -> String {
    let domain = if is_standard(&node.domain) { String::new() } else { format!("{}.", node.domain) };
    format!("{:?} ({}{})", name(node), domain.escape_debug(), node.op_type.escape_debug())
}

fn check_operators(graph: &proto::Graph) -> Result<()> {
    let fault = |node: &proto::Node| {
        let is_set = |name: &str| node.attribute.iter().any(|attribute| attribute.name == name && attribute.int != 0);
        let more_results = node.output.iter().skip(1).any(|name| !name.is_empty());
        let detail = match node.op_type.as_str() {
            operator if !is_standard(&node.domain) || lower::operator(operator).is_none() => "",
            "MaxPool" if more_results => " with indices",
            "BatchNormalization" if more_results || is_set("training_mode") => " in training mode",
            "QuantizeLinear" | "DequantizeLinear" if is_set("block_size") => " by blocks",
            _ => return None,
        };
        Some(format!("{}{detail}", label(node)))
    };
    let faults: Vec<_> = graph.node.iter().filter_map(fault).collect();
    ensure!(faults.is_empty(), "{} node(s) have unsupported operators: {}", faults.len(), faults.join(", "));
    Ok(())
}

fn input(info: &proto::ValueInfo) -> Result<Input> {
    let kind = info.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
    let kind = kind.ok_or_else(|| Error::UnsupportedType("it is not a tensor".into()))?;
    let dimension = |(axis, dimension): (usize, &proto::Dimension)| match dimension.value.map(usize::try_from) {
        Some(Ok(length)) => Dimension::Fixed(length),
        _ if dimension.name.is_empty() => Dimension::Named(format!("{}:{axis}", info.name)),
        _ => Dimension::Named(dimension.name.clone()),
    };
    let shape = kind.shape.as_ref().map(|shape| shape.dim.iter().enumerate().map(dimension).collect());
    Ok(Input { name: info.name.clone(), dtype: dtype(kind.elem_type.into())?, shape })
}

fn add_node<'a>(
    graph: &mut Graph,
    node: &'a proto::Node,
    values: &mut HashMap<&'a str, Value>,
    path: Option<&Path>,
) -> Result<()> {
    let inputs = node.input.iter().map(|name| (!name.is_empty()).then(|| find(values, name)).transpose());
    let attribute = |attribute: &proto::Attribute| {
        let value = match (attribute.kind, &attribute.tensor) {
            (1, _) => Attribute::Float(attribute.float),
            (2, _) => Attribute::Int(attribute.int),
            (3, _) => Attribute::Text(String::from_utf8_lossy(&attribute.text).into()),
            (4, Some(stored)) => Attribute::Tensor(tensor::constant(stored, path)?),
            (6, _) => Attribute::Floats(attribute.floats.clone()),
            (7, _) => Attribute::Ints(attribute.ints.clone()),
            (kind, _) => {
                return Err(Error::Invalid(format!("attribute {:?} has unsupported kind {kind}", attribute.name)));
            }
        };
        Ok((attribute.name.clone(), value))
    };
    let (inputs, attributes) =
        (inputs.collect::<Result<_>>()?, node.attribute.iter().map(attribute).collect::<Result<_>>()?);
    let wanted = node.output.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let results = graph.add_node(name(node), &node.op_type, inputs, attributes, wanted)?;
    for (name, value) in node.output.iter().zip(results).filter(|(name, _)| !name.is_empty()) {
        ensure!(values.insert(name, value).is_none(), "its result {name:?} has the name of another value");
    }
    Ok(())
}

/// The nodes with each after those that it reads, and otherwise as the file has them.
fn running_order(nodes: &[proto::Node]) -> Result<Vec<usize>> {
    let results = nodes.iter().enumerate().flat_map(|(index, node)| node.output.iter().map(move |name| (name, index)));
    let producers: HashMap<_, _> = results.filter(|(name, _)| !name.is_empty()).collect();
    let sources = |index: usize| nodes[index].input.iter().filter_map(|name| producers.get(name).copied());
    let mut readers = vec![Vec::new(); nodes.len()];
    let mut waiting: Vec<usize> = (0..nodes.len()).map(|index| sources(index).count()).collect();
    (0..nodes.len()).for_each(|index| sources(index).for_each(|source| readers[source].push(index)));
    let mut ready: BinaryHeap<_> = (0..nodes.len()).filter(|&index| waiting[index] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(index)) = ready.pop() {
        order.push(index);
        for &reader in &readers[index] {
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(Reverse(reader)));
        }
    }
    let Some(mut stuck) = waiting.iter().position(|&count| count > 0) else { return Ok(order) };
    // A node may only follow a cycle; walking back from it ends on one.
    let mut visited = vec![false; nodes.len()];
    while !std::mem::replace(&mut visited[stuck], true) {
        stuck = sources(stuck).find(|&source| waiting[source] > 0).unwrap_or(stuck);
    }
    Err(Error::Invalid(format!("the graph has a cycle through node {}", label(&nodes[stuck]))))
}
