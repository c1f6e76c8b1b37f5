/* The functions of the header: they check what the caller gives, and hand it to the driver. */

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define EGGJA_EXPORT __attribute__((visibility("default")))

/* The memory of one run at a time. A session has as many as it has had runs at once. */
struct eggja_workspace {
    struct eggja_workspace *next;
    atomic_bool taken;
    char *memory;
    /* For each input and then each output: what the caller gave, or NULL; and its address. */
    const eggja_tensor *given[EGGJA_PORTS];
    char *tensors[EGGJA_PORTS];
    /* The addresses that the plan is given. Its last input may be the sizes. */
    char *inputs[EGGJA_PORTS + 1], *outputs[EGGJA_PORTS];
    int64_t sizes[EGGJA_DIMS + 1];
};

struct @NAME@_session {
    char *weights;
    struct eggja_pool *pool;
    _Atomic(struct eggja_workspace *) workspaces;
};

static _Thread_local char eggja_formatted[1024];
static _Thread_local const char *eggja_message; /* NULL unless the last call failed */

/* Sets the calling thread's error, and gives what a failed run returns. */
__attribute__((format(printf, 1, 2))) static int eggja_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(eggja_formatted, sizeof eggja_formatted, format, arguments);
    va_end(arguments);
    eggja_message = eggja_formatted;
    return 1;
}

@SIZES@
static char *eggja_map_weights(const char *path) {
    size_t magic = strlen(eggja_facts.magic), id = strlen(eggja_facts.weights_id);
    char header[64] = {0}, *weights = NULL;
    struct stat about;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0 || fstat(file, &about) != 0 || read(file, header, sizeof header) < 0) {
        eggja_fail("%s: %s", path, strerror(errno));
    } else if (memcmp(header, eggja_facts.magic, magic) != 0) {
        eggja_fail("%s: this is not a weights file of the kind that this library was built with", path);
    } else if (memcmp(header + magic, eggja_facts.weights_id, id) != 0) {
        eggja_fail("%s: these are the weights of another build; use the file that was written with this library", path);
    } else if (about.st_size != eggja_facts.weights_bytes) {
        eggja_fail("%s: the file is truncated or damaged: it has %lld bytes, not %lld", path, (long long)about.st_size,
                   (long long)eggja_facts.weights_bytes);
    } else if ((weights = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, file, 0)) == MAP_FAILED) {
        eggja_fail("%s: %s", path, strerror(errno));
        weights = NULL;
    }
    if (file >= 0) close(file);
    return weights;
}

/* Takes a free workspace, or else adds one. It takes no lock, which a fork could leave held. */
static struct eggja_workspace *eggja_take_workspace(@NAME@_session *session) {
    struct eggja_workspace *space = atomic_load(&session->workspaces);
    for (; space != NULL; space = space->next)
        if (!atomic_exchange(&space->taken, 1)) return space;
    size_t bytes = (size_t)eggja_facts.memory_bytes;
    space = calloc(1, sizeof *space);
    char *memory = space == NULL ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED) {
        free(space);
        eggja_fail("not enough memory for the %zu bytes of a run", bytes);
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    size_t page = (size_t)sysconf(_SC_PAGESIZE), unused = (size_t)eggja_facts.unused_bytes / page * page;
    madvise(memory + unused, bytes - unused, MADV_HUGEPAGE);
#endif
    space->memory = memory;
    atomic_init(&space->taken, 1);
    space->next = atomic_load(&session->workspaces);
    while (!atomic_compare_exchange_weak(&session->workspaces, &space->next, space)) continue;
    return space;
}

/* Whether `given` has the type of `port`, but for the lengths of its ranged axes. */
static int eggja_has_type(const eggja_tensor *given, const struct eggja_port *port) {
    const eggja_tensor *wanted = &port->tensor;
    int fits = given->dtype != NULL && strcmp(given->dtype, wanted->dtype) == 0 && given->rank == wanted->rank;
    for (int axis = 0; fits && axis < wanted->rank; axis++)
        fits = given->shape[axis] == wanted->shape[axis] || (port->ranged >> axis & 1);
    return fits;
}

/* The size of the data for a port, which was given as `given` or is left out. The lengths must have been checked. */
static int64_t eggja_bytes(const struct eggja_port *port, const eggja_tensor *given) {
    int64_t bytes = port->element;
    for (int axis = 0; axis < port->tensor.rank; axis++) bytes *= (given != NULL ? given : &port->tensor)->shape[axis];
    return bytes;
}

struct eggja_type_text {
    char text[256];
};

/* Such as `f32[2, 3]`. */
static struct eggja_type_text eggja_describe(const eggja_tensor *tensor) {
    struct eggja_type_text type;
    size_t room = sizeof type.text, axes = sizeof tensor->shape / sizeof(int64_t);
    size_t used = (size_t)snprintf(type.text, room, "%.8s[", tensor->dtype == NULL ? "(null)" : tensor->dtype);
    for (int axis = 0; axis < tensor->rank && (size_t)axis < axes && used < room; axis++)
        used += (size_t)snprintf(type.text + used, room - used, "%s%lld", axis > 0 ? ", " : "",
                                 (long long)tensor->shape[axis]);
    if (used < room) snprintf(type.text + used, room - used, "]");
    return type;
}

