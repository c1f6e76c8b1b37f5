/* Between a caller's dense tensors and the padded ones of a schedule. `eggja_find_sizes` and `eggja_length` are
   written for each model. */

/* Copies a tensor of `shape` from the first corner of one row-major array to that of another. */
static void eggja_copy_corner(const int64_t *shape, int rank, int64_t element, const char *from, const int64_t *from_shape,
                              char *to, const int64_t *to_shape) {
    int64_t from_step = element, to_step = element, run = element;
    for (int axis = 1; axis < rank; axis++) from_step *= from_shape[axis], to_step *= to_shape[axis], run *= shape[axis];
    if (run == 0) return;
    if (run == from_step && run == to_step) {
        memcpy(to, from, (size_t)(run * shape[0]));
        return;
    }
    for (int64_t row = 0; row < shape[0]; row++)
        eggja_copy_corner(shape + 1, rank - 1, element, from + row * from_step, from_shape + 1, to + row * to_step,
                          to_shape + 1);
}

/* Refuses a ranged axis whose length is not what the sizes make it. `given` has NULL for each tensor left out. */
static int eggja_check_lengths(const eggja_tensor *const *given, const int64_t *sizes) {
    for (int64_t number = 0; number < eggja_facts.ranged_axes; number++) {
        const struct eggja_axis *axis = &eggja_axes[number];
        const eggja_tensor *tensor = given[axis->port];
        if (tensor != NULL && tensor->shape[axis->axis] != eggja_length(number, sizes))
            return eggja_fail("axis %d of %s `%s` has length %lld, but must be %lld: it is %s", axis->axis,
                              axis->port < eggja_facts.inputs ? "input" : "output", tensor->name,
                              (long long)tensor->shape[axis->axis], (long long)eggja_length(number, sizes), axis->size);
    }
    return 0;
}

/* The cheapest schedule that has room for the sizes. The last has room for all. */
static const struct eggja_schedule *eggja_choose_schedule(const int64_t *sizes) {
    const struct eggja_schedule *schedule = eggja_schedules;
    for (int64_t dim = 0; dim < eggja_facts.dims; dim++)
        if (sizes[dim] > schedule->bounds[dim]) schedule++, dim = -1;
    return schedule;
}
