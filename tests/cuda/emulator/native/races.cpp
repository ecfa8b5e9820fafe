// Finds races whatever the order of threads was, from who last used each byte and when.
//
// Threads of a block are ordered by barriers. Blocks are ordered by a fence and an atomic after the
// write, and an atomic and a fence before the read; which atomics they are is not checked. Readers
// of device memory are not recorded: shuffled orders turn such a race into a read after a write.
#include "emulator.h"

namespace emulator::races {
namespace {

typedef uint32_t Time;
constexpr Time IN_FLIGHT = ~0u;
Time now, launch_began, block_began, barrier_passed, warp_barrier_passed[MOST_THREADS / LANES];

struct Stamp {
    Time time;
    uint32_t who; // The block times MOST_THREADS, plus the thread.
};
Stamp stamp() { return {now, block * MOST_THREADS + thread}; }

// One cell for each word, until a part of that word is used: then one for each of its bytes.
template <class Cell, size_t BYTES> struct Shadow {
    static constexpr uint32_t SPLIT = ~0u;
    Cell *words = (Cell *)reserve(BYTES / 4 * sizeof(Cell)),
         *parts = (Cell *)reserve(BYTES * sizeof(Cell));

    template <class Visit> void each(uintptr_t address, size_t bytes, Visit visit) {
        for (size_t at = address, end = address + bytes; at < end;) {
            Cell &word = words[at % BYTES / 4];
            if (word.write.who == SPLIT && word.write.time >= launch_began) {
                visit(parts[at % BYTES], at, 1);
                at += 1;
            } else if (at % 4 == 0 && at + 4 <= end) {
                visit(word, at, 4);
                at += 4;
            } else {
                for (size_t i = 0; i < 4; i++) parts[at % BYTES / 4 * 4 + i] = word;
                word.write = {now, SPLIT};
            }
        }
    }
    bool untouched(size_t at) { return words[at % BYTES / 4].write.time < launch_began; }
};

struct SharedCell {
    // A second reader, from another warp if there is one, is enough to find any writer's rival.
    Stamp write, reads[2];
    void *written_at, *read_at;
    bool atomic;
};
struct DeviceCell {
    Stamp write;
};
Shadow<SharedCell, SHARED_WINDOW_BYTES> &shared() {
    static Shadow<SharedCell, SHARED_WINDOW_BYTES> shadow;
    return shadow;
}
Shadow<DeviceCell, VIEW_BYTES> &device() {
    static Shadow<DeviceCell, VIEW_BYTES> shadow;
    return shadow;
}

// For each thread: the time before which its writes are fenced, and the same for the whole block's.
struct Fence {
    Time own, of_block;
    bool after_atomic, acquired;
} fences[MOST_THREADS];
Time own_fences_before_barrier[MOST_THREADS];
bool fenced_or_atomic;
// By `Stamp::who`: the time before which that thread's writes were published to other blocks.
Time *published;

bool ordered_in_block(Stamp earlier) {
    if (earlier.time < barrier_passed) return true;
    const unsigned other = earlier.who % MOST_THREADS;
    if (other == thread) return earlier.time != IN_FLIGHT;
    return other / LANES == thread / LANES && earlier.time < warp_barrier_passed[thread / LANES];
}

bool ordered_in_grid(Stamp earlier) {
    if (earlier.time < launch_began) return true;
    if (earlier.time >= block_began) return ordered_in_block(earlier);
    return earlier.time < published[earlier.who] && fences[thread].acquired;
}

struct Race {
    uintptr_t address;
    unsigned bytes;
    Stamp rival;
    const char *rival_did;
    void *rival_pc, *pc;
    uint32_t old;
};

[[noreturn]] void report(const Race &race, const char *does) {
    describe(race.address);
    print_line("This access is at", race.pc);
    if (race.rival_pc) print_line("The other access is at", race.rival_pc);
    const unsigned other = race.rival.who % MOST_THREADS,
                   other_block = race.rival.who / MOST_THREADS;
    if (race.rival.time == IN_FLIGHT)
        fail("race: this thread %s the target of a cp.async that thread %u has not awaited", does,
             other);
    if (other_block == block)
        fail("race: this thread %s what thread %u %s, with no barrier between", does, other,
             race.rival_did);
    fail("race: this thread %s what block (%u, %u) wrote, without fence, atomic, atomic and fence "
         "between",
         does, other_block % launch.blocks_x, other_block / launch.blocks_x);
}

// A write that changes nothing harms nobody. Whether it does is known only once it has happened.
constexpr unsigned MOST_SUSPECTS = 256;
Race suspects[MOST_SUSPECTS];
unsigned suspect_count;

[[gnu::noinline]] void conflict(Race race, Use use) {
    if (use == READ) report(race, "reads");
    if (use == COPY_TARGET || race.rival.time == IN_FLIGHT) report(race, "overwrites");
    if (suspect_count == MOST_SUSPECTS) judge_writes();
    memcpy(&race.old, (void *)race.address, race.bytes);
    suspects[suspect_count++] = race;
}

void note_read(SharedCell &cell) {
    Stamp &latest = cell.reads[0], &spare = cell.reads[1];
    const Stamp read = stamp();
    const bool other_warp = latest.who / LANES != read.who / LANES;
    const bool spare_is_better =
        spare.time >= barrier_passed && spare.who / LANES != read.who / LANES;
    if (other_warp || (latest.who != read.who && !spare_is_better)) spare = latest;
    latest = read;
}

// A GPU may read such an argument through a cache that the launch's own writes do not update.
void forbid_read_only(uintptr_t address) {
    for (Span *span = launch.arguments; span < launch.arguments + launch.argument_count; span++)
        if (span->read_only && address - span->address < span->bytes) {
            describe(address);
            fail("stale read: a const __restrict__ argument is written in the same launch");
        }
}

Time later(Time a, Time b) { return a > b ? a : b; }

} // namespace

void judge_writes() {
    for (; suspect_count; suspect_count--) {
        const Race &race = suspects[suspect_count - 1];
        if (memcmp(&race.old, (void *)race.address, race.bytes)) report(race, "overwrites");
    }
}

void in_shared(uintptr_t address, size_t bytes, Use use) {
    void *const pc = here().in_kernel;
    shared().each(address, bytes, [&](SharedCell &cell, size_t at, unsigned width) {
        if (!(use == ATOMIC && cell.atomic) && !ordered_in_block(cell.write))
            conflict({at, width, cell.write, "wrote", cell.written_at, pc}, use);
        if (use == READ) {
            note_read(cell);
            cell.read_at = pc;
            return;
        }
        for (const Stamp read : cell.reads)
            if (!ordered_in_block(read)) conflict({at, width, read, "read", cell.read_at, pc}, use);
        cell.write = {use == COPY_TARGET ? IN_FLIGHT : now, stamp().who};
        cell.written_at = pc;
        cell.atomic = use == ATOMIC;
    });
}

void land_copy(uintptr_t address, size_t bytes) {
    shared().each(address, bytes, [](SharedCell &cell, size_t, unsigned) { cell.write = stamp(); });
}

void in_device(uintptr_t address, size_t bytes, Use use) {
    if (!device().untouched(address)) forbid_read_only(address);
    else if (use == READ && bytes <= 4) return;
    device().each(address, bytes, [&](DeviceCell &cell, size_t at, unsigned width) {
        if (!ordered_in_grid(cell.write))
            conflict({at, width, cell.write, "wrote", nullptr, here().in_kernel}, use);
        if (use == WRITE) cell.write = stamp();
    });
}

void begin_launch() {
    if (!published) published = (Time *)reserve(sizeof(Time) << 32);
    launch_began = ++now;
}

void begin_block() {
    block_began = barrier_passed = ++now;
    if (!fenced_or_atomic) return;
    memset(fences, 0, sizeof fences);
    fenced_or_atomic = false;
}

// A barrier lends what each thread has done about fences and atomics to all the others.
void pass_barrier() {
    barrier_passed = ++now;
    if (!fenced_or_atomic) return;
    Fence all = {};
    for (unsigned i = 0; i < launch.threads; i++) {
        own_fences_before_barrier[i] = fences[i].own;
        all.of_block = later(all.of_block, fences[i].of_block);
        all.after_atomic |= fences[i].after_atomic;
        all.acquired |= fences[i].acquired;
    }
    for (unsigned i = 0; i < launch.threads; i++)
        fences[i] = {fences[i].own, all.of_block, all.after_atomic, all.acquired};
}

void pass_warp_barrier() { warp_barrier_passed[thread / LANES] = ++now; }

void pass_atomic() {
    Fence &fence = fences[thread];
    fenced_or_atomic = fence.after_atomic = true;
    if (!fence.of_block) return;
    Time *of_block = published + block * MOST_THREADS;
    for (unsigned i = 0; i < launch.threads; i++) {
        const Time own = i == thread ? fence.own : own_fences_before_barrier[i];
        of_block[i] = later(of_block[i], later(own, fence.of_block));
    }
}

void pass_fence() {
    Fence &fence = fences[thread];
    fence = {++now, barrier_passed, fence.after_atomic, fence.after_atomic};
    fenced_or_atomic = true;
}

} // namespace emulator::races

void __threadfence() { emulator::races::pass_fence(); }
