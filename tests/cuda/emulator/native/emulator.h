// What the parts of the emulator's process share. One block runs at a time, on one host thread.
#pragma once
#define EMULATOR_ITSELF
#include "cuda.h"

#include <stdint.h>
#include <string.h>

namespace emulator {

constexpr unsigned LANES = 32, MOST_THREADS = 1024, MOST_ARGUMENTS = 512;
constexpr size_t SHARED_WINDOW_BYTES = 1 << 20;
// Device memory is mapped several times over. Neighbours in an arena are seen through different
// views, so that a kernel which runs from one argument into the next meets poison.
constexpr size_t DEVICE = 0x3000'0000'0000, VIEW_BYTES = 1ul << 38, VIEWS = 3;
inline bool on_device(uintptr_t address) { return address - DEVICE < VIEWS * VIEW_BYTES; }
// A NaN in every float type, and -1 as an index.
constexpr int GARBAGE = 0xff;

struct Span {
    uintptr_t address;
    size_t bytes;
    int read_only; // A `const __restrict__` argument.
};

struct Launch {
    void *kernel;
    unsigned blocks_x, blocks_y, threads, shared_bytes, argument_count;
    uint64_t seed;
    int profiled;
    Span arguments[MOST_ARGUMENTS];
};

// Where a thread is. Kernels are built without optimisation, so no call is merged or cloned.
struct Place {
    void *innermost, *in_kernel;
    uintptr_t path; // A hash of all the calls between.
};

extern "C" char __executable_start[], etext[];

inline Place here() {
    Place place = {};
    for (void **frame = (void **)__builtin_frame_address(0); frame[0]; frame = (void **)frame[0]) {
        char *const pc = (char *)frame[1];
        if (pc >= __executable_start && pc < etext) continue;
        place = {place.innermost ?: pc, pc, 1000003 * place.path + (uintptr_t)pc};
    }
    return place;
}

// server.cpp
extern Launch launch;
void *reserve(size_t bytes, uintptr_t at = 0);
const char *locate(void *pc);
void print_line(const char *label, void *pc);
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char *format, ...);

// threads.cpp
extern unsigned block, thread;
void run_grid();
// Wait for the other lanes. The last to come calls `execute`.
void converge(void (*execute)());

// memory.cpp
enum Use { READ, WRITE, COPY_TARGET, ATOMIC };
void map_memory(int device_file);
void grow_device_memory(size_t bytes);
void expose_arguments(bool exposed);
void describe(uintptr_t address);
void access(uintptr_t address, size_t bytes, Use use);
void require_alignment(uintptr_t address, size_t bytes);
uintptr_t from_shared(ptx::address shared);

// copies.cpp
void abandon_copies();

namespace races {
void begin_launch(), begin_block(), pass_barrier(), pass_warp_barrier(), pass_atomic();
void in_shared(uintptr_t address, size_t bytes, Use use);
void in_device(uintptr_t address, size_t bytes, Use use);
void land_copy(uintptr_t address, size_t bytes);
void judge_writes();
} // namespace races

namespace traffic {
void record(uintptr_t address, size_t bytes, Use use);
void count_warp(), print();
} // namespace traffic

} // namespace emulator
