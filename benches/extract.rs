//! Prints the extractor's time and gap on problems shaped like kernel selection.

#[path = "../tests/extract/shapes.rs"]
mod shapes;

use std::time::Instant;

use eggja::extract::{Budget, ExtractError};
use shapes::{before, fusion_spec, narrow_shapes};

fn main() -> Result<(), ExtractError> {
    for operations in [1_000, 3_000, 10_000, 100_000] {
        // A backward pass reads the forward pass's values in reverse, so they are all open at once.
        let saved = |i| if i > operations / 2 && i % 3 == 0 { vec![i - 1, operations - i] } else { before(i, &[1]) };
        let backward = ("backward", fusion_spec(operations, |i, _| saved(i)));
        for (name, spec) in narrow_shapes(operations).into_iter().chain([backward]) {
            let (problem, start) = (spec.problem(), Instant::now());
            let solution = problem.solve(&Budget::default())?;
            let gap = 100.0 * (solution.cost / solution.lower_bound - 1.0);
            println!("{name:12} {operations:6} classes  {:.3} s  gap {gap:.2}%", start.elapsed().as_secs_f64());
        }
    }
    Ok(())
}
