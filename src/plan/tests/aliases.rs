//! Which aliases are confirmed, what blocks the others, and what that does to cost and peak.

use super::naive::{checked, parse, plan};
use super::{alias, find, obstacle};
use crate::ir::AliasForm::{Assemble, Borrow, InPlace, Overwrite, Window};
use crate::plan::{Home, Obstacle, Terminator};

#[test]
fn only_a_donated_input_is_overwritten() {
    let plan =
        checked("(input x f32 [64] :donate true) (input w f32 [64]) (output y (neg x)) (output z (neg w))", 1, None);
    assert_eq!(alias(&plan, "y"), Some((Overwrite, "x")));
    assert_eq!(obstacle(&plan, "z", Overwrite), Some(Obstacle::ReadOnly));
    assert_eq!((plan.peak_bytes(), plan.cost()), (256, 7.0));
}

#[test]
fn an_overwrite_waits_for_the_other_readers_and_its_guard_names_them() {
    let plan = checked("(input x f32 [64] :donate true) (output y (neg x)) (output s (reduce sum [0] x))", 1, None);
    assert_eq!(alias(&plan, "y"), Some((Overwrite, "x")));
    let guard = plan.fabric.blocks[0].guards.iter().find(|guard| guard.buffer == find(&plan, "y").0.id).unwrap();
    assert_eq!((guard.step, &guard.after[..]), (1, &find(&plan, "s").1.live[..1]));
}

#[test]
fn a_donor_that_is_still_needed_or_read_elsewhere_is_kept() {
    let plan = checked("(input x f32 [8 8] :donate true) (let a (neg x)) (output y (matmul a x))", 1, None);
    assert_eq!(obstacle(&plan, "a", Overwrite), Some(Obstacle::Live));
    assert_eq!(obstacle(&plan, "y", Overwrite), Some(Obstacle::ReadElsewhere));
}

#[test]
fn small_donors_are_overwritten_only_under_a_limit() {
    let source = "(input x f32 [64]) (let a (neg x)) (output y (exp a))";
    let (free, tight) = (checked(source, 1, None), checked(source, 1, Some(300)));
    assert_eq!((obstacle(&free, "y", Overwrite), free.peak_bytes()), (Some(Obstacle::Small), 512));
    assert_eq!((alias(&tight, "y"), tight.peak_bytes()), (Some((Overwrite, "a")), 256));
    let large = plan(&parse(&source.replace("64", "512 512")), 1, None).unwrap();
    assert_eq!(large.peak_bytes(), 1 << 20);
}

#[test]
fn a_window_is_free_but_an_output_never_shares_an_input() {
    let plan =
        checked("(input x f32 [8 4]) (let w (slice 0 2 3 x)) (output y (neg w)) (output z (reshape [32] x))", 1, None);
    assert_eq!(alias(&plan, "w"), Some((Window, "x")));
    assert_eq!((find(&plan, "w").1.home, find(&plan, "w").1.offset), (Home::Input(0), 32));
    assert_eq!((obstacle(&plan, "z", Window), plan.kernels()), (Some(Obstacle::ReadOnly), 2));
}

#[test]
fn two_outputs_never_share_memory() {
    let plan = checked("(input x f32 [8]) (let a (neg x)) (output y a) (output z (reshape [2 4] a))", 1, None);
    assert_eq!((obstacle(&plan, "z", Window), plan.peak_bytes()), (Some(Obstacle::Live), 64));
}

#[test]
fn an_update_is_made_in_a_dying_base() {
    let source = "(input c f32 [16 4] :donate true) (input i i64 [1]) (input v f32 [1 4])
        (output d (update 0 c i v)) (output s (reduce sum [0 1] c))";
    let plan = checked(source, 1, None);
    assert_eq!((alias(&plan, "d"), plan.peak_bytes()), (Some((InPlace, "c")), 4));
    assert_eq!(plan.launches().last().unwrap().skipped, Some(0));
    assert_eq!(plan.bytes_moved(), (256 + 4) + (8 + 16 + 16));
    let kept = checked(&source.replace(":donate true", ""), 1, None);
    assert_eq!((obstacle(&kept, "d", InPlace), kept.peak_bytes()), (Some(Obstacle::ReadOnly), 260));
}

