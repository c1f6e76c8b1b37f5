//! Search against a brute force that lists whole programs, on small random ones.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::atomic::AtomicBool;

use super::cut::Layouts;
use super::ways::{Changes, Way};
use super::{Candidate, Context, Explorer, Prepared, Pricer, Strategy, Watch};
use crate::cost::{CostModel, Kernels, Roofline, Traffic};
use crate::extract::Budget;
use crate::import::text;
use crate::saturate::ClassId;
use crate::{Options, Program, Saturated};

/// The brute force gives up beyond this many programs.
const MAX_PROGRAMS: usize = 2000;

/// A program of a few operations on matrices, whose sizes differ enough for algebra to matter.
fn random_program(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let extent = |random: &mut fastrand::Rng| [2, 16, 96][random.usize(..3)];
    let (mut rows, mut columns) = (extent(&mut random), extent(&mut random));
    let mut source = format!("(input x f32 [{rows} {columns}])\n");
    for step in 0..random.usize(2..=4) {
        let mut leaf = |random: &mut fastrand::Rng, name: &str, rows: usize, columns: usize| {
            let _ = match random.bool() {
                true => writeln!(source, "(input {name}{step} f32 [{rows} {columns}])"),
                false => writeln!(source, "(weight {name}{step} f32 [{rows} {columns}] (normal {}))", random.u16(..)),
            };
            format!("{name}{step}")
        };
        let (other, random) = (extent(&mut random), &mut random);
        let value = match random.usize(..12) {
            0 | 1 => format!("(matmul x {})", leaf(random, "a", std::mem::replace(&mut columns, other), other)),
            2 => format!("(matmul {} x)", leaf(random, "a", other, std::mem::replace(&mut rows, other))),
            3 => {
                let [a, b] = ["a", "b"].map(|name| leaf(random, name, columns, other));
                columns = other;
                format!("({} (matmul x {a}) (matmul x {b}))", ["add", "mul"][random.usize(..2)])
            }
            4 => format!("(add x {})", leaf(random, "a", rows, columns)),
            5 => format!("({} x {})", ["mul", "div"][random.usize(..2)], leaf(random, "a", rows, 1)),
            6 => ["(exp x)", "(mul x 3)", "(div x 7)", "(pow x 2)"][random.usize(..4)].into(),
            7 => {
                (rows, columns) = (columns, rows);
                "(transpose [1 0] x)".into()
            }
            8 => {
                rows = 1;
                format!("(reshape [1 {columns}] (reduce sum [0] x))")
            }
            9 => {
                rows += other;
                format!("(concat 0 x {})", leaf(random, "a", other, columns))
            }
            10 => {
                rows = rows.div_ceil(4);
                format!("(slice 0 0 {rows} x)")
            }
            _ => {
                rows = 2;
                let _ = writeln!(source, "(input i{step} i64 [2])");
                format!("(gather 0 x i{step})")
            }
        };
        let _ = writeln!(source, "(let x {value})");
    }
    source + "(output y x)\n"
}

fn parse(source: &str) -> Program {
    text::parse(source, "random.eggja", &Default::default()).unwrap()
}

