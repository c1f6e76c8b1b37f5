//! The supported operators, each as an expansion to the primitives with the meaning that it has at
//! the node's opset.

mod attention;
mod create;
mod index;
mod linear;
mod normalize;
mod pointwise;
mod reduce;
mod resize;
mod shape;
mod slice;
mod window;

use super::control;
use super::node::Node;
use crate::Result;
use crate::ir::{BinaryOp, Builder, ReduceOp, UnaryOp, Value};

/// How to build an operator of one output, or of several.
pub(super) enum Expansion {
    One(fn(&mut Builder, &mut Node) -> Result<Value>),
    Many(fn(&mut Builder, &mut Node) -> Result<Vec<Value>>),
}

/// The expansion of the standard operator called `name`.
pub(super) fn expansion(name: &str) -> Option<Expansion> {
    use Expansion::{Many, One};
    macro_rules! unary {
        ($op:ident) => {
            One(|b, n| b.unary(UnaryOp::$op, n.input(0)?))
        };
    }
    macro_rules! binary {
        ($op:ident) => {
            One(|b, n| b.binary(BinaryOp::$op, n.input(0)?, n.input(1)?))
        };
    }
    Some(match name {
        "Abs" => unary!(Abs),
        "Acos" => unary!(Acos),
        "Acosh" => unary!(Acosh),
        "Add" => binary!(Add),
        "And" | "BitwiseAnd" => binary!(And),
        "ArgMax" => One(|b, n| reduce::position(b, n, Builder::argmax)),
        "ArgMin" => One(|b, n| reduce::position(b, n, Builder::argmin)),
        "Asin" => unary!(Asin),
        "Asinh" => unary!(Asinh),
        "Atan" => unary!(Atan),
        "Atanh" => unary!(Atanh),
        "Attention" => Many(attention::attention),
        "AveragePool" => One(window::average_pool),
        "BatchNormalization" => One(normalize::batch),
        "BitShift" => One(pointwise::bit_shift),
        "Cast" => One(pointwise::cast),
        "CastLike" => One(pointwise::cast_like),
        "Ceil" => unary!(Ceil),
        "Celu" => One(pointwise::celu),
        "Clip" => One(pointwise::clip),
        "Concat" => One(shape::concat),
        "Constant" => One(create::constant),
        "ConstantOfShape" => One(create::constant_of_shape),
        "Conv" => One(window::conv),
        "ConvTranspose" => One(window::conv_transpose),
        "Cos" => unary!(Cos),
        "Cosh" => unary!(Cosh),
        "CumSum" => One(reduce::cumulative_sum),
        "DepthToSpace" => One(shape::depth_to_space),
        "Div" => binary!(Div),
        "Dropout" => Many(pointwise::dropout),
        "Einsum" => One(linear::einsum),
        "Elu" => One(pointwise::elu),
        "Equal" => binary!(Eq),
        "Erf" => One(|b, n| pointwise::as_float(b, n.input(0)?, |b, x| b.unary(UnaryOp::Erf, x))),
        "Exp" => unary!(Exp),
        "Expand" => One(shape::expand),
        "EyeLike" => One(create::eye_like),
        "Flatten" => One(shape::flatten),
        "Floor" => unary!(Floor),
        "Gather" => One(index::gather),
        "GatherElements" => One(index::gather_elements),
        "GatherND" => One(index::gather_nd),
        "Gelu" => One(pointwise::gelu),
        "Gemm" => One(linear::gemm),
        "GlobalAveragePool" => One(|b, n| reduce::global(b, n, Builder::mean)),
        "GlobalMaxPool" => One(|b, n| reduce::global(b, n, |b, x, axes| b.reduce(ReduceOp::Max, x, axes))),
        "Greater" => One(|b, n| b.gt(n.input(0)?, n.input(1)?)),
        "GreaterOrEqual" => One(|b, n| b.ge(n.input(0)?, n.input(1)?)),
        "GroupNormalization" => One(normalize::group),
        "HardSigmoid" => One(pointwise::hard_sigmoid),
        "HardSwish" => One(pointwise::hard_swish),
        "Hardmax" => One(|b, n| normalize::along_axis(b, n, normalize::hardmax)),
        "Identity" => One(|_, n| n.input(0)),
        "If" => Many(control::branch),
        "InstanceNormalization" => One(normalize::instance),
        "IsInf" => One(pointwise::is_inf),
        "IsNaN" => unary!(IsNan),
        "LRN" => One(normalize::local_response),
        "LayerNormalization" => Many(normalize::layer),
        "LeakyRelu" => One(pointwise::leaky_relu),
        "Less" => binary!(Lt),
        "LessOrEqual" => binary!(Le),
        "Log" => unary!(Log),
        "LogSoftmax" => One(|b, n| normalize::along_axis(b, n, Builder::log_softmax)),
        "Loop" => Many(control::repeat),
        "LpNormalization" => One(normalize::lp),
        "MatMul" => One(|b, n| b.matmul(n.input(0)?, n.input(1)?)),
        "Max" => One(|b, n| pointwise::variadic(b, n, BinaryOp::Max)),
        "MaxPool" => Many(window::max_pool),
        "Mean" => One(pointwise::mean),
        "MeanVarianceNormalization" => One(normalize::mean_variance),
        "Min" => One(|b, n| pointwise::variadic(b, n, BinaryOp::Min)),
        "Mish" => One(pointwise::mish),
        "Mod" => One(pointwise::modulo),
        "Mul" => binary!(Mul),
        "Neg" => unary!(Neg),
        "Not" | "BitwiseNot" => unary!(Not),
        "OneHot" => One(create::one_hot),
        "Or" | "BitwiseOr" => binary!(Or),
        "PRelu" => One(pointwise::prelu),
        "Pad" => One(slice::pad),
        "Pow" => One(pointwise::pow),
        "RMSNormalization" => One(normalize::rms),
        "Range" => One(create::range),
        "Reciprocal" => One(|b, n| pointwise::reciprocal(b, n.input(0)?)),
        "ReduceL1" => One(|b, n| reduce::over_axes(b, n, 18, reduce::l1)),
        "ReduceL2" => One(|b, n| reduce::over_axes(b, n, 18, reduce::l2)),
        "ReduceLogSum" => One(|b, n| reduce::over_axes(b, n, 18, reduce::log_sum)),
        "ReduceLogSumExp" => One(|b, n| reduce::over_axes(b, n, 18, reduce::log_sum_exp)),
        "ReduceMax" => One(|b, n| reduce::over_axes(b, n, 18, |b, x, axes| b.reduce(ReduceOp::Max, x, axes))),
        "ReduceMean" => One(|b, n| reduce::over_axes(b, n, 18, Builder::mean)),
        "ReduceMin" => One(|b, n| reduce::over_axes(b, n, 18, |b, x, axes| b.reduce(ReduceOp::Min, x, axes))),
        "ReduceProd" => One(|b, n| reduce::over_axes(b, n, 18, |b, x, axes| b.reduce(ReduceOp::Prod, x, axes))),
        "ReduceSum" => One(|b, n| reduce::over_axes(b, n, 13, |b, x, axes| b.reduce(ReduceOp::Sum, x, axes))),
        "ReduceSumSquare" => One(|b, n| reduce::over_axes(b, n, 18, reduce::sum_square)),
        "Relu" => One(|b, n| b.relu(n.input(0)?)),
        "Reshape" => One(shape::reshape),
        "Resize" => One(resize::resize),
        "RotaryEmbedding" => One(attention::rotary_embedding),
        "Round" => unary!(Round),
        "ScatterElements" | "Scatter" => One(index::scatter_elements),
        "ScatterND" => One(index::scatter_nd),
        "Selu" => One(pointwise::selu),
        "Shape" => One(shape::shape),
        "Shrink" => One(pointwise::shrink),
        "Sigmoid" => One(|b, n| b.sigmoid(n.input(0)?)),
        "Sign" => unary!(Sign),
        "Sin" => unary!(Sin),
        "Sinh" => unary!(Sinh),
        "Size" => One(shape::size),
        "Slice" => One(slice::slice),
        "Softmax" => One(|b, n| normalize::along_axis(b, n, Builder::softmax)),
        "Softplus" => One(|b, n| b.widened(n.input(0)?, pointwise::softplus)),
        "Softsign" => One(pointwise::softsign),
        "SpaceToDepth" => One(shape::space_to_depth),
        "Split" => Many(slice::split),
        "Sqrt" => unary!(Sqrt),
        "Squeeze" => One(shape::squeeze),
        "Sub" => binary!(Sub),
        "Sum" => One(|b, n| pointwise::variadic(b, n, BinaryOp::Add)),
        "Swish" => One(pointwise::swish),
        "Tan" => unary!(Tan),
        "Tanh" => unary!(Tanh),
        "TensorScatter" => One(index::tensor_scatter),
        "ThresholdedRelu" => One(pointwise::thresholded_relu),
        "Tile" => One(shape::tile),
        "Transpose" => One(shape::transpose),
        "Trilu" => One(create::triangle),
        "Unsqueeze" => One(shape::unsqueeze),
        "Upsample" => One(resize::upsample),
        "Where" => One(|b, n| b.select(n.input(0)?, n.input(1)?, n.input(2)?)),
        "Xor" | "BitwiseXor" => binary!(Xor),
        _ => return None,
    })
}
