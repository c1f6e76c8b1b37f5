//! Holds each compiled function to the bound in its header. `EGGJA_MATH_STRIDE=1` tries every `f32`.

use std::f32::consts::{FRAC_PI_2, PI};

use super::*;
use crate::run::Toolchain;
use crate::{Backend, Tensor};

const ALL: [Function; 9] = {
    use Function::*;
    [Exp, Log, Log1p, Sqrt, Tanh, Erf, Sin, Cos, Pow]
};

fn source_of(function: Function) -> String {
    definitions(&BTreeSet::from([function]))
}

fn stated_bound(function: Function) -> f64 {
    let source = source_of(function);
    source.rsplit("Within ").next().unwrap().split(' ').next().unwrap().parse().unwrap()
}

fn specials() -> Tensor {
    let edges =
        [0.0, 1e-45, 1.1754942e-38, f32::MIN_POSITIVE, 0.99999994, 1.0000001, f32::MAX, f32::INFINITY, f32::NAN];
    let exact = [0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 9.0, 10.0, 127.0, 128.0, 149.0, 150.0, 1000.0, 4095.0 * 4095.0];
    let last_odd = [8388607.5, 8388609.0, 16777215.0, 16777216.0];
    let exp_limits = [87.33655, 88.72283, 88.72284, 103.97208, 104.0, 105.3];
    let near_quarter_turns = [FRAC_PI_2, PI, 252.89821, 2.1999385e10, 7.729179e28];
    let sizes = [&edges[..], &exact, &last_odd, &exp_limits, &near_quarter_turns].concat();
    let values: Vec<f32> = sizes.iter().flat_map(|&x| [x, -x]).collect();
    Tensor::from_f32(&[values.len()], &values).unwrap()
}

fn check_bounds(toolchain: &Toolchain) {
    let stride: u32 = std::env::var("EGGJA_MATH_STRIDE").map_or(1021, |text| text.parse().unwrap());
    let sweeps = ALL.map(|function| match function.name() {
        name if function == Function::Pow => format!("sweep {name} (f64.**) {stride} specials"),
        name => format!("sweep (\\x _ -> {name} x) (\\x _ -> {} x) {stride} specials", name.replace("eggja_", "f64.")),
    });
    let main = format!("entry main (specials: []f32) = ({})", sweeps.join(", "));
    let source = definitions(&ALL.into()) + include_str!("sweep.fut") + &main;
    let outputs = toolchain.build(&source, Backend::C).unwrap().run(&[], &[specials()]).unwrap();
    assert_eq!(outputs.len(), ALL.len());
    let worst: Vec<_> = ALL.into_iter().zip(outputs.iter().map(Tensor::to_f64)).collect();
    for (function, found) in &worst {
        println!("{function:?}: {:.4} ULP at x = {:e}, y = {:e}", found[0], found[1] as f32, found[2] as f32);
    }
    for (function, found) in worst {
        // Rounding alone costs nearly half an ULP somewhere, so less means that nothing was measured.
        assert!((0.49..=stated_bound(function)).contains(&found[0]), "{function:?} is off by {} ULP", found[0]);
    }
}

#[test]
fn bounds_hold() {
    let folder = tempfile::tempdir().unwrap();
    check_bounds(&Toolchain::with_c_compiler("clang").unwrap().cache_in(folder.path()));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn loops_of_calls_vectorize() {
    let folder = tempfile::tempdir().unwrap();
    let run = |line: &str| {
        let mut words = line.split(' ');
        let mut command = std::process::Command::new(words.next().unwrap());
        let output = command.args(words).current_dir(folder.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let entries = ALL.map(|function| match function.name() {
        name if function == Function::Pow => format!("entry map_{name} xs ys = map2 {name} xs ys\n"),
        name => format!("entry map_{name} xs = map {name} xs\n"),
    });
    std::fs::write(folder.path().join("loops.fut"), definitions(&ALL.into()) + &entries.concat()).unwrap();
    run("futhark c --library loops.fut");
    for cpu in ["znver3", "skylake-avx512"] {
        let assembly = run(&format!("clang -O3 -march={cpu} -ffp-contract=off -std=c99 -S -o - loops.c"));
        for name in ALL.map(Function::name) {
            let (_, rest) = assembly.split_once(&format!("futhark_entry_map_{name}:")).unwrap();
            let (body, _) = rest.split_once(".cfi_endproc").unwrap();
            let is_packed = |line: &str| line.contains("vfmadd") && (line.contains("%ymm") || line.contains("%zmm"));
            assert!(body.lines().any(is_packed), "{name} is not vectorized for {cpu}");
        }
    }
}

#[test]
fn definitions_hold_what_is_called_and_no_more() {
    assert_eq!(definitions(&BTreeSet::new()), "");
    for function in ALL {
        let source = source_of(function);
        let words: Vec<&str> = source.split([' ', '\n', '(']).collect();
        let (mut defined, mut called) = (BTreeSet::new(), BTreeSet::from([function.name()]));
        for pair in words.windows(2).filter(|pair| pair[1].starts_with("eggja_")) {
            if pair[0] == "def" {
                assert!(defined.insert(pair[1]), "{} is defined twice", pair[1]);
            } else {
                assert!(defined.contains(pair[1]), "{} is called before it is defined", pair[1]);
                called.insert(pair[1]);
            }
        }
        assert_eq!(defined, called);
    }
}

#[test]
fn operators_get_the_function_of_their_name() {
    let pairs: Vec<_> = UnaryOp::ALL.iter().filter_map(|&op| Some((op, unary(op)?))).collect();
    assert_eq!(pairs.len(), ALL.len() - 1);
    for (op, function) in pairs {
        assert_eq!(function.name(), format!("eggja_{}", op.name()));
    }
}
