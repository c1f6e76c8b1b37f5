//! The supported operators, each as an expansion to the primitives with the meaning that it has at
//! the node's opset.

mod activation;
mod attention;
mod bits;
mod create;
mod fourier;
mod index;
mod known;
mod linear;
mod linear_attention;
mod loss;
mod microsoft;
mod ngrams;
mod normalize;
mod patches;
mod pointwise;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod regions;
mod resize;
mod sample;
mod sequence;
mod shape;
mod signal;
mod slice;
mod top_k;
mod window;
mod withdrawn;

pub(super) use create::offset_from;

use self::recurrent::Cell;
use super::control;
use super::graph::is_standard;
use super::item::Item;
use super::node::Node;
use crate::Result;
use crate::ir::{BinaryOp, Builder, ReduceOp, UnaryOp, Value};

/// How to build an operator of one tensor, of several, or of outputs that need not be tensors.
pub(super) enum Expansion {
    One(fn(&mut Builder, &mut Node) -> Result<Value>),
    Many(fn(&mut Builder, &mut Node) -> Result<Vec<Value>>),
    Items(fn(&mut Builder, &mut Node) -> Result<Vec<Item>>),
}

/// The expansion of the operator called `name` in `domain`.
pub(super) fn expansion(domain: &str, name: &str) -> Option<Expansion> {
    match domain {
        "com.microsoft" => microsoft::expansion(name).or_else(|| quantized::microsoft(name)),
        _ if is_standard(domain) => standard(name).or_else(|| quantized::expansion(name)),
        _ => None,
    }
}

