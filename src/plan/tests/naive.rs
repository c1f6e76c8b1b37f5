//! A stand-in for selection: one kernel for each operation, cut into tiles at random, with every
//! alias proposed. It lets the planner's tests assert what the planner alone decides.

use std::sync::Arc;

use crate::import::{LoadOptions, draw_inputs, text};
use crate::ir::index::{Index, Var};
use crate::ir::regions::{Function, Region};
use crate::ir::{AliasForm, IndexMap, Op, Program, TensorType};
use crate::kernel::{Array, Instr, Kernel, Role, Span, Stage, Target, Work};
use crate::mismatch;
use crate::plan::{Plan, build};
use crate::run::PlanEngine;
use crate::select::{Choice, Global, Launch, Origin, Shortcut};

pub fn parse(source: &str) -> Program {
    text::parse(source, "test.eggja", &LoadOptions::default()).unwrap_or_else(|error| panic!("{error}\n{source}"))
}

pub fn plan(program: &Program, seed: u64, memory_limit: Option<usize>) -> crate::Result<Plan> {
    let (function, mut rng) = (Function::new(program), fastrand::Rng::with_seed(seed));
    let choices: Vec<Choice> = function.regions.iter().map(|region| choose(program, region, &mut rng)).collect();
    let weights: Vec<TensorType> = program.weights.iter().map(|weight| weight.ty().clone()).collect();
    build(program, &function, &choices, &weights, &Target::default(), memory_limit)?.finish()
}

/// The plan of `source`, once it has given the reference engine's answer.
pub fn checked(source: &str, seed: u64, memory_limit: Option<usize>) -> Plan {
    let program = parse(source);
    let plan = plan(&program, seed, memory_limit).unwrap_or_else(|error| panic!("{error}\n{source}"));
    let engine = PlanEngine::new(plan.clone(), program.weights.clone()).unwrap();
    for draw in 0..3 {
        let inputs = draw_inputs(&program, seed + draw).unwrap();
        let got = engine.run(&inputs).unwrap_or_else(|error| panic!("{error}\n{source}"));
        assert_eq!(mismatch(&got, &program.run(&inputs).unwrap()), None, "seed {seed}\n{source}");
    }
    plan
}

fn choose(program: &Program, region: &Region, rng: &mut fastrand::Rng) -> Choice {
    let mut choice = Choice::default();
    let mut add =
        |choice: &mut Choice, name: String, op: &Op, args: &[usize], ty: &TensorType, aliases: &[AliasForm]| {
            let origin = match *op {
                Op::Input(number, _) => Origin::Slot(region.inputs[number]),
                Op::Weight(number, _) => Origin::Weight(number),
                _ => Origin::Computed,
            };
            let id = choice.globals.len();
            choice.globals.push(Global { name, ty: ty.clone(), origin, pinned: false, aliases: aliases.to_vec() });
            if origin == Origin::Computed {
                let launch = launch(choice, op, args, id, rng);
                choice.launches.push(launch);
            }
            id
        };
    for node in &region.nodes {
        let name = program.names.get(&node.source).map_or(node.op.name(), String::as_str);
        let form = match node.op {
            Op::View(_) => AliasForm::Window,
            Op::Concat(_) => AliasForm::Assemble,
            Op::Update { .. } => AliasForm::InPlace,
            _ => AliasForm::Overwrite,
        };
        add(&mut choice, name.into(), &node.op, &node.args, &node.ty, &[form, AliasForm::Borrow]);
    }
    for &(mut node, slot) in &region.outputs {
        let Global { name, ty, origin, .. } = choice.globals[node].clone();
        if origin != Origin::Computed || choice.outputs.iter().any(|&(other, _)| other == node) {
            let copy = Op::View(IndexMap::reshape(&ty.shape, &ty.shape).unwrap());
            node = add(&mut choice, name, &copy, &[node], &ty, &[]);
        }
        choice.outputs.push((node, slot));
    }
    choice
}

fn launch(choice: &Choice, op: &Op, args: &[usize], result: usize, rng: &mut fastrand::Rng) -> Launch {
    let mut reads: Vec<usize> = Vec::new();
    args.iter().for_each(|arg| reads.extend((!reads.contains(arg)).then_some(*arg)));
    let (ty, shape_of) = (&choice.globals[result].ty, |arg: usize| &choice.globals[args[arg]].ty.shape);
    let whole = |axis| matches!(*op, Op::Update { .. }) || matches!(*op, Op::Scan(_, along) if along == axis);
    let side =
        |(axis, &n): (usize, &usize)| if whole(axis) || n == 0 || rng.bool() { n.max(1) } else { rng.usize(1..=n) };
    let tile: Vec<usize> = ty.shape.iter().enumerate().map(side).collect();
    let grid: Vec<usize> = ty.shape.iter().zip(&tile).map(|(n, &side)| n.div_ceil(side)).collect();
    let span = |axis: usize| Span {
        origin: Index::var(Var::Item(axis as u32), grid[axis]).scaled(tile[axis] as i64),
        extent: tile[axis],
    };
    let region: Vec<Span> = (0..ty.rank()).map(span).collect();
    let at: Vec<Index> = Index::loops(0, &tile).into_iter().zip(&region).map(|(i, s)| i.plus(&s.origin, 1)).collect();
    let array = |role, ty: &TensorType, region| Array {
        role,
        ty: ty.clone(),
        region,
        strides: Vec::new(),
        capacity: 0,
        reuses: None,
    };
    let operands = reads.iter().zip(0..).map(|(&read, n)| array(Role::Read(n), &choice.globals[read].ty, Vec::new()));
    let arrays: Vec<Array> = operands.chain([array(Role::Write(0), ty, region)]).collect();
    let load = |arg: usize, at: &[Index]| Instr::Load {
        array: reads.iter().position(|&read| read == args[arg]).unwrap(),
        at: at.to_vec(),
    };
    let stages = if ty.elements() == 0 { Vec::new() } else { stages(op, &at, reads.len(), ty, &shape_of, &load) };
    let shortcut = match op {
        Op::View(map) => map.contiguous().map(Shortcut::Window),
        Op::Concat(0) if reads.len() == 2 => Some(Shortcut::Assemble(vec![0, shape_of(0).iter().product()])),
        _ => None,
    };
    let kernel = Arc::new(Kernel { grid, arrays, stages });
    Launch { kernel, reads, writes: vec![result], cost: 4.0, cost_in_place: 3.0, shortcut, sources: Vec::new() }
}

