//! A program with its inputs: judging a result, and shrinking a failure.
//!
//! A case is written as `.eggja` text whose inputs have defaults, so `eggja run --verify` replays it.

use eggja::import::{LoadOptions, text};
use eggja::{DType, Program, Tensor};

#[derive(Clone)]
pub struct Case {
    pub program: Program,
    pub inputs: Vec<Tensor>,
}

impl Case {
    /// The case in `source`, if it is a valid program with a default for each input.
    pub fn parse(source: &str) -> Option<Self> {
        let program = text::parse(source, "case.eggja", &LoadOptions::default()).ok()?;
        let inputs = program.inputs().iter().map(|input| input.default.clone()).collect::<Option<_>>()?;
        Some(Self { program, inputs })
    }

    /// The top-level forms of the text, the inputs first.
    fn forms(&self) -> Vec<String> {
        let text = self.program.to_string().replace("\n(", "\0(");
        let mut forms: Vec<String> = text.trim_end().split('\0').map(String::from).collect();
        for ((form, input), value) in forms.iter_mut().zip(self.program.inputs()).zip(&self.inputs) {
            *form = declare(&input.name, value, input.donated);
        }
        forms
    }

    pub fn text(&self) -> String {
        self.forms().join("\n") + "\n"
    }

    /// Why `got` is not the reference engine's answer, if it is not.
    pub fn judge(&self, got: eggja::Result<Vec<Tensor>>) -> Result<(), String> {
        let (got, wanted) = (got.map_err(|error| error.to_string())?, self.program.run(&self.inputs).unwrap());
        if got.len() != wanted.len() {
            return Err(format!("{} outputs instead of {}", got.len(), wanted.len()));
        }
        for ((name, _), (got, wanted)) in self.program.outputs().zip(got.iter().zip(&wanted)) {
            if got.ty() != wanted.ty() {
                return Err(format!("{name} is {}, not {}", got.ty(), wanted.ty()));
            }
            let values = wanted.to_f64();
            let largest = values.iter().filter(|x| x.is_finite()).fold(1.0, |most, x| x.abs().max(most));
            let slack = largest
                * match wanted.dtype() {
                    DType::BF16 => 1e-1,
                    DType::F16 => 2e-2,
                    _ => 2e-4,
                };
            let near = |a: f64, b: f64| a == b || (a - b).abs() <= slack || (a.is_nan() && b.is_nan());
            for (at, (a, b)) in got.scalars().zip(wanted.scalars()).enumerate() {
                if a != b && !(wanted.dtype().is_float() && near(a.to_f64(), b.to_f64())) {
                    return Err(format!("{name}, element {at}: got {a}, expected {b}"));
                }
            }
        }
        Ok(())
    }

    /// A smaller case that still `fails`, in at most `tries` calls of it.
    pub fn shrink(self, mut tries: usize, fails: impl Fn(&Self) -> bool) -> Self {
        let mut best = self;
        let mut attempt = |best: &mut Self, forms: Vec<String>| {
            let smaller = Self::parse(&forms.join("\n")).filter(|case| tries > 0 && case.forms() != best.forms());
            let smaller = smaller.filter(|case| case.program.run(&case.inputs).is_ok()).inspect(|_| tries -= 1);
            smaller.filter(&fails).map(|smaller| *best = smaller).is_some()
        };
        // The outputs come last, so this drops them before it looks at what they needed.
        for form in best.forms().into_iter().rev() {
            let without = best.forms().into_iter().filter(|other| *other != form).collect();
            attempt(&mut best, without);
        }
        // An early value may be wrong already.
        let bodies = Vec::from_iter(best.forms().into_iter().filter(|form| !form.starts_with("(output")));
        let alone = |name: &str| [&bodies[..], &[format!("(output found {name})")]].concat();
        bodies.iter().filter_map(|form| defined(form)).any(|name| attempt(&mut best, alone(name)));
        // A value may not need computing, and can be an input instead.
        for place in (0..best.forms().len()).rev() {
            let mut forms = best.forms();
            let Some(name) = forms.get(place).and_then(|form| defined(form)) else { continue };
            let probe = Self::parse(&format!("{}\n(output probe {name})", forms[..=place].join("\n")));
            let Some(value) = probe.and_then(|probe| probe.program.run(&probe.inputs).ok()) else { continue };
            forms[place] = format!("{}\n(let {name} cut{place})", declare(&format!("cut{place}"), &value[0], false));
            attempt(&mut best, forms);
        }
        // An input that nothing reads can go without a try.
        let forms = best.forms();
        let read = |name: &str| {
            forms.iter().flat_map(|form| form.split([' ', ')', '\n'])).filter(|word| *word == name).count() > 1
        };
        let kept = forms
            .iter()
            .filter(|form| form.strip_prefix("(input ").and_then(|rest| rest.split(' ').next()).is_none_or(read));
        let tidy = Self::parse(&Vec::from_iter(kept.cloned()).join("\n"));
        tidy.filter(&fails).unwrap_or(best)
    }
}

/// The name that a `let` of one value binds.
fn defined(form: &str) -> Option<&str> {
    form.strip_prefix("(let ")?.split(' ').next().filter(|name| !name.starts_with('('))
}

fn declare(name: &str, value: &Tensor, donated: bool) -> String {
    let elements = Vec::from_iter(value.scalars().map(|element| element.to_string())).join(" ");
    let donate = if donated { " :donate true" } else { "" };
    format!("(input {name} {} {:?}{donate} :default [{elements}])", value.dtype(), value.shape())
}
