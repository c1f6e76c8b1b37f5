//! Narrow types: quantized operators, integer tiles, and weights that are stored narrow.
