//! The limits on programs, all well above what real models need. Input beyond one is refused at once.

/// The most axes of a tensor.
pub const MAX_RANK: usize = 32;
/// The most elements of a tensor, and the longest axis.
pub const MAX_ELEMENTS: usize = 1 << 40;
/// The most primitive operations in a program.
pub const MAX_OPERATIONS: usize = 4_000_000;
/// The deepest nesting of `if` and `loop`.
pub const MAX_NESTING: usize = 32;
/// The deepest nesting of lists in a program's or a rule's text. Longer chains are written with `let`.
pub const MAX_TEXT_NESTING: usize = 256;
