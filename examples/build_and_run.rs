//! Builds a program in Rust, optimizes it, and runs it on all three engines.
//!
//! `cargo run --example build_and_run`

use eggja::run::{PlanEngine, Toolchain};
use eggja::{Builder, DType, Options, Tensor};

fn main() -> eggja::Result<()> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, &[2, 3])?;
    let w = b.weight(Tensor::from_f32(&[3, 2], &[1.0, 0.0, 0.0, 1.0, 0.5, -0.5])?)?;
    let logits = b.matmul(x, w)?;
    let probabilities = b.softmax(logits, 1)?;
    b.output("probabilities", probabilities)?;
    let program = b.finish()?;

    let optimized = eggja::optimize(&program, &Options::default())?;
    let inputs = [Tensor::from_f32(&[2, 3], &[1.0, 2.0, 3.0, -1.0, 0.0, 1.0])?];
    println!("reference: {:?}", program.run(&inputs)?);

    let engine = PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec())?;
    println!("plan:      {:?}", engine.run(&inputs)?);

    match Toolchain::find() {
        Ok(toolchain) => {
            let compiled = toolchain.build(optimized.futhark(), optimized.plan().target().backend)?;
            println!("futhark:   {:?}", compiled.run(optimized.weights(), &inputs)?);
        }
        Err(why) => println!("futhark:   not run, since {why}"),
    }
    Ok(())
}
