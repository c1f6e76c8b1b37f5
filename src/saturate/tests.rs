//! What the stock rules put in a [`Space`].

use super::*;
use crate::ir::regions::Function;
use crate::ir::{AliasForm, BinaryOp, Builder, DType, Layout, Op, Tensor, TensorType, UnaryOp, Value, Window};

fn settings() -> Settings {
    Settings { panel_bytes: Some(64), ..Settings::default() }
}

fn region(build: impl FnOnce(&mut Builder) -> Result<Value>) -> Region {
    let mut b = Builder::new();
    let result = build(&mut b).unwrap();
    b.output("result", result).unwrap();
    Function::new(&b.finish().unwrap()).regions.remove(0)
}

fn space(region: &Region, settings: &Settings) -> Space {
    let saturation = saturate(region, settings).unwrap();
    assert_eq!(saturation.stop_reason, StopReason::Saturated);
    let space = saturation.space;
    assert!(space.classes.iter().all(|class| !class.recipes.is_empty() || !class.loads.is_empty()));
    for (node, source) in region.nodes.iter().zip(&space.sources).filter(|(node, _)| node.op != Op::Pin) {
        assert_eq!(space.classes[source.computed.0.0].recipes[source.computed.1].op, node.op);
    }
    space
}

fn weight(b: &mut Builder, shape: &[usize]) -> Result<Value> {
    b.weight(Tensor::from_fn(TensorType::new(DType::F32, shape)?, |at| {
        crate::Scalar::from_int(DType::F32, at as i128)
    })?)
}

fn layouts(space: &Space, class: ClassId) -> Vec<Layout> {
    space.classes[class.0].loads.iter().filter_map(|stored| space.buffers[stored.0].layout.clone()).collect()
}

fn softmax() -> Region {
    region(|b| b.input("x", DType::F32, &[4, 8]).and_then(|x| b.softmax(x, 1)))
}

#[test]
fn only_buffer_removal_lets_operations_fuse() {
    let region = softmax();
    assert!(space(&region, &settings()).sources.iter().all(|source| source.seen == source.computed.0));
    let mut without = settings();
    without.rules.disable("buffer-removal").unwrap();
    let space = space(&region, &without);
    let stored: Vec<_> = space.sources.iter().filter(|source| source.stored.is_some()).collect();
    assert_eq!(stored.len(), 5);
    assert!(stored.iter().all(|source| space.classes[source.seen.0].recipes.is_empty()));
}

#[test]
fn multi_consumer_pins_the_shared_value_alone() {
    let region = softmax();
    let space = space(&region, &Settings { realize: Realize::MultiConsumer, ..settings() });
    let pinned = region.nodes.iter().zip(&space.sources).filter(|(_, source)| source.seen != source.computed.0);
    assert_eq!(pinned.map(|(node, _)| node.op.clone()).collect::<Vec<_>>(), [Op::Unary(UnaryOp::Exp)]);
}

#[test]
fn a_pinned_buffer_shrinks_and_stays_pinned() {
    let region = region(|b| {
        let x = b.input("x", DType::F32, &[8])?;
        let wide = b.broadcast(x, &[100, 8])?;
        let grown = b.unary(UnaryOp::Exp, wide)?;
        b.pin(grown)
    });
    let space = space(&region, &settings());
    let pinned = space.buffers.iter().filter(|stored| !stored.opts.removable);
    assert_eq!(pinned.map(|stored| space.classes[stored.value.0].ty.elements()).collect::<Vec<_>>(), [800, 8]);
    let seen = &space.classes[space.sources[3].seen.0];
    assert!(seen.recipes.iter().all(|recipe| matches!(recipe.op, Op::View(_))) && !seen.recipes.is_empty());
}

