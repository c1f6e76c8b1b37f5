//! Stored models with stored answers, made by the scripts in `tests/fixtures/onnx`.

use std::path::Path;

use eggja::import::{LoadOptions, draw_inputs, load_onnx, read_inputs};
use eggja::run::{PlanEngine, Toolchain};
use eggja::{Backend, Options, Program, Result, Session, SessionOptions, Tensor, mismatch, optimize};
use prost::Message;

#[derive(Message)]
struct Archive {
    #[prost(message, repeated, tag = "1")]
    cases: Vec<Stored>,
}

#[derive(Message)]
struct Stored {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "vec", tag = "2")]
    model: Vec<u8>,
    #[prost(bytes = "vec", repeated, tag = "3")]
    inputs: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "4")]
    outputs: Vec<Vec<u8>>,
}

fn archive(name: &str) -> Vec<Stored> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/onnx").join(name);
    let cases = Archive::decode(&std::fs::read(path).unwrap()[..]).unwrap().cases;
    assert!(!cases.is_empty());
    cases
}

fn read<'a>(tensors: impl IntoIterator<Item = &'a Vec<u8>>) -> Result<eggja::import::Inputs> {
    let folder = tempfile::tempdir().unwrap();
    for (number, bytes) in tensors.into_iter().enumerate() {
        std::fs::write(folder.path().join(format!("input_{number}.pb")), bytes).unwrap();
    }
    read_inputs(folder.path())
}

impl Stored {
    fn load(&self) -> Result<(Program, Vec<Tensor>)> {
        let mut options = LoadOptions::default();
        options.inputs = read(&self.inputs)?;
        let program = load_onnx(self.model.clone(), &options)?;
        let inputs = options.inputs.bind(program.inputs())?;
        Ok((program, inputs))
    }

    fn answers(&self, program: &Program) -> Result<Vec<Tensor>> {
        let answer = |((name, _), bytes)| Ok(read([bytes])?.get(name).expect("outputs are in order").clone());
        program.outputs().zip(&self.outputs).map(answer).collect()
    }

    fn fault(&self, engine: impl Fn(&Program, &[Tensor]) -> Result<Vec<Tensor>>) -> Result<Option<String>> {
        let (program, inputs) = self.load()?;
        Ok(mismatch(&engine(&program, &inputs)?, &self.answers(&program)?))
    }
}

/// Each trap's name, its model, its program and its inputs, and the answers.
pub fn traps() -> impl Iterator<Item = (String, Vec<u8>, Program, Vec<Tensor>, Vec<Tensor>)> {
    archive("traps.cases").into_iter().map(|case| {
        let (program, inputs) = case.load().unwrap();
        let answers = case.answers(&program).unwrap();
        (case.name, case.model, program, inputs, answers)
    })
}

fn on_plan(program: &Program, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let optimized = optimize(program, &Options::default())?;
    PlanEngine::new(optimized.plan().clone(), optimized.weights().to_vec())?.run(inputs)
}

fn on_native(program: &Program, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut options = SessionOptions::default();
    options.cache = None;
    let names = program.inputs().iter().map(|input| input.name.as_str());
    Ok(Session::from_program(program, &options)?.run(names.zip(inputs))?.into_tensors())
}

/// Each case is optimized alone. The results become modules of one Futhark program, as a build is slow.
fn check_on_futhark(cases: &[Stored]) {
    let (mut source, mut parameters, mut calls) = (String::new(), String::new(), String::new());
    let (mut arguments, mut answers, mut results) = (Vec::new(), Vec::new(), Vec::new());
    for (number, case) in cases.iter().enumerate() {
        let (program, inputs) = case.load().unwrap();
        let optimized = optimize(&program, &Options::default()).unwrap();
        source += &format!("module case{number} = {{\n{}\n}}\n", optimized.futhark().replace("entry main", "def main"));
        let first = results.len();
        results.extend((first..first + program.outputs().len()).map(|at| format!("r{at}")));
        calls += &format!("  let ({}) = case{number}.main", results[first..].join(", "));
        for tensor in optimized.weights().iter().chain(&inputs) {
            let extents: String = tensor.shape().iter().map(|extent| format!("[{extent}]")).collect();
            parameters += &format!(" (a{}: {extents}{})", arguments.len(), tensor.dtype());
            calls += &format!(" a{}", arguments.len());
            arguments.push(tensor.clone());
        }
        calls += "\n";
        answers.push(case.answers(&program).unwrap());
    }
    source += &format!("entry main{parameters} =\n{calls}  in ({})\n", results.join(", "));
    let executable = Toolchain::find().unwrap().build(&source, Backend::Multicore).unwrap();
    let mut outputs = executable.run(&[], &arguments).unwrap().into_iter();
    for (case, wanted) in cases.iter().zip(answers) {
        assert_eq!(mismatch(&Vec::from_iter(outputs.by_ref().take(wanted.len())), &wanted), None, "{}", case.name);
    }
}