fn stages<'a>(
    op: &Op,
    at: &[Index],
    target: usize,
    ty: &TensorType,
    shape_of: &dyn Fn(usize) -> &'a Vec<usize>,
    load: &dyn Fn(usize, &[Index]) -> Instr,
) -> Vec<Stage> {
    let stage = |body, folded, work| Stage { target, folded, body, work, lane: None };
    let map = |body: Vec<Instr>| stage(body.clone(), Vec::new(), Work::Map(body.len() - 1));
    let spliced = |at: &[Index], range: std::ops::Range<usize>, with: Vec<Index>| {
        [&at[..range.start], &with, &at[range.end..]].concat()
    };
    // The load of `arg` moved by `shift` and clamped, and whether no clamp acted along `axis`.
    let shifted = |arg: usize, axis: usize, shift: usize| {
        let (index, most) = (at[axis].clone().offset(-(shift as i64)), shape_of(arg)[axis] as i64 - 1);
        [load(arg, &spliced(at, axis..axis + 1, vec![index.clamped(0, most)])), Instr::Inside { index, least: 0, most }]
    };
    vec![match *op {
        Op::Literal(value, _) => map(vec![Instr::Const(value)]),
        Op::Iota(_) => map(vec![Instr::Index(at[0].clone())]),
        Op::Unary(op) => map(vec![load(0, at), Instr::Unary(op, 0)]),
        Op::Cast(to) => map(vec![load(0, at), Instr::Cast(to, 0)]),
        Op::Binary(op) => map(vec![load(0, at), load(1, at), Instr::Binary(op, 0, 1)]),
        Op::Select => map(vec![load(0, at), load(1, at), load(2, at), Instr::Select(0, 1, 2)]),
        Op::View(ref view) => map(vec![load(0, &view.coordinates(at, shape_of(0)))]),
        Op::Concat(axis) => {
            map([&shifted(0, axis, 0)[..], &shifted(1, axis, shape_of(0)[axis]), &[Instr::Select(1, 0, 2)]].concat())
        }
        Op::Pad(ref padding) => {
            let moved = at.iter().zip(&padding.edges).map(|(at, edges)| at.clone().offset(-(edges.0 as i64)));
            let moved: Vec<(Index, i64)> = moved.zip(shape_of(0).iter().map(|&n| n as i64 - 1)).collect();
            let clamped: Vec<Index> = moved.iter().map(|(index, most)| index.clamped(0, *most)).collect();
            let mut body = vec![Instr::Const(padding.fill), load(0, &clamped)];
            for (index, most) in moved {
                body.extend([Instr::Inside { index, least: 0, most }, Instr::Select(body.len(), body.len() - 1, 0)]);
            }
            map(body)
        }
        Op::Gather(axis) => {
            let (own, extent) = (axis..axis + shape_of(1).len(), shape_of(0)[axis]);
            let from = spliced(at, own.clone(), vec![Index::var(Var::Data(1), extent)]);
            map(vec![load(1, &at[own]), Instr::Check { index: 0, extent }, load(0, &from)])
        }
        Op::Update { axis, combine } => {
            let (from, extent) = (Index::loops(0, shape_of(2)), ty.shape[axis]);
            let body = vec![load(1, &from[axis..=axis]), Instr::Check { index: 0, extent }, load(2, &from)];
            let to = spliced(&from, axis..axis + 1, vec![Index::var(Var::Data(1), extent)]);
            let scatter = stage(body, shape_of(2).clone(), Work::Scatter { at: to, combine, value: 2 });
            return vec![map(vec![load(0, at)]), scatter];
        }
        Op::Reduce(op, ref axes) => {
            let (folded, mut from) = (Vec::from_iter(axes.iter().map(|&axis| shape_of(0)[axis])), at.to_vec());
            axes.iter().zip(Index::loops(at.len(), &folded)).for_each(|(&axis, index)| from.insert(axis, index));
            stage(vec![load(0, &from)], folded, Work::Reduce(op, 0))
        }
        Op::ArgReduce { max, axis, last } => {
            let folded = vec![shape_of(0)[axis]];
            let from = spliced(at, axis..axis, Index::loops(at.len(), &folded));
            stage(vec![load(0, &from)], folded, Work::ArgReduce { max, last, value: 0 })
        }
        Op::Scan(op, axis) => stage(vec![load(0, at)], Vec::new(), Work::Scan { op, axis, value: 0 }),
        Op::Contract(ref spec) => {
            let folded = spec.extents(shape_of(0), shape_of(1)).unwrap().split_off(spec.rank);
            let labels = [at, &Index::loops(at.len(), &folded)].concat();
            let side = |arg, own: &[usize]| load(arg, &Vec::from_iter(own.iter().map(|&label| labels[label].clone())));
            let work = Work::Contract { scalars: 0, vectors: 1, rows: 1, columns: 1 };
            stage(vec![side(0, &spec.left), side(1, &spec.right)], folded, work)
        }
        _ => panic!("no kernel for {op:?}"),
    }]
}
