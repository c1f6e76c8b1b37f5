/* Persistent workers that share the items of a launch with the calling thread.

   A launch is cut into chunks, and each thread is offered a contiguous share of them, so it tends to touch
   the same rows from launch to launch. A thread claims chunks from the front of its own share, and then
   from the back of the others'. The caller waits only for chunks that were claimed, so a worker that is
   asleep or descheduled, or that a fork left behind, holds nothing up. */

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    /* Two cache lines, since processors fetch them in pairs. */
    EGGJA_APART = 128,
    /* Threads then finish within 2% of one another, and each makes only seven claims. */
    EGGJA_CHUNKS_PER_SHARE = 64,
    /* The width of each field of a share, which holds the chunks of the most threads that a plan has. */
    EGGJA_FIELD_BITS = 20,
    /* A few microseconds of spinning between looks at the clock. */
    EGGJA_SPINS_PER_LOOK = 128,
    /* After waiting this long, a thread offers its core to any other that is ready. */
    EGGJA_YIELD_NS = 20000,
    /* A worker this long without work sleeps. Between runs it covers a caller that loops. */
    EGGJA_IDLE_IN_RUN_NS = 5000000,
    EGGJA_IDLE_AFTER_RUN_NS = 500000,
    /* A caller that has waited this long for a chunk sleeps, which frees a core for the thread that has it. */
    EGGJA_STALL_NS = 200000
};

/* What a run shares with the workers. */
struct eggja_frame {
    const struct eggja_plan *plan;
    char *memory;
    char **bases;
};

struct eggja_share {
    /* The unclaimed chunks, and how many threads may claim them. One word, so that a claim that succeeds
       is a claim on the current launch, however stale the thread's view was. */
    _Alignas(EGGJA_APART) _Atomic uint64_t offer;
    /* Read only by a thread that has claimed chunks and not yet reported them. */
    struct eggja_frame frame;
    const struct eggja_launch *launch;
    int64_t chunks;
};

struct eggja_offer {
    int64_t next, end, threads;
};

struct eggja_worker {
    struct eggja_share share;
    struct eggja_pool *pool;
    pthread_t thread;
};

struct eggja_pool {
    /* The process whose run is using the workers, or 0. A forked child thus finds them free. */
    _Alignas(EGGJA_APART) _Atomic pid_t user;
    pid_t process; /* the one that the threads belong to */
    int wanted;    /* threads, the caller included */
    int threads;   /* those of them that could be started */
    int64_t awaited; /* the value of `finished` that ends the current launch */

    _Alignas(EGGJA_APART) _Atomic int64_t finished; /* chunks that workers have ever finished */
    _Atomic int caller_sleeps;

    _Alignas(EGGJA_APART) _Atomic int sleepers;
    _Atomic int stopping;
    pthread_mutex_t lock;
    pthread_cond_t work, done;
    uint64_t wakings;
    int64_t faulty_item; /* the first item of the earliest chunk that failed, or EGGJA_NONE */
    struct eggja_fault fault;

    struct eggja_worker workers[]; /* the first is the caller */
};

static int64_t eggja_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Spins once. Now and then it says how long the wait has been since `*start`, which it sets; else 0. */
static int64_t eggja_spin(unsigned *spins, int64_t *start) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    if (++*spins % EGGJA_SPINS_PER_LOOK != 0) return 0;
    int64_t now = eggja_nanoseconds();
    if (*start == 0) *start = now;
    if (now - *start > EGGJA_YIELD_NS) sched_yield();
    return now - *start;
}

static uint64_t eggja_pack_offer(struct eggja_offer offer) {
    return (uint64_t)(offer.next | offer.end << EGGJA_FIELD_BITS | offer.threads << 2 * EGGJA_FIELD_BITS);
}

static struct eggja_offer eggja_unpack_offer(uint64_t word) {
    int64_t bits = (int64_t)word, field = ((int64_t)1 << EGGJA_FIELD_BITS) - 1;
    return (struct eggja_offer){bits & field, bits >> EGGJA_FIELD_BITS & field, bits >> 2 * EGGJA_FIELD_BITS};
}

/* The address of each array of a launch, for the thread with this number. */
static char *const *eggja_find_arrays(const struct eggja_frame *frame, const struct eggja_launch *launch, int thread) {
    const struct eggja_plan *plan = frame->plan;
    char **arrays = (char **)(frame->memory + plan->pointers_at + thread * plan->pointers_stride);
    for (int64_t array = 0; array < launch->arrays; array++) {
        struct eggja_place place = plan->places[launch->first_place + array];
        if (place.base == EGGJA_EACH_WORKER) place = plan->places[place.offset + thread];
        arrays[array] = frame->bases[place.base] + place.offset;
    }
    return arrays;
}

