//! What a selection takes from its space, for telling which rules it rests on.

use rustc_hash::FxHashSet;

use super::cut::Operand;
use super::ways::Way;
use super::{Candidate, Prepared};
use crate::saturate::{ClassId, Usage};

impl Prepared {
    /// The recipes, buffers and weights of the `picked` kernels. What only planning knows is left empty.
    pub fn usage(&self, picked: &[Candidate]) -> Usage {
        let mut usage = Usage::default();
        for kernel in picked {
            usage.buffers.extend(&kernel.results);
            usage.recipes.extend(kernel.recipes());
            for operand in &kernel.operands {
                if let Operand::Static(class, layout) = operand {
                    usage.weights.push((*class, layout.clone()));
                }
            }
        }
        usage
    }

    /// The classes that `kernel` answers for, operands first: all but those that it loads from other kernels.
    pub fn classes_behind(&self, kernel: &Candidate) -> Vec<ClassId> {
        let loaded: Vec<ClassId> = kernel.loads().map(|stored| self.space.buffers[stored.0].value).collect();
        let mut classes = Vec::new();
        for operand in &kernel.operands {
            if let Operand::Static(class, _) = operand {
                classes.extend(self.folding_steps(*class, |_| false).into_iter().map(|(class, _)| class));
            }
        }
        classes.extend(kernel.classes.iter().filter(|class| !loaded.contains(class)));
        classes
    }

    /// The steps that fold `class`, operands first, less those for classes that are `known`.
    pub fn folding_steps(&self, class: ClassId, known: impl Fn(ClassId) -> bool) -> Vec<(ClassId, Way)> {
        let (mut steps, mut done, mut todo) = (Vec::new(), FxHashSet::default(), vec![class]);
        while let Some((class, way)) = todo.last().and_then(|&class| Some((class, self.statics.step(class)?))) {
            if let Some(&missing) =
                way.args(&self.space, class).iter().find(|&&arg| !known(arg) && !done.contains(&arg))
            {
                todo.push(missing);
                continue;
            }
            if !known(class) && done.insert(class) {
                steps.push((class, way));
            }
            todo.pop();
        }
        steps
    }
}