fn standard(name: &str) -> Option<Expansion> {
    use Expansion::{Items, Many, One};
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
        "Affine" | "ParametricSoftplus" | "ScaledTanh" => One(activation::operator),
        "AffineGrid" => One(sample::affine_grid),
        "And" | "BitwiseAnd" => binary!(And),
        "ArgMax" => One(|b, n| reduce::position(b, n, Builder::argmax)),
        "ArgMin" => One(|b, n| reduce::position(b, n, Builder::argmin)),
        "Asin" => unary!(Asin),
        "Asinh" => unary!(Asinh),
        "Atan" => unary!(Atan),
        "Atanh" => unary!(Atanh),
        "Attention" => Many(attention::attention),
        "AveragePool" => One(window::average_pool),
        "BatchNormalization" => Many(normalize::batch),
        "Bernoulli" => One(random::bernoulli),
        "BitCast" => One(bits::bit_cast),
        "BitShift" => One(pointwise::bit_shift),
        "BlackmanWindow" => One(|b, n| signal::window(b, n, &[0.42, -0.5, 0.08])),
        "Cast" => One(pointwise::cast),
        "CastLike" => One(pointwise::cast_like),
        "CausalConvWithState" => Many(patches::causal_conv),
        "Ceil" => unary!(Ceil),
        "Celu" => One(activation::operator),
        "CenterCropPad" => One(slice::center_crop_pad),
        "Clip" => One(pointwise::clip),
        "Col2Im" => One(patches::col2im),
        "Compress" => One(known::compress),
        "Concat" => One(shape::concat),
        "ConcatFromSequence" => One(sequence::concat),
        "Constant" => One(create::constant),
        "ConstantOfShape" => One(create::constant_of_shape),
        "Conv" => One(window::conv),
        "ConvTranspose" => One(window::conv_transpose),
        "Cos" => unary!(Cos),
        "Cosh" => unary!(Cosh),
        "Crop" => One(withdrawn::crop),
        "CumProd" => One(|b, n| reduce::cumulative(b, n, ReduceOp::Prod)),
        "CumSum" => One(|b, n| reduce::cumulative(b, n, ReduceOp::Sum)),
        "DFT" => One(signal::dft),
        "DeformConv" => One(sample::deform_conv),
        "DepthToSpace" => One(shape::depth_to_space),
        "Det" => One(linear::determinant),
        "Div" => binary!(Div),
        "Dropout" => Many(random::dropout),
        "DynamicSlice" => One(|b, n| {
            // It became `Slice` at this opset.
            n.opset = 10;
            slice::slice(b, n)
        }),
        "Einsum" => One(linear::einsum),
        "Elu" => One(activation::operator),
        "Equal" => binary!(Eq),
        "Erf" => One(|b, n| pointwise::as_float(b, n.input(0)?, |b, x| b.unary(UnaryOp::Erf, x))),
        "Exp" => unary!(Exp),
        "Expand" => One(shape::expand),
        "Expm1" => One(|b, n| b.widened(n.input(0)?, pointwise::exp_minus_one)),
        "EyeLike" => One(create::eye_like),
        "Flatten" => One(shape::flatten),
        "Floor" => unary!(Floor),
        "GRU" => Many(|b, n| recurrent::layer(b, n, Cell::Gru)),
        "Gather" => One(index::gather),
        "GatherElements" => One(index::gather_elements),
        "GatherND" => One(index::gather_nd),
        "GeGLU" => One(|b, n| activation::gated(b, n, activation::gelu)),
        "Gelu" => One(|b, n| activation::gelu(b, n, n.input(0)?)),
        "Gemm" => One(linear::gemm),
        "GlobalAveragePool" => One(|b, n| reduce::global(b, n, Builder::mean)),
        "GlobalLpPool" => One(patches::global_lp_pool),
        "GlobalMaxPool" => One(|b, n| reduce::global(b, n, |b, x, axes| b.reduce(ReduceOp::Max, x, axes))),
        "Greater" => One(|b, n| b.gt(n.input(0)?, n.input(1)?)),
        "GreaterOrEqual" => One(|b, n| b.ge(n.input(0)?, n.input(1)?)),
        "GridSample" => One(sample::grid_sample),
        "GroupNormalization" => One(normalize::group),
        "GroupedMatMul" => One(linear::grouped_matmul),
        "HammingWindow" => One(signal::hamming_window),
        "HannWindow" => One(|b, n| signal::window(b, n, &[0.5, -0.5])),
        "HardSigmoid" => One(activation::operator),
        "HardSwish" => One(activation::operator),
        "Hardmax" => One(|b, n| normalize::along_axis(b, n, normalize::hardmax)),
        "Identity" => Items(|_, n| Ok(vec![n.item(0)])),
        "If" => Items(control::branch),
        "ImageScaler" => One(withdrawn::image_scaler),
        "InstanceNormalization" => One(normalize::instance),
        "IsInf" => One(pointwise::is_inf),
        "IsNaN" => unary!(IsNan),
        "LRN" => One(normalize::local_response),
        "LSTM" => Many(|b, n| recurrent::layer(b, n, Cell::Lstm)),
        "LayerNormalization" => Many(normalize::layer),
        "LeakyRelu" => One(activation::operator),
        "Less" => binary!(Lt),
        "LessOrEqual" => binary!(Le),
        "LinearAttention" => Many(linear_attention::attention),
        "Log" => unary!(Log),
        "Log1p" => unary!(Log1p),
        "LogCumSumExp" => One(reduce::cumulative_log_sum_exp),
        "LogSoftmax" => One(|b, n| normalize::along_axis(b, n, Builder::log_softmax)),
        "Loop" => Items(control::repeat),
        "LpNormalization" => One(normalize::lp),
        "LpPool" => One(patches::lp_pool),
        "MatMul" => One(|b, n| b.matmul(n.input(0)?, n.input(1)?)),
        "Max" => One(|b, n| pointwise::variadic(b, n, BinaryOp::Max)),
        "MaxPool" => Many(window::max_pool),
        "MaxRoiPool" => One(regions::max_roi_pool),
        "MaxUnpool" => One(patches::max_unpool),
        "Mean" => One(pointwise::mean),
        "MeanVarianceNormalization" => One(normalize::mean_variance),
        "MelWeightMatrix" => One(signal::mel_weight_matrix),
        "Min" => One(|b, n| pointwise::variadic(b, n, BinaryOp::Min)),
        "Mish" => One(activation::operator),
        "Mod" => One(pointwise::modulo),
        "Mul" => binary!(Mul),
        "Multinomial" => One(random::multinomial),
        "Neg" => unary!(Neg),
        "NegativeLogLikelihoodLoss" => One(|b, n| loss::likelihood(b, n, n.input(0)?)),
        "NonZero" => One(known::non_zero),
        "Not" | "BitwiseNot" => unary!(Not),
        "OneHot" => One(create::one_hot),
        "Optional" => Items(sequence::optional),
        "OptionalGetElement" => Items(sequence::get_element),
        "OptionalHasElement" => One(sequence::has_element),
        "Or" | "BitwiseOr" => binary!(Or),
        "PRelu" => One(activation::prelu),
        "Pack" => One(bits::pack),
        "Pad" => One(slice::pad),
        "Pow" => One(pointwise::pow),
        "RMSNormalization" | "SimplifiedLayerNormalization" => Many(normalize::rms),
        "RNN" => Many(|b, n| recurrent::layer(b, n, Cell::Rnn)),
        "RandomNormal" | "RandomNormalLike" => One(random::normal),
        "RandomUniform" | "RandomUniformLike" => One(random::uniform),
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
        "ReverseSequence" => One(index::reverse_sequence),
        "RoiAlign" => One(regions::roi_align),
        "RotaryEmbedding" => One(attention::rotary_embedding),
        "Round" => unary!(Round),
        "STFT" => One(signal::stft),
        "Scale" => One(withdrawn::scale),
        "Scan" => Items(control::scan),
        "ScatterElements" | "Scatter" => One(index::scatter_elements),
        "ScatterND" => One(index::scatter_nd),
        "Selu" => One(activation::operator),
        "SequenceAt" => One(sequence::at),
        "SequenceConstruct" => Items(sequence::construct),
        "SequenceEmpty" => Items(sequence::empty),
        "SequenceErase" => Items(sequence::erase),
        "SequenceInsert" => Items(sequence::insert),
        "SequenceLength" => One(sequence::length),
        "SequenceMap" => Items(sequence::map),
        "Shape" => One(shape::shape),
        "Shrink" => One(pointwise::shrink),
        "Sigmoid" => One(|b, n| b.sigmoid(n.input(0)?)),
        "Sign" => unary!(Sign),
        "Sin" => unary!(Sin),
        "Sinh" => unary!(Sinh),
        "Size" => One(shape::size),
        "Slice" => One(slice::slice),
        "Softmax" => One(|b, n| normalize::along_axis(b, n, Builder::softmax)),
        "SoftmaxCrossEntropyLoss" => Many(loss::cross_entropy),
        "Softplus" => One(activation::operator),
        "Softsign" => One(activation::operator),
        "SpaceToDepth" => One(shape::space_to_depth),
        "Split" => Many(slice::split),
        "SplitToSequence" => Items(sequence::split),
        "Sqrt" => unary!(Sqrt),
        "Squeeze" => One(shape::squeeze),
        "Sub" => binary!(Sub),
        "Sum" => One(|b, n| pointwise::variadic(b, n, BinaryOp::Add)),
        "SwiGLU" => One(|b, n| activation::gated(b, n, |b, n, x| activation::swish(b, x, n.float("alpha", 1.0)?))),
        "Swish" => One(activation::operator),
        "Tan" => unary!(Tan),
        "Tanh" => unary!(Tanh),
        "TensorScatter" => One(index::tensor_scatter),
        "TfIdfVectorizer" => One(ngrams::tf_idf),
        "ThresholdedRelu" => One(activation::operator),
        "Tile" => One(shape::tile),
        "TopK" => Many(top_k::top_k),
        "Transpose" => One(shape::transpose),
        "Trilu" => One(create::triangle),
        "Unique" => Many(known::unique),
        "Unpack" => One(bits::unpack),
        "Unsqueeze" => One(shape::unsqueeze),
        "Upsample" => One(resize::upsample),
        "Where" => One(|b, n| b.select(n.input(0)?, n.input(1)?, n.input(2)?)),
        "Xor" | "BitwiseXor" => binary!(Xor),
        _ => return None,
    })
}
