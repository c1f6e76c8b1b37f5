/* What a built library knows of its model, beyond the plan's tables. */

struct eggja_port {
    eggja_tensor tensor; /* without data */
    int64_t bytes;
    /* For an input: */
    int64_t alignment;
    int donated;
    int64_t default_at, fixed_at; /* offsets in the weights, or EGGJA_NONE */
    /* For an output: the donated input whose memory it may be given, or EGGJA_NONE. */
    int64_t input;
};

struct eggja_facts {
    const char *magic, *weights_id; /* the weights file starts with these two */
    int64_t weights_bytes, memory_bytes, unused_bytes;
    int64_t workers;
};

struct eggja_label {
    const char *name;
};
