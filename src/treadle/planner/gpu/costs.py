"""Every cost that the GPU's planner goes by. They are estimates: none has been fitted to a real GPU."""

#: Cycles from one launch to the next, to start a block, and for a trip to memory.
LAUNCH, BLOCK_START, ROUND_TRIP = 4000, 60, 700
#: Cycles between a warp's instructions, and between the multiply-adds of a tile, which do not wait for one another.
WARP_PACE, DENSE_PACE = 1.5, 1.1
#: The power by which the slowest of several overlapping things decides the time.
SHARPNESS = 4
#: The share of the instructions and cache accesses that nothing overlaps.
EXPOSED = 0.1
#: Shares of time lost: where no other block covers one's start, barriers and end; in blocks of one warp, which
#: scatter their accesses; and of one block, at the end of the launch.
LONE_BLOCK, LONE_WARP, TAIL = 0.06, 0.03, 0.1
#: The instructions that a GPU does in the time that it takes to store an element and load it again.
STORE_WORK = 96

# Maps.
#: Instructions to find a thread's place, and for each axis that must be divided out of it.
MAP_PROLOGUE, MAP_UNFUSING = 12, 6

# Rows.
#: Instructions to find a thread's place, for one round of shuffles, and for combining the warps.
ROW_PROLOGUE, SHUFFLE, EXCHANGE = 20, 6, 40
#: The share that reading a row again adds to the traffic, given that the caches have some of it.
REREAD = 0.25

# Tiles.
#: Instructions for an element's address if its axes are fused ones, for one fetch, for one turn of the loop, and
#: to begin the epilogue.
UNFUSING, FETCH, TURN, EPILOGUE = 16, 5, 36, 60
#: A loop of more instructions than this does not stay in their cache, and runs so many times slower.
CACHED_INSTRUCTIONS, UNCACHED = 2600, 1.1
#: Vectors along the depth put all that one step reads of a side into one bank of registers, which takes this many
#: times as long. As many clashes show in the assembler's output for a tile that is wider than it is high.
BANK_CLASHES = 1.1
#: The time of a byte from the second-level cache, as a share of one from memory.
L2_SHARE = 0.6
#: Bytes a cycle that a multiprocessor gets from the second-level cache.
FETCH_RATE = 40
