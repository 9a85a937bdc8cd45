//! Making one program of two.

use super::{Port, Program, Step, VariableId};

impl Program {
    /// Both programs, with the inputs and outputs of this one first. With `overlapped`, steps of the same name happen at
    /// once wherever the order of both programs allows; otherwise the other program follows this one.
    pub(crate) fn joined(mut self, mut other: Self, overlapped: bool) -> Self {
        let offset = self.variables.len();
        other.steps.iter_mut().for_each(|step| renumber(step, offset));
        let renumbered = |port: Port| Port { variable: VariableId(port.variable.0 + offset), ..port };
        self.inputs.extend(other.inputs.into_iter().map(renumbered));
        self.outputs.extend(other.outputs.into_iter().map(renumbered));
        self.variables.extend(other.variables);
        self.steps = if overlapped { overlap(self.steps, other.steps) } else { [self.steps, other.steps].concat() };
        self
    }
}

fn renumber(step: &mut Step, offset: usize) {
    match step {
        Step::Exchange { transfers, .. } => {
            transfers.iter_mut().flat_map(|sent| [&mut sent.from, &mut sent.to]).for_each(|id| id.0 += offset);
        }
        Step::Compute { calls, .. } => {
            calls
                .iter_mut()
                .flat_map(|call| call.inputs.iter_mut().chain([&mut call.output]))
                .for_each(|id| id.0 += offset);
        }
        Step::Repeat { body, .. } => body.iter_mut().for_each(|step| renumber(step, offset)),
    }
}

fn can_merge(a: &Step, b: &Step) -> bool {
    match (a, b) {
        (Step::Exchange { name: a, .. }, Step::Exchange { name: b, .. })
        | (Step::Compute { name: a, .. }, Step::Compute { name: b, .. }) => a == b,
        (Step::Repeat { count: a, .. }, Step::Repeat { count: b, .. }) => a == b,
        _ => false,
    }
}

/// Merges each of the second list's steps into the next step of the first that it matches, if there is one.
fn overlap(mut steps: Vec<Step>, others: Vec<Step>) -> Vec<Step> {
    let mut next = 0;
    for other in others {
        match steps[next..].iter().position(|step| can_merge(step, &other)) {
            None => steps.insert(next, other),
            Some(ahead) => {
                next += ahead;
                match (&mut steps[next], other) {
                    (Step::Exchange { transfers, .. }, Step::Exchange { transfers: more, .. }) => {
                        transfers.extend(more)
                    }
                    (Step::Compute { calls, .. }, Step::Compute { calls: more, .. }) => calls.extend(more),
                    (Step::Repeat { body, .. }, Step::Repeat { body: more, .. }) => {
                        *body = overlap(std::mem::take(body), more)
                    }
                    _ => unreachable!("only steps of one kind merge"),
                }
            }
        }
        next += 1;
    }
    steps
}
