//! What the derived patterns name, and what the engine does with each kind of stage.

use super::naive::{checked, parse, plan};
use super::{find, writer};
use crate::ErrorKind;
use crate::ir::Tensor;
use crate::plan::Plan;
use crate::run::PlanEngine;

#[test]
fn every_kind_of_stage_agrees_with_the_reference_under_any_tiling() {
    let programs = [
        "(input a f32 [3 9 300]) (input b f32 [3 300 7]) (output y (matmul a b))",
        "(input a f16 [5 4]) (input b f16 [4 6]) (output y (matmul a b))",
        "(input a i16 [5 4]) (input b i16 [4 6]) (output y (matmul a b))",
        "(input a f64 [2 0]) (input b f64 [0 5]) (output y (matmul a b)) (output z (neg a))",
        "(input x f32 [1 2 7 9]) (weight w f32 [3 2 3 3] (normal 1)) (output y (conv x w :pads [[1 1] [1 1]]))",
        "(input x f32 [3 300]) (output y (scan sum 1 x)) (output z (scan max 0 x)) (output s (softmax x))",
        "(input x i8 [300 3]) (output y (argreduce max 0 x)) (output z (argreduce min 1 x :last true))",
        "(input x u8 [6 7 5]) (output y (reshape [5 42] (transpose [1 0 2] x))) (output z (reduce prod [0 2] x))",
        "(input x f32 [9 11]) (output y (pad [[2 3] [4 1]] x :fill 7)) (output z (concat 1 x (neg x)))",
        "(input x f64 [7 5]) (input i i64 [3 2]) (output y (gather 0 x i)) (output z (gather 1 x i))",
        "(input x i32 [4 3]) (input i i64 [9]) (input v i32 [9 3]) (output y (update 0 x i v))
         (output z (update 0 x i v :combine sum))",
        "(input x f32 [2 3 2 3 2 3]) (output y (transpose [5 3 1 0 2 4] x)) (output z (gt x 0))",
    ];
    for source in programs {
        for seed in 0..12 {
            let plan = checked(source, seed, None);
            assert_eq!(Plan::from_json(&plan.to_json()).as_ref(), Ok(&plan));
        }
    }
}

#[test]
fn threads_share_words_without_losing_bytes() {
    checked("(input x i8 [401 333]) (output y (add x x))", 2, None);
    checked("(input x f32 [401 333] :donate true) (output y (mul x x))", 2, None);
}

#[test]
fn the_items_of_a_store_name_each_tile_once() {
    for seed in 0..40 {
        let mut plan = checked("(input x f32 [13 10]) (let a (neg x)) (output y (transpose [1 0] a))", seed, None);
        let tiles: usize = find(&plan, "a").1.tile.iter().zip([13usize, 10]).map(|(&t, n)| n.div_ceil(t)).product();
        let mut named = Vec::new();
        for store in writer(&mut plan, "a").accesses.iter().filter(|access| access.load.is_none()) {
            for item in store.items[0].clone().flat_map(|y| store.items[1].clone().map(move |x| (y, x))) {
                named.extend(store.pattern.tiles_at(item, store.sub_blocks).unwrap());
            }
        }
        named.sort_unstable();
        assert_eq!(named, Vec::from_iter(0..tiles));
    }
}

#[test]
fn an_embedding_row_is_an_indirect_tile() {
    let mut plan = checked("(input table f32 [50 8]) (input ids i64 [4]) (output y (gather 0 table ids))", 1, None);
    let (table, ids) = (find(&plan, "table").0.id, find(&plan, "ids").0.id);
    assert_eq!(find(&plan, "table").1.tile[0], 1);
    let rows = writer(&mut plan, "y").accesses.iter().find(|access| access.buffer == table).unwrap();
    let index = rows.pattern.origin.indirect.as_ref().unwrap();
    assert_eq!((index.buffer, index.bound, rows.pattern.block_h), (ids, 50, 1));
    assert_eq!(rows.pattern.tiles_at((0, 0), (1, 1)), None);
}

#[test]
fn a_read_with_no_affine_cover_names_the_whole_buffer() {
    let source = "(input x f32 [7 11]) (output y (reshape [77] (transpose [1 0] x)))";
    let plans = (0..20).map(|seed| checked(source, seed, None));
    let inexact = plans.flat_map(|plan| {
        let tiles: usize = plan.placements[0].tile.iter().zip([7usize, 11]).map(|(&t, n)| n.div_ceil(t)).product();
        let accesses = plan.launches().flat_map(|launch| &launch.accesses).filter(|access| access.inexact);
        Vec::from_iter(accesses.map(|access| access.pattern.block_tiles() == tiles))
    });
    assert_eq!(inexact.reduce(|a, b| a && b), Some(true));
}

#[test]
fn an_index_out_of_bounds_is_an_error() {
    let program = parse("(input x f32 [3]) (input i i64 [2]) (output y (gather 0 x i))");
    let engine = PlanEngine::new(plan(&program, 1, None).unwrap(), Vec::new()).unwrap();
    let x = Tensor::from_f32(&[3], &[1.0, 2.0, 3.0]).unwrap();
    let run = |indices: [i64; 2]| engine.run(&[x.clone(), Tensor::from_i64(&[2], &indices).unwrap()]);
    assert_eq!(run([-3, 2]).unwrap()[0].to_f64(), [1.0, 3.0]);
    for bad in [3, -4, i64::MIN, i64::MAX] {
        let error = run([0, bad]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Runtime);
        assert_eq!(error.to_string(), format!("computing `y`: index {bad} is out of bounds for an axis of 3"));
    }
}
