//! Shipping a weight once, where the picked kernels read it in several layouts.
//!
//! A cost model sees one kernel at a time, and so not the size of the weights. A table that is both gathered from and
//! multiplied by would be shipped twice to save a few loads.

use std::collections::BTreeMap;

use super::cut::{Operand, Outline};
use super::{Candidate, Candidates, Context, Picks, Prepared};
use crate::Result;
use crate::ir::{IndexMap, Layout, Op, Strided};
use crate::kernel::{Cone, ConeNode, ConeOp};
use crate::saturate::{ClassId, Recipe};

/// One shipped copy of a weight.
#[derive(Clone, PartialEq)]
struct Form {
    class: ClassId,
    layout: Option<Layout>,
    /// The axis of the weight that each axis of the class is.
    axes: Vec<usize>,
}

/// Makes the readers of each large weight use one copy of it, if that costs them next to nothing.
pub(super) fn share_weights(context: Context<'_>, found: &mut Candidates, picks: &mut Picks) -> Result<()> {
    let region = context.region;
    // For each weight, its copies and the places of the picks that read any.
    let mut weights = BTreeMap::<ClassId, (Vec<Form>, Vec<usize>)>::new();
    for (place, (number, _)) in picks.picks.iter().enumerate() {
        for operand in &found.all[*number].operands {
            let Operand::Static(class, layout) = operand else { continue };
            if region.statics.shipped_bytes(&region.space, *class) <= region.limits.written_fold_bytes {
                continue;
            }
            let (weight, axes) = untransposed(region, *class);
            let (form, (forms, readers)) =
                (Form { class: *class, layout: layout.clone(), axes }, weights.entry(weight).or_default());
            if !forms.contains(&form) {
                forms.push(form);
            }
            if readers.last() != Some(&place) {
                readers.push(place);
            }
        }
    }
    for (forms, readers) in weights.values().filter(|(forms, _)| forms.len() > 1) {
        let old = || readers.iter().map(|&place| &found.all[picks.picks[place].0]);
        let before: f64 = old().map(|kernel| kernel.cost).sum();
        let (mut least, mut best) = (before * (1.0 + region.limits.second_copy), Vec::new());
        for form in forms {
            let kernels = old().map(|kernel| context.candidate(reading(region, kernel, forms, form)?, None));
            let Some(kernels) = kernels.collect::<Result<Option<Vec<Candidate>>>>()? else { continue };
            let cost: f64 = kernels.iter().map(|kernel| kernel.cost).sum();
            if cost <= least {
                (least, best) = (cost, kernels);
            }
        }
        if !best.is_empty() {
            picks.cost += least - before;
        }
        for (&place, kernel) in readers.iter().zip(best) {
            picks.picks[place].0 = found.offer(kernel);
        }
    }
    Ok(())
}

/// The folded value that `class` is a transposition of, or else itself, and its axis for each of the class's.
fn untransposed(region: &Prepared, mut class: ClassId) -> (ClassId, Vec<usize>) {
    let shape = |class: ClassId| &region.space.classes[class.0].ty.shape;
    let mut axes: Vec<usize> = (0..shape(class).len()).collect();
    while let Some(Recipe { op: Op::View(map), args }) =
        region.statics.step(class).and_then(|way| way.recipe(&region.space, class))
        && let Some(order) = permutation(map, shape(args[0]))
    {
        axes.iter_mut().for_each(|axis| *axis = order[*axis]);
        class = args[0];
    }
    (class, axes)
}

/// The axis of `source` that each axis of `map` runs along, if it only reorders them.
fn permutation(map: &IndexMap, source: &[usize]) -> Option<Vec<usize>> {
    let ([layer], dense, mut order) = (map.layers(), Strided::dense(source), Vec::new()) else { return None };
    for (&extent, &stride) in layer.shape.iter().zip(&layer.strides) {
        let fits = |axis: &usize| (source[*axis], dense.strides[*axis]) == (extent, stride) && !order.contains(axis);
        order.push((0..source.len()).find(fits)?);
    }
    (order.len() == source.len()).then_some(order)
}

/// `kernel`, reading `only` in place of each of `forms`.
fn reading(region: &Prepared, kernel: &Candidate, forms: &[Form], only: &Form) -> Result<Outline> {
    let (old, shared) = (&kernel.priced.cone, &region.space.classes[only.class.0]);
    let (mut nodes, mut classes, mut operands) = (Vec::new(), Vec::new(), Vec::new());
    let (mut places, mut old_operands, mut load) = (Vec::<usize>::new(), kernel.operands.iter(), None);
    for (node, &class) in old.nodes.iter().zip(&kernel.classes) {
        let mut add = |node: ConeNode, class: ClassId| {
            nodes.push(node);
            classes.push(class);
            nodes.len() - 1
        };
        let operand = if let ConeOp::Load(_) = node.op { old_operands.next() } else { None };
        let Some(form) = forms.iter().find(|form| operand == Some(&Operand::Static(form.class, form.layout.clone())))
        else {
            operands.extend(operand.cloned());
            places.push(add(
                ConeNode { args: node.args.iter().map(|&arg| places[arg]).collect(), ..node.clone() },
                class,
            ));
            continue;
        };
        let load = *load.get_or_insert_with(|| {
            operands.push(Operand::Static(only.class, only.layout.clone()));
            let (op, ty) = (ConeOp::Load(only.layout.clone()), shared.ty.clone());
            add(ConeNode { op, args: Default::default(), ty, may_be_local: shared.local }, only.class)
        });
        if form.class == only.class {
            places.push(load);
            continue;
        }
        let order: Vec<usize> =
            form.axes.iter().filter_map(|axis| only.axes.iter().position(|own| own == axis)).collect();
        let view = ConeOp::Compute(Op::View(IndexMap::permute(&shared.ty.shape, &order)?));
        places.push(add(ConeNode { op: view, args: [load].into_iter().collect(), ..node.clone() }, class));
    }
    let cone =
        Cone { nodes, results: old.results.iter().map(|&node| places[node]).collect(), layout: old.layout.clone() };
    let (results, ways, layouts) = (kernel.results.clone(), kernel.ways.clone(), kernel.layouts);
    Ok(Outline { results, cone, operands, classes, ways, layouts })
}
