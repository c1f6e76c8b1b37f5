/* What a built library knows of its model, beyond the plan's tables. */

struct eggja_port {
    eggja_tensor tensor; /* without data, and with the greatest length of each axis */
    int64_t element;     /* the bytes of one */
    uint64_t ranged;     /* a bit for each axis that may be shorter */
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
    int64_t workers, inputs, outputs, dims, ranged_axes;
};

struct eggja_label {
    const char *name;
};

/* A ranged axis of a port, and its size in words. */
struct eggja_axis {
    int64_t port;
    int axis;
    const char *size;
};

/* Where in a run's memory a port with a ranged axis is padded, and to what shape. */
struct eggja_room {
    int64_t offset; /* EGGJA_NONE for any other port */
    const int64_t *shape;
};

/* One plan. It has room for each dimension to be its one of `bounds` above its least value. */
struct eggja_schedule {
    const struct eggja_plan *plan;
    const struct eggja_label *labels;
    const struct eggja_room *rooms;
    const int64_t *bounds;
};
