/* A persistent pool of threads that run one kernel's tasks at a time.
 *
 * Each thread owns a run of neighbouring tasks, so that it meets the same data from kernel to
 * kernel and can prefetch for its next task. When its own run is spent it takes from the far end
 * of another's. The caller waits for tasks, never for threads: a worker that is asleep, or whose
 * core has gone to another process, delays nothing that it has not begun.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"

enum {
    CHUNKS_PER_THREAD = 48,
    SPINS_BEFORE_YIELD = 256,
    SPINS_BEFORE_SLEEP = 8192, /* A few hundred microseconds: the cores are shared. */
};

struct worker {
    /* The chunks not yet claimed: the first in the high half, the end in the low half. */
    _Alignas(128) _Atomic uint64_t chunks;
    struct team *team;
    pthread_t thread;
};

struct team {
    struct pool pool;
    int size;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    _Atomic int sleepers, stopping;

    /* A worker reads these only while it holds a chunk, which keeps the job from ending. */
    _Alignas(128) _Atomic uint64_t job;
    struct call *call;
    tasks_fn *tasks;
    char *const *memory;
    int64_t count, grain;

    _Alignas(128) _Atomic int64_t finished;
    struct worker workers[];
};

static void relax(int spins) {
    if (spins % SPINS_BEFORE_YIELD == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static int64_t claim(struct worker *owner, int from_front) {
    uint64_t seen = atomic_load(&owner->chunks);
    for (;;) {
        uint32_t first = seen >> 32, end = (uint32_t)seen;
        if (first == end) return -1;
        uint64_t rest = from_front ? seen + ((uint64_t)1 << 32) : seen - 1;
        if (atomic_compare_exchange_weak(&owner->chunks, &seen, rest))
            return from_front ? first : end - 1;
    }
}

static void work(struct team *team, int me) {
    int64_t done = 0, chunk;
    for (int step = 0; step < team->size; step++) {
        while ((chunk = claim(&team->workers[(me + step) % team->size], step == 0)) >= 0) {
            struct call *call = team->call;
            int64_t first = chunk * team->grain, last = least(first + team->grain, team->count);
            team->tasks(call, team->memory, call->scratch + me * call->scratch_bytes, first, last);
            done++;
        }
    }
    if (done) atomic_fetch_add(&team->finished, done);
}

static void announce(struct team *team) {
    atomic_fetch_add(&team->job, 1);
    if (atomic_load(&team->sleepers)) {
        pthread_mutex_lock(&team->lock);
        pthread_cond_broadcast(&team->wake);
        pthread_mutex_unlock(&team->lock);
    }
}

static void await_job(struct team *team, uint64_t last) {
    for (int spins = 1; spins < SPINS_BEFORE_SLEEP; spins++) {
        if (atomic_load(&team->job) != last) return;
        relax(spins);
    }
    pthread_mutex_lock(&team->lock);
    atomic_fetch_add(&team->sleepers, 1);
    while (atomic_load(&team->job) == last) pthread_cond_wait(&team->wake, &team->lock);
    atomic_fetch_sub(&team->sleepers, 1);
    pthread_mutex_unlock(&team->lock);
}

static void *serve(void *argument) {
    struct worker *worker = argument;
    struct team *team = worker->team;
    for (;;) {
        uint64_t job = atomic_load(&team->job);
        if (atomic_load(&team->stopping)) return NULL;
        work(team, (int)(worker - team->workers));
        await_job(team, job);
    }
}

static void run(struct call *call, tasks_fn *tasks, char *const *memory, int64_t count) {
    struct team *team = (struct team *)call->pool;
    team->call = call, team->tasks = tasks, team->memory = memory, team->count = count;
    team->grain = ceil_div(count, (int64_t)CHUNKS_PER_THREAD * team->size);
    int64_t chunks = ceil_div(count, team->grain);
    atomic_store_explicit(&team->finished, 0, memory_order_relaxed);
    for (int i = 0; i < team->size; i++) {
        uint64_t first = ceil_div(chunks * i, team->size);
        uint64_t end = ceil_div(chunks * (i + 1), team->size);
        atomic_store_explicit(&team->workers[i].chunks, first << 32 | end, memory_order_release);
    }
    announce(team);
    work(team, 0);
    for (int spins = 1; atomic_load(&team->finished) < chunks; spins++) relax(spins % (1 << 30));
}

static void disband(struct team *team, int started) {
    atomic_store(&team->stopping, 1);
    announce(team);
    for (int i = 1; i < started; i++) pthread_join(team->workers[i].thread, NULL);
    free(team);
}

/* The caller of `run` is the first of the `threads`. Returns NULL on failure. */
EXPORT struct pool *luminal_pool_start(int threads) {
    size_t bytes = sizeof(struct team) + threads * sizeof(struct worker);
    struct team *team = aligned_alloc(_Alignof(struct team), bytes);
    if (!team) return NULL;
    memset(team, 0, bytes);
    team->pool.run = run;
    team->size = threads;
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->wake, NULL);
    for (int i = 1; i < threads; i++) {
        team->workers[i].team = team;
        if (pthread_create(&team->workers[i].thread, NULL, serve, &team->workers[i])) {
            disband(team, i);
            return NULL;
        }
    }
    return &team->pool;
}

EXPORT void luminal_pool_stop(struct pool *pool) {
    disband((struct team *)pool, ((struct team *)pool)->size);
}