#[test]
fn parts_are_written_into_the_outermost_whole() {
    let source =
        "(input x f32 [3 4]) (let a (neg x)) (let b (abs x)) (let c (exp x)) (output y (concat 0 (concat 0 a b) c))";
    let plan = checked(source, 1, None);
    assert_eq!(["a", "b", "c"].map(|part| alias(&plan, part)), [Some((Assemble, "y")); 3]);
    assert_eq!(["a", "b", "c"].map(|part| find(&plan, part).1.offset), [0, 48, 96]);
    assert_eq!((plan.kernels(), plan.peak_bytes()), (3, 144));
    let shared = checked(&format!("{source} (output z (neg c))"), 1, None);
    assert_eq!(obstacle(&shared, "y", Assemble), Some(Obstacle::SharedPart));
}

#[test]
fn an_intermediate_borrows_an_output_that_is_written_later() {
    let source = "(input x f32 [16 16]) (let a (neg x)) (let s (reduce sum [0] a)) (output y (broadcast [16 16] s))";
    let plan = checked(source, 1, None);
    assert_eq!((alias(&plan, "a"), obstacle(&plan, "s", Borrow)), (Some((Borrow, "y")), Some(Obstacle::NoLender)));
    assert_eq!(plan.arena_bytes(), 1024 + 64);
}

#[test]
fn launches_are_ordered_so_that_large_values_die_early() {
    let lets: String = (0..6).map(|n| format!("(let a{n} (broadcast [64 8] (slice 0 {n} 1 x)))")).collect();
    let outputs: String = (0..6).map(|n| format!("(output y{n} (reduce sum [0 1] a{n}))")).collect();
    assert_eq!(checked(&format!("(input x f32 [6 8]) {lets} {outputs}"), 1, None).peak_bytes(), 2048 + 6 * 4);
}

#[test]
fn a_loop_copies_nothing_that_it_owns() {
    let source = "(input x f32 [64] :donate true) (input k f32 [64] :donate true)
        (let (a b) (loop ((a x) (b k)) :count 5 (add a b) b)) (output y a) (output z b)";
    let plan = checked(source, 1, None);
    assert_eq!((find(&plan, "y").1.home, find(&plan, "z").1.home), (Home::Input(0), Home::Input(1)));
    // The count's literal once, and the sum in place on each of five trips.
    assert_eq!((plan.kernels(), plan.cost()), (2, 4.0 + 5.0 * 3.0));
}

#[test]
fn carried_buffers_are_swapped_after_any_number_of_trips() {
    for trips in 0..7 {
        let source = format!(
            "(input x i8 [5]) (input y i8 [5]) (input z i8 [5])
            (let (a b c) (loop ((a x) (b y) (c z)) :count {trips} b c (slice 0 4 5 a :step -1)))
            (output p a) (output q b) (output r c)"
        );
        // Three copies of inputs, the count, and the reversal.
        assert_eq!(checked(&source, 1, None).kernels(), 5);
    }
}

#[test]
fn a_loop_never_overwrites_what_it_captures() {
    let source = "(input x f32 [8] :donate true) (input s f32 [1]) (input i i64 [1])
        (output y (loop ((t s)) :count 3 (let b (update 0 x i t)) (reduce sum [0] b :keep true)))";
    assert_eq!(obstacle(&checked(source, 1, None), "b", InPlace), Some(Obstacle::Captured));
}

#[test]
fn branches_share_a_donor_only_if_both_do() {
    let inputs = "(input x f32 [8 8] :donate true) (input c bool [])";
    let both = checked(&format!("{inputs} (output y (if c (neg x) x))"), 1, None);
    assert_eq!(find(&both, "y").1.home, Home::Input(0));
    assert!(matches!(both.fabric.blocks[0].terminator, Terminator::Branch { .. }));
    let one = checked(&format!("{inputs} (output y (if c (neg x) (matmul x x)))"), 1, None);
    assert_eq!(find(&one, "y").1.home, Home::Arena);
}

#[test]
fn long_and_wide_programs_are_planned() {
    let chain = "(let x (neg x))".repeat(20_000);
    assert_eq!(plan(&parse(&format!("(input x f32 [4]) {chain} (output y x)")), 1, None).unwrap().peak_bytes(), 32);
    let fan: String = (0..5_000).map(|n| format!("(output y{n} (neg (slice 0 {n} 1 a)))")).collect();
    let wide = plan(&parse(&format!("(input x f32 [5000]) (let a (abs x)) {fan}")), 1, None).unwrap();
    assert_eq!(wide.kernels(), 5_001);
}
