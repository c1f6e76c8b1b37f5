//! Futhark for GPUs: the forms that kernels take, what Futhark makes of them, and their answers on PoCL.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use eggja::import::{self, LoadOptions, text};
use eggja::run::Toolchain;
use eggja::{Backend, Dump, Optimized, Options, Program, Saturated, Tensor};

fn parse(source: &str) -> Program {
    text::parse(source, "test.eggja", &LoadOptions::default()).unwrap()
}

fn options(backend: Backend) -> Options {
    let mut options = Options::default();
    options.futhark.backend_target = backend.name().into();
    options
}

/// The programs as modules `m0`, `m1` and so on of one file, with entry points `e0`, `e1` and so on.
fn together(programs: &[Optimized]) -> String {
    let module = |(number, optimized): (usize, &Optimized)| {
        let text = optimized.futhark().replace("entry main", "def main").replace(" k", &format!(" m{number}k"));
        format!("module m{number} = {{\n{text}}}\nentry e{number} = m{number}.main\n")
    };
    programs.iter().enumerate().map(module).collect()
}

/// Each program, and its passes: `T` for threads, `B` for blocks, `P` for a tiled product, `X` for a transposition,
/// `S` for scans, and `U` for an update. No extent is a multiple of a tile or of a warp.
const FORMS: [(&str, &str); 27] = [
    // Products: with an epilogue; batched, of slices and of a cast; in another order; twice; and with long sums.
    (
        "(input a f32 [70 45]) (input b f32 [45 131]) (input c f32 [70 1]) (output y (relu (add (matmul a b) (exp c))))",
        "P",
    ),
    (
        "(input a f32 [67 2 3 33]) (input b f16 [3 35 33])
         (output y (contract \"ihd,hjd->hij\" (reshape [67 3 33] (slice 1 1 1 a)) (cast f32 b)))",
        "P",
    ),
    ("(input a f32 [3 41 37]) (input b f32 [3 37 43]) (output y (contract \"hik,hkj->ijh\" a b))", "PT"),
    ("(input x f32 [67 45]) (input w f32 [45 67]) (output y (mul (matmul x w) (matmul x (transpose [1 0] x))))", "PP"),
    ("(input a f32 [17 1030]) (input b f32 [1030 19]) (output y (neg (matmul a b)))", "PT"),
    ("(input a i32 [17 8209]) (input b i32 [8209 19]) (output y (matmul a b))", "TTPT"),
    // Convolutions: of patches, which are stored first, and of single pixels, which are not.
    ("(input x f32 [2 5 19 21]) (input w f32 [17 5 3 3]) (output y (relu (conv x w :pads [[1 1] [1 1]])))", "TP"),
    ("(input x f32 [1 23 19 21]) (input w f32 [17 23 1 1]) (output y (conv x w))", "P"),
    // Rows: shorter than a warp, ragged, of two results, gathered, and too long for shared memory.
    ("(input x f32 [301 29]) (output y (softmax x))", "B"),
    ("(input x f32 [1 1237]) (output y (log-softmax x))", "B"),
    ("(input x f32 [200 5501]) (output y (softmax x))", "B"),
    ("(input x f32 [5 333]) (input r f32 [5 333]) (let s (add x r)) (output s) (output y (layer-norm s))", "B"),
    ("(input table f32 [50 333]) (input ids i64 [7]) (output y (rms-norm (gather 0 table ids)))", "B"),
    ("(input x f32 [2 100003]) (output y (sub x (reduce max [1] x :keep true)))", "BTT"),
    // Folds: along memory and across it, of many items and of few. A weight is laid out to suit.
    ("(input w f32 [301 777]) (input x f32 [777]) (output y (tanh (matmul w x)))", "B"),
    ("(input w f32 [777 301]) (input x f32 [777]) (output y (tanh (matmul x w)))", "TT"),
    ("(weight w f32 [777 301] (normal 1)) (input x f32 [777]) (output y (tanh (matmul x w)))", "B"),
    ("(input x f32 [41 9001]) (output y (reduce max [0] x))", "T"),
    ("(input x f16 [100003]) (output y (reduce sum [0] x)) (output z (reduce min [0] x))", "BTBT"),
    ("(input x i32 [3 40001]) (output y (argreduce max 1 (min x 1) :last true))", "BT"),
    ("(input x f32 [40 333]) (output y (argreduce min 1 x))", "B"),
    ("(input x f32 [7 333]) (output y (scan sum 1 x)) (output z (scan max 0 x))", "SST"),
    // Moving elements: into parts of one buffer, transposed alone and in a sum, by repeated indices, and in a loop.
    (
        "(input a f32 [70 45]) (input b f32 [45 131]) (input z f32 [5 131])
         (output y (concat 0 (pin (matmul a b)) (pin (softmax z))))",
        "PB",
    ),
    ("(input x f32 [3 301 299]) (output y (transpose [0 2 1] x))", "X"),
    ("(input x f32 [517 517]) (input z f32 [517 517]) (output y (add z (transpose [1 0] x)))", "XT"),
    ("(input x f32 [5 9]) (input at i64 [40]) (input rows f32 [40 9]) (output y (update 0 x at rows))", "TTUU"),
    ("(input x f32 [99 77]) (output y (loop ((y x)) :count 5 (add (sin y) (slice 0 98 99 y :step -1))))", "TTT"),
];

/// A letter for each pass of `program`, as in [`FORMS`].
fn passes(program: &Program) -> String {
    let options = options(Backend::Cuda);
    let loops = Saturated::new(program, &options).unwrap().dump(Dump::Loops, &options).unwrap();
    let kinds = [
        ("scattering", 'U'),
        ("a thread", 'T'),
        ("a block", 'B'),
        ("tiles", 'P'),
        ("transposed", 'X'),
        ("scanned", 'S'),
    ];
    let heads = loops.lines().filter(|line| line.starts_with("items") || line.starts_with("one item"));
    heads.map(|head| kinds.iter().find(|(words, _)| head.contains(words)).unwrap().1).collect()
}

#[test]
fn each_kind_of_kernel_takes_its_form() {
    // Kernels that need nothing of each other may run in any order.
    let counts = |passes: &str| ["B", "P", "S", "T", "U", "X"].map(|kind| passes.matches(kind).count());
    let wrong = FORMS.map(|(source, wanted)| (source, wanted, passes(&parse(source))));
    let wrong = Vec::from_iter(wrong.iter().filter(|(_, wanted, got)| counts(wanted) != counts(got)));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Runs `entry` with the sizes that Futhark gives an NVIDIA GPU. Gives the bytes of its outputs, and its log.
fn call(executable: &Path, entry: &str, arguments: &[Tensor]) -> (Vec<u8>, String) {
    let (folder, mut data) = (tempfile::tempdir().unwrap(), Vec::new());
    for value in arguments {
        data.extend([b'b', 2, value.shape().len() as u8]);
        data.extend(format!("{:>4}", value.dtype().name()).bytes());
        data.extend(value.shape().iter().flat_map(|&extent| (extent as u64).to_le_bytes()));
        data.extend(value.bytes());
    }
    fs::write(folder.path().join("in"), data).unwrap();
    let sizes = ["--default-tile-size=32", "--default-reg-tile-size=2", "--default-thread-block-size=256"];
    let mut command = Command::new(executable);
    command.args(["-b", "-D", "-e", entry]).args(sizes).stdin(File::open(folder.path().join("in")).unwrap());
    let done = command.output().unwrap();
    let log = String::from_utf8_lossy(&done.stderr).into_owned();
    assert!(done.status.success(), "{entry}: {log}");
    (done.stdout, log)
}

#[test]
fn every_form_is_right_on_opencl_and_takes_the_planned_memory() {
    let programs = FORMS.map(|(source, _)| parse(source));
    let optimized =
        Vec::from_iter(programs.iter().map(|each| eggja::optimize(each, &options(Backend::OpenCl)).unwrap()));
    let toolchain = Toolchain::with_c_compiler("clang -O0").unwrap();
    let toolchain = toolchain.cache_in(Path::new(env!("CARGO_TARGET_TMPDIR")).join("builds"));
    let executable = toolchain.build(&together(&optimized), Backend::OpenCl).unwrap();
    let mut misplanned = Vec::new();
    for (number, (program, optimized)) in programs.iter().zip(&optimized).enumerate() {
        let (source, inputs) = (FORMS[number].0, import::draw_inputs(program, 1).unwrap());
        let (arguments, wanted) = ([optimized.weights(), &inputs].concat(), program.run(&inputs).unwrap());
        let (said, log) = call(&executable.path(), &format!("e{number}"), &arguments);
        let mut rest = &said[..];
        let next = |like: &Tensor| {
            let (header, bytes) = (7 + 8 * like.shape().len(), like.bytes().len());
            let value = rest.trim_ascii_start().split_at(header + bytes);
            rest = value.1;
            Tensor::from_bytes(like.ty().clone(), value.0[header..].to_vec()).unwrap()
        };
        assert_eq!(eggja::mismatch(&Vec::from_iter(wanted.iter().map(next)), &wanted), None, "{source}");

        let shared = log.split("shared memory=").skip(1).map(|rest| rest.lines().next().unwrap().parse().unwrap());
        assert!(shared.fold(0, usize::max) <= 48 << 10, "{source}");

        // Before the arguments, Futhark allocates the counters of the histograms in the whole file.
        let number = |text: &str| text.split(' ').next().unwrap().parse::<usize>().unwrap();
        let before = number(log.split_once("arr->mem").unwrap().1.split_once("currently allocated: ").unwrap().1);
        let most = log.split("now allocated: ").skip(1).map(number).max().unwrap();
        let peak = most - before - arguments.iter().map(|value| value.bytes().len()).sum::<usize>();
        // A scalar lies in the plan's memory, but perhaps not in the device's.
        let planned = optimized.plan().peak_bytes();
        if peak.abs_diff(planned) > 64 {
            misplanned.push(format!("{source}: {peak} bytes, but {planned} were planned"));
        }
    }
    assert!(misplanned.is_empty(), "{misplanned:#?}");
}

/// ResNet-18, with its normalizations folded into its convolutions.
fn resnet18() -> String {
    let (mut source, mut count) = ("(input x f32 [1 3 224 224])".to_string(), 0);
    let mut conv = |source: &mut String, x: &str, [inner, outer, size, stride]: [usize; 4]| {
        count += 1;
        write!(source, "(weight w{count} f32 [{outer} {inner} {size} {size}] (normal {count}))").unwrap();
        write!(source, "(weight b{count} f32 [{outer} 1 1] (normal {count}))").unwrap();
        let pad = size / 2;
        format!("(add (conv {x} w{count} :strides [{stride} {stride}] :pads [[{pad} {pad}] [{pad} {pad}]]) b{count})")
    };
    let stem = conv(&mut source, "x", [3, 64, 7, 2]);
    write!(source, "(let x (max-pool [3 3] (relu {stem}) :strides [2 2] :pads [[1 1] [1 1]]))").unwrap();
    for [inner, outer] in [[64, 64], [64, 64], [64, 128], [128, 128], [128, 256], [256, 256], [256, 512], [512, 512]] {
        let first = conv(&mut source, "x", [inner, outer, 3, outer / inner]);
        let second = conv(&mut source, &format!("(relu {first})"), [outer, outer, 3, 1]);
        let skip = if inner == outer { "x".into() } else { conv(&mut source, "x", [inner, outer, 1, 2]) };
        write!(source, "(let x (relu (add {second} {skip})))").unwrap();
    }
    source + "(weight classes f32 [512 1000] (normal 1)) (output y (matmul (mean [2 3] x) classes))"
}

/// A layer of MiniLM, on 128 tokens.
fn minilm() -> String {
    let mut source = "(input x f32 [128 384]) (input mask f32 [128])".to_string();
    let shapes =
        [("q", 384, 384), ("k", 384, 384), ("v", 384, 384), ("o", 384, 384), ("up", 384, 1536), ("down", 1536, 384)];
    for (seed, (name, inner, outer)) in shapes.into_iter().enumerate() {
        write!(
            source,
            "(weight w{name} f32 [{inner} {outer}] (normal {seed})) (weight b{name} f32 [{outer}] (normal {seed}))"
        )
        .unwrap();
    }
    for name in ["q", "k", "v"] {
        write!(source, "(let {name} (transpose [1 0 2] (reshape [128 12 32] (add (matmul x w{name}) b{name}))))")
            .unwrap();
    }
    source
        + "(let weights (softmax (add (div (matmul q (transpose [0 2 1] k)) (sqrt 32)) mask)))
           (let mixed (reshape [128 384] (transpose [1 0 2] (matmul weights v))))
           (let x (layer-norm (add x (add (matmul mixed wo) bo))))
           (output y (layer-norm (add x (add (matmul (gelu (add (matmul x wup) bup)) wdown) bdown))))"
}

/// The multiply-adds of each product that a run of `futhark` asks to have tiled.
fn tiled_products(futhark: &str) -> Vec<usize> {
    let number = |text: &str| text.split([')', ']']).next().unwrap().parse::<usize>().unwrap();
    let mut products = Vec::new();
    for function in futhark.split("\ndef k").skip(1) {
        let calls = futhark.matches(&format!("= k{} ", function.split(' ').next().unwrap())).count();
        for product in function.split("let left = ").skip(1) {
            let depth = number(product.lines().next().unwrap().rsplit('[').next().unwrap());
            let sums: usize = product.split("(iota ").skip(1).map(number).product();
            products.extend(vec![sums * depth; calls]);
        }
    }
    products
}

#[test]
fn futhark_tiles_every_large_product_and_keeps_each_row_in_a_block() {
    let sources = [
        "(input x f32 [4096 512]) (input bias f32 [512]) (output y (softmax (add (mul x 0.125) bias)))".into(),
        "(input x f32 [2048 768]) (input r f32 [2048 768]) (weight g f32 [768] (normal 1)) (weight b f32 [768] (normal 2))
         (output y (add (mul (layer-norm (add x r)) g) b))"
            .into(),
        "(input x f32 [509 384]) (weight up f32 [384 1536] (normal 1)) (weight down f32 [1536 384] (normal 2))
         (weight b f32 [1536] (normal 3)) (output y (matmul (gelu (add (matmul x up) b)) down))"
            .into(),
        "(input q f32 [8 1024 64]) (input k f32 [8 1024 64]) (input v f32 [8 1024 64])
         (output y (matmul (softmax (mul (matmul q (transpose [0 2 1] k)) 0.125)) v))"
            .into(),
        minilm(),
        resnet18(),
    ];
    let all = sources.map(|source: String| eggja::optimize(&parse(&source), &options(Backend::Cuda)).unwrap());
    let [.., mlp, attention, minilm, resnet18] = all.each_ref().map(|each| tiled_products(each.futhark()));
    assert_eq!(mlp, [509 * 384 * 1536; 2]);
    assert_eq!(attention, [8 * 1024 * 1024 * 64; 2]);
    assert_eq!(minilm.iter().sum::<usize>(), 128 * 384 * (4 * 384 + 2 * 128 + 2 * 1536));
    assert_eq!(resnet18.len(), 20);

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("all.fut"), together(&all)).unwrap();
    let done = Command::new("futhark").args(["cuda", "--library", "all.fut"]).current_dir(&folder).output().unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    let c = fs::read_to_string(folder.path().join("all.c")).unwrap();
    let parameters = c.lines().find(|line| line.contains("tuning_param_names[] =")).unwrap();
    for (number, optimized) in all.iter().enumerate() {
        let (prefix, futhark) = (format!("m{number}k"), optimized.futhark());
        // Futhark gives each product that it tiles the height of a tile as a parameter.
        let own = parameters.split('"').filter(|name| name.starts_with(&prefix));
        assert_eq!(
            own.filter(|name| name.contains(".Ty_")).count(),
            futhark.matches("let left = ").count(),
            "{futhark}"
        );
        // It adds no kernel of its own, but may run two passes in one.
        let kernels = Vec::from_iter(
            c.lines().filter(|line| line.contains(&format!("gpu_create_kernel(ctx, &ctx->program->{prefix}"))),
        );
        assert!((1..=futhark.matches("let items = ").count()).contains(&kernels.len()), "{kernels:#?}");
        if number < 2 {
            assert!(kernels.len() == 1 && kernels[0].contains("intrablock"), "{kernels:#?}");
            // The −0 that keeps its products from being fused reaches the kernel only when it runs.
            let launcher = c.lines().find(|line| line.starts_with(&format!("static int gpu_kernel_{prefix}"))).unwrap();
            assert!(launcher.contains("float arg") && !futhark.contains(" * v"), "{launcher}\n{futhark}");
            assert_eq!(futhark.matches("(a0[").count(), 1, "the input is read once:\n{futhark}");
        }
    }
}

#[test]
fn a_cuda_build_finds_the_toolkit_or_says_what_it_needs() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    };
    write("p.eggja", "(input x f32 [4]) (output y (neg x))");
    write("cuda 12/include/cuda.h", "#define CUDA_VERSION 12080\n");
    write("cuda 13/include/cuda.h", "#define CUDA_VERSION 13010\n");
    // In Futhark's place, this builds a program that names the header which the compiler found, and fails.
    write(
        "main.c",
        "#include <cuda.h>\n#include <stdio.h>\nint main() { return fprintf(stderr, \"built for %d\", CUDA_VERSION); }",
    );
    write(
        "bin/futhark",
        "#!/bin/sh\n[ $1 = --version ] && exec echo Futhark $RELEASE.\nexec $CC \"$SOURCE\" -o \"${3%.fut}\"\n",
    );
    let path = format!("{}:{}", folder.path().join("bin").display(), std::env::var("PATH").unwrap());
    for (toolkit, release, wanted) in [
        ("cuda 12", "0.25.27", "built for 12080"),
        ("cuda 13", "0.25.27", "CUDA 13.1 needs Futhark 0.25.34 or later, and this is Futhark 0.25.27"),
        ("cuda 13", "0.25.34", "built for 13010"),
        ("cuda 13", "0.27.1", "built for 13010"),
        ("nowhere", "0.27.1", "set CUDA_HOME"),
    ] {
        let mut eggja = Command::new(env!("CARGO_BIN_EXE_eggja"));
        eggja.args(["run", "p.eggja", "--backend", "cuda"]).current_dir(&folder).env("PATH", &path);
        // A toolkit among the system's headers must not stand in for the missing one.
        eggja.args(["--cc", if toolkit == "nowhere" { "clang -nostdinc" } else { "clang" }]).env_remove("CPATH");
        eggja.env("CUDA_HOME", toolkit).env("RELEASE", release).env("SOURCE", folder.path().join("main.c"));
        let said = eggja.env("EGGJA_CACHE_DIR", folder.path().join("cache")).output().unwrap().stderr;
        assert!(
            String::from_utf8_lossy(&said).contains(wanted),
            "{toolkit}, {release}: {}",
            String::from_utf8_lossy(&said)
        );
    }
}
