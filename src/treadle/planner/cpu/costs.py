"""Every cost that the CPU's planner goes by. Times are in cycles of one core."""

from __future__ import annotations

from dataclasses import dataclass

from treadle.target.machine import Machine


@dataclass(frozen=True)
class Costs:
    # Caches and memory.
    #: Shares of each level that a task's operands can hold on to, and of the second that passing data can.
    l1_share: float = 0.9
    l2_share: float = 0.58
    l3_share: float = 0.4
    l2_passing_share: float = 0.8
    #: Cycles for one cache line from the second level, the third, and memory.
    l2_line: float = 1.7
    l3_line: float = 3.0
    memory_line: float = 16.0
    #: The price of a line that is reached by a stride, and of one that is written, over one that is streamed in.
    strided_line: float = 4.0
    written_line: float = 1.5
    #: Lines' worth of time to start a new contiguous run.
    run_start: float = 9.0
    #: The share of far traffic that arithmetic does not hide.
    exposed: float = 0.55
    #: Lines of one set that a cache can spare, and streams that its prefetcher follows well.
    ways: float = 6.5
    streams: float = 9.0

    # One step of a register tile.
    #: The share of their time by which the resources that are not the scarcest still slow it.
    contention: float = 0.15
    #: Instructions that the loop itself takes, and the share of all instructions that need a slot to issue.
    loop_instructions: float = 3
    issued: float = 0.8
    #: Steps' worth that it takes to enter and leave a loop which is not written out.
    rolled_start: float = 0.5
    #: Cycles for each link of a long chain, once the CPU has overlapped what it can of neighbouring ones.
    chain: float = 0.9
    #: Load slots: for each lane of a gather, for each unit of a short stride, and for each row of a transpose.
    gathered_lane: float = 1.9
    short_stride: float = 2.0
    transposed_row: float = 1.2
    #: Further load slots for 32 bytes that may straddle a line, and for rows that crowd one set of the cache.
    unaligned_load: float = 0.3
    crowded_load: float = 3.0
    #: A small window runs best in a small tile. Each of its steps in a tile costs this share of its time.
    window_step: float = 0.002
    #: The share of a whole kernel's time that each instruction of its code must save, since it takes time to compile.
    written_instruction: float = 0.00004
    #: So many are free, shared among the stages by their times.
    free_instructions: float = 600
    #: How often a stage that most calls skip is taken to run.
    seldom: float = 0.05

    # Around the steps.
    #: Cycles to begin and end a register tile, to store a vector, and for a round of folding a vector's lanes.
    tile: float = 20.0
    stored_vector: float = 1.4
    folded_result: float = 2.4
    #: Cycles to pack a vector that is contiguous, and one that must be transposed.
    packed_vector: float = 3.0
    transposed_vector: float = 4.0

    # Threads.
    #: Cycles to begin a task on a thread, to begin one in a plain loop, to start the threads, and more for each.
    task: float = 30.0
    serial_task: float = 3.0
    fork: float = 2500.0
    forked_thread: float = 40
    #: The share of one task by which the slowest thread lags, since cores never run alike.
    straggler: float = 0.07
    #: The most of its time that a reduction may still take for it to be cut into one part for each thread.
    factored: float = 0.95

    # Inlining and fusion, which are settled before any stage is tiled.
    #: Vector instructions to store an element and load it again.
    store_work: float = 4
    #: How many times over a padding may be worked out, rather than stored.
    padding_repeats: float = 1.6
    #: Cycles for each byte from the second level, the third, and memory, and the shares that a group can hold on to.
    l2_byte: float = 0.025
    l3_byte: float = 0.08
    memory_byte: float = 0.25
    group_l1_share: float = 0.7
    group_l2_share: float = 0.6
    #: Cycles to enter one stage in one task, and to begin a new run of contiguous bytes.
    stage_entry: float = 60
    group_run_start: float = 12
    #: Cycles for each byte that a reduction takes in again, since it may have to pack it again.
    reread_byte: float = 0.05
    #: Cycles for each byte that is stored whole and grows faster than the result, as the scores of attention do.
    outgrowing_byte: float = 2.0
    #: As `straggler`, for the task of a group.
    group_straggler: float = 0.1

    # Winograd's method.
    #: Cycles that the stages around its products take at least.
    winograd_overhead: float = 30_000
    #: The share of its peak at which a matrix product runs, and the steps' worth that starting a sum takes.
    product_share: float = 0.87
    product_start: float = 6
    #: Cycles to store a transformed vector, and to copy one into or out of the layout of the transforms.
    transformed_vector: float = 1.5
    turned_vector: float = 5


#: By the name of the instruction set. One that is not listed has those of "".
COSTS = {"": Costs(), "AVX-512": Costs(short_stride=3.0, tile=10.0, transposed_vector=6.5)}


def costs_for(machine: Machine) -> Costs:
    return COSTS.get(machine.vector.name, COSTS[""])
