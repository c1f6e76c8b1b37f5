//! What lowering decides, on kernels of small programs.

use std::sync::Arc;

use super::{Destination, Fold, FoldForm, Loops, Stmt, Term, Value, lower};
use crate::import::text;
use crate::ir::DType;
use crate::kernel::{Emitter, Kernel, Profile};
use crate::rules::FloatTier;
use crate::{Options, optimize};

/// The one kernel of `source` on one thread with 32-byte vectors, and its profile.
pub(crate) fn only_kernel(source: &str, emitter: Emitter, float_tier: FloatTier) -> (Arc<Kernel>, Profile) {
    let options = Options { emitter, float_tier, threads: Some(1), vector_bytes: Some(32), ..Options::default() };
    let optimized = optimize(&text::parse(source, "test.eggja", &Default::default()).unwrap(), &options).unwrap();
    let [kernel] = &optimized.plan().kernels[..] else { panic!("{source} has several kernels") };
    (kernel.clone(), options.profile().unwrap())
}

fn loops_of(source: &str, emitter: Emitter, tier: FloatTier) -> Loops {
    let (kernel, profile) = only_kernel(source, emitter, tier);
    lower(&kernel, &[Destination::Fresh], &profile)
}

fn folds(loops: &Loops) -> Vec<&Fold> {
    let mut folds = Vec::new();
    loops.walk(&mut |stmt| folds.extend(if let Stmt::Fold(fold) = stmt { Some(&**fold) } else { None }));
    folds
}

fn multiply_adds(source: &str, tier: FloatTier) -> usize {
    let loops = loops_of(source, Emitter::Native, tier);
    let parts = folds(&loops).into_iter().flat_map(|fold| &fold.parts);
    let mut count = parts.filter(|part| matches!(part.term, Term::Product(..))).count();
    loops.walk(&mut |stmt| {
        let values = stmt.bodies().into_iter().flat_map(|body| &body.values);
        count += values.filter(|value| matches!(value, Value::MultiplyAdd(..))).count();
    });
    count
}

#[test]
fn only_the_products_of_a_sum_are_fused_and_never_under_the_exact_tier() {
    let inputs = "(input a f32 [4 64]) (input b f32 [4 64]) (input c f32 [4 64])";
    for (expression, fused) in [
        ("(add (mul a b) c)", 0),
        ("(sub (mul a a) (mul b b))", 0),
        ("(add (mul a a) (mul b b))", 0),
        ("(add (add (mul a a) (mul b b)) (mul c c))", 2),
        ("(reduce sum [1] (mul a b))", 1),
    ] {
        let source = format!("{inputs} (output y {expression})");
        assert_eq!(multiply_adds(&source, FloatTier::Rounding), fused, "{expression}");
        assert_eq!(multiply_adds(&source, FloatTier::Exact), 0, "{expression}");
    }
}

#[test]
fn no_f32_accumulator_takes_a_long_sum() {
    for emitter in [Emitter::Futhark, Emitter::Native] {
        for (source, dtype) in [
            ("(input x f32 [4000000]) (output y (scan sum 0 x))", DType::F64),
            ("(input x f32 [4000]) (output y (scan sum 0 x))", DType::F32),
            ("(input x f32 [4000000]) (output y (scan max 0 x))", DType::F32),
        ] {
            let loops = loops_of(source, emitter, FloatTier::Exact);
            assert_eq!(Vec::from_iter(folds(&loops).iter().map(|fold| fold.dtype)), [dtype], "{source}");
        }
        let source = "(input x f32 [12 100003]) (weight w f32 [100003 16] (normal 1)) (output y (matmul x w))";
        let loops = loops_of(source, emitter, FloatTier::Exact);
        let [tile] = folds(&loops)[..] else { panic!("{loops}") };
        assert_eq!((tile.form, tile.parts[0].steps[0].extent), (FoldForm::Tile, 1024));
    }
}

#[test]
fn a_sum_over_rows_that_crowd_the_cache_is_blocked() {
    for (width, steps) in [(1024, 64..=256), (1023, 4096..=4096)] {
        let source =
            format!("(input x f32 [4096 {width}]) (input d f32 [4096 16]) (output y (contract \"ti,to->io\" x d))");
        let loops = loops_of(&source, Emitter::Native, FloatTier::Exact);
        let mut tiles = folds(&loops).into_iter().filter(|fold| fold.form == FoldForm::Tile).peekable();
        assert!(tiles.peek().is_some() && tiles.all(|tile| steps.contains(&tile.parts[0].steps[0].extent)), "{loops}");
    }
}

#[test]
fn kernels_that_differ_only_in_offsets_have_equal_loops() {
    let [(first, at), (second, later)] = [3, 11].map(|start| {
        let source = format!("(input x f32 [20 64]) (output y (exp (slice 0 {start} 2 x)))");
        let mut loops = loops_of(&source, Emitter::Native, FloatTier::Rounding);
        let offsets = loops.take_offsets();
        (loops, offsets)
    });
    assert_eq!(first, second);
    assert_eq!((at, later), (vec![3 * 64, 0], vec![11 * 64, 0]));
}