#[test]
fn constants_fold_but_not_through_a_pin() {
    let doubled = |pin: bool| {
        let region = region(|b| {
            let two = b.scalar(DType::F32, 2.0)?;
            let four = b.add(two, two)?;
            let four = if pin { b.pin(four)? } else { four };
            b.add(four, four)
        });
        let space = space(&region, &settings());
        let class = &space.classes[space.sources.last().unwrap().computed.0.0];
        (class.constant.map(|value| value.to_f64()), class.is_static)
    };
    assert_eq!((doubled(false), doubled(true)), ((Some(8.0), true), (None, false)));
}

#[test]
fn a_convolution_gets_packed_filters_and_a_channels_last_result() {
    let region = region(|b| {
        let (x, w) = (b.input("x", DType::F32, &[1, 3, 9, 9])?, weight(b, &[32, 3, 3, 3])?);
        let y = b.conv(x, w, None, &Window::default())?;
        b.relu(y)
    });
    let space = space(&region, &settings());
    let filters = region.nodes.iter().position(|node| matches!(node.op, Op::Weight(..))).unwrap();
    let packed = Layout::new(vec![0, 2, 3, 1], Some((0, 16)));
    assert_eq!(layouts(&space, space.sources[filters].seen), [packed]);
    let result = space.sources.last().unwrap();
    assert_eq!(layouts(&space, result.seen), [Layout::new(vec![0, 2, 3, 1], None)]);
    assert_eq!(space.buffers[result.stored.unwrap().0].aliases, [AliasForm::Overwrite, AliasForm::Borrow]);
    let plain = self::space(&region, &Settings::default());
    assert!(plain.buffers.iter().all(|stored| stored.layout.is_none()));
}

#[test]
fn a_matrix_chain_is_regrouped_at_the_rounding_tier_only() {
    let region = region(|b| {
        let (u, v) = (b.input("u", DType::F32, &[64, 2])?, b.input("v", DType::F32, &[2, 64])?);
        let (x, wide) = (b.input("x", DType::F32, &[64, 3])?, b.matmul(u, v)?);
        b.matmul(wide, x)
    });
    let has_small =
        |tier| space(&region, &Settings { tier, ..settings() }).classes.iter().any(|c| c.ty.shape == [2, 3]);
    assert!(has_small(FloatTier::Rounding) && !has_small(FloatTier::Exact));
}

/// Whether any quotient of a program's text may be computed as a product.
fn multiplies(text: &str) -> bool {
    let program = crate::import::text::parse(text, "t.eggja", &Default::default()).unwrap();
    let settings = Settings { survey: Survey::new(&program).into(), ..settings() };
    let spaces: Vec<Space> = Function::new(&program).regions.iter().map(|region| space(region, &settings)).collect();
    spaces.iter().flat_map(|space| &space.classes).any(|class| {
        let has = |op| class.recipes.iter().any(|recipe| recipe.op == Op::Binary(op));
        has(BinaryOp::Div) && has(BinaryOp::Mul)
    })
}

#[test]
fn a_quotient_that_reaches_a_step_stays_a_quotient() {
    let after = |rest: &str| multiplies(&format!("(input x f64 [4 4]) (let q (div x 49)) {rest}"));
    assert!(after("(output y (exp q))") && after("(output y (floor (exp q)))"));
    let far = "(let q (mul (transpose [1 0] (relu q)) 2)) ".repeat(100);
    for step in ["(floor q)", "(ge q 1)", "(cast i32 (reduce sum [0] q))", "(sign (sub q 1))"] {
        assert!(!after(&format!("{far} (output y {step})")), "{step}");
    }
}

#[test]
fn a_reciprocal_is_taken_only_of_what_keeps_away_from_zero() {
    let of = |y: &str| multiplies(&format!("(input x f32 [4 4]) (weight w f32 [4] [1 2 3 4]) (output y {y})"));
    assert!(of("(softmax x)") && of("(rms-norm x)") && of("(div x w)") && of("(div x (max (reduce max [0] x) 1e-9))"));
    assert!(!of("(div x (reduce max [0] x))") && !of("(div x (sub w 1))") && !of("(div x (reduce sum [0] (exp x)))"));
}
