"""Runs the CUDA text of kernels on the CPU, strictly, behind the executor's `Driver` protocol.

    translation.py  turns inline PTX into calls of `native/ptx.h`
    building.py     compiles kernels with AddressSanitizer, and the process that runs them
    process.py      that process, and the device memory that it shares with this one
    driver.py       CUDA's rules for streams, graphs, events and allocations
    probing.py      runs one kernel's text, with no executor
    standing_in.py  puts that driver in CuPy's place, here and in child processes

A launch fails if it touches memory outside its arguments, makes a misaligned access, has a race, or
has a barrier that not all threads reach. Not emulated: speed, the rounding inside tensor cores and
NVIDIA's math library, and C++ that is undefined, such as a float too large for its cast. It needs
Linux on x86-64 with AVX2, and keeps what it compiles in build/emulator.
"""
