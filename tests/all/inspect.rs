//! The read-only walks, as a caller outside the crate makes them.

use std::sync::{Arc, Mutex};

use eggja::cost::{CostModel, KernelInfo};
use eggja::import::{LoadOptions, text};
use eggja::inspect::{Instr, Kernel, Operation, Role, Statement, Var, Work};
use eggja::{Emitter, Options, Program, Saturated};

const PRODUCT: &str = "(input x f32 [96 64]) (weight w f32 [64 128] (normal 1)) (output y (exp (matmul x w)))";

fn program(source: &str) -> Program {
    text::parse(source, "test.eggja", &LoadOptions::default()).unwrap()
}

#[test]
fn a_program_shows_its_views_weights_and_control_flow() {
    let program = program(
        "(input x f32 [2 3]) (input n i64 []) (weight w f32 [3 2] [1 2 3 4 5 6]) (let turned (transpose [1 0] x))
         (output y (loop ((z turned)) :count n (add z w)))",
    );
    let nodes = Vec::from_iter(program.nodes());
    let node = |value| nodes.iter().find(|node| node.value == value).unwrap();
    let turned = nodes.iter().find(|node| node.name.as_deref() == Some("turned")).unwrap();
    let Operation::View { at, .. } = &turned.operation else { panic!("{turned:?}") };
    let point = |var| if var == Var::Loop(0) { 2 } else { 1 };
    assert_eq!((at[0].eval(point), at[1].eval(point), &turned.ty.shape[..]), (1, 2, &[3, 2][..]));

    let result = node(program.output_values().next().unwrap());
    let Operation::Loop { initial, current, next, .. } = &node(result.operands[0]).operation else { panic!() };
    let sum = node(next[0]);
    assert_eq!((initial[0], sum.operation.name(), sum.operands[0]), (turned.value, "add", current[0]));
    assert!(sum.scope > 0 && result.scope == 0);
    let Operation::Weight(number) = node(sum.operands[1]).operation else { panic!() };
    assert_eq!(program.weights()[number].to_f64(), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
}

#[test]
fn an_egraph_shows_both_ways_to_multiply_three_matrices() {
    let program =
        program("(input a f32 [40 4]) (input b f32 [4 40]) (input c f32 [40 9]) (output y (matmul (matmul a b) c))");
    let graph = Saturated::new(&program, &Options::default()).unwrap().egraphs().next().unwrap();
    let root = &graph.classes[graph.outputs[0]];
    assert_eq!(root.values, Vec::from_iter(program.output_values()));
    let products = root.nodes.iter().filter(|node| node.operation.name() == "contract");
    let sizes =
        Vec::from_iter(products.flat_map(|node| &node.operands).map(|&class| graph.classes[class].ty.elements()));
    assert!(sizes.contains(&(40 * 40)) && sizes.contains(&(4 * 9)), "{sizes:?}");
}

/// Keeps what it is shown, and likes few items.
#[derive(Default)]
struct Curious(Mutex<Vec<Kernel>>);

impl CostModel for Curious {
    fn name(&self) -> &str {
        "curious"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        self.0.lock().unwrap().push(kernel.kernel());
        kernel.kernel().grid().iter().product::<usize>() as f64
    }
}

#[test]
fn a_cost_model_sees_operations_tiles_patterns_and_loops() {
    let (model, mut options) = (Arc::new(Curious::default()), Options::default());
    (options.cost, options.emitter) = (Some(model.clone() as _), Emitter::Native);
    let optimized = eggja::optimize(&program(PRODUCT), &options).unwrap();
    let seen = model.0.lock().unwrap();
    seen.iter().for_each(|kernel| _ = (kernel.patterns(), kernel.loops()));
    let is_exp = |instr: &Instr| matches!(instr, Instr::Unary { op: eggja::UnaryOp::Exp, .. });
    let is_fused =
        |kernel: &&Kernel| kernel.stages().len() > 1 && kernel.stages().iter().any(|it| it.body.iter().any(is_exp));
    let kernel = seen.iter().filter(is_fused).find(|kernel| kernel.grid() == [2]).unwrap();
    assert!(kernel.stages().iter().any(|stage| matches!(stage.work, Work::Contract { .. }) && stage.folded == [64]));
    let result = kernel.arrays().iter().position(|array| array.role == Role::Result(0)).unwrap();
    let patterns = kernel.patterns();
    let store = patterns.accesses.iter().find(|access| access.buffer.0 == result).unwrap();
    assert_eq!((&patterns.tiles[result][..], store.pattern.tiles_at((0, 1), (1, 1))), (&[48, 128][..], Some(vec![1])));

    /// The steps of register tiles in `body`.
    fn tile_steps(body: &[Statement]) -> Option<usize> {
        body.iter().find_map(|statement| match statement {
            Statement::For { body, .. } => tile_steps(body),
            Statement::Fold { tiled: true, parts, .. } => Some(parts[0].steps.iter().map(|each| each.extent).product()),
            _ => None,
        })
    }
    assert_eq!(tile_steps(&kernel.loops().passes[0].body), Some(64));
    let [loops] = &optimized.plan().loops()[..] else { panic!("one launch costs least") };
    assert!(!loops.passes[0].parallel && loops.text.contains("exp"));
}
