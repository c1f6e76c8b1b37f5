//! The operators of the text format: the primitives by their own names, and the builder's sugar.

use super::call::Call;
use super::number::Number;
use super::scope::{Scope, Term, choice, dtype, each, flag};
use super::{Parsed, Placed};
use crate::import::sexp::Form;
use crate::ir::sizes::Walk;
use crate::{BinaryOp, Builder, DType, Error, ReduceOp, Result, Scalar, UnaryOp, Value, Window};

/// Every operator but the pointwise primitives, in the notation of [`Call`].
pub(super) const USAGES: &[&str] = &[
    "literal DTYPE SHAPE NUMBER",
    "iota COUNT",
    "pin x",
    "select condition yes no",
    "cast DTYPE x",
    "view SHAPE STRIDES OFFSET x",
    "walk SHAPE STEPS STARTS x",
    "reshape SHAPE x",
    "transpose AXES x",
    "broadcast SHAPE x",
    "slice AXIS START COUNT x :step STEP",
    "pad EDGES x :fill NUMBER",
    "concat AXIS part…",
    "gather AXIS data indices",
    "update AXIS base indices values :combine FOLD",
    "reduce FOLD AXES x :keep FLAG",
    "argreduce EXTREME AXIS x :last FLAG",
    "scan FOLD AXIS x",
    "contract EQUATION a b",
    "gt a b",
    "ge a b",
    "ne a b",
    "relu x",
    "sigmoid x",
    "silu x",
    "gelu x",
    "gelu-tanh x",
    "mean AXES x :keep FLAG",
    "softmax x :axis AXIS",
    "log-softmax x :axis AXIS",
    "layer-norm x :axes AXES :epsilon NUMBER",
    "rms-norm x :axes AXES :epsilon NUMBER",
    "matmul a b",
    "einsum EQUATION operand…",
    "conv x weight :strides SIZES :pads EDGES :dilations SIZES :groups COUNT",
    "max-pool SIZES x :strides SIZES :pads EDGES :dilations SIZES :ceil FLAG",
    "avg-pool SIZES x :strides SIZES :pads EDGES :dilations SIZES :ceil FLAG :count-padding FLAG",
];

const DEFAULT_EPSILON: f64 = 1e-5;

fn name_in(usage: &str) -> &str {
    usage.split_once(' ').map_or(usage, |(name, _)| name)
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let pointwise = UnaryOp::ALL.iter().map(|op| op.name()).chain(BinaryOp::ALL.iter().map(|op| op.name()));
    pointwise.chain(USAGES.iter().map(|usage| name_in(usage)))
}

pub(super) fn usage(name: &str) -> Option<String> {
    let unary = || UnaryOp::from_name(name).map(|op| format!("{op} x"));
    let listed = || USAGES.iter().find(|usage| name_in(usage) == name).map(|&usage| usage.into());
    BinaryOp::from_name(name).map(|op| format!("{op} a b")).or_else(unary).or_else(listed)
}

/// Applies the operator of `form` to `terms`, which its operands came to.
pub(super) fn apply(b: &mut Builder, scope: &Scope, form: &Form, call: &Call, terms: &[Term]) -> Parsed<Term> {
    let (name, _) = form.call().unwrap_or_default();
    let folded = match *terms {
        [Term::Number(x)] => UnaryOp::from_name(name).and_then(|op| x.unary(op)),
        [Term::Number(x), Term::Number(y)] => BinaryOp::from_name(name).and_then(|op| x.binary(op, y)),
        _ => None,
    };
    if let Some(number) = folded {
        return Ok(Term::Number(number));
    }
    let cast = if name == "cast" { Some(dtype(call.attributes[0])?) } else { None };
    // Arithmetic on sizes and numbers alone is over the reals too, unless it gives a size.
    let is_real = |term: &Term| !matches!(term, Term::Tensor(_));
    let is_arithmetic = UnaryOp::from_name(name).is_some() || BinaryOp::from_name(name).is_some();
    let reals = is_arithmetic && terms.iter().all(is_real) && terms.iter().any(|term| matches!(term, Term::Size(_)));
    let operands = typed(b, name, terms, cast.or(reals.then_some(DType::F32))).placed(form)?;
    let value = match (UnaryOp::from_name(name), BinaryOp::from_name(name), &operands[..]) {
        (Some(op), _, &[x]) => b.unary(op, x),
        (_, Some(op), &[x, y]) => b.binary(op, x, y),
        _ => listed(b, scope, form, call, &operands)?,
    };
    Ok(Term::Tensor(value.placed(form)?))
}

