//! The tensor IR: element types, the primitives, programs and their builder.
//!
//! Every node is type-checked when it is built, so later stages assume well-typed input. Their shapes
//! are static: [`sizes`] says how a program with ranged axes gets there.

mod builder;
mod control;
mod dtype;
mod encoding;
pub(crate) mod index;
pub mod limits;
mod movement;
mod op;
mod program;
pub(crate) mod regions;
mod rounding;
pub(crate) mod sizes;
mod storage;
mod sugar;
mod tensor;
mod view;

pub use builder::Builder;
pub use control::Trip;
pub use dtype::{DType, Scalar};
pub(crate) use encoding::{Encoding, Group, NIBBLES, SEVEN_BITS, Storage, Values};
pub use op::{BinaryOp, ReduceOp, UnaryOp};
pub(crate) use op::{Contraction, Op, Padding};
pub(crate) use program::{Control, Node, NodeKind};
pub use program::{Input, Program, Value};
pub use rounding::WeightType;
pub(crate) use sizes::SizedOp;
pub use sizes::{Dim, Size};
pub(crate) use storage::Layout;
pub use storage::{AddrSpace, AliasForm, BufferizeOpts, DeviceSpec};
pub use sugar::Window;
pub(crate) use sugar::{Step, Sweep};
pub(crate) use tensor::row_major;
pub use tensor::{Tensor, TensorType};
pub(crate) use view::{IndexMap, Strided};

/// Declares a fieldless enum whose variants each have a name in text.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("`", $text, "`.")] $(#[$doc])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            /// Every variant.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The name used in text.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }

            /// The variant with this name.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.name() == name)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
pub(crate) use named_enum;
