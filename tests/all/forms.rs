//! The fast code forms, which only tensors of some size get: their answers, and what C compilers make of them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use eggja::cost::{CostModel, KernelInfo, Roofline};
use eggja::import::{self, LoadOptions, text};
use eggja::run::Toolchain;
use eggja::{Emitter, Optimized, Options, Session, mismatch};
use fastrand::Rng;

use crate::property::seeds;

/// Programs in which `M`, `N` and `K` stand for extents of 1 to 100, `H` and `W` for ones of 4 to 15, and
/// `T` for a float type. `@` keeps their names apart.
const TEMPLATES: [&str; 14] = [
    "(input x@ T [M K]) (weight w@ T [K N] (normal 1)) (weight b@ T [N] (normal 1))
     (output y@ (max (add (matmul x@ w@) b@) 0))",
    "(input x@ T [M K]) (input w@ T [K N]) (input s@ T [M 1]) (input r@ T [M N] :donate true)
     (output y@ (add (mul (matmul x@ w@) s@) r@))",
    "(input x@ T [M N] :donate true) (weight w@ T [N N] (normal 1))
     (let h@ (neg (matmul x@ w@))) (output y@ (add (matmul h@ w@) h@))",
    "(input x@ T [3 M K]) (input w@ T [3 N K]) (output y@ (transpose [2 0 1] (contract \"bik,bjk->bij\" x@ w@)))",
    "(input x@ T [3 M K]) (input w@ T [3 K N]) (output y@ (matmul x@ w@))",
    "(input x@ T [1 K H W]) (weight w@ T [N K 1 1] (normal 1)) (weight d@ T [N 1 3 3] (normal 1))
     (output y@ (conv (min (conv x@ w@) 6) d@ :groups N :pads [[1 1] [1 1]]))",
    "(input x@ T [2 3 H W]) (weight w@ T [N 3 3 3] (normal 1))
     (output y@ (max-pool [3 3] (conv x@ w@ :pads [[1 0] [0 2]]) :strides [2 1] :pads [[1 1] [1 1]]))",
    "(input x@ T [M K]) (weight w@ T [K N] (normal 1)) (weight v@ T [64 M] (normal 1))
     (output y@ (softmax (matmul v@ (slice 0 1 M (pad [[2 1] [0 3]] (matmul x@ w@) :fill 0.5)))))",
    "(input p@ T [H M]) (input v@ T [M H N]) (input q@ T [H N])
     (output y@ (contract \"ht,thd->hd\" p@ v@)) (output z@ (contract \"hd,thd->ht\" q@ v@))",
    "(input x@ T [M K N]) (input b@ T [N]) (output y@ (reduce max [0 1] (add x@ b@))) (output z@ (sub x@ b@))
     (output t@ (transpose [2 0 1] (max x@ b@)))",
    "(input x@ T [2 M 64 K]) (output y@ (reduce max [0 1 2 3] x@)) (output z@ (reduce sum [3] (mul x@ x@)))",
    "(input x@ T [1 K]) (weight w@ T [K N] (normal 1)) (weight v@ T [N M] (normal 1)) (output y@ (matmul (tanh (matmul x@ w@)) v@))",
    "(input x@ T [M N 3]) (input s@ T [N 2]) (output y@ (reduce sum [1] (mul x@ (slice 1 1 1 s@))))
     (output z@ (scan sum 0 (slice 1 0 N (concat 1 x@ x@) :step 2)))",
    "(input x@ T [1 16 H W]) (weight w@ T [N 16 1 1] (normal 1)) (weight d@ T [N 1 5 5] (normal 1))
     (output y@ (conv (relu (conv x@ w@)) d@ :groups N :strides [2 1] :pads [[2 2] [1 3]]))",
];

/// The default model, off by a factor that differs for each kernel, so that unusual schedules win.
struct Erratic(u64);

impl CostModel for Erratic {
    fn name(&self) -> &str {
        "erratic"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        let mut hasher = DefaultHasher::new();
        (self.0, format!("{:?}", kernel.features())).hash(&mut hasher);
        let mut model = Roofline::default();
        model.fork = 0.0;
        model.cost(kernel) * (1.0 + 2.0 * Rng::with_seed(hasher.finish()).f64())
    }
}

fn instance(template: &str, number: u64, rng: &mut Rng) -> String {
    let mut source = template.replace('@', &number.to_string()).replace('T', ["f32", "f32", "f64"][rng.usize(..3)]);
    for letter in ["M", "N", "K"] {
        let extent = if rng.bool() { 16 * rng.usize(1..=6) } else { rng.usize(1..=100) };
        source = source.replace(letter, &extent.to_string());
    }
    ["H", "W"].iter().fold(source, |source, letter| source.replace(letter, &rng.usize(4..16).to_string()))
}

fn optimize(source: &str, options: &Options) -> (eggja::Program, Optimized) {
    let program = text::parse(source, "form.eggja", &LoadOptions::default()).unwrap();
    let optimized = eggja::optimize(&program, options).unwrap_or_else(|error| panic!("{error}\n{source}"));
    (program, optimized)
}

/// How the compiled program differs from the reference engine.
fn fault(program: &eggja::Program, optimized: &Optimized, seed: u64) -> Option<String> {
    let toolchain = Toolchain::find().unwrap().cache_in(Path::new(env!("CARGO_TARGET_TMPDIR")).join("builds"));
    let inputs = import::draw_inputs(program, seed).unwrap();
    let built = toolchain.build(optimized.futhark(), optimized.plan().target().backend);
    let got = built.and_then(|built| built.threads(2).run(optimized.weights(), &inputs));
    got.map_or_else(|error| Some(error.to_string()), |got| mismatch(&got, &program.run(&inputs).unwrap()))
}

/// Three of the templates as one program, and options that give it an unusual schedule.
fn erratic(seed: u64, rng: &mut Rng) -> (String, Options) {
    let part = |number: u64| instance(TEMPLATES[number as usize % TEMPLATES.len()], number, rng) + "\n";
    let mut options = Options::default();
    options.cost = Some(Arc::new(Erratic(seed)));
    ((3 * seed..3 * seed + 3).map(part).collect(), options)
}

#[test]
fn every_native_form_gives_the_reference_answer() {
    for seed in seeds(0..14) {
        let (mut rng, mut session) = (Rng::with_seed(seed), crate::native::options());
        let (source, mut options) = erratic(seed, &mut rng);
        options.emitter = Emitter::Native;
        (options.threads, options.vector_bytes) = (rng.choice([1, 2, 3, 8]), rng.choice([16, 32, 32, 64]));
        session.c_compiler = rng.choice(["clang", "gcc"]).map(String::from);
        let (program, optimized) = optimize(&source, &options);
        let inputs = import::draw_inputs(&program, seed).unwrap();
        let session = Session::from_plan(optimized.plan(), optimized.weights(), &session).unwrap();
        let got = crate::native::run(&session, &inputs).unwrap();
        assert_eq!(mismatch(&got, &program.run(&inputs).unwrap()), None, "seed {seed}:\n{source}");
    }
}

#[test]
fn every_futhark_form_gives_the_reference_answer() {
    for seed in seeds(0..5) {
        let mut rng = Rng::with_seed(seed);
        let (source, mut options) = erratic(seed, &mut rng);
        options.futhark.backend_target = ["multicore", "multicore", "c"][rng.usize(..3)].into();
        (options.threads, options.vector_bytes) = (rng.choice([2, 3, 8]), rng.choice([32, 64]));
        // An access out of bounds then fails, even if its value is never used.
        options.futhark.emit_safety_checks = rng.bool();
        let (program, optimized) = optimize(&source, &options);
        assert_eq!(fault(&program, &optimized, seed), None, "seed {seed}:\n{source}");
    }
}

/// Likes kernels that take many forks.
struct Wavy;

impl CostModel for Wavy {
    fn name(&self) -> &str {
        "wavy"
    }

    fn cost(&self, kernel: &KernelInfo<'_>) -> f64 {
        100.0 - kernel.features().forks.min(3.0)
    }
}

#[test]
fn a_large_result_cut_into_columns_is_placed_in_waves() {
    let mut options = Options::default();
    options.cost = Some(Arc::new(Wavy));
    options.futhark.emit_safety_checks = true;
    let (program, optimized) =
        optimize("(input x f32 [601 12]) (input w f32 [12 1003]) (output y (matmul x w))", &options);
    assert!(optimized.futhark().contains("let w = first + tile"));
    assert_eq!(fault(&program, &optimized, 0), None);
}

/// The assembly of `source` as one sequential program, for a processor with vectors of this width.
#[cfg(target_arch = "x86_64")]
fn assembly(source: &str, vector_bytes: usize) -> String {
    let (mut options, folder) = (Options::default(), tempfile::tempdir().unwrap());
    (options.futhark.backend_target, options.vector_bytes) = ("c".into(), Some(vector_bytes));
    optimize(source, &options).1.write_to(folder.path()).unwrap();
    let wide = if vector_bytes == 64 { "-mavx512f -mavx512vl -mavx512dq -mavx512bw" } else { "" };
    let script = format!(
        "futhark c --library -w program.fut && clang -O3 -march=znver3 {wide} -ffp-contract=off -std=c99 -S program.c"
    );
    assert!(std::process::Command::new("sh").args(["-c", &script]).current_dir(&folder).status().unwrap().success());
    std::fs::read_to_string(folder.path().join("program.s")).unwrap()
}

/// The blocks of `assembly` that jump back to their own start and hold `instruction`.
#[cfg(target_arch = "x86_64")]
fn innermost_loops<'a>(assembly: &'a str, instruction: &str) -> Vec<&'a str> {
    let body = |block: &'a str| Some(&block[..block.find(&format!("\t.LBB{}\n", block.split_once(':')?.0))?]);
    assembly.split("\n.LBB").filter_map(body).filter(|body| body.contains(instruction)).collect()
}

