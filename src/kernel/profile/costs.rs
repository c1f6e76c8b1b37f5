//! What each part of a kernel's loops adds to its features. The weights were fitted to timed kernels.
//!
//! A *vector operation* is one instruction on one 32-bit lane, and a *scalar operation* one instruction.

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Costs {
    /// Scalar operations to start a work item.
    pub item_setup: f64,
    /// Cores differ in speed by about this share, so the slowest ends that much after the others, or a quarter
    /// of an item after them if they can take over its items.
    pub straggling: f64,
    /// Scalar operations to start a lane loop, and to check one of its streams against its store.
    pub loop_setup: f64,
    pub stream_check: f64,
    /// Vector operations to load and to store a vector, and more if its elements are two to four apart.
    pub load: f64,
    pub store: f64,
    pub interleaved: f64,
    /// Vector operations to widen a load of elements narrower than a lane.
    pub widening: f64,
    /// Vector operations to test or check an index.
    pub index_test: f64,
    /// The share of the lesser of a loop's arithmetic and its accesses that the greater does not hide.
    pub unhidden: f64,
    /// Scalar operations to load and to store an element on its own, and the factor if such elements
    /// evict each other from the first-level cache.
    pub gather: f64,
    pub scatter: f64,
    pub conflict: f64,
    /// Scalar operations for a division or clamp in an index, and for a function that has no vector form.
    pub division: f64,
    pub library_call: f64,
    /// What a vector operation costs on one element, in scalar operations.
    pub scalar_share: f64,
    /// How many operations a step of a fold waits for the one before, if there are no lanes to overlap.
    pub latency: f64,
    /// Operations to compare an element with the extreme so far, and keep the better.
    pub extreme: f64,
    /// Scalar operations to add up the lanes of a reduction: in registers, and in memory.
    pub total_in_registers: f64,
    pub total_in_memory: f64,

    /// The fewest multiply-adds that a step of a register tile takes the time of, however small it is.
    pub tile_latency: f64,
    /// What loading one of a step's vectors takes beside loading a scalar, and what of it is never hidden.
    pub tile_vector_load: f64,
    pub tile_overhead: f64,
    /// Scalar operations to start a register tile, and vector operations to store and clear a vector of it.
    pub tile_setup: f64,
    pub tile_finish: f64,
    /// How much slower a tile runs when its scalars are a cache line apart, when the vectors of more than
    /// `cached_steps` steps lie apart, and when those also conflict.
    pub sparse_scalars: f64,
    pub sparse_vectors: f64,
    pub conflicting_vectors: f64,
    pub cached_steps: f64,

    /// To choose between a tile's forms, in vector multiply-adds: copying a vector that lies in one piece,
    /// copying one element of one that does not, and turning a result or an operand back afterwards.
    pub pack_vector: f64,
    pub pack_element: f64,
    pub turning: f64,
    /// The same for a product without a tile: a vector of terms if both operands run along the lane, a term
    /// if one does not, a term if there is no lane, and starting the lane loop along an axis or a folded loop.
    pub untiled_vector: f64,
    pub untiled_element: f64,
    pub untiled_scalar: f64,
    pub untiled_axis_setup: f64,
    pub untiled_folded_setup: f64,
    /// To choose a lane loop, in instructions: starting it along an axis, starting and totalling it along a
    /// folded loop, and a load whose elements are two to four apart.
    pub axis_lane_setup: f64,
    pub folded_lane_setup: f64,
    pub interleaved_lane: f64,
    /// How many loads a store counts as in that choice. Scattered loads can be transposed in blocks, and
    /// scattered stores cannot.
    pub loads_for_a_store: usize,

    pub cache_line: f64,
    /// How many lines of a new row are waited for before the prefetcher follows it, and the most that
    /// this multiplies an operand's traffic by.
    pub lines_before_prefetch: f64,
    pub worst_line_waste: f64,
    /// The share of the last-level cache that a kernel can count on, and the share of its bytes that the
    /// rest of a program has evicted anyway.
    pub safe_share: f64,
    pub least_missed: f64,
    /// The shares of the first and second level that an item's own memory can fill before it spills.
    pub first_level_share: f64,
    pub second_level_share: f64,
    /// Operations lost for each byte that no arithmetic can hide: of an operand that a register tile
    /// reads in bursts, and of a pass over locals that have left the core's caches.
    pub tile_stall: f64,
    pub spill_stall: f64,
    /// The share of an operand that a register tile waits for when it reads it again.
    pub not_prefetched: f64,
    /// The same for scalars that overflow the core's caches, and so are fetched anew for each panel.
    pub restreamed: f64,
    /// The bytes moved for each that is written: over what was just read, back over a donor, and into order.
    pub overwrite: f64,
    pub copy_back: f64,
    pub reorder: f64,
    /// Vector operations to clear a lane of an item's memory before use, where that is done.
    pub clear: f64,
    /// Scalar operations to allocate a byte of a lone item's small result, which is about what a byte of a
    /// local costs. Without it, a small value would seem cheaper stored between two kernels than kept in one.
    pub allocation: f64,
}

impl Costs {
    pub(super) const FUTHARK: Self = Self {
        item_setup: 300.0,
        straggling: 0.0,
        loop_setup: 10.0,
        stream_check: 2.0,
        load: 1.2,
        store: 3.0,
        interleaved: 5.0,
        widening: 4.0,
        index_test: 3.0,
        unhidden: 0.6,
        gather: 3.0,
        scatter: 10.0,
        conflict: 1.5,
        division: 4.0,
        library_call: 60.0,
        scalar_share: 0.35,
        latency: 20.0,
        extreme: 4.0,
        total_in_registers: 50.0,
        total_in_memory: 250.0,
        tile_latency: 4.0,
        tile_vector_load: 2.0,
        tile_overhead: 0.6,
        tile_setup: 30.0,
        tile_finish: 5.0,
        sparse_scalars: 0.25,
        sparse_vectors: 0.12,
        conflicting_vectors: 0.3,
        cached_steps: 64.0,
        pack_vector: 2.0,
        pack_element: 1.5,
        turning: 0.1,
        untiled_vector: 3.5,
        untiled_element: 2.0,
        untiled_scalar: 3.0,
        untiled_axis_setup: 8.0,
        untiled_folded_setup: 40.0,
        axis_lane_setup: 4.0,
        folded_lane_setup: 30.0,
        interleaved_lane: 4.0,
        loads_for_a_store: 1,
        cache_line: 64.0,
        lines_before_prefetch: 6.0,
        worst_line_waste: 8.0,
        safe_share: 0.1,
        least_missed: 0.25,
        first_level_share: 0.5,
        second_level_share: 0.75,
        tile_stall: 1.5,
        spill_stall: 0.5,
        not_prefetched: 0.18,
        restreamed: 0.0,
        overwrite: 0.2,
        copy_back: 1.5,
        reorder: 3.0,
        clear: 2.0,
        allocation: 0.35,
    };

    /// The native engine allocates, clears and checks nothing, and keeps every accumulator in a register.
    pub(super) const NATIVE: Self = Self {
        item_setup: 60.0,
        straggling: 0.06,
        loop_setup: 4.0,
        stream_check: 0.0,
        store: 2.0,
        interleaved: 3.0,
        scatter: 5.0,
        loads_for_a_store: 2,
        restreamed: 0.4,
        tile_latency: 8.0,
        tile_vector_load: 1.0,
        tile_overhead: 0.2,
        tile_finish: 2.5,
        ..Self::FUTHARK
    };
}
