//! The operators of programs that are not primitives, as rules may write them.

use super::attr::Attr;
use super::geometry::permutation;
use super::lang::Head;
use crate::import::sexp::{Form, Kind, read};
use crate::ir::{Contraction, IndexMap, named_enum};

/// Each name, and what it stands for with operands `A` and `B`.
pub(super) const MACROS: [(&str, &str); 6] = [
    ("relu", "(max A 0)"),
    ("sigmoid", "(div 1 (add (exp (neg A)) 1))"),
    ("gt", "(lt B A)"),
    ("ge", "(le B A)"),
    ("ne", "(not (eq A B))"),
    ("pin", "(load (bufferize pinned A))"),
];

/// If `name` is a macro: what `call` stands for, or the number of operands that it should have.
pub(super) fn expand(call: &Form, name: &str, operands: &[Form]) -> Option<Result<Form, usize>> {
    fn fill(template: &Form, call: &Form, operands: &[Form]) -> Form {
        let kind = match (template.atom(), template.list()) {
            (Some("A"), _) => return operands[0].clone(),
            (Some("B"), _) => return operands[1].clone(),
            (_, Some(items)) => Kind::List(items.iter().map(|item| fill(item, call, operands)).collect()),
            _ => template.kind.clone(),
        };
        Form { kind, span: call.span }
    }
    let (_, text) = MACROS.iter().find(|(known, _)| *known == name)?;
    let (template, wanted) = (read(text).ok()?.pop()?, 1 + usize::from(text.contains('B')));
    Some(if operands.len() == wanted { Ok(fill(&template, call, operands)) } else { Err(wanted) })
}

named_enum! {
    /// A primitive whose attribute follows from its operands' shapes, and for a view from a list.
    Shorthand {
        Matmul = "matmul",
        Transpose = "transpose",
        Reshape = "reshape",
        Broadcast = "broadcast",
    }
}

impl Shorthand {
    pub(crate) fn head(self) -> Head {
        if self == Self::Matmul { Head::Contract } else { Head::View }
    }

    /// The attribute, if there is one for operands of these shapes.
    pub(crate) fn attr(self, list: &[usize], shapes: &[&[usize]]) -> Option<Attr> {
        let map = match (self, shapes) {
            (Self::Matmul, [left, right]) => return Some(Attr::Contraction(matmul(left.len(), right.len())?.into())),
            (Self::Transpose, [source]) => IndexMap::permute(source, list),
            (Self::Reshape, [source]) => IndexMap::reshape(source, list),
            (Self::Broadcast, [source]) => IndexMap::broadcast(source, list),
            _ => return None,
        };
        Some(Attr::Map(map.ok()?.into()))
    }

    /// The list for which the attribute could be `map`.
    pub(crate) fn list(self, map: &IndexMap, source: &[usize]) -> Option<Vec<usize>> {
        if self == Self::Transpose { permutation(map, source) } else { Some(map.shape().to_vec()) }
    }
}

/// The labels of NumPy's `matmul` for operands of these ranks.
pub(crate) fn matmul(left: usize, right: usize) -> Option<Contraction> {
    let (row, inner, column) = (-1, -2, -3);
    let batch = |rank: usize| (0..rank.saturating_sub(2) as i64).rev();
    let (rows, columns) = ((left > 1).then_some(row), (right > 1).then_some(column));
    let a: Vec<i64> = batch(left).chain(rows).chain([inner]).collect();
    let b: Vec<i64> = batch(right).chain([inner]).chain(columns).collect();
    let result: Vec<i64> = batch(left.max(right)).chain(rows).chain(columns).collect();
    Contraction::new(&a, &b, &result).ok().filter(|_| left > 0 && right > 0)
}
