//! A kernel with locals and a halo, and two results that each overwrite a donor.

use std::sync::Arc;

use super::naive::parse;
use crate::import::draw_inputs;
use crate::ir::index::{Index, Var};
use crate::ir::regions::{Function, Slot};
use crate::ir::{AliasForm, BinaryOp, DType, Program, TensorType, UnaryOp};
use crate::kernel::{Array, Instr, Kernel, Role, Span, Stage, Target, Work};
use crate::plan::{BufferId, Plan, Site, build};
use crate::run::PlanEngine;
use crate::select::{Choice, Global, Launch, Origin};

/// `y[i] = m[i] + |−x|[max(i − 1, 0)]` and `z = −v`, eight elements to an item.
pub fn stencil() -> (Program, Plan) {
    let program = parse(
        "(input x f32 [30] :donate true) (input m f32 [30] :donate true) (input v f32 [30] :donate true)
        (let a (abs (neg x))) (output y (add m (concat 0 (slice 0 0 1 a) (slice 0 0 29 a)))) (output z (neg v))",
    );
    let (ty, start) = (TensorType::new(DType::F32, [30]).unwrap(), Index::var(Var::Item(0), 4).scaled(8));
    let array = |role, region, reuses| {
        let (strides, capacity) = if role == Role::Local { (vec![1], 9) } else { (Vec::new(), 0) };
        Array { role, ty: ty.clone(), region, strides, capacity, reuses }
    };
    let (own, halo) = (Span { origin: start.clone(), extent: 8 }, Span { origin: start.clone().offset(-1), extent: 9 });
    let mut arrays: Vec<Array> = (0..3).map(|operand| array(Role::Read(operand), Vec::new(), None)).collect();
    arrays.extend([Some(4), None].map(|reuses| array(Role::Local, vec![halo.clone()], reuses)));
    arrays.extend([0, 1].map(|result| array(Role::Write(result), vec![own.clone()], None)));
    let at = |span: &Span| span.origin.clone().plus(&Index::var(Var::Loop(0), span.extent), 1);
    let load = |array, at| Instr::Load { array, at: vec![at] };
    let stage = |target, body: Vec<Instr>| Stage {
        target,
        folded: Vec::new(),
        work: Work::Map(body.len() - 1),
        body,
        lane: None,
    };
    let stages = vec![
        stage(4, vec![load(0, at(&halo)), Instr::Unary(UnaryOp::Neg, 0)]),
        stage(3, vec![load(4, at(&halo)), Instr::Unary(UnaryOp::Abs, 0)]),
        stage(
            5,
            vec![load(1, at(&own)), load(3, at(&own).offset(-1).clamped(0, 29)), Instr::Binary(BinaryOp::Add, 0, 1)],
        ),
        stage(6, vec![load(2, at(&own)), Instr::Unary(UnaryOp::Neg, 0)]),
    ];
    let kernel = Arc::new(Kernel { grid: vec![4], arrays, stages });
    let global = |id: usize| {
        let origin = if id < 3 { Origin::Slot(Slot(id)) } else { Origin::Computed };
        Global { name: String::new(), ty: ty.clone(), origin, pinned: false, aliases: vec![AliasForm::Overwrite] }
    };
    let (function, (reads, writes)) = (Function::new(&program), (vec![0, 1, 2], vec![3, 4]));
    let launch = Launch { kernel, reads, writes, cost: 2.0, cost_in_place: 1.0, shortcut: None, sources: Vec::new() };
    let outputs = vec![(3, function.outputs[0]), (4, function.outputs[1])];
    let choices =
        [Choice { globals: (0..5).map(global).collect(), launches: vec![launch], outputs, ..Choice::default() }];
    let plan = build(&program, &function, &choices, &[], &Target::default(), None).unwrap().finish().unwrap();
    (program, plan)
}

#[test]
fn locals_have_an_instance_for_each_worker_and_share_memory() {
    let (program, plan) = stencil();
    let locals = &plan.launches().next().unwrap().locals;
    let instances: Vec<_> = plan.buffers.iter().filter_map(|buffer| buffer.origin.zip(buffer.site)).collect();
    assert_eq!(instances, [(locals[0], Site(0)), (locals[0], Site(1)), (locals[1], Site(0)), (locals[1], Site(1))]);
    assert_eq!(plan.peak_bytes(), 2 * 9 * 4);
    let inputs = draw_inputs(&program, 1).unwrap();
    assert_eq!(PlanEngine::new(plan, Vec::new()).unwrap().run(&inputs), program.run(&inputs));
}

#[test]
fn each_result_takes_a_donor_but_none_that_a_neighbour_reads() {
    let (_, plan) = stencil();
    let donors: Vec<_> = plan.outputs.iter().map(|&(_, output)| plan.buffer(output).alias_of).collect();
    assert_eq!(donors, [Some(BufferId(1)), Some(BufferId(2))]);
}

#[test]
fn a_halo_has_its_own_pattern_at_the_edge() {
    let (_, plan) = stencil();
    let reads = plan.launches().flat_map(|launch| &launch.accesses).filter(|access| access.buffer == BufferId(0));
    let tiles = reads.flat_map(|read| read.items[0].clone().map(|x| read.pattern.tiles_at((0, x), (1, 1)).unwrap()));
    assert_eq!(Vec::from_iter(tiles), [vec![0], vec![0, 1], vec![1, 2], vec![2, 3]]);
}
