//! Fitting the roofline model's parameters to times.
//!
//! The model is not linear in them, so the fit is a pattern search. It moves their logarithms, which
//! keeps each one positive, and its loss is the logarithm of predicted over measured time, so that a
//! short kernel counts as much as a long one.

use crate::Result;
use crate::cost::Roofline;

/// Beyond this error, the loss grows linearly, so that a kernel which the features miss sways little.
const OUTLIER: f64 = 0.2;
/// The pull towards the start. It holds a parameter that no probe tells anything about.
const PRIOR: f64 = 0.1;
/// The pull on a share. One trades against every rate, so the probes say little about it.
const SHARE_PRIOR: f64 = 4.0;
const FINEST_STEP: f64 = 1e-3;
const MAX_SWEEPS: usize = 2000;

/// The parameters near `start` under which `ratios`, each a predicted over a measured time, come
/// closest to 1. A parameter that starts at 0 stays there.
pub(super) fn fit(start: &Roofline, ratios: impl Fn(&Roofline) -> Vec<f64>) -> Result<Roofline> {
    let parameters = start.parameters();
    let huber = |error: f64| if error < OUTLIER { error * error } else { OUTLIER * (2.0 * error - OUTLIER) };
    let loss = |model: &Roofline, moves: &[f64]| {
        let misfit: f64 = ratios(model).into_iter().map(|ratio| huber(ratio.ln().abs())).sum();
        let pull = |name: &str| if Roofline::most(name).is_finite() { SHARE_PRIOR } else { PRIOR };
        misfit + parameters.iter().zip(moves).map(|((name, _), moved)| pull(name) * moved * moved).sum::<f64>()
    };
    let (mut model, mut moves) = (start.clone(), vec![0.0; parameters.len()]);
    let (mut least, mut step) = (loss(&ordered(model.clone()), &moves), 1.0);
    for _ in 0..MAX_SWEEPS {
        let before = least;
        for (number, (name, first)) in parameters.iter().enumerate() {
            for change in [step, -step] {
                let mut moved = moves.clone();
                moved[number] += change;
                let other = model.with(name, (first * moved[number].exp()).min(Roofline::most(name)))?;
                let loss = loss(&ordered(other.clone()), &moved);
                if loss < least {
                    (model, moves, least) = (other, moved, loss);
                    break;
                }
            }
        }
        if least == before {
            step /= 2.0;
        }
        if step < FINEST_STEP {
            break;
        }
    }
    // More digits than four would claim a precision that the times lack.
    let rounded = |value: f64| format!("{value:.3e}").parse().unwrap_or(value);
    let model = ordered(model);
    model.parameters().into_iter().try_fold(model, |model, (name, value)| model.with(&name, rounded(value)))
}

/// `model` with no level of memory faster than the one before it.
fn ordered(mut model: Roofline) -> Roofline {
    (1..model.byte.len()).for_each(|level| model.byte[level] = model.byte[level].max(model.byte[level - 1]));
    model
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Target;
    use crate::cost::{CostModel, KernelFeatures, KernelInfo};
    use crate::kernel::Kernel;

    #[test]
    fn the_parameters_behind_some_times_are_found_despite_an_outlier() {
        let start = Roofline::default();
        let truth = start.with("tile_op", start.tile_op * 3.0).unwrap().with("byte.2", start.byte[2] / 2.0).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut amount = || if random.bool() { 1e9 * random.f64() } else { 0.0 };
        let draw = |_| KernelFeatures {
            parallelism: 1.0,
            tile_ops: amount(),
            vector_ops: amount(),
            traffic: [0.0, amount(), amount()],
            ..KernelFeatures::default()
        };
        let kernels: Vec<KernelFeatures> = (0..60).map(draw).collect();
        let (kernel, target) = (&Kernel { grid: vec![], arrays: vec![], stages: vec![] }, &Target::default());
        let cost = |model: &Roofline, features| model.cost(&KernelInfo { kernel, features, target });
        let mut times: Vec<f64> = kernels.iter().map(|features| cost(&truth, features)).collect();
        times[0] *= 10.0;
        let found =
            fit(&start, |model| kernels.iter().zip(&times).map(|(each, time)| cost(model, each) / time).collect());
        for ((name, found), (_, wanted)) in found.unwrap().parameters().into_iter().zip(truth.parameters()) {
            assert!((found - wanted).abs() <= 0.15 * wanted, "{name}: {found}, not {wanted}");
        }
    }
}
