//! The features follow the loops.

use super::KernelFeatures;
use crate::kernel::Emitter;
use crate::loops::tests::only_kernel;
use crate::loops::{Blocks, Destination, Stmt, lower};
use crate::rules::FloatTier;

const PRODUCT: &str = "(input x f32 [60 128]) (weight w f32 [128 16] (normal 1)) (output y (relu (matmul x w)))";

/// The first jam in `stmts`, however deep.
fn jam(stmts: &mut [Stmt]) -> Option<&mut crate::loops::Jam> {
    stmts.iter_mut().find_map(|stmt| match stmt {
        Stmt::Jam(jam, _) => Some(jam),
        Stmt::For(_, body) => jam(body),
        _ => None,
    })
}

#[test]
fn a_tile_of_another_form_is_counted_as_that_form() {
    for emitter in [Emitter::Futhark, Emitter::Native] {
        let (kernel, profile) = only_kernel(PRODUCT, emitter, FloatTier::Rounding);
        let stages = Vec::from_iter(&kernel.stages);
        let mut loops = lower(&kernel, &[Destination::Fresh], &profile);
        let tall = KernelFeatures::count(&kernel, &stages, &loops, &profile);
        assert_eq!(tall, KernelFeatures::of(&kernel, &profile));

        // The kernel stays as it is, and only its loops change: to tiles of one row.
        let jam = jam(&mut loops.passes[0].body).unwrap();
        let rows = jam.blocks[0].rows;
        jam.blocks = vec![Blocks { rows: 1, count: jam.over.extent }];
        let flat = KernelFeatures::count(&kernel, &stages, &loops, &profile);
        let time = |rows: usize| (60 / rows * 128 * 8) as f64 * profile.step_time(rows, 2);
        assert!((flat.tile_ops - tall.tile_ops - (time(1) - time(rows))).abs() < 1e-6, "{tall:?}\n{flat:?}");
        assert_eq!((flat.flops, flat.bytes_read), (tall.flops, tall.bytes_read));
    }
}

#[test]
fn one_edit_of_the_profile_changes_the_loops_and_their_features() {
    let (kernel, mut profile) = only_kernel(PRODUCT, Emitter::Native, FloatTier::Rounding);
    let state = |profile: &_| {
        let loops = lower(&kernel, &[Destination::Fresh], profile);
        (loops.to_string().contains("local"), KernelFeatures::of(&kernel, profile).vector_ops)
    };
    let (stored, fused) = state(&profile);
    profile.forms.heaviest_epilogue = 0.0;
    let (stored_apart, apart) = state(&profile);
    assert!(!stored && stored_apart && apart > fused);
}
