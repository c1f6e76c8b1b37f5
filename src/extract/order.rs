//! An order of a DAG's vertices, parents first, that keeps few of them open at once.
//!
//! A vertex is open from its first parent to its own turn. The sweep's time is exponential in the open count at
//! worst, and no one rule suits chains, fan-outs and ladders alike, so several orders are tried.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::graph::Lists;

/// Which vertex goes first when there is a choice.
#[derive(Clone, Copy)]
enum Prefer {
    /// The one found last: finishes a branch before starting another.
    Recent,
    /// The one with the longest path below it: moves parallel branches in step.
    Tall,
    /// The one with the highest label: follows the order in which the caller built the problem.
    Labelled,
}

/// The narrowest order found. Children must have lower numbers than their parents. Opening a vertex that is not
/// `tracked` is free.
pub fn narrow_order(children: &Lists, label: &[usize], tracked: &[bool]) -> Vec<usize> {
    let parents = children.transposed(children.len());
    let mut height = vec![0; children.len()];
    for vertex in 0..children.len() {
        height[vertex] = children[vertex].iter().map(|&child| height[child] + 1).max().unwrap_or(0);
    }
    let orders = [Prefer::Recent, Prefer::Tall, Prefer::Labelled].map(|prefer| {
        schedule(children, &parents, &height, |vertex, time| match prefer {
            Prefer::Recent => (time, usize::MAX - height[vertex]),
            Prefer::Tall => (height[vertex], time),
            Prefer::Labelled => (label[vertex], time),
        })
    });
    orders.into_iter().min_by_key(|order| crowding(children, tracked, order)).unwrap_or_default()
}

/// Takes a vertex whose parents are all taken, while there is one. A source is taken only when an open vertex waits
/// for it, so that its children do not open early.
fn schedule(
    children: &Lists,
    parents: &Lists,
    height: &[usize],
    priority: impl Fn(usize, usize) -> (usize, usize),
) -> Vec<usize> {
    let count = children.len();
    let mut waiting: Vec<_> = (0..count).map(|vertex| parents[vertex].len()).collect();
    let mut sources: Vec<_> = (0..count).filter(|&vertex| waiting[vertex] == 0).collect();
    sources.sort_by_key(|&vertex| (height[vertex], Reverse(vertex)));
    let (mut ready, mut blocked, mut climb) = (BinaryHeap::new(), BinaryHeap::new(), Vec::new());
    let (mut order, mut taken, mut next_parent) = (Vec::new(), vec![false; count], vec![0; count]);
    let pop = |heap: &mut BinaryHeap<_>| heap.pop().map(|(_, vertex): (_, usize)| vertex);
    while let Some(vertex) =
        pop(&mut ready).or_else(|| climb.pop().or_else(|| pop(&mut blocked)).or_else(|| sources.pop()))
    {
        if taken[vertex] {
            continue;
        }
        if waiting[vertex] > 0 {
            while taken[parents[vertex][next_parent[vertex]]] {
                next_parent[vertex] += 1;
            }
            climb.extend([vertex, parents[vertex][next_parent[vertex]]]);
            continue;
        }
        taken[vertex] = true;
        order.push(vertex);
        for &child in &children[vertex] {
            waiting[child] -= 1;
            let entry = (priority(child, order.len()), child);
            if waiting[child] == 0 {
                ready.push(entry);
            } else if waiting[child] + 1 == parents[child].len() {
                blocked.push(entry);
            }
        }
    }
    order
}

/// The sum over the order of the cube of the open count, which weighs its widest stretches most.
fn crowding(children: &Lists, tracked: &[bool], order: &[usize]) -> u128 {
    let (mut opened, mut open, mut total) = (vec![false; children.len()], 0u128, 0);
    for &vertex in order {
        open -= u128::from(opened[vertex]);
        for &child in children[vertex].iter().filter(|&&child| tracked[child]) {
            open += u128::from(!std::mem::replace(&mut opened[child], true));
        }
        total += open.pow(3);
    }
    total
}
