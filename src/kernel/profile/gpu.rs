//! A GPU, as data: its speeds, its sizes, and where one code form gives way to another.
//!
//! Threads run in *warps*, whose loads are served together. A *block* is a few warps that share a small fast
//! memory, and runs on one of the device's *multiprocessors*.

/// The speeds are those of a data-centre GPU's data sheet. None has been fitted to timed kernels.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Gpu {
    /// Nanoseconds to call a kernel's function, and to launch each of its passes.
    pub call: f64,
    pub launch: f64,
    /// Instructions in a nanosecond, over all threads, and the share of that which a tiled product reaches.
    pub instructions: f64,
    pub tile_efficiency: f64,
    /// Bytes in a nanosecond from the multiprocessors' own caches, the second-level cache, and device memory.
    pub bandwidth: [f64; 3],
    /// Instructions to divide an index by a constant, and for a thread's part in a fold over its block.
    pub division: f64,
    pub block_fold: f64,

    /// The threads that fill the device, and its multiprocessors.
    pub threads: usize,
    pub multiprocessors: usize,
    /// The threads of a warp.
    pub warp: usize,
    /// A warp's load takes a turn for each line that it touches, and fetches each sector that it touches.
    pub line_bytes: usize,
    pub sector_bytes: usize,
    /// An array of up to this size stays in each multiprocessor's own cache.
    pub cached_bytes: usize,
    /// The most threads and the most shared memory that a block is given. NVIDIA's and AMD's GPUs allow both.
    pub block_threads: usize,
    pub shared_bytes: usize,

    /// The rows, and the columns, of the tile that a block computes of a product.
    pub tile: usize,
    /// A product is tiled if it has this many rows, columns and terms, and this many multiply-adds in all.
    pub least_tiled_side: usize,
    pub least_tiled_products: usize,
    /// A product whose tiles leave all but this share of the device idle has its sums cut into parts, each of
    /// at least `least_tile_depth` terms.
    pub idle_tiles: f64,
    pub least_tile_depth: usize,
    /// A product is not tiled if that takes a larger copy of a factor.
    pub most_staged_bytes: usize,

    /// The elements of a row that each thread of a block should take, to make up for the folds over the block.
    pub thread_elements: usize,
    /// The longest fold that one thread runs, however memory lies.
    pub short_fold: usize,
    /// A fold is cut into parts if a thread has more terms than it folds in the time of a launch, which it does
    /// in about `launch_terms`. Each thread then keeps at least `least_terms`.
    pub launch_terms: usize,
    pub least_terms: usize,
    /// The least bytes that are worth a launch to transpose them, so that warps read neighbours.
    pub least_transposed_bytes: usize,
}

impl Gpu {
    pub const TYPICAL: Self = Self {
        call: 1000.0,
        launch: 3000.0,
        instructions: 9700.0,
        tile_efficiency: 0.4,
        bandwidth: [19_000.0, 4000.0, 1500.0],
        division: 6.0,
        block_fold: 40.0,
        threads: 1 << 16,
        multiprocessors: 108,
        warp: 32,
        line_bytes: 128,
        sector_bytes: 32,
        cached_bytes: 64 << 10,
        block_threads: 256,
        shared_bytes: 48 << 10,
        tile: 64,
        least_tiled_side: 16,
        least_tiled_products: 1 << 17,
        idle_tiles: 0.25,
        least_tile_depth: 128,
        most_staged_bytes: 1 << 30,
        thread_elements: 4,
        short_fold: 32,
        launch_terms: 64,
        least_terms: 16,
        least_transposed_bytes: 1 << 20,
    };
}
