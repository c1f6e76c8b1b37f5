//! How far selection looks. Each limit trades the optimizer's time against the plans that it can find.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SearchLimits {
    /// The most operations, contractions and results in one kernel. Pricing and compiling grow with them.
    pub fused_operations: usize,
    pub contractions: usize,
    pub results: usize,
    /// The most shared values that one kernel recomputes.
    pub recomputed: usize,
    /// A cut is not offered if it loads this many times the bytes of one with the same contractions.
    pub widening: usize,
    /// A run of light steps is offered only whole if it costs under this share of its steps apart.
    /// Otherwise `run_samples` of its steps are offered too.
    pub clear_fusion_gain: f64,
    pub run_samples: usize,
    /// A kernel stops growing once absorbing a contraction has not paid twice in a row, or has cost this many times
    /// what the two parts do apart.
    pub failed_fusion: f64,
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

    /// A region that has no more kernels than this is offered them all.
    pub exhaustive_kernels: usize,
    /// A region of at most this many operations is always offered kernels that repeat dear work. All its rewrites
    /// count as large, and up to `small_terms` terms are cut in a round, not one.
    pub small_region: usize,
    pub small_terms: usize,
    /// Solver steps for the term that is cheapest by estimate. It only seeds candidates, so it need not be optimal.
    pub term_work: u64,
    /// The most rounds of trials, and the solver's steps after each. They end when one saves less than `least_gain`
    /// of the plan, and a rewrite is not tried for less than that share of its kernels.
    pub rounds: usize,
    pub round_work: u64,
    pub least_gain: f64,
    /// The most ways of one class that are tried, and the most new classes that are looked at for each.
    pub rewritten_ways: usize,
    pub rewrite_reach: usize,
    /// For each such way, the most other choices for its new classes, and the most classes that may share them.
    pub near_misses: usize,
    pub followers: usize,
    /// The most trials in a round, and more for each class of the term.
    pub trials: usize,
    pub trials_for_a_class: usize,
    /// The most kernels that a trial builds again for one class, and the most that it adds.
    pub trial_kernels: usize,
    /// An operation may be to blame for this many times its share of what a kernel costs beyond its estimate.
    pub blame: f64,
    /// A rewrite is large if it changes this share of its kernels. The term is cut again around one that loses
    /// less than `near_miss` of what it replaces.
    pub large_rewrite: f64,
    pub near_miss: f64,

    /// [`Options::fold_limit`](crate::Options::fold_limit).
    pub fold_limit: usize,
    /// The most multiply-adds in one folded contraction, which take the reference engine a few seconds.
    pub folded_products: f64,
    /// The program as written folds a value of this size, or twice the size of the weights that it is made from.
    pub written_fold_bytes: usize,
    /// A value of this size is always folded.
    pub negligible_bytes: usize,
    /// A large weight is shipped in a second layout only if that saves this share of its readers' cost.
    pub second_copy: f64,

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
        widening: 3,
        clear_fusion_gain: 0.9,
        run_samples: 4,
        failed_fusion: 1.05,
        packed_elements: 4096,
        unpacked_panels: 4,
        packing_gain: 0.97,
        worse: 1.1,
        hopeless: 2.2,
        sampled_parts: &[2, 3, 4, 6, 8, 16, 32, 64],
        inlined_reads: 3,
        exhaustive_kernels: 128,
        small_region: 24,
        small_terms: 4,
        term_work: 3_000_000,
        rounds: 8,
        round_work: 3_000_000,
        least_gain: 1e-4,
        rewritten_ways: 64,
        rewrite_reach: 192,
        near_misses: 4,
        followers: 16,
        trials: 128,
        trials_for_a_class: 4,
        trial_kernels: 8,
        blame: 4.0,
        large_rewrite: 0.2,
        near_miss: 0.1,
        fold_limit: 256 << 20,
        folded_products: (1u64 << 32) as f64,
        written_fold_bytes: 64 << 10,
        negligible_bytes: 1 << 10,
        second_copy: 0.02,
        detour_neighbours: 10,
        detour_offers: 256,
        detour_work: 300_000,
    };
}
