//! Timing kernels on their own.
//!
//! A kernel becomes a plan of one launch, and is emitted as any plan is. Much of a Futhark build's time
//! goes on its runtime, so there several such programs are built as the modules of one.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::bench::{Engine, best, builders, executable, running};
use super::{Bench, native};
use crate::cost::{CostModel, KernelFeatures, checked_cost};
use crate::ir::regions::{Function, Region, Slot, Step};
use crate::ir::{Input, Value};
use crate::kernel::{Kernel, Role};
use crate::plan::Plan;
use crate::run::{Executable, Toolchain};
use crate::select::{Choice, Global, Launch, Origin};
use crate::{ErrorKind, Options, Program, Result, Scalar, Session, Tensor, TensorType, futhark, plan};

/// The most kernels in one build.
pub(super) const BATCH: usize = 8;

/// A kernel's features, and what it took on its own.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KernelTime {
    /// The program or probe that it is from.
    pub program: String,
    /// The source operations that it computes.
    pub sources: String,
    /// What it does, counted.
    pub features: KernelFeatures,
    /// Its cost under the model.
    pub predicted: f64,
    /// Its time in nanoseconds.
    pub measured_ns: f64,
}

/// Timed kernels, for fitting a model.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct KernelTimes {
    /// The kernels.
    pub kernels: Vec<KernelTime>,
}

/// A plan that launches one kernel, once.
pub(super) struct Isolated(Plan);

impl Isolated {
    pub fn new(kernel: Arc<Kernel>, options: &Options) -> Result<Self> {
        let types = |role: fn(usize) -> Role| -> Vec<TensorType> {
            let of = |number| kernel.arrays.iter().find(|array| array.role == role(number));
            (0..).map_while(of).map(|array| array.ty.clone()).collect()
        };
        let (operands, results) = (types(Role::Read), types(Role::Write));
        let all = || operands.iter().chain(&results).cloned();
        let (reads, writes) = (0..operands.len(), operands.len()..operands.len() + results.len());
        // The planner takes only names from the program, and slots from the function.
        let input = |(number, ty)| Input::new(format!("a{number}"), ty);
        let program = Program {
            inputs: operands.iter().cloned().enumerate().map(input).collect(),
            outputs: writes.clone().map(|number| (format!("r{number}"), Value(0))).collect(),
            ..Program::default()
        };
        let function = Function {
            regions: vec![Region { trips: 1, ..Region::default() }],
            steps: vec![Step::Region(0)],
            slots: all().map(|ty| (ty, None)).collect(),
            outputs: writes.clone().map(Slot).collect(),
        };
        let global = |(number, ty)| {
            let origin = if reads.contains(&number) { Origin::Slot(Slot(number)) } else { Origin::Computed };
            Global { name: String::new(), ty, origin, pinned: false, aliases: Vec::new() }
        };
        let launch = Launch {
            kernel: kernel.clone(),
            reads: reads.clone().collect(),
            writes: writes.clone().collect(),
            cost: 0.0,
            cost_in_place: 0.0,
            shortcut: None,
            sources: Vec::new(),
        };
        let choices = [Choice {
            globals: all().enumerate().map(global).collect(),
            launches: vec![launch],
            outputs: writes.map(|number| (number, Slot(number))).collect(),
            ..Choice::default()
        }];
        let plan = plan::build(&program, &function, &choices, &[], &options.target()?, None)?.finish()?;
        Ok(Self(plan))
    }

    /// Floats between 0.5 and 1, which stay clear of subnormals and NaN, and zeros, which index any axis.
    fn inputs(&self) -> Result<Vec<Tensor>> {
        let one = |ty: &TensorType| {
            let element =
                |at: usize| Scalar::from_f64(ty.dtype, if ty.dtype.is_float() { 0.5 + at as f64 / 128.0 } else { 0.0 });
            let period = Tensor::from_fn(TensorType::new(ty.dtype, [61])?, element)?;
            let mut bytes = period.bytes().repeat(ty.elements().div_ceil(61));
            bytes.truncate(ty.bytes());
            Tensor::from_bytes(ty.clone(), bytes)
        };
        self.0.inputs().iter().map(|input| one(&input.ty)).collect()
    }
}

