//! `If`, `Loop` and `Scan`.
//!
//! Control flow stays control flow, unless it decides a shape or only one branch can be built. Then
//! its condition or trip count must be known, and the branch is chosen, or the loop unrolled, at import.

mod repeat;
mod scan;
mod trips;

use std::cell::RefCell;

pub(super) use repeat::repeat;
pub(super) use scan::scan;

use super::item::{self, Item};
use super::node::Node;
use super::proto;
use crate::error::ensure;
use crate::ir::{Builder, DType, Tensor, Value};
use crate::{ErrorKind, Result};

fn number(tensor: &Tensor) -> i128 {
    tensor.at(0).to_int()
}

pub(super) fn branch(b: &mut Builder, n: &mut Node) -> Result<Vec<Item>> {
    let condition = b.single(n.input(0)?, DType::Bool, "the condition")?;
    let bodies = [n.graph("then_branch")?, n.graph("else_branch")?];
    ensure!(bodies.iter().all(|body| body.inputs.is_empty()), "a branch cannot have inputs");
    let holds = match n.context.constant(b, condition) {
        Some(holds) => holds,
        None => match both(b, n, condition, bodies) {
            Ok(results) => return Ok(results),
            Err(error) => {
                // Where a branch does not fit its shapes, the way out is to know the condition, so that is the error.
                if error.kind() != ErrorKind::Unsupported {
                    n.context.blamed = None;
                }
                n.decided(b, 0).map_err(|cause| cause.at(error))?
            }
        },
    };
    n.context.start_over();
    let wanted = n.wanted();
    n.context.graph(b, bodies[usize::from(number(&holds) == 0)], Vec::new(), wanted)
}

/// An `if` that chooses when the program runs.
fn both<'m>(
    b: &mut Builder,
    n: &mut Node<'_, 'm>,
    condition: Value,
    bodies: [&'m proto::Graph; 2],
) -> Result<Vec<Item>> {
    let (wanted, mut yes, mut no) = (n.wanted(), Vec::new(), Vec::new());
    let context = RefCell::new(&mut *n.context);
    let expand = |b: &mut Builder, body, items: &mut Vec<Item>| {
        *items = context.borrow_mut().graph(b, body, Vec::new(), &wanted)?;
        Ok(item::flatten(items))
    };
    let values = b.branch(condition, |b| expand(b, bodies[0], &mut yes), |b| expand(b, bodies[1], &mut no));
    n.context.require(&[&yes[..], &no].concat())?;
    for (yes, no) in yes.iter().zip(&no) {
        ensure!(yes.form() == no.form(), "one branch gives {}, and the other {}", yes.form(), no.form());
    }
    Ok(item::refill(&yes, &values?))
}