fn check(cases: &[Stored], engine: impl Fn(&Program, &[Tensor]) -> Result<Vec<Tensor>>) {
    let fault = |case: &Stored| {
        let cause = case.fault(&engine).unwrap_or_else(|error| Some(error.to_string()))?;
        Some(format!("{}: {cause}", case.name))
    };
    let faults: Vec<String> = cases.iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn operators_are_right_on_the_reference_engine() {
    check(&archive("operators.cases"), Program::run);
}

#[test]
fn layers_are_right_on_the_reference_engine() {
    check(&archive("layers.cases"), Program::run);
}

#[test]
fn layers_are_right_on_the_plan_engine() {
    check(&archive("layers.cases"), on_plan);
}

#[test]
fn traps_are_right_on_the_reference_engine() {
    check(&archive("traps.cases"), Program::run);
}

#[test]
fn operators_are_right_on_the_plan_engine() {
    check(&archive("operators.cases"), on_plan);
}

#[test]
fn traps_are_right_on_the_plan_engine() {
    check(&archive("traps.cases"), on_plan);
}

#[test]
fn traps_are_right_through_futhark() {
    check_on_futhark(&archive("traps.cases"));
}

/// The last case of each operator whose expansion has a loop, or leans on exact arithmetic.
fn intricate_layers() -> Vec<Stored> {
    let mut all = archive("layers.cases");
    let kinds = ["LSTM", "Scan-batched", "TopK", "RoiAlign", "Det", "BitCast", "Pow", "GroupQueryAttention"];
    Vec::from(kinds.map(|kind| all.remove(all.iter().rposition(|case| case.name.starts_with(kind)).unwrap())))
}

#[test]
fn intricate_layers_are_right_through_futhark() {
    check_on_futhark(&intricate_layers());
}

#[test]
fn intricate_layers_are_right_on_the_native_engine() {
    check(&intricate_layers(), on_native);
}

#[test]
fn quantized_operators_are_right_on_the_reference_and_plan_engines() {
    check(&archive("quantized.cases"), Program::run);
    check(&archive("quantized.cases"), on_plan);
}

#[test]
fn four_bit_codes_are_stored_in_four_bits() {
    let cases = archive("quantized.cases");
    let (program, _) = cases.iter().find(|case| case.name.contains("MatMulNBits")).unwrap().load().unwrap();
    let mut options = Options::default();
    (options.emitter, options.fold_limit) = (eggja::Emitter::Native, 4096);
    let optimized = eggja::optimize(&program, &options).unwrap();
    // The 24 rows of 64 codes fill one panel of 32 rows.
    let codes = optimized.plan().weights().iter().filter(|ty| ty.dtype.is_int());
    assert!(
        (24 * 64 / 2..=32 * 64 / 2).contains(&codes.map(|ty| ty.bytes()).sum::<usize>()),
        "{:?}",
        optimized.plan().weights()
    );
}

#[test]
fn quantized_operators_are_right_in_compiled_code() {
    let mut all = archive("quantized.cases");
    let kinds =
        ["QuantizeLinear", "DynamicQuantizeLinear", "float8_e4m3fn-", "QLinearConv", "MatMulNBits", "QLinearAdd"];
    let cases = kinds.map(|kind| all.remove(all.iter().position(|case| case.name.starts_with(kind)).unwrap()));
    check(&cases, on_native);
    check_on_futhark(&cases);
}

#[test]
fn drawn_inputs_are_valid_for_every_case() {
    for case in archive("operators.cases").iter().chain(&archive("traps.cases")) {
        let (program, _) = case.load().unwrap();
        for seed in 0..3 {
            let inputs = draw_inputs(&program, seed).unwrap();
            assert_eq!(inputs, draw_inputs(&program, seed).unwrap());
            program.run(&inputs).unwrap_or_else(|error| panic!("{}: {error}", case.name));
        }
    }
}

#[test]
fn every_truncation_of_a_model_is_refused() {
    for case in archive("traps.cases") {
        let mut options = LoadOptions::default();
        options.inputs = read(&case.inputs).unwrap();
        for length in 0..case.model.len() {
            let message = load_onnx(case.model[..length].to_vec(), &options).unwrap_err().to_string();
            assert!(message.contains(if length == 0 { "empty" } else { "truncated" }), "{}: {message}", case.name);
        }
    }
}
