/* The driver: it steps through a plan's tables. A run allocates nothing, and keeps no state outside its memory. */

enum eggja_status { EGGJA_DONE, EGGJA_OUT_OF_BOUNDS, EGGJA_CANCELLED };

/* The widest element. Other values may borrow an output's memory, so it is written in place only at a multiple. */
enum { EGGJA_WIDEST = 8 };

struct eggja_timing {
    int64_t nanoseconds, launches;
};

/* One run: what the caller gives, and what it learns of a fault. */
struct eggja_request {
    struct eggja_pool *pool;
    char *memory;
    char *weights;
    char *const *inputs;
    char *const *outputs;         /* NULL for each that is not wanted */
    const atomic_bool *cancel;    /* looked at after each trip of a loop; may be NULL */
    struct eggja_timing *timings; /* one for each launch, to add to; may be NULL */
    int64_t faulty_launch;
    struct eggja_fault fault;
};

struct eggja_trips {
    int64_t made, most;
};

struct eggja_driver {
    struct eggja_frame frame;
    struct eggja_request *request;
    pid_t process; /* 0 until it is needed */
    int has_pool;
};

static char *eggja_address(const struct eggja_frame *frame, struct eggja_place place) {
    return frame->bases[place.base] + place.offset;
}

static char *eggja_numbered_address(const struct eggja_frame *frame, int64_t place) {
    return eggja_address(frame, frame->plan->places[place]);
}

/* Where each of a loop's memories lies now. */
static char **eggja_loop_bases(const struct eggja_frame *frame, const struct eggja_loop *loop) {
    return frame->bases + EGGJA_FIRST_INPUT + frame->plan->input_count + frame->plan->output_count + loop->first_swap;
}

static void eggja_enter_loop(const struct eggja_frame *frame, const struct eggja_loop *loop,
                             struct eggja_trips *trips) {
    char **bases = eggja_loop_bases(frame, loop);
    *trips = (struct eggja_trips){0, INT64_MAX};
    if (loop->count != EGGJA_NONE) memcpy(&trips->most, eggja_numbered_address(frame, loop->count), sizeof(int64_t));
    for (int64_t number = 0; number < loop->swaps; number++)
        bases[number] = eggja_address(frame, frame->plan->swaps[loop->first_swap + number].home);
}

static int eggja_start_trip(const struct eggja_frame *frame, const struct eggja_loop *loop, struct eggja_trips *trips) {
    if (trips->made >= trips->most) return 0;
    if (loop->condition != EGGJA_NONE && !*eggja_numbered_address(frame, loop->condition)) return 0;
    memcpy(eggja_numbered_address(frame, loop->counter), &trips->made, sizeof(int64_t));
    trips->made++;
    return 1;
}

static void eggja_end_trip(const struct eggja_frame *frame, const struct eggja_loop *loop) {
    char **bases = eggja_loop_bases(frame, loop), **swapped = (char **)(frame->memory + frame->plan->swapped_at);
    for (int64_t number = 0; number < loop->swaps; number++)
        swapped[number] = bases[frame->plan->swaps[loop->first_swap + number].takes];
    for (int64_t number = 0; number < loop->swaps; number++) bases[number] = swapped[number];
}

static void eggja_exchange(char *restrict a, char *restrict b, int64_t bytes) {
    char held[512];
    for (int64_t at = 0; at < bytes; at += (int64_t)sizeof held) {
        size_t part = bytes - at < (int64_t)sizeof held ? (size_t)(bytes - at) : sizeof held;
        memcpy(held, a + at, part);
        memcpy(a + at, b + at, part);
        memcpy(b + at, held, part);
    }
}

/* The steps after a loop have fixed addresses, so each result that ended elsewhere moves home. */
static void eggja_leave_loop(const struct eggja_frame *frame, const struct eggja_loop *loop) {
    char **bases = eggja_loop_bases(frame, loop);
    for (int64_t number = 0; number < loop->carried; number++) {
        const struct eggja_swap *swap = &frame->plan->swaps[loop->first_swap + number];
        char *home = eggja_address(frame, swap->home);
        if (bases[number] == home) continue;
        int64_t other = number + 1;
        while (other < loop->carried && bases[other] != home) other++;
        if (other < loop->carried) {
            eggja_exchange(home, bases[number], swap->bytes);
            bases[other] = bases[number];
        } else {
            memcpy(home, bases[number], (size_t)swap->bytes);
        }
    }
}