fn with_context<T>(region: &Prepared, model: &dyn CostModel, job: impl FnOnce(Context<'_>) -> T) -> T {
    let (profile, cancel) = (Options::default().profile().unwrap(), AtomicBool::new(false));
    let read_only = vec![true; region.inputs.len()];
    let program = &Program::default();
    job(Context {
        program,
        region,
        pricer: &Pricer::new(&profile, model),
        read_only: &read_only,
        watch: &Watch(&cancel),
    })
}

/// The kernels that search picks.
fn search(context: Context<'_>) -> Vec<Candidate> {
    let mut explorer = Explorer::default();
    Strategy::ALL.iter().for_each(|&strategy| explorer.offer(context, strategy).unwrap());
    let picks = explorer.select(context, Strategy::Saturate, &Budget::default()).unwrap();
    picks.numbers().into_iter().map(|number| explorer.found.all[number].clone()).collect()
}

fn total(kernels: &[Candidate]) -> f64 {
    kernels.iter().map(|kernel| kernel.cost).sum()
}

/// Every term of the output with no cycle, unless they are too many.
fn every_term(region: &Prepared) -> Option<Vec<Changes>> {
    let (root, mut terms) = (region.space.buffers[region.outputs[0].0].value, Vec::new());
    let mut todo = vec![Changes::default()];
    for _ in 0..20 * MAX_PROGRAMS {
        let Some(term) = todo.pop() else { return Some(terms) };
        let args = |class: ClassId| term[&class].args(&region.space, class);
        let used = term.keys().flat_map(|&class| args(class)).chain([&root]);
        if let Some(&open) = used.filter(|class| !term.contains_key(class)).min() {
            todo.extend(region.ways[open.0].iter().map(|&way| term.clone().into_iter().chain([(open, way)]).collect()));
            continue;
        }
        let mut done = BTreeSet::new();
        while let Some(&ready) =
            term.keys().find(|&&class| !done.contains(&class) && args(class).iter().all(|arg| done.contains(arg)))
        {
            done.insert(ready);
        }
        if done.len() == term.len() {
            terms.push(term);
        }
    }
    None
}

/// The least cost of any term with any set of its values stored, unless there are too many to try.
fn brute_force(context: Context<'_>) -> Option<f64> {
    let (output, mut least, mut left) = (context.region.outputs[0], f64::INFINITY, MAX_PROGRAMS);
    for term in every_term(context.region)? {
        let graph = context.graph(&context.region.written, Some(&term));
        let can_store =
            |class: &ClassId| !graph.is_given(*class) && graph.row_major(*class).is_some_and(|own| own != output);
        let storable: Vec<ClassId> = term.keys().copied().filter(can_store).collect();
        left = left.checked_sub(1 << storable.len())?;
        for set in 0..1 << storable.len() {
            let stored: Vec<ClassId> =
                (0..storable.len()).filter(|bit| set >> bit & 1 == 1).map(|bit| storable[bit]).collect();
            let cost = |result| {
                // A stored view would be read through, so its readers are told that it can only be loaded.
                let others = stored.iter().filter(|&&class| class != graph.value(result));
                let ways: Changes =
                    term.clone().into_iter().chain(others.map(|&class| (class, Way::Load(class)))).collect();
                let graph = context.graph(graph.term, Some(&ways));
                let outline = graph.outline(&graph.cut(result, &|_| false), Layouts::RowMajor)?;
                Some(context.candidate(outline, None).unwrap()?.cost)
            };
            let results = stored.iter().filter_map(|&class| graph.row_major(class)).chain([output]);
            least = least.min(results.map(|result| cost(result).unwrap_or(f64::INFINITY)).sum());
        }
    }
    Some(least)
}

/// Whether the brute force has this plan too: each kernel has one result, and a class has one way and is either
/// stored or not.
fn is_plain(region: &Prepared, kernels: &[Candidate]) -> bool {
    let ways: BTreeSet<(ClassId, Way)> = kernels.iter().flat_map(|kernel| kernel.ways.clone()).collect();
    let computing = |class| kernels.iter().filter(|kernel| kernel.recipes().any(|own| own.0 == class)).count();
    ways.len() == Changes::from_iter(ways.iter().copied()).len()
        && kernels
            .iter()
            .all(|kernel| kernel.results.len() == 1 && computing(region.space.buffers[kernel.results[0].0].value) <= 1)
}

fn model(seed: u64) -> Box<dyn CostModel> {
    match seed % 8 {
        0 => Box::new(Traffic),
        1 => Box::new(Kernels),
        2..=4 => Box::new(Roofline::native()),
        _ => Box::new(Roofline::default()),
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("EGGJA_SEARCH_CASES").map_or(60, |cases| cases.parse().unwrap())
}

#[test]
fn search_equals_brute_force_on_small_programs() {
    let mut options = Options::default();
    for rule in ["channels-last", "pack-left-operand", "pack-right-operand", "dead-axis-removal"] {
        options.rules.disable(rule).unwrap();
    }
    let (mut compared, mut rewritten, mut misses) = (0, 0, String::new());
    for seed in seeds() {
        let source = random_program(seed);
        let saturated = Saturated::new(&parse(&source), &options).unwrap();
        let region = &saturated.regions[0];
        with_context(region, &*model(seed), |context| {
            let Some(least) = brute_force(context) else { return };
            let kernels = search(context);
            let (found, slack) = (total(&kernels), 1e-9 * least);
            if found > least + slack || (found < least - slack && is_plain(region, &kernels)) {
                let _ = writeln!(misses, "seed {seed}: search {found}, brute force {least}\n{source}");
            }
            compared += 1;
            let mut ways = kernels.iter().flat_map(|kernel| &kernel.ways);
            rewritten += u64::from(ways.any(|&(class, way)| region.written.ways[class.0] != way));
        });
    }
    println!("compared {compared}, of which search rewrote {rewritten}");
    assert!(misses.is_empty(), "{misses}");
    assert!(compared > seeds().end / 2 && rewritten > compared / 10, "{compared} compared, {rewritten} rewritten");
}

#[test]
fn no_rule_makes_a_small_program_dearer() {
    let (mut compared, mut harm) = (0, String::new());
    for seed in seeds() {
        let (source, model) = (random_program(seed), model(seed));
        let cost =
            |saturated: &Saturated| with_context(&saturated.regions[0], &*model, |context| total(&search(context)));
        let saturated = Saturated::new(&parse(&source), &Options::default()).unwrap();
        let with = cost(&saturated);
        for rule in saturated.rule_stats().iter().filter(|rule| rule.fired > 0) {
            let mut options = Options::default();
            if options.rules.iter().any(|own| own.name() == rule.name && own.concerns_storage()) {
                continue;
            }
            options.rules.disable(&rule.name).unwrap();
            let without = cost(&Saturated::new(&parse(&source), &options).unwrap());
            if with > without * (1.0 + 1e-9) {
                let _ = writeln!(harm, "seed {seed}: {with} with `{}`, {without} without\n{source}", rule.name);
            }
            compared += 1;
        }
    }
    println!("compared {compared}");
    assert!(harm.is_empty(), "{harm}");
    assert!(compared > seeds().end / 2, "{compared}");
}
