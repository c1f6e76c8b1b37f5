//! What the stock laws find. Each table has computations spelled twice: as usual, and as an expert would.

use eggja::import::{self, LoadOptions};
use eggja::plan::BufferRole;
use eggja::run::PlanEngine;
use eggja::{Optimized, Options, Program, Tensor};

/// How much dearer than the expert's spelling the usual one may stay.
const SLACK: f64 = 1.05;

fn parse(text: &str) -> Program {
    import::text::parse(text, "t.eggja", &LoadOptions::default()).unwrap()
}

fn run(optimized: &Optimized, inputs: &[Tensor]) -> Vec<f64> {
    PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec()).unwrap().run(inputs).unwrap()[0].to_f64()
}

fn assert_found(table: &str) {
    for row in table.lines().skip(1) {
        let [name, declarations, usual, expert] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let programs = [usual, expert].map(|body| parse(&format!("{declarations} {body}")));
        let inputs = import::draw_inputs(&programs[0], 1).unwrap();
        let [usual, expert] = programs.map(|program| eggja::optimize(&program, &Options::default()).unwrap());
        let ratio = usual.report().after.cost / expert.report().after.cost;
        assert!(ratio <= SLACK, "{name} costs {ratio:.2} times the expert's");
        let (got, wanted) = (run(&usual, &inputs), run(&expert, &inputs));
        let error: f64 = got.iter().zip(&wanted).map(|(a, b)| (a - b).powi(2)).sum();
        assert!(error <= 1e-6 * wanted.iter().map(|x| x * x).sum::<f64>(), "{name} has another answer");
    }
}

#[test]
fn the_experts_spellings_are_found() {
    assert_found(include_str!("../../fixtures/spellings.tsv"));
}

#[test]
fn ten_more_are_found() {
    assert_found(include_str!("../../fixtures/more-spellings.tsv"));
}

#[test]
fn a_quotient_is_exact_where_it_is_compared_floored_or_tiny() {
    let peak = "(reshape [8 1] (reduce max [1] x))";
    for (scale, output) in [
        ("41", format!("(cast f32 (ge (div x {peak}) 1))")),
        ("41", "(floor (mul (min (transpose [1 0] (relu (div x 41))) 1000) 2))".into()),
        ("1e-42", format!("(div x {peak})")),
    ] {
        let program = parse(&format!("(input n f32 [8 64]) (let x (mul n {scale})) (output y {output})"));
        let inputs = [Tensor::from_f32(&[8, 64], &Vec::from_iter((1..=512u16).map(f32::from))).unwrap()];
        let got = run(&eggja::optimize(&program, &Options::default()).unwrap(), &inputs);
        assert_eq!(got, program.run(&inputs).unwrap()[0].to_f64(), "{output}");
    }
}

#[test]
fn attention_over_many_keys_keeps_its_locals_small() {
    let program = parse(
        "(input q f32 [2048 64]) (input k f32 [16384 64]) (input v f32 [16384 64])
         (output y (matmul (softmax (div (matmul q (transpose [1 0] k)) 8)) v))",
    );
    let optimized = eggja::optimize(&program, &Options::default()).unwrap();
    let placed = optimized.plan().buffers().iter().filter(|buffer| buffer.site.is_some() && buffer.alias_of.is_none());
    let bytes: usize = placed.filter(|buffer| buffer.kind.role == BufferRole::Local).map(|local| local.bytes()).sum();
    assert!(0 < bytes && bytes < 1 << 20, "{bytes} bytes of locals");
}