/* Keeps the fault of the earliest item, so that the error does not depend on timing. */
static void eggja_keep_fault(struct eggja_pool *pool, int64_t item, struct eggja_fault fault) {
    pthread_mutex_lock(&pool->lock);
    if (pool->faulty_item == EGGJA_NONE || item < pool->faulty_item) {
        pool->faulty_item = item;
        pool->fault = fault;
    }
    pthread_mutex_unlock(&pool->lock);
}

/* Runs on thread `me` what is left of the share of `owner`, half at a time. It gives the chunks that it ran. */
static int64_t eggja_drain_share(struct eggja_pool *pool, int me, int owner) {
    struct eggja_share *share = &pool->workers[owner].share;
    char *const *arrays = NULL;
    int64_t ran = 0;
    for (;;) {
        uint64_t word = atomic_load_explicit(&share->offer, memory_order_relaxed);
        struct eggja_offer rest = eggja_unpack_offer(word);
        if (rest.next == rest.end || me >= rest.threads) return ran;
        int64_t count = (rest.end - rest.next + 1) / 2, chunk;
        if (me == owner) {
            chunk = rest.next;
            rest.next += count;
        } else {
            rest.end -= count;
            chunk = rest.end;
        }
        if (!atomic_compare_exchange_weak_explicit(&share->offer, &word, eggja_pack_offer(rest), memory_order_acquire,
                                                   memory_order_relaxed))
            continue;
        const struct eggja_launch *launch = share->launch;
        if (ran == 0) arrays = eggja_find_arrays(&share->frame, launch, me);
        int64_t first = launch->items * chunk / share->chunks, last = launch->items * (chunk + count) / share->chunks;
        struct eggja_fault fault;
        if (launch->kernel(arrays, first, last, &fault)) eggja_keep_fault(pool, first, fault);
        ran += count;
    }
}

/* How many threads share the launch that `share` has chunks of; 0 if it has none. */
static int eggja_offered(struct eggja_share *share) {
    struct eggja_offer offer = eggja_unpack_offer(atomic_load_explicit(&share->offer, memory_order_relaxed));
    return offer.next == offer.end ? 0 : (int)offer.threads;
}

