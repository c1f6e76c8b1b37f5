//! The `f32` math functions of programs for CPUs, as Futhark source.
//!
//! A call to libm, even `sqrtf`, keeps the C compiler from vectorizing its loop. These functions have no call, jump or
//! table. They get every special value right. Their multiply-adds are explicit, so every C compiler gives the same bits.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::ir::UnaryOp;

/// A function from `f32` to `f32`; `Pow` takes two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Function {
    Exp,
    Log,
    Log1p,
    Sqrt,
    Tanh,
    Erf,
    Sin,
    Cos,
    Pow,
}

/// Every definition, after those it calls, with the functions that need it.
const SOURCES: [(&str, &[Function]); 12] = {
    use Function::*;
    [
        (include_str!("math/select.fut"), &[Log, Log1p, Pow]),
        (include_str!("math/split.fut"), &[Log, Log1p, Pow]),
        (include_str!("math/sine.fut"), &[Sin, Cos]),
        (include_str!("math/exp.fut"), &[Exp]),
        (include_str!("math/log.fut"), &[Log, Log1p]),
        (include_str!("math/log1p.fut"), &[Log1p]),
        (include_str!("math/sqrt.fut"), &[Sqrt]),
        (include_str!("math/tanh.fut"), &[Tanh]),
        (include_str!("math/erf.fut"), &[Erf]),
        (include_str!("math/sin.fut"), &[Sin]),
        (include_str!("math/cos.fut"), &[Cos]),
        (include_str!("math/pow.fut"), &[Pow]),
    ]
};

impl Function {
    /// Its name in Futhark.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Exp => "eggja_exp",
            Self::Log => "eggja_log",
            Self::Log1p => "eggja_log1p",
            Self::Sqrt => "eggja_sqrt",
            Self::Tanh => "eggja_tanh",
            Self::Erf => "eggja_erf",
            Self::Sin => "eggja_sin",
            Self::Cos => "eggja_cos",
            Self::Pow => "eggja_pow",
        }
    }
}

/// The function that computes `op`, if there is one.
pub(super) fn unary(op: UnaryOp) -> Option<Function> {
    Some(match op {
        UnaryOp::Exp => Function::Exp,
        UnaryOp::Log => Function::Log,
        UnaryOp::Log1p => Function::Log1p,
        UnaryOp::Sqrt => Function::Sqrt,
        UnaryOp::Tanh => Function::Tanh,
        UnaryOp::Erf => Function::Erf,
        UnaryOp::Sin => Function::Sin,
        UnaryOp::Cos => Function::Cos,
        _ => return None,
    })
}

/// The source of the `used` functions and of all they call, each followed by a blank line.
pub(super) fn definitions(used: &BTreeSet<Function>) -> String {
    let needed = SOURCES.iter().filter(|(_, users)| users.iter().any(|user| used.contains(user)));
    needed.flat_map(|&(source, _)| [source, "\n"]).collect()
}
