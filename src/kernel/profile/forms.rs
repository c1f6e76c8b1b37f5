//! What an emitter can do, and the sizes at which one code form gives way to another.

use std::ops::RangeInclusive;

use crate::kernel::{Backend, Target};

/// What one work item computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Items {
    /// A box of the results, with arrays for its locals: a CPU's thread.
    Boxes,
    /// One element, with scalars for its locals, or one row that fits shared memory: a GPU's thread or block.
    Elements,
}

/// Who turns a loop into vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vectors {
    /// The emitter. Every lane loop is vector code, a short one with some lanes idle.
    Explicit,
    /// The C compiler, if the loop has a form that it knows.
    Automatic {
        /// It vectorizes no shorter loop unless it can prove that its arrays are apart.
        shortest_loop: usize,
        /// It makes at most this many run-time checks that a store overlaps no load.
        most_streams: usize,
        /// It writes out a loop of fewer instructions than this in all, and then cannot vectorize it.
        unrolls_below: usize,
        /// The most instructions of a fold's body that it packs into vectors when written once for each lane.
        longest_packed_body: usize,
    },
}

/// Where the items of a parallel loop may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Writes {
    /// Straight into the results.
    Anywhere,
    /// Each into a row of a new array, as in a `map`. Rows that are not the result are then copied.
    Rows {
        /// Whether a `map` runs as a plain loop, and so suits one thread too.
        serial_maps: bool,
        /// One thread puts up to this many bytes in order, as waking the others would take longer.
        serial_copy_bytes: usize,
        /// A larger result is put in order a wave at a time, so that it is not held twice.
        whole_copy_bytes: usize,
        /// About how many bytes are computed aside in one wave.
        wave_bytes: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Forms {
    pub items: Items,
    pub vectors: Vectors,
    pub writes: Writes,
    /// Whether a local is cleared when it is declared.
    pub clears_locals: bool,
    /// Whether a kernel other than an `update` can store a result over an operand.
    pub overwrites: bool,
    /// Whether a launch that is planned twice runs twice. Futhark may merge the two, and hold the result in between.
    pub repeats_launches: bool,

    /// Recomputation tolerated before a value becomes a local, in operations per element. Each gives a draft.
    pub tolerances: &'static [f64],
    /// A reduction of at most this many elements, such as a 3×3 pool, is written out where it is used.
    pub unrolled_fold: usize,
    /// The same for a contraction that no register tile would help, such as a 5×5 depthwise convolution.
    pub unrolled_products: usize,
    /// A value read in more ways than this is stored, whatever it costs, to bound the size of a body.
    pub inline_readings: usize,
    /// A cone that needs more readings of one value than this has no kernel.
    pub most_readings: usize,

    /// No item is made smaller than this much work, which is well above what starting one costs.
    pub least_item_work: f64,
    /// Threads take items as they come free if each gets this many, of this many operations each.
    pub balanced_items: usize,
    pub balanced_operations: usize,

    /// The width of a whole register tile, in vectors.
    pub tile_vectors: usize,
    /// The most rows of such a tile that leave registers for its operands, and of a tile one vector wide.
    pub tile_rows: usize,
    pub narrow_tile_rows: usize,
    /// The panels that a tile of one row takes at once.
    pub lone_row_panels: usize,
    /// The fewest and the most steps in a block of a sum whose operands' rows crowd the cache. Futhark's tiles are not
    /// quick enough to wait for that, and have no such blocks.
    pub cached_block: Option<RangeInclusive<usize>>,
    /// The share of the second-level cache that a vector operand may fill, and stay there while rows stream by.
    pub resident_share: f64,
    /// The fewest rows that are worth keeping within one panel of the scalar operand.
    pub least_panel_rows: usize,
    /// A heavier stage, in vector instructions, is not worth writing out for every row of a tile.
    pub heaviest_epilogue: f64,
    /// An epilogue runs on its own if it would make the tiles this much slower.
    pub epilogue_slowdown: f64,
    /// Rows this many bytes apart fall on few cache sets, so such a local's rows are set further apart.
    pub conflict_bytes: usize,

    /// A lane loop with more borders than this keeps its clamps, since each part repeats the body.
    pub most_runs: usize,
    /// The largest target that is passed over again for each step of a fold: it must stay in the cache.
    pub revisited_bytes: usize,
    /// The most rows that run in one lane loop, and the longest body that is repeated for them.
    pub most_jammed_rows: usize,
    pub longest_jammed_body: usize,
    /// A body of at least `sharing_loads` loads runs `sharing_rows` rows at once, if that leaves at most
    /// `sharing_share` of its loads.
    pub sharing_loads: usize,
    pub sharing_rows: usize,
    pub sharing_share: f64,
    /// A fold of a body of at most `light_body` instructions takes `light_steps` steps for each store.
    pub light_body: usize,
    pub light_steps: usize,
    /// The vectors of partial results that hide the latency of a fold's operator.
    pub fold_vectors: usize,
    /// The most terms that one `f32` accumulator takes. It may be off by 10⁻⁴ by then, and longer sums drift.
    pub longest_sum: usize,
}

impl Forms {
    /// The registers that a tile leaves for a scalar and for the compiler's own use.
    const SPARE_REGISTERS: usize = 2;

    /// Gives tiles as many rows as `registers` hold, beside a row of their vector operand.
    pub fn fit_registers(&mut self, registers: usize) {
        let rows = |vectors: usize| (registers.saturating_sub(vectors + Self::SPARE_REGISTERS) / vectors).max(1);
        (self.tile_rows, self.narrow_tile_rows) = (rows(self.tile_vectors), rows(1).min(self.narrow_tile_rows));
    }

    /// Futhark's CPU back ends, built with clang.
    pub(super) fn futhark(target: &Target) -> Self {
        Self {
            items: Items::Boxes,
            vectors: Vectors::Automatic {
                shortest_loop: 16,
                most_streams: 8,
                unrolls_below: 320,
                longest_packed_body: 8,
            },
            writes: Writes::Rows {
                serial_maps: target.backend == Backend::C,
                serial_copy_bytes: 256 << 10,
                whole_copy_bytes: 2 << 20,
                wave_bytes: 1 << 20,
            },
            clears_locals: true,
            overwrites: true,
            repeats_launches: false,
            tolerances: &[2.5, 40.0],
            unrolled_fold: 9,
            unrolled_products: 25,
            inline_readings: 18,
            most_readings: 200,
            least_item_work: 2048.0,
            balanced_items: 4,
            balanced_operations: 1 << 20,
            tile_vectors: 2,
            // With 16 registers, clang spills the sums of six rows, which halves the speed.
            tile_rows: if target.vector_bytes >= 64 { 7 } else { 5 },
            narrow_tile_rows: 8,
            lone_row_panels: 1,
            cached_block: None,
            resident_share: 0.0,
            least_panel_rows: 16,
            heaviest_epilogue: 16.0,
            epilogue_slowdown: 1.08,
            conflict_bytes: 1024,
            most_runs: 5,
            revisited_bytes: 16 << 10,
            most_jammed_rows: 8,
            longest_jammed_body: 96,
            sharing_loads: 8,
            sharing_rows: 2,
            sharing_share: 0.75,
            light_body: 8,
            light_steps: 4,
            fold_vectors: 4,
            longest_sum: 8192,
        }
    }

    /// Futhark's GPU back ends. A row in shared memory costs about as much as in a CPU's first-level cache.
    pub(super) fn futhark_gpu(target: &Target) -> Self {
        Self {
            items: Items::Elements,
            writes: Writes::Anywhere,
            overwrites: false,
            tolerances: &[2.5],
            ..Self::futhark(target)
        }
    }

    /// C with vector types. Vectors of 32 bytes mean AVX2's 16 registers; AVX-512 and NEON have 32.
    pub(super) fn native(target: &Target) -> Self {
        let (tile_vectors, tile_rows) = match target.vector_bytes {
            16 => (4, 5),
            32 => (2, 6),
            _ => (2, 12),
        };
        Self {
            vectors: Vectors::Explicit,
            writes: Writes::Anywhere,
            clears_locals: false,
            repeats_launches: true,
            tile_vectors,
            tile_rows,
            narrow_tile_rows: 12,
            lone_row_panels: 4,
            cached_block: Some(64..=256),
            resident_share: 0.2,
            heaviest_epilogue: 45.0,
            sharing_rows: 4,
            ..Self::futhark(target)
        }
    }
}
