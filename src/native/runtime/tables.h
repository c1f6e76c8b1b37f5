/* The tables that describe a plan. The driver interprets them, so no code grows with the plan. */

#include <stddef.h>
#include <stdint.h>

struct eggja_fault;

/* Runs the work items from `first` up to `last`. It returns 1, with the fault, on an index out of bounds. */
typedef int eggja_kernel_function(char *const *arrays, int64_t first, int64_t last, struct eggja_fault *fault);

/* An address is an offset from a base, and a run knows where each base is. The inputs follow these two,
   then the outputs, then the memories that loops swap. */
enum { EGGJA_ARENA, EGGJA_WEIGHTS, EGGJA_FIRST_INPUT };

/* In the place of a local, this base says that `offset` numbers the place of its first instance. */
enum { EGGJA_EACH_WORKER = -1 };

struct eggja_place {
    int64_t base, offset;
};

struct eggja_launch {
    eggja_kernel_function *kernel;
    int64_t items;
    int64_t workers; /* the most threads that may share it: its locals have this many instances */
    int64_t first_place, arrays;
    /* With run-time sizes, which are then the last array: how many of the items they need. NULL means all. */
    int64_t (*count)(const int64_t *sizes);
};

/* One of the memories that trade places at a loop's back edge. */
struct eggja_swap {
    struct eggja_place home; /* where it lies before the first trip */
    int64_t bytes;
    int64_t takes; /* which of the loop's memories it becomes for the next trip */
};

struct eggja_loop {
    int64_t counter, count, condition; /* places; the last two may be EGGJA_NONE */
    int64_t first_swap, swaps;
    int64_t carried; /* the first swaps, this many, hold the results; the others are spare */
};

enum { EGGJA_NONE = -1 };

enum eggja_action {
    EGGJA_LAUNCH,      /* runs launch `operand` */
    EGGJA_JUMP,        /* goes to step `target` */
    EGGJA_JUMP_UNLESS, /* goes to `target` unless the bool at place `operand` holds */
    EGGJA_ENTER_LOOP,  /* sets up loop `operand` */
    EGGJA_TEST_LOOP,   /* starts a trip, or leaves the loop for `target` */
    EGGJA_END_TRIP,    /* swaps the loop's memories, and goes back to `target` */
    EGGJA_RETURN
};

struct eggja_step {
    enum eggja_action action;
    int64_t operand, target;
};

struct eggja_output {
    struct eggja_place place;
    int64_t bytes;
    int64_t planned; /* the offset in the arena that serves where the caller's memory cannot */
};

struct eggja_plan {
    const struct eggja_step *steps;
    const struct eggja_launch *launches;
    const struct eggja_place *places;
    const struct eggja_loop *loops;
    const struct eggja_swap *swaps;
    const struct eggja_output *outputs;
    int64_t input_count, output_count;
    /* A run's memory is the arena and then the driver's own arrays, which start at these offsets. */
    int64_t bases_at, swapped_at, trips_at, pointers_at;
    int64_t pointers_stride; /* the bytes from one worker's pointers to the next's */
};