impl Bench {
    /// The time of each kernel; none for one that fails on made-up operands, as an index may.
    pub(super) fn time_isolated(&self, kernels: &[&Isolated], options: &Options) -> Result<Vec<Option<f64>>> {
        let unless_failed = |times: Result<Vec<Duration>>| match times {
            Err(error) if error.kind() == ErrorKind::Runtime => Ok(Vec::new()),
            times => times,
        };
        let rounds = match &self.engine {
            Engine::Futhark(toolchain) => {
                let built = self.build_modules(toolchain, kernels, options)?;
                self.race(kernels.len(), options, |number, runs| {
                    let (entry, inputs) = (format!("e{number}"), kernels[number].inputs()?);
                    let timed = built[number % built.len()].time_entry(&entry, &[], &inputs, runs);
                    unless_failed(timed.map(|timed| timed.times))
                })
            }
            Engine::Native { options: native, .. } => {
                let built = self.build_all(kernels, options, |Isolated(plan)| {
                    Session::from_plan(plan, &[], &running(native, plan, options))
                })?;
                self.race(kernels.len(), options, |number, runs| {
                    unless_failed(native::time_launches(&built[number], &kernels[number].inputs()?, runs))
                })
            }
        };
        Ok(rounds?.into_iter().map(best).collect())
    }

    /// A text that differs wherever the code of `kernel` does.
    pub(super) fn code_key(&self, kernel: &Isolated, options: &Options) -> String {
        match self.engine {
            Engine::Futhark(_) => futhark::emit(&kernel.0, &options.futhark),
            Engine::Native { .. } => kernel.0.to_json() + env!("EGGJA_SOURCE_HASH"),
        }
    }

    /// Deals `kernels` out to a few Futhark programs, in which the entry point of the `n`th is `en`.
    fn build_modules(
        &self,
        toolchain: &Toolchain,
        kernels: &[&Isolated],
        options: &Options,
    ) -> Result<Vec<Executable>> {
        let builds = kernels.len().div_ceil(BATCH).next_multiple_of(builders()).min(kernels.len());
        let mut sources = vec![String::new(); builds];
        for (number, kernel) in kernels.iter().enumerate() {
            let module = futhark::emit(&kernel.0, &options.futhark).replace("entry main", "def main");
            let _ = writeln!(
                sources[number % builds],
                "module m{number} = {{\n{module}\n}}\nentry e{number} = m{number}.main"
            );
        }
        self.build_all(&sources, options, |source| executable(toolchain, source, options))
    }

    /// Times, each on its own, the distinct kernels of the plans that [`compare`](Self::compare) would
    /// build for `program`, which is called `name`. The model is that of `options`.
    pub fn time_kernels(&self, name: &str, program: &Program, options: &Options) -> Result<KernelTimes> {
        let options = &self.planning(options);
        let (model, profile) = (options.model()?, options.profile()?);
        let mut kernels = IndexMap::new();
        for sampled in self.sample(program, std::slice::from_ref(&model), options)? {
            let plan = sampled.optimized.plan();
            for launch in plan.launches().filter(|launch| !plan.kernels[launch.kernel].stages.is_empty()) {
                kernels.entry(plan.kernels[launch.kernel].clone()).or_insert_with(|| launch.sources.join(" "));
            }
        }
        let isolated =
            kernels.keys().map(|kernel| Isolated::new(kernel.clone(), options)).collect::<Result<Vec<_>>>()?;
        let times = self.time_isolated(&Vec::from_iter(&isolated), options)?;
        let model: &dyn CostModel = model.screen().unwrap_or(&*model);
        let mut timed = KernelTimes::default();
        for ((kernel, sources), time) in kernels.into_iter().zip(times) {
            let Some(measured_ns) = time else { continue };
            let features = KernelFeatures::of(&kernel, &profile);
            let predicted = checked_cost(model, &kernel, &features, &profile.target)?;
            timed.kernels.push(KernelTime { program: name.into(), sources, features, predicted, measured_ns });
        }
        Ok(timed)
    }
}
