// One fibre for each thread. A lane runs until it must wait for its warp, and a warp until it must
// wait for its block, so each is as far ahead of the others as it may be on a GPU.
#include "emulator.h"

#include <stdlib.h>
#include <sys/mman.h>

extern "C" void switch_stacks(void **save, void *resume);
extern "C" void call_kernel(void *kernel, const uintptr_t *arguments, size_t count);

namespace emulator {

unsigned block, thread;

namespace {

constexpr size_t STACK_BYTES = 1 << 19, PAGE = 4096;

// Where threads wait for each other.
struct Meeting {
    void (*execute)();
    Place place;
    unsigned first, arrived;
};

char *stacks;
void *suspended[MOST_THREADS], *host;
uintptr_t arguments[MOST_ARGUMENTS + 6];
Meeting of_warp, of_block;
unsigned warps[MOST_THREADS / LANES], lane_stride;
unsigned votes, counted_votes;

unsigned draw(unsigned limit) {
    launch.seed = launch.seed * 6364136223846793005 + 1442695040888963407;
    return (launch.seed >> 32) * limit >> 32;
}

void shuffle(unsigned *order, unsigned count) {
    for (unsigned i = 0; i < count; i++) {
        const unsigned other = draw(i + 1);
        order[i] = order[other];
        order[other] = i;
    }
}

// An odd stride visits every lane once.
void reorder_lanes() { lane_stride = 2 * draw(LANES / 2) + 1; }
unsigned next_lane() { return thread / LANES * LANES + (thread + lane_stride) % LANES; }

unsigned next_warp() {
    if (of_block.arrived == 0) shuffle(warps, launch.threads / LANES);
    reorder_lanes();
    return warps[of_block.arrived] * LANES + draw(LANES);
}

void resume(unsigned next) {
    const unsigned self = thread;
    thread = next;
    if (next != self) switch_stacks(&suspended[self], suspended[next]);
}

void end_block();

// Whether the caller is the last of `expected`.
bool join(Meeting &meeting, unsigned expected, void (*execute)()) {
    const Place place = here();
    if (meeting.arrived == 0) {
        meeting = {execute, place, thread, 0};
    } else if (meeting.execute != execute || meeting.place.path != place.path) {
        if (meeting.execute != end_block)
            print_line("The other thread waits at", meeting.place.in_kernel);
        fail("divergence: not all threads reach a barrier or warp-wide instruction: thread %u %s, "
             "and thread %u %s",
             meeting.first, meeting.execute == end_block ? "has returned" : "waits", thread,
             execute == end_block ? "has returned" : "waits elsewhere");
    }
    if (++meeting.arrived < expected) return false;
    meeting.arrived = 0;
    return true;
}

bool join_warp(void (*execute)()) {
    races::judge_writes();
    return join(of_warp, LANES, execute);
}

void converge_block(void (*execute)()) {
    if (!join_warp(execute)) return resume(next_lane());
    if (launch.profiled) traffic::count_warp();
    if (join(of_block, launch.threads / LANES, execute)) execute();
    resume(next_warp());
}

void open_barrier() {
    counted_votes = votes;
    votes = 0;
    races::pass_barrier();
}

void end_block() { switch_stacks(&suspended[thread], host); }

void run_thread() {
    call_kernel(launch.kernel, arguments,
                launch.argument_count < 6 ? 6 : launch.argument_count + 1 & ~1);
    abandon_copies();
    converge_block(end_block);
}

void run_block() {
    memset((void *)SHARED, GARBAGE, launch.shared_bytes);
    races::begin_block();
    for (unsigned i = 0; i < launch.threads; i++) {
        // Stacks that all began alike would share a few sets of the cache.
        void **top = (void **)(stacks + (i + 1) * STACK_BYTES - i % LANES * 448);
        memset(top - 8, 0, 8 * sizeof *top);
        top[-2] = (void *)run_thread;
        suspended[i] = top - 8; // Below the six registers that `switch_stacks` restores.
    }
    thread = next_warp();
    switch_stacks(&host, suspended[thread]);
}

void require_whole_warp(unsigned mask) {
    if (mask != ~0u) fail("the emulator takes only the full mask, not %#x", mask);
}

} // namespace

void run_grid() {
    if (!stacks) {
        stacks = (char *)reserve(MOST_THREADS * STACK_BYTES);
        for (unsigned i = 0; i < MOST_THREADS; i++)
            mprotect(stacks + i * STACK_BYTES, PAGE, PROT_NONE);
    }
    memset(arguments, GARBAGE, sizeof arguments);
    for (unsigned i = 0; i < launch.argument_count; i++) arguments[i] = launch.arguments[i].address;
    races::begin_launch();
    const unsigned count = launch.blocks_x * launch.blocks_y;
    unsigned *blocks = (unsigned *)calloc(count, sizeof *blocks);
    shuffle(blocks, count);
    for (unsigned i = 0; i < count; i++) {
        block = blocks[i];
        run_block();
    }
    free(blocks);
}

void converge(void (*execute)()) {
    if (!join_warp(execute)) return resume(next_lane());
    if (launch.profiled) traffic::count_warp();
    execute();
    reorder_lanes();
}

Index thread_index() { return {thread, 0, 0}; }
Index block_index() { return {block % launch.blocks_x, block / launch.blocks_x, 0}; }
Index block_size() { return {launch.threads, 1, 1}; }
Index grid_size() { return {launch.blocks_x, launch.blocks_y, 1}; }

int count_at_barrier(bool vote) {
    votes += vote;
    converge_block(open_barrier);
    return counted_votes;
}

void warp_barrier(unsigned mask) {
    require_whole_warp(mask);
    converge(races::pass_warp_barrier);
}

unsigned long shuffle_xor(unsigned mask, unsigned long bits, int lanes, int width) {
    static unsigned long offered[LANES], settled[LANES];
    require_whole_warp(mask);
    const unsigned lane = thread % LANES, source = lane ^ lanes % LANES;
    offered[lane] = bits;
    converge([] { __builtin_memcpy(settled, offered, sizeof offered); });
    return settled[source <= (lane | (width - 1)) ? source : lane];
}

} // namespace emulator