#[cfg(target_arch = "x86_64")]
#[test]
fn clang_keeps_a_tile_in_whole_vector_registers() {
    let source = "(input x f32 [70 300]) (weight w f32 [300 96] (normal 1)) (weight b f32 [96] (normal 1))
                  (output y (max (add (matmul x w) b) 0))";
    for (vector_bytes, register) in [(32, "%ymm"), (64, "%zmm")] {
        let assembly = assembly(source, vector_bytes);
        let loops = innermost_loops(&assembly, "vfmadd");
        assert!(!loops.is_empty(), "{vector_bytes}");
        for line in loops.iter().flat_map(|body| body.lines()).map(|line| line.split('#').next().unwrap().trim()) {
            assert!(!(line.starts_with("vmov") && line.ends_with(')')), "the loop stores: {line}");
            assert!(!line.starts_with("vfmadd") || (line.contains("ps\t") && line.contains(register)), "{line}");
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn clang_vectorizes_sums_and_short_rows_outside_a_parallel_map() {
    for source in [
        "(input x f32 [3 40000]) (output y (reduce sum [1] x))",
        "(input x f32 [4000 32]) (output y (reduce sum [0] x))",
        "(input x f32 [40 16]) (input b f32 [16]) (output y (add x b))",
    ] {
        let assembly = assembly(source, 32);
        let count = |instruction: &str| assembly.lines().filter(|line| line.contains(instruction)).count();
        assert!(assembly.lines().any(|line| line.contains("vaddps") && line.contains("%ymm")), "{source}");
        assert_eq!((count("callq\tfutrts_lifted"), count("vgather")), (0, 0), "{source}");
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn gcc_and_clang_keep_a_native_tile_in_registers() {
    let folder = tempfile::tempdir().unwrap();
    let source = "(input x f32 [120 300]) (weight w f32 [300 96] (normal 1)) (output y (relu (matmul x w)))";
    std::fs::write(folder.path().join("dense.eggja"), source).unwrap();
    for (cpu, level, register, sums) in [("avx2", "v3", "%ymm", 12), ("avx512", "v4", "%zmm", 24)] {
        for cc in ["gcc", "clang"] {
            let script = format!(
                "{} build dense.eggja -o . --cpu {cpu} --cc {cc} --threads 1 && \
                 {cc} -O2 -fno-unroll-loops -march=x86-64-{level} -mprefer-vector-width=512 -ffp-contract=off -w -S model.c",
                env!("CARGO_BIN_EXE_eggja")
            );
            let done = std::process::Command::new("sh").args(["-c", &script]).current_dir(&folder).output().unwrap();
            assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
            let assembly = std::fs::read_to_string(folder.path().join("model.s")).unwrap();
            let loops = assembly.split("\n.L").filter_map(|block| block.split("\n\tj").next());
            let steps = loops.max_by_key(|block| block.matches("vfmadd").count()).unwrap();
            let whole = steps.lines().filter(|line| line.contains("vfmadd") && line.contains(register));
            let spills = steps.lines().any(|line| {
                line.contains(register) && (line.contains("(%rsp)") || line.contains("(%rbp)") && cc == "gcc")
            });
            assert!(whole.count() == sums && !spills, "{cc} for {cpu}:\n{steps}");
        }
    }
}

#[test]
fn a_lone_row_stores_nothing_past_a_narrow_last_panel() {
    let mut options = crate::native::options();
    (options.optimizer.threads, options.optimizer.vector_bytes) = (Some(2), Some(32));
    let source = "(input x f32 [1 672]) (weight w f32 [672 184] (normal 1)) (output y (abs (matmul x w)))";
    let program = text::parse(source, "row.eggja", &LoadOptions::default()).unwrap();
    let (session, inputs) =
        (Session::from_program(&program, &options).unwrap(), import::draw_inputs(&program, 0).unwrap());
    let (mut memory, mut call) = (vec![0xff; 4 * 200], session.call());
    call.input("x", inputs[0].ty().clone(), inputs[0].bytes()).unwrap();
    call.output("y", &mut memory[..4 * 184]).unwrap();
    call.run().unwrap();
    assert_eq!(memory.chunks(4).position(|element| element == [0xff; 4]), Some(184));
}