/* Puts each of `given` at its port's number in `matched`. The others are NULL. */
static int eggja_match(const char *role, const eggja_tensor *given, size_t given_count, const struct eggja_port *ports,
                       int64_t port_count, const eggja_tensor **matched) {
    for (int64_t port = 0; port < port_count; port++) matched[port] = NULL;
    if (given == NULL && given_count > 0) return eggja_fail("the array of %ss is NULL", role);
    for (size_t number = 0; number < given_count; number++) {
        const eggja_tensor *tensor = &given[number];
        if (tensor->name == NULL) return eggja_fail("%s %zu has no name", role, number);
        /* The search starts where the header's order would have it. */
        int64_t port = EGGJA_NONE;
        for (int64_t turn = 0; turn < port_count && port == EGGJA_NONE; turn++) {
            int64_t tried = ((int64_t)number + turn) % port_count;
            if (strcmp(ports[tried].tensor.name, tensor->name) == 0) port = tried;
        }
        if (port == EGGJA_NONE) return eggja_fail("no %s is called `%s`", role, tensor->name);
        if (matched[port] != NULL) return eggja_fail("%s `%s` is given twice", role, tensor->name);
        if (!eggja_has_type(tensor, &ports[port]))
            return eggja_fail("%s `%s` is %s, but %s was expected", role, tensor->name, eggja_describe(tensor).text,
                              eggja_describe(&ports[port].tensor).text);
        matched[port] = tensor;
    }
    return 0;
}

/* Finds the sizes, checks the ranged axes by them, and notes the address of each tensor that was given. */
static int eggja_settle_sizes(struct eggja_workspace *space) {
    static int64_t nothing;
    for (int64_t input = 0; input < eggja_facts.inputs; input++) {
        const eggja_tensor *wanted = &eggja_ports[input].tensor;
        if (space->given[input] == NULL && eggja_ports[input].ranged)
            return eggja_fail("no value for input `%s` (%s)", wanted->name, eggja_describe(wanted).text);
    }
    if (eggja_find_sizes(space->given, space->sizes) || eggja_check_lengths(space->given, space->sizes)) return 1;
    for (int64_t port = 0; port < eggja_facts.inputs + eggja_facts.outputs; port++) {
        const eggja_tensor *given = space->given[port];
        space->tensors[port] = given == NULL ? NULL : eggja_bytes(&eggja_ports[port], given) == 0 ? (char *)&nothing : given->data;
        if (given != NULL && space->tensors[port] == NULL)
            return eggja_fail("%s `%s` has no data", port < eggja_facts.inputs ? "input" : "output", given->name);
    }
    return 0;
}

/* Checks an input's address and value, or points it at its default. */
static int eggja_settle_input(char *weights, const struct eggja_port *port, int64_t bytes, char **address) {
    const char *name = port->tensor.name;
    int64_t stored = port->fixed_at != EGGJA_NONE ? port->fixed_at : port->default_at;
    if (*address == NULL && (stored == EGGJA_NONE || port->donated))
        return eggja_fail("no value for input `%s` (%s)", name, eggja_describe(&port->tensor).text);
    if (*address == NULL) *address = weights + stored;
    if ((uintptr_t)*address % (uintptr_t)port->alignment != 0)
        return eggja_fail("the data of input `%s` is not aligned to %d bytes", name, (int)port->alignment);
    if (port->fixed_at != EGGJA_NONE && memcmp(*address, weights + port->fixed_at, (size_t)bytes) != 0)
        return eggja_fail("input `%s` decided a shape when the library was built, and now has another value", name);
    if (strcmp(port->tensor.dtype, "bool") == 0) {
        unsigned char bits = 0;
        for (int64_t at = 0; at < bytes; at++) bits |= (unsigned char)(*address)[at];
        if (bits > 1) return eggja_fail("input `%s` is bool, but has a byte that is neither 0 nor 1", name);
    }
    return 0;
}

/* Refuses memory that the run writes and that another tensor shares. Inputs and outputs are numbered as one. */
static int eggja_check_overlaps(const struct eggja_workspace *space) {
    char *const *tensors = space->tensors;
    int64_t inputs = eggja_facts.inputs, count = inputs + eggja_facts.outputs;
    for (int64_t written = 0; written < count; written++) {
        const struct eggja_port *port = &eggja_ports[written];
        uintptr_t bytes = (uintptr_t)eggja_bytes(port, space->given[written]);
        if (tensors[written] == NULL || bytes == 0 || (written < inputs && !port->donated)) continue;
        for (int64_t other = 0; other < (written < inputs ? inputs : written); other++) {
            uintptr_t a = (uintptr_t)tensors[written], b = (uintptr_t)tensors[other];
            if (other == written || b == 0 || (other == port->input && a == b)) continue;
            if (a < b + (uintptr_t)eggja_bytes(&eggja_ports[other], space->given[other]) && b < a + bytes)
                return eggja_fail("`%s` is written, but shares memory with `%s`", port->tensor.name,
                                  eggja_ports[other].tensor.name);
        }
    }
    return 0;
}

