//! A back end of your own: it runs a plan for a device with one small scratchpad, through the public API alone.
//!
//! `cargo run --release --example scratchpad PROGRAM TARGET [INPUTS]` plans `PROGRAM` for the target file, runs it on
//! the tensors in the folder `INPUTS` or on drawn ones, and compares the outputs with the reference engine's.

mod device;
mod memory;

use std::error::Error;

use eggja::import::{self, LoadOptions};
use eggja::{Machine, Options};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [path, target, folder @ ..] = &arguments[..] else { return Err("usage: PROGRAM TARGET [INPUTS]".into()) };
    let (mut load, mut options) = (LoadOptions::default(), Options::default());
    load.inputs = folder.first().map(import::read_inputs).transpose()?.unwrap_or_default();
    options.machine = Machine::read(target)?;
    let capacity = options.machine.local_bytes.ok_or("the target must give `local_bytes`, the scratchpad's size")?;

    let program = import::load(path, &load)?;
    let inputs =
        if folder.is_empty() { import::draw_inputs(&program, 0)? } else { load.inputs.bind(program.inputs())? };
    let optimized = eggja::optimize(&program, &options)?;
    let (outputs, usage) = device::run(optimized.plan(), optimized.weights(), &inputs, capacity)?;
    println!(
        "{} work items used {} of the scratchpad's {capacity} bytes, and moved {} bytes in {} transfers.",
        usage.items, usage.scratchpad_bytes, usage.moved_bytes, usage.transfers
    );
    match eggja::mismatch(&outputs, &program.run(&inputs)?) {
        Some(why) => return Err(why.into()),
        None => println!("The outputs are the reference engine's."),
    }
    Ok(())
}