/* While another run has the workers, this one goes on alone, and asks again at each launch. */
static int eggja_dispatch(struct eggja_driver *driver, const struct eggja_launch *launch) {
    struct eggja_request *request = driver->request;
    struct eggja_launch needed;
    if (launch->count != NULL) {
        needed = *launch;
        needed.items = launch->count((int64_t *)eggja_numbered_address(&driver->frame, launch->first_place + launch->arrays - 1));
        if (needed.workers > needed.items) needed.workers = needed.items;
        launch = &needed;
    }
    if (launch->workers > 1 && request->pool != NULL) {
        if (driver->process == 0) driver->process = getpid();
        if (!driver->has_pool) driver->has_pool = eggja_take_pool(request->pool, driver->process);
        if (driver->has_pool && request->pool->threads > 1)
            return eggja_share_launch(request->pool, &driver->frame, launch, &request->fault);
    }
    return launch->kernel(eggja_find_arrays(&driver->frame, launch, 0), 0, launch->items, &request->fault);
}

static int eggja_dispatch_timed(struct eggja_driver *driver, int64_t number) {
    const struct eggja_launch *launch = &driver->frame.plan->launches[number];
    struct eggja_timing *timings = driver->request->timings;
    if (timings == NULL) return eggja_dispatch(driver, launch);
    int64_t start = eggja_nanoseconds();
    int failed = eggja_dispatch(driver, launch);
    timings[number].nanoseconds += eggja_nanoseconds() - start;
    timings[number].launches++;
    return failed;
}

static enum eggja_status eggja_follow_steps(struct eggja_driver *driver) {
    const struct eggja_frame *frame = &driver->frame;
    const struct eggja_plan *plan = frame->plan;
    const atomic_bool *cancel = driver->request->cancel;
    struct eggja_trips *trips = (struct eggja_trips *)(frame->memory + plan->trips_at);
    for (int64_t next = 0;;) {
        struct eggja_step step = plan->steps[next++];
        switch (step.action) {
        case EGGJA_LAUNCH:
            if (!eggja_dispatch_timed(driver, step.operand)) break;
            driver->request->faulty_launch = step.operand;
            return EGGJA_OUT_OF_BOUNDS;
        case EGGJA_JUMP:
            next = step.target;
            break;
        case EGGJA_JUMP_UNLESS:
            if (!*eggja_numbered_address(frame, step.operand)) next = step.target;
            break;
        case EGGJA_ENTER_LOOP:
            eggja_enter_loop(frame, &plan->loops[step.operand], &trips[step.operand]);
            break;
        case EGGJA_TEST_LOOP:
            if (eggja_start_trip(frame, &plan->loops[step.operand], &trips[step.operand])) break;
            eggja_leave_loop(frame, &plan->loops[step.operand]);
            next = step.target;
            break;
        case EGGJA_END_TRIP:
            if (cancel != NULL && atomic_load(cancel)) return EGGJA_CANCELLED;
            eggja_end_trip(frame, &plan->loops[step.operand]);
            next = step.target;
            break;
        case EGGJA_RETURN:
            return EGGJA_DONE;
        }
    }
}

EGGJA_ENTRY int eggja_execute(const struct eggja_plan *plan, struct eggja_request *request) {
    char **bases = (char **)(request->memory + plan->bases_at);
    struct eggja_driver driver = {{plan, request->memory, bases}, request, 0, 0};
    bases[EGGJA_ARENA] = request->memory;
    bases[EGGJA_WEIGHTS] = request->weights;
    for (int64_t input = 0; input < plan->input_count; input++) bases[EGGJA_FIRST_INPUT + input] = request->inputs[input];
    for (int64_t output = 0; output < plan->output_count; output++) {
        char *given = request->outputs[output];
        int usable = given != NULL && (uintptr_t)given % EGGJA_WIDEST == 0;
        bases[EGGJA_FIRST_INPUT + plan->input_count + output] =
            usable ? given : request->memory + plan->outputs[output].planned;
    }
    enum eggja_status status = eggja_follow_steps(&driver);
    if (driver.has_pool) eggja_release_pool(request->pool);
    for (int64_t output = 0; status == EGGJA_DONE && output < plan->output_count; output++) {
        char *given = request->outputs[output], *made = eggja_address(&driver.frame, plan->outputs[output].place);
        if (given != NULL && given != made) memcpy(given, made, (size_t)plan->outputs[output].bytes);
    }
    return (int)status;
}