/* Runs on the tensors that are matched in `space`. */
static int eggja_run_in(@NAME@_session *session, struct eggja_workspace *space) {
    int64_t inputs = eggja_facts.inputs, count = inputs + eggja_facts.outputs;
    if (eggja_settle_sizes(space)) return 1;
    for (int64_t input = 0; input < inputs; input++) {
        const struct eggja_port *port = &eggja_ports[input];
        if (eggja_settle_input(session->weights, port, eggja_bytes(port, space->given[input]), &space->tensors[input])) return 1;
    }
    if (eggja_check_overlaps(space)) return 1;

    const struct eggja_schedule *schedule = eggja_choose_schedule(space->sizes);
    for (int64_t port = 0; port < count; port++) {
        const struct eggja_room *room = &schedule->rooms[port];
        const eggja_tensor *given = space->given[port];
        char *address = room->offset == EGGJA_NONE || given == NULL ? space->tensors[port] : space->memory + room->offset;
        *(port < inputs ? &space->inputs[port] : &space->outputs[port - inputs]) = address;
        if (port < inputs && room->offset != EGGJA_NONE)
            eggja_copy_corner(given->shape, given->rank, eggja_ports[port].element, space->tensors[port], given->shape, address, room->shape);
    }
    space->inputs[inputs] = (char *)space->sizes;
    struct eggja_request request = {.pool = session->pool,
                                    .memory = space->memory,
                                    .weights = session->weights,
                                    .inputs = space->inputs,
                                    .outputs = space->outputs};
    if (eggja_execute(schedule->plan, &request) != EGGJA_DONE)
        return eggja_fail("computing `%s`: index %lld is out of bounds for an axis of %lld",
                          schedule->labels[request.faulty_launch].name, (long long)request.fault.index,
                          (long long)request.fault.extent);
    for (int64_t port = inputs; port < count; port++) {
        const struct eggja_room *room = &schedule->rooms[port];
        const eggja_tensor *given = space->given[port];
        if (room->offset != EGGJA_NONE && given != NULL)
            eggja_copy_corner(given->shape, given->rank, eggja_ports[port].element, space->memory + room->offset, room->shape, space->tensors[port], given->shape);
    }
    return 0;
}

EGGJA_EXPORT int @NAME@_run(@NAME@_session *session, const eggja_tensor *inputs, size_t input_count,
                            const eggja_tensor *outputs, size_t output_count) {
    eggja_message = NULL;
    if (session == NULL) return eggja_fail("the session is NULL");
    struct eggja_workspace *space = eggja_take_workspace(session);
    if (space == NULL) return 1;
    int64_t first_output = eggja_facts.inputs;
    int failed = eggja_match("input", inputs, input_count, eggja_ports, first_output, space->given) ||
                 eggja_match("output", outputs, output_count, eggja_ports + first_output, eggja_facts.outputs,
                             space->given + first_output) ||
                 eggja_run_in(session, space);
    atomic_store(&space->taken, 0);
    return failed;
}

EGGJA_EXPORT void @NAME@_close(@NAME@_session *session) {
    if (session == NULL) return;
    eggja_stop_pool(session->pool);
    for (struct eggja_workspace *space = atomic_load(&session->workspaces), *next; space != NULL; space = next) {
        next = space->next;
        munmap(space->memory, (size_t)eggja_facts.memory_bytes);
        free(space);
    }
    if (session->weights != NULL) munmap(session->weights, (size_t)eggja_facts.weights_bytes);
    free(session);
}

__attribute__((noinline)) static @NAME@_session *eggja_make_session(const char *weights_path, int threads) {
    if (weights_path == NULL || threads < 0) {
        eggja_fail(threads < 0 ? "the number of threads is negative" : "the path of the weights is NULL");
        return NULL;
    }
    @NAME@_session *session = calloc(1, sizeof *session);
    if (session == NULL) {
        eggja_fail("not enough memory for a session");
        return NULL;
    }
    session->weights = eggja_map_weights(weights_path);
    struct eggja_workspace *space = session->weights == NULL ? NULL : eggja_take_workspace(session);
    if (space == NULL) {
        @NAME@_close(session);
        return NULL;
    }
    atomic_store(&space->taken, 0);
    long usable = eggja_available_threads();
    if (usable > eggja_facts.workers) usable = (long)eggja_facts.workers;
    if (threads > 0 && usable > threads) usable = threads;
    if (usable > 1) session->pool = eggja_start_pool((int)usable);
    return session;
}

EGGJA_EXPORT EGGJA_ANYWHERE @NAME@_session *@NAME@_open(const char *weights_path, int threads) {
    eggja_message = eggja_missing_instructions();
    return eggja_message == NULL ? eggja_make_session(weights_path, threads) : NULL;
}

EGGJA_EXPORT EGGJA_ANYWHERE const char *@NAME@_error(void) {
    return eggja_message == NULL ? "" : eggja_message;
}
