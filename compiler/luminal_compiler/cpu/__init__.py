"""The CPU back end: prints the tile IR as C, and builds it with the machine's C compiler."""
