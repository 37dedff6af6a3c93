//! Evaluates a tree again and again, each time only the nodes whose inputs have changed.

use crate::interval::Interval;
use crate::time::Zone;
use crate::tree::{Id, Input, Node, Tree};

/// The bit of closeness among the inputs that a node reads. The others take the rest in turn.
const CLOSENESS: u64 = 1;

pub struct Evaluator<'a> {
    nodes: &'a [Node],
    zone: &'a dyn Zone,
    values: Vec<Interval>,
    /// For each node, a bit for each input that it reads. Past 63 inputs they share bits.
    reads: Vec<u64>,
    /// The operations that read any input, and those that read closeness, which changes most often.
    operations: [Vec<u32>; 2],
    changed: u64,
}

impl<'a> Evaluator<'a> {
    /// Each input starts as any value.
    pub fn new(tree: &'a Tree, zone: &'a dyn Zone) -> Self {
        let count = tree.nodes.len();
        let (mut values, mut reads) = (Vec::with_capacity(count), Vec::<u64>::with_capacity(count));
        let (mut operations, mut inputs) = ([Vec::new(), Vec::new()], 0);
        for (at, mut node) in (0..).zip(tree.nodes.iter().copied()) {
            values.push(node.evaluate(&values, zone).unwrap_or(Interval::ANY));
            let read =
                node.operands().iter().fold(0, |read, operand| read | reads[operand.0 as usize]);
            operations[0].extend((read != 0).then_some(at));
            operations[1].extend((read & CLOSENESS != 0).then_some(at));
            reads.push(match node {
                Node::Input(Input::Closeness) => CLOSENESS,
                Node::Input(_) => {
                    inputs += 1;
                    2 << (inputs % 63)
                }
                _ => read,
            });
        }
        Self { nodes: &tree.nodes, zone, values, reads, operations, changed: 0 }
    }

    pub fn inputs(&self) -> impl Iterator<Item = (Id, Input)> + use<'a> {
        (0..).zip(self.nodes).filter_map(|(at, node)| match node {
            Node::Input(input) => Some((Id(at), *input)),
            _ => None,
        })
    }

    #[inline]
    pub fn set(&mut self, input: Id, value: Interval) {
        let at = input.0 as usize;
        if self.values[at] != value {
            self.values[at] = value;
            self.changed |= self.reads[at];
        }
    }

    /// Brings every node up to date with the inputs.
    pub fn update(&mut self) {
        let changed = std::mem::take(&mut self.changed);
        for &at in &self.operations[usize::from(changed & !CLOSENESS == 0)] {
            let at = at as usize;
            if self.reads[at] & changed != 0
                && let Some(value) = self.nodes[at].evaluate(&self.values, self.zone)
            {
                self.values[at] = value;
            }
        }
    }

    /// A node's value as of the last update.
    #[inline]
    pub fn get(&self, id: Id) -> Interval {
        self.values[id.0 as usize]
    }
}