/// The operands as tensors: a number takes the element type of the tensors that play its role.
fn typed(b: &mut Builder, name: &str, terms: &[Term], mut shared: Option<DType>) -> Result<Vec<Value>> {
    let own_type = |place| match (name, place) {
        ("select", 0) => Some(DType::Bool),
        ("gather" | "update", 1) => Some(DType::I64),
        _ => None,
    };
    let mut fallback = DType::I64;
    for (_, term) in terms.iter().enumerate().filter(|&(place, _)| own_type(place).is_none()) {
        match *term {
            Term::Tensor(value) => shared = shared.or(Some(b.ty(value)?.dtype)),
            Term::Number(number @ Number::Real(..)) => fallback = number.default_dtype(),
            Term::Number(Number::Whole(_)) | Term::Size(_) => {}
        }
    }
    let tensor = |(place, term): (usize, &Term)| match *term {
        Term::Tensor(value) => Ok(value),
        Term::Number(number) => b.full(number.typed(own_type(place).or(shared).unwrap_or(fallback))?, &[]),
        Term::Size(ref size) => {
            b.size_value(size).and_then(|x| b.cast(x, own_type(place).or(shared).unwrap_or(fallback)))
        }
    };
    terms.iter().enumerate().map(tensor).collect()
}

/// An operator of [`USAGES`]. The outer error is a bad attribute; the inner one is the builder's.
fn listed(b: &mut Builder, scope: &Scope, form: &Form, call: &Call, operands: &[Value]) -> Parsed<Result<Value>> {
    let (name, _) = form.call().unwrap_or_default();
    let (rank, element) = match operands.first() {
        Some(&first) => b.ty(first).map(|ty| (ty.rank(), ty.dtype)).placed(form)?,
        None => (0, DType::I64),
    };
    let fold = |form: &Form| choice(form, "a fold", ReduceOp::ALL, ReduceOp::name);
    let axis = |form: &Form| scope.axis(form, rank);
    let last = rank.saturating_sub(1);
    Ok(match (name, &call.attributes[..], operands) {
        ("literal", [ty, shape, number], []) => {
            let (number, shape) = (scope.scalar(number, dtype(ty)?)?, scope.extents(shape)?);
            b.full(number, &[]).and_then(|one| b.sized_broadcast(one, &shape))
        }
        ("iota", [count], []) => b.sized_iota(&scope.extent(count)?),
        ("pin", [], &[x]) => b.pin(x),
        ("select", [], &[condition, yes, no]) => b.select(condition, yes, no),
        ("cast", [to], &[x]) => b.cast(x, dtype(to)?),
        ("view", [shape, strides, offset], &[x]) => {
            b.strided(x, &scope.sizes(shape)?, &each(strides, |stride| scope.integer(stride))?, scope.integer(offset)?)
        }
        ("walk", [shape, steps, starts], &[x]) => {
            let integers = |list: &Form| each(list, |number| scope.integer(number));
            let (steps, starts) = (each(steps, integers)?, integers(starts)?);
            if steps.len() != starts.len() {
                return Err(form.error("`walk` needs as many starts as lists of steps").into());
            }
            b.walk(
                x,
                steps.into_iter().zip(starts).map(|(steps, start)| Walk { start, steps }).collect(),
                &scope.extents(shape)?,
            )
        }
        ("reshape", [shape], &[x]) => b.sized_reshape(x, &scope.extents(shape)?),
        ("transpose", [order], &[x]) => b.transpose(x, &each(order, axis)?),
        ("broadcast", [shape], &[x]) => b.sized_broadcast(x, &scope.extents(shape)?),
        ("slice", [along, start, count], &[x]) => {
            let step = call.or(":step", 1, |step| scope.integer(step))?;
            b.sized_slice(x, axis(along)?, &scope.extent(start)?, &scope.extent(count)?, step)
        }
        ("pad", [edges], &[x]) => {
            let fill = call.or(":fill", Scalar::from_int(element, 0), |fill| scope.scalar(fill, element))?;
            b.pad(x, &scope.edges(edges)?, fill)
        }
        ("concat", [along], parts) => b.concat(parts, axis(along)?),
        ("gather", [along], &[data, indices]) => b.gather(data, indices, axis(along)?),
        ("update", [along], &[base, indices, values]) => {
            b.update(base, indices, values, axis(along)?, call.keyword(":combine").map(fold).transpose()?)
        }
        ("reduce" | "mean", [op @ .., axes], &[x]) => {
            let (mut axes, keep) = (scope.axes(axes, rank)?, call.or(":keep", false, flag)?);
            axes.sort_unstable();
            let folded = if let [op] = op { b.reduce(fold(op)?, x, &axes) } else { b.mean(x, &axes) };
            if keep { folded.and_then(|folded| b.keep_axes(folded, &axes)) } else { folded }
        }
        ("argreduce", [extreme, along], &[x]) => {
            let max = choice(extreme, "an extreme", &[ReduceOp::Max, ReduceOp::Min], ReduceOp::name)? == ReduceOp::Max;
            (if max { Builder::argmax } else { Builder::argmin })(b, x, axis(along)?, call.or(":last", false, flag)?)
        }
        ("scan", [op, along], &[x]) => b.scan(fold(op)?, x, axis(along)?),
        ("contract", [text], &[x, y]) => b.contract(equation(text)?, x, y),
        ("gt", [], &[x, y]) => b.gt(x, y),
        ("ge", [], &[x, y]) => b.ge(x, y),
        ("ne", [], &[x, y]) => b.ne(x, y),
        ("relu", [], &[x]) => b.relu(x),
        ("sigmoid", [], &[x]) => b.sigmoid(x),
        ("silu", [], &[x]) => b.silu(x),
        ("gelu", [], &[x]) => b.gelu(x),
        ("gelu-tanh", [], &[x]) => b.gelu_tanh(x),
        ("softmax", [], &[x]) => b.softmax(x, call.or(":axis", last, axis)?),
        ("log-softmax", [], &[x]) => b.log_softmax(x, call.or(":axis", last, axis)?),
        ("layer-norm" | "rms-norm", [], &[x]) => {
            let axes = call.or(":axes", vec![last], |axes| scope.axes(axes, rank))?;
            let epsilon = call.or(":epsilon", DEFAULT_EPSILON, |epsilon| Ok(scope.number(epsilon)?.to_f64()))?;
            (if name == "rms-norm" { Builder::rms_norm } else { Builder::layer_norm })(b, x, &axes, epsilon)
        }
        ("matmul", [], &[x, y]) => b.matmul(x, y),
        ("einsum", [text], operands) => b.einsum(equation(text)?, operands),
        ("conv", [], &[x, weight]) => b.conv(x, weight, None, &window(scope, call)?),
        ("max-pool", [kernel], &[x]) => b.max_pool(x, &scope.sizes(kernel)?, &window(scope, call)?),
        ("avg-pool", [kernel], &[x]) => b.avg_pool(x, &scope.sizes(kernel)?, &window(scope, call)?),
        _ => Err(Error::internal(format_args!("`{name}` does not fit its usage"))),
    })
}

fn equation(form: &Form) -> Parsed<&str> {
    Ok(form.text().ok_or_else(|| form.error("expected an equation in quotes, such as \"ik,kj->ij\""))?)
}

fn window(scope: &Scope, call: &Call) -> Parsed<Window> {
    Ok(Window {
        strides: call.or(":strides", vec![], |strides| scope.sizes(strides))?,
        pads: call.or(":pads", vec![], |pads| scope.edges(pads))?,
        dilations: call.or(":dilations", vec![], |dilations| scope.sizes(dilations))?,
        groups: call.or(":groups", 1, |groups| scope.size(groups))?,
        ceil_mode: call.or(":ceil", false, flag)?,
        count_padding: call.or(":count-padding", false, flag)?,
    })
}
