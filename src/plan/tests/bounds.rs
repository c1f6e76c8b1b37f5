//! Kernels made to touch memory that they may not, which the verifier must refuse; and odd tilings, which it must not.

use std::sync::Arc;

use super::locals::stencil;
use super::naive::parse;
use crate::ir::index::{Atom, Index, Var};
use crate::kernel::{Instr, Kernel, Role, Work};
use crate::pipeline::Menu;
use crate::plan::Plan;
use crate::plan::verify::kernel;
use crate::{Emitter, Options, Saturated, optimize};

#[track_caller]
fn refused(mut plan: Plan, corrupt: impl FnOnce(&mut Kernel), words: &str) {
    corrupt(Arc::make_mut(plan.kernels.last_mut().unwrap()));
    let message = plan.verify().unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

/// The first coordinate of a load.
fn coordinate(kernel: &mut Kernel, stage: usize, load: usize) -> &mut Index {
    let Instr::Load { at, .. } = &mut kernel.stages[stage].body[load] else { panic!("no load") };
    &mut at[0]
}

fn optimized(source: &str) -> Plan {
    let options = Options { vector_bytes: Some(32), emitter: Emitter::Native, ..Options::default() };
    optimize(&parse(source), &options).unwrap().plan().clone()
}

#[test]
fn a_load_one_past_either_end_of_an_operand_is_caught() {
    refused(stencil().1, |kernel| coordinate(kernel, 0, 0).constant += 1, "position 30 on axis 0 is outside");
    refused(stencil().1, |kernel| coordinate(kernel, 0, 0).constant -= 1, "position -1 on axis 0 is outside");
}

#[test]
fn a_load_of_a_local_beyond_its_halo_is_caught() {
    let further = |kernel: &mut Kernel| {
        let own = kernel.arrays[5].coordinates().remove(0);
        *coordinate(kernel, 2, 1) = own.offset(-2).clamped(0, 29);
    };
    refused(stencil().1, further, "offset -1 on axis 0 is outside the item's region");
}

#[test]
fn a_load_of_another_items_part_of_a_result_is_caught() {
    let first = |kernel: &mut Kernel| kernel.stages[3].body[0] = Instr::Load { array: 5, at: vec![0.into()] };
    refused(stencil().1, first, "outside the item's region");
}

#[test]
fn a_variable_that_claims_too_few_values_is_caught() {
    let fewer = |kernel: &mut Kernel| {
        let terms = &mut coordinate(kernel, 0, 0).terms;
        terms.iter_mut().find(|(atom, _)| matches!(atom, Atom::Var(Var::Loop(0), _))).unwrap().0 =
            Atom::Var(Var::Loop(0), 4);
    };
    refused(stencil().1, fewer, "4 values, but it has 9");
}

#[test]
fn a_scatter_or_a_gather_past_its_checked_index_is_caught() {
    let shifted = |kernel: &mut Kernel| {
        let Work::Scatter { at, .. } = &mut kernel.stages.last_mut().unwrap().work else { panic!("no scatter") };
        at[0].constant += 1;
    };
    let update = "(input c f32 [6 4]) (input i i64 [2]) (input r f32 [2 4]) (output y (update 0 c i r))";
    refused(optimized(update), shifted, "it scatters: position 6");
    let gather = "(input c f32 [6 4]) (input i i64 [2]) (output y (gather 0 c i))";
    refused(optimized(gather), |kernel| coordinate(kernel, 0, 2).constant += 1, "position 6");
}

#[test]
fn a_register_tile_whose_last_vector_has_no_padding_is_caught() {
    let plan = optimized("(input a f32 [12 40]) (input b f32 [40 21]) (output y (matmul a b))");
    let kernel = plan.kernels.last().unwrap();
    let stage = kernel.stages.iter().find(|stage| matches!(stage.work, Work::Contract { .. })).unwrap();
    let (Work::Contract { vectors, .. }, target) = (&stage.work, stage.target) else { unreachable!() };
    let packed = stage.loads().nth(*vectors).unwrap().0;
    assert_eq!(kernel.arrays[packed].role, Role::Local);
    let unpadded = |array: usize| {
        move |kernel: &mut Kernel| {
            let array = &mut kernel.arrays[array];
            let last =
                array.region.iter().zip(&array.strides).map(|(span, &stride)| (span.extent - 1) * stride as usize);
            array.capacity = last.sum::<usize>() + 1;
        }
    };
    refused(plan.clone(), unpadded(packed), "a whole vector reaches element");
    refused(plan.clone(), unpadded(target), "its register tile stores whole vectors");
}

/// Any cost model may pick any tiling, so each must pass.
#[test]
fn every_tiling_of_ragged_products_stays_in_bounds() {
    let bodies = [
        "(output y (matmul a (exp b)))",
        "(output y (matmul a (softmax b)))",
        "(let e (exp b)) (output y (div (matmul a e) (reduce max [0 1] e)))",
        "(let z (matmul a (scan sum 1 b))) (output y (add z (pad [[0 0] [1 0]] (slice 1 1 N-1 z))))",
        "(output y (reshape [N M] (matmul a (exp b))))",
    ];
    let (mut rng, mut checked) = (fastrand::Rng::with_seed(1), 0);
    for body in bodies.iter().cycle().take(60) {
        let (m, k, n) = (rng.usize(2..70), rng.usize(26..50), rng.usize(9..150));
        let body = body.replace("N-1", &(n - 1).to_string()).replace('N', &n.to_string()).replace('M', &m.to_string());
        let source = format!("(input a f32 [{m} {k}]) (input b f32 [{k} {n}]) {body}");
        let options = Options { vector_bytes: Some(16 << rng.usize(0..3)), ..Options::default() };
        let saturated = Saturated::new(&parse(&source), &options).unwrap();
        let (profile, model) = (options.profile().unwrap(), options.model().unwrap());
        let tilings = Menu::new(&saturated, &options, &profile, &*model).unwrap().tilings().unwrap();
        for (tiling, _) in tilings.iter().flatten() {
            assert_eq!(kernel::check(tiling, 0), Ok(()), "{source}: {tiling:?}");
            checked += 1;
        }
    }
    assert!(checked > 100, "{checked}");
}
