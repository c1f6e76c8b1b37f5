//! Sessions over ranged dimensions: picking and growing ranges, and caches that stay in place.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use eggja::session::OutputData;
use eggja::{DType, Observer, Phase, Session, SessionOptions, Tensor, TensorType};

use super::parse;
use crate::native::{self, refused};

/// A session on `source` without a cache, and how many builds it has made.
fn counted(source: &str, configure: impl FnOnce(&mut SessionOptions)) -> (Session, impl Fn() -> usize) {
    let (file, mut options) = (tempfile::Builder::new().suffix(".eggja").tempfile().unwrap(), native::options());
    std::fs::write(&file, source).unwrap();
    let builds = Arc::new(AtomicUsize::new(0));
    let count = builds.clone();
    options.cache = None;
    options.optimizer.progress = Some(Observer::new(move |at| {
        count.fetch_add(usize::from(at.phase == Phase::Emit && at.detail.contains("compile")), Ordering::Relaxed);
    }));
    configure(&mut options);
    (Session::open(&file, &options).unwrap(), move || builds.load(Ordering::Relaxed))
}

fn counting(length: usize) -> Tensor {
    Tensor::from_f32(&[length], &Vec::from_iter((1..=length).map(|number| number as f32))).unwrap()
}

#[test]
fn a_session_picks_ranges_grows_them_and_says_so_once() {
    let (session, builds) = counted("(input x f32 [n]) (output y (mean [0] x))", |_| {});
    let mut notices = Vec::new();
    for (length, wanted) in [(20, 1), (1, 1), (32, 1), (33, 2), (128, 2), (7, 2)] {
        assert_eq!(native::run(&session, &[counting(length)]).unwrap()[0].to_f64(), [(length + 1) as f64 / 2.0]);
        assert_eq!(builds(), wanted, "{length}");
        notices.extend(session.take_notices());
    }
    assert!(matches!(&notices[..], [only] if only.contains("`n` in 1..32")), "{notices:?}");
}

#[test]
fn stated_ranges_are_built_at_once_and_kept_to() {
    let source = "(input x f32 [n]) (input z f32 [n]) (output y (reduce sum [0] (mul x z)))";
    let (session, builds) = counted(source, |options| options.load.ranges.extend([("n".into(), 2..=9)]));
    assert_eq!(builds(), 1);
    assert_eq!(native::run(&session, &[counting(3), counting(3)]).unwrap()[0].to_f64(), [14.0]);
    refused(
        native::run(&session, &[counting(10), counting(10)]),
        "axis 0 of input `x` has length 10, but `n` has the range 2..9",
    );
    refused(
        native::run(&session, &[counting(3), counting(4)]),
        "input `z` has length 4, but `n`, in 2..9, is 3 by axis 0 of input `x`",
    );
    assert_eq!((builds(), session.take_notices()), (1, vec![]));
}

#[test]
fn a_model_that_cannot_stay_symbolic_is_built_for_each_shape() {
    let (session, builds) = counted("(input x f32 [n])\n(output y (view [2] [1] (sub n 2) x))", |_| {});
    for length in [3, 5, 3] {
        assert_eq!(
            native::run(&session, &[counting(length)]).unwrap()[0].to_f64(),
            [length as f64 - 1.0, length as f64]
        );
    }
    let notices = session.take_notices();
    assert!(
        matches!(&notices[..], [only] if only.contains("builds for each new shape") && only.contains(":2:")),
        "{notices:?}"
    );
    assert_eq!(builds(), 2);
}

#[test]
fn a_cache_grows_in_place() {
    let program = parse(
        "(dim past 0..9) (dim new 1..4) (input cache u8 [2 past] :donate true) (input more u8 [2 new])
        (output grown (concat 1 cache more))",
    );
    let session = Session::from_program(&program, &native::options()).unwrap();
    let ty = |length| TensorType::new(DType::U8, [2, length]).unwrap();
    let mut call = session.call();
    call.keep_room();
    call.input("cache", ty(0), &[]).unwrap();
    call.input("more", ty(3), &[1, 2, 3, 11, 12, 13]).unwrap();
    let first = call.run().unwrap().remove(0);
    let (OutputData::Owned(mut memory), room) = (first.data, first.room) else { panic!("no memory") };
    for length in 3..6 {
        let (more, mut call) = ([length as u8 + 1, length as u8 + 11], session.call());
        call.keep_room();
        call.donate_with_room("cache", ty(length), &room, &mut memory).unwrap();
        call.input("more", ty(1), &more).unwrap();
        let grown = call.run().unwrap().remove(0);
        assert!(matches!(grown.data, OutputData::Input(_)) && (grown.ty, &grown.room) == (ty(length + 1), &room));
    }
    assert_eq!([&memory[..6], &memory[room[1]..][..6]], [[1, 2, 3, 4, 5, 6], [11, 12, 13, 14, 15, 16]]);

    // Without `keep_room`, the output is dense.
    let (mut dense, mut call) = ([0; 14], session.call());
    call.donate_with_room("cache", ty(6), &room, &mut memory).unwrap();
    call.input("more", ty(1), &[7, 17]).unwrap();
    call.output("grown", &mut dense).unwrap();
    call.run().unwrap();
    assert_eq!(dense, [1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 14, 15, 16, 17]);
}
