//! Good plans made wrong, each of which the verifier or the engine must catch.

use serde_json::Value;

use super::locals::stencil;
use super::naive::{checked, parse};
use super::{find, writer};
use crate::import::draw_inputs;
use crate::plan::{BlockId, BufferId, Home, Plan, Terminator};
use crate::run::PlanEngine;

const GUARDED: &str = "(input x f32 [16] :donate true) (output s (reduce sum [0] x)) (output y (neg x))";
const DIAMOND: &str = "(input x f32 [16]) (let a (neg x)) (let b (exp x)) (output y (add a b))";
const LOOPING: &str = "(input x f32 [4 4]) (input c bool []) (input i i64 [1]) (let k (exp x))
    (output y (loop ((t x)) :count 3 (let u (matmul t k)) (let w (concat 0 (neg (slice 0 0 1 u)) (abs (slice 0 1 3 u))))
        (if c (update 0 w i (gather 0 x i)) (scan sum 1 w))))";

#[track_caller]
fn refused(mut plan: Plan, corrupt: impl FnOnce(&mut Plan), words: &str) {
    corrupt(&mut plan);
    let message = plan.verify().unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
    assert!(Plan::from_json(&plan.to_json()).is_err() && PlanEngine::new(plan, Vec::new()).is_err());
}

/// Puts one buffer where another is, `by` bytes on.
fn moved(plan: &mut Plan, name: &str, onto: &str, by: usize) {
    let (id, offset) = (find(plan, name).0.id, find(plan, onto).1.offset);
    plan.placements[id.0].offset = offset + by;
    (plan.placements[id.0].alias, plan.buffers[id.0].alias_of) = (None, None);
    plan.fabric.blocks.iter_mut().for_each(|block| block.guards.retain(|guard| guard.buffer != id));
    let arena = plan.buffers.iter().zip(&plan.placements).filter(|(_, at)| at.home == Home::Arena);
    plan.arena_bytes = arena.map(|(buffer, at)| at.offset + buffer.bytes()).max().unwrap();
}

#[test]
fn a_dropped_or_weakened_guard_is_caught() {
    let plan = checked(GUARDED, 1, None);
    refused(plan.clone(), |plan| plan.fabric.blocks[0].guards.clear(), "`y` is an alias without a guard");
    refused(plan, |plan| plan.fabric.blocks[0].guards[0].after.clear(), "does not wait for block 0, step 0");
}

#[test]
fn an_overwrite_moved_before_a_reader_is_caught() {
    let early = |plan: &mut Plan| {
        let block = &mut plan.fabric.blocks[0];
        block.steps.swap(0, 1);
        (block.guards[0].step, block.guards[0].after) = (0, Vec::new());
    };
    refused(checked(GUARDED, 1, None), early, "`x` is read, but its memory holds another value");
}

#[test]
fn overwriting_an_input_that_is_not_donated_is_caught() {
    refused(checked(GUARDED, 1, None), |plan| plan.inputs[0].donated = false, "not donated");
}

#[test]
fn a_shifted_offset_is_caught() {
    let plan = checked(DIAMOND, 1, None);
    refused(plan.clone(), |plan| moved(plan, "b", "a", 60), "its memory holds another value");
    refused(plan.clone(), |plan| moved(plan, "y", "a", 4), "overlaps another buffer");
    refused(plan, |plan| plan.placements[1].offset = plan.arena_bytes, "outside Arena");
    refused(checked(GUARDED, 1, None), |plan| plan.placements[2].offset += 4, "outside Input(0)");
}

#[test]
fn a_captured_value_overwritten_in_a_loop_is_caught() {
    let source = "(input x f32 [4 4]) (let k (exp x))
        (output y (loop ((t x)) :count 3 (let u (matmul t k)) (let w (matmul u u)) (matmul w w)))";
    refused(checked(source, 1, None), |plan| moved(plan, "w", "k", 0), "`k` is overwritten in a loop");
}

#[test]
fn a_donor_that_another_item_reads_is_caught() {
    let onto_halo = |plan: &mut Plan| {
        let y = plan.outputs[0].1.0;
        plan.placements[y].home = Home::Input(0);
        plan.placements[y].alias.as_mut().unwrap().donor = BufferId(0);
        plan.buffers[y].alias_of = Some(BufferId(0));
    };
    refused(stencil().1, onto_halo, "may have overwritten it");
}

#[test]
fn workers_that_share_a_local_are_caught() {
    let shared = |plan: &mut Plan| {
        plan.placements.iter_mut().filter(|at| at.home == Home::Arena).for_each(|at| at.offset = 0);
        plan.arena_bytes = 64;
    };
    refused(stencil().1, shared, "overlaps another buffer");
}

#[test]
fn a_wrong_store_pattern_or_one_out_of_bounds_is_caught() {
    let plan = stencil().1;
    refused(
        plan.clone(),
        |plan| writer(plan, "z").accesses.last_mut().unwrap().pattern.origin.strides.clear(),
        "written once",
    );
    refused(plan.clone(), |plan| writer(plan, "z").accesses[1].pattern.origin.base += 1, "leaves the buffer");
    refused(plan, |plan| drop(writer(plan, "z").accesses.remove(0)), "one pattern for each item");
}

#[test]
fn a_shrunk_load_pattern_stops_the_engine() {
    let (program, mut plan) = stencil();
    writer(&mut plan, "y").accesses[1].pattern.block_w = 1;
    let error = PlanEngine::new(plan, Vec::new()).unwrap().run(&draw_inputs(&program, 1).unwrap()).unwrap_err();
    assert_eq!(error.to_string(), "computing `y`: stage 0 of item [1] touches [8] of `x`, outside its pattern's tiles");
}

#[test]
fn unstructured_control_flow_is_caught() {
    let plan = checked(LOOPING, 1, None);
    refused(plan.clone(), |plan| plan.fabric.blocks[0].terminator = Terminator::Jump(BlockId(0)), "jumps to no loop");
    refused(plan, |plan| plan.fabric.n_params = 9, "n_params");
}

fn numbers<'v>(value: &'v mut Value, found: &mut Vec<&'v mut Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| numbers(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|field| numbers(field, found)),
        Value::Number(_) => found.push(value),
        _ => {}
    }
}

#[test]
fn no_changed_number_makes_the_reader_or_the_engine_panic() {
    let mut rng = fastrand::Rng::with_seed(7);
    for (program, plan) in [stencil(), (parse(&LOOPING.replace(":count 3", ":count 2")), checked(LOOPING, 1, None))] {
        let (inputs, good) = (draw_inputs(&program, 1).unwrap(), serde_json::to_value(&plan).unwrap());
        let mut refusals = 0;
        for _ in 0..400 {
            let (mut json, mut found) = (good.clone(), Vec::new());
            numbers(&mut json, &mut found);
            let small = rng.bool();
            let hard = [i64::MIN, i64::MAX, 1 << 40, 1 << 62][rng.usize(0..4)];
            let at = rng.usize(0..found.len());
            *found[at] = if small { rng.i64(-1..20) } else { hard }.into();
            match Plan::from_json(&json.to_string()) {
                // A huge number may be a valid count of trips.
                Ok(plan) if small => drop(PlanEngine::new(plan, Vec::new()).unwrap().run(&inputs)),
                Ok(_) => {}
                Err(_) => refusals += 1,
            }
        }
        assert!(refusals > 200, "only {refusals} of 400 were refused");
    }
}
