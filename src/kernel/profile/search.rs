//! How far selection looks. Each limit trades the optimizer's time against the plans that it can find.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SearchLimits {
    /// The most operations, contractions and results in one kernel. Pricing and compiling grow with them.
    pub fused_operations: usize,
    pub contractions: usize,
    pub results: usize,
    /// The most shared values that one kernel recomputes.
    pub recomputed: usize,
    /// The most recipes of a buffer's value that are tried beside those of the terms.
    pub other_recipes: usize,
    /// A cut is not offered if it loads this many times the bytes of one with the same contractions.
    pub widening: usize,
    /// A run of light steps is offered only whole if it costs under this share of its steps apart.
    /// Otherwise `run_samples` of its steps are offered too.
    pub clear_fusion_gain: f64,
    pub run_samples: usize,
    /// A computed operand is offered packed only if it has this many elements, has rows of more than
    /// `unpacked_panels` panels, and its reader then costs under `packing_gain` of what it did.
    pub packed_elements: usize,
    pub unpacked_panels: usize,
    pub packing_gain: f64,
    /// A family of schedules is left once its cost is this many times its own least, or the least of all.
    pub worse: f64,
    pub hopeless: f64,
    /// The numbers of parts that an axis is also cut into when plans are sampled.
    pub sampled_parts: &'static [usize],
    /// The fixed rule of the `heuristic` strategy inlines a value that reads at most this many buffers.
    pub inlined_reads: usize,
    /// Solver steps for the least-work term. It only seeds candidates, so it need not be optimal.
    pub term_work: u64,
    /// A folded value is at most this large, or twice the size of the weights that it is made from.
    pub folded_bytes: usize,
    /// The same for the values on the way to it.
    pub folding_bytes: usize,
    /// The most multiply-adds in one folded contraction, which the slow reference engine computes.
    pub folded_products: f64,
    /// To explain a buffer: the kernels that are selected again beside its writer and its readers, the
    /// candidates considered for each of those, and the solver's steps.
    pub detour_neighbours: usize,
    pub detour_offers: usize,
    pub detour_work: u64,
}

impl SearchLimits {
    pub const DEFAULT: Self = Self {
        fused_operations: 128,
        contractions: 5,
        results: 8,
        recomputed: 6,
        other_recipes: 4,
        widening: 3,
        clear_fusion_gain: 0.9,
        run_samples: 4,
        packed_elements: 4096,
        unpacked_panels: 4,
        packing_gain: 0.97,
        worse: 1.1,
        hopeless: 2.2,
        sampled_parts: &[2, 3, 4, 6, 8, 16, 32, 64],
        inlined_reads: 3,
        term_work: 3_000_000,
        folded_bytes: 64 << 10,
        folding_bytes: 64 << 20,
        folded_products: (1u64 << 28) as f64,
        detour_neighbours: 10,
        detour_offers: 256,
        detour_work: 300_000,
    };
}