/* A launch that starts just as a worker falls asleep goes without it, and the next one wakes it. */
static void eggja_sleep(struct eggja_pool *pool, struct eggja_share *share) {
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    uint64_t wakings = pool->wakings;
    while (wakings == pool->wakings && !atomic_load(&pool->stopping) && !eggja_offered(share))
        pthread_cond_wait(&pool->work, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

static void eggja_wake_all(struct eggja_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    atomic_store(&pool->sleepers, 0);
    pool->wakings++;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->work);
}

/* Waits until `share` has chunks, and gives how many threads share their launch; or 0 when the pool stops. */
static int eggja_await_offer(struct eggja_pool *pool, struct eggja_share *share) {
    unsigned spins = 0;
    int64_t start = 0;
    for (;;) {
        int threads = eggja_offered(share);
        if (threads > 0) return threads;
        int64_t idle = eggja_spin(&spins, &start);
        if (idle == 0) continue;
        if (atomic_load(&pool->stopping)) return 0;
        if (idle > EGGJA_IDLE_IN_RUN_NS || (idle > EGGJA_IDLE_AFTER_RUN_NS && atomic_load(&pool->user) == 0)) {
            eggja_sleep(pool, share);
            start = 0;
        }
    }
}

static void *eggja_work(void *argument) {
    struct eggja_worker *worker = argument;
    struct eggja_pool *pool = worker->pool;
    int me = (int)(worker - pool->workers), threads;
    while ((threads = eggja_await_offer(pool, &worker->share)) > 0) {
        for (int turn = 0; turn < threads; turn++) {
            int64_t ran = eggja_drain_share(pool, me, (me + turn) % threads);
            if (ran == 0) continue;
            atomic_fetch_add(&pool->finished, ran);
            if (atomic_load(&pool->caller_sleeps)) {
                pthread_mutex_lock(&pool->lock);
                pthread_mutex_unlock(&pool->lock);
                pthread_cond_signal(&pool->done);
            }
        }
    }
    return NULL;
}

/* Sets up all of `pool` but its user, as it must be again in a forked child. */
static void eggja_start_threads(struct eggja_pool *pool) {
    pool->process = getpid();
    pool->awaited = 0;
    pool->faulty_item = EGGJA_NONE;
    atomic_init(&pool->finished, 0);
    atomic_init(&pool->caller_sleeps, 0);
    atomic_init(&pool->sleepers, 0);
    atomic_init(&pool->stopping, 0);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work, NULL);
    pthread_cond_init(&pool->done, NULL);
    for (int number = 0; number < pool->wanted; number++) {
        atomic_init(&pool->workers[number].share.offer, 0);
        pool->workers[number].pool = pool;
    }
    /* Signals stay with the program's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pool->threads = 1; pool->threads < pool->wanted; pool->threads++) {
        struct eggja_worker *worker = &pool->workers[pool->threads];
        if (pthread_create(&worker->thread, NULL, eggja_work, worker) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Workers for runs on this many threads, the caller's included. NULL, for lack of memory, serves as no workers. */
EGGJA_ENTRY struct eggja_pool *eggja_start_pool(int threads) {
    size_t bytes = sizeof(struct eggja_pool) + (size_t)threads * sizeof(struct eggja_worker);
    struct eggja_pool *pool = aligned_alloc(EGGJA_APART, bytes);
    if (pool == NULL) return NULL;
    memset(pool, 0, bytes);
    pool->wanted = threads;
    eggja_start_threads(pool);
    return pool;
}

EGGJA_ENTRY void eggja_stop_pool(struct eggja_pool *pool) {
    if (pool != NULL && pool->process == getpid()) {
        atomic_store(&pool->stopping, 1);
        eggja_wake_all(pool);
        for (int number = 1; number < pool->threads; number++) pthread_join(pool->workers[number].thread, NULL);
        pthread_cond_destroy(&pool->work);
        pthread_cond_destroy(&pool->done);
        pthread_mutex_destroy(&pool->lock);
    }
    free(pool);
}

/* Takes the workers for a run in `process`, unless another run has them. */
static int eggja_take_pool(struct eggja_pool *pool, pid_t process) {
    pid_t user = atomic_load_explicit(&pool->user, memory_order_relaxed);
    if (user == process || !atomic_compare_exchange_strong(&pool->user, &user, process)) return 0;
    if (pool->process != process) eggja_start_threads(pool);
    return 1;
}

static void eggja_release_pool(struct eggja_pool *pool) {
    atomic_store_explicit(&pool->user, 0, memory_order_release);
}

static void eggja_await_chunks(struct eggja_pool *pool) {
    unsigned spins = 0;
    int64_t start = 0;
    while (atomic_load_explicit(&pool->finished, memory_order_acquire) != pool->awaited) {
        if (eggja_spin(&spins, &start) <= EGGJA_STALL_NS) continue;
        pthread_mutex_lock(&pool->lock);
        atomic_store(&pool->caller_sleeps, 1);
        while (atomic_load(&pool->finished) != pool->awaited) pthread_cond_wait(&pool->done, &pool->lock);
        atomic_store(&pool->caller_sleeps, 0);
        pthread_mutex_unlock(&pool->lock);
    }
}

/* Runs a launch on a pool that this run has taken. It returns as a kernel does. */
static int eggja_share_launch(struct eggja_pool *pool, const struct eggja_frame *frame,
                              const struct eggja_launch *launch, struct eggja_fault *fault) {
    int threads = launch->workers < pool->threads ? (int)launch->workers : pool->threads;
    int64_t chunks = (int64_t)threads * EGGJA_CHUNKS_PER_SHARE;
    if (chunks > launch->items) chunks = launch->items;
    /* The caller's own share comes last, and is the larger where they differ, since it starts first. */
    for (int number = threads - 1; number >= 0; number--) {
        struct eggja_share *share = &pool->workers[number].share;
        struct eggja_offer offer = {(chunks * number + threads - 1) / threads,
                                    (chunks * (number + 1) + threads - 1) / threads, threads};
        share->frame = *frame;
        share->launch = launch;
        share->chunks = chunks;
        atomic_store_explicit(&share->offer, eggja_pack_offer(offer), memory_order_release);
    }
    if (atomic_load_explicit(&pool->sleepers, memory_order_relaxed) > 0) eggja_wake_all(pool);
    for (int owner = 0; owner < threads; owner++) chunks -= eggja_drain_share(pool, 0, owner);
    pool->awaited += chunks;
    eggja_await_chunks(pool);
    if (pool->faulty_item == EGGJA_NONE) return 0;
    *fault = pool->fault;
    pool->faulty_item = EGGJA_NONE;
    return 1;
}
