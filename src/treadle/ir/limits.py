"""The stated limits. Each is far above real use, and what is past one is refused before the work begins."""

#: Dimensions of a tensor, or of a buffer in a script. This is NumPy's own limit.
MAX_RANK = 64
#: Statements that unrolling one nest may make. Virtual threads count as unrolled loops.
MAX_UNROLLED_STATEMENTS = 1 << 15
#: Lanes of a vector type. A longer vectorised loop is legal: a target cuts it up, and `lower` shows it as a loop.
MAX_VECTOR_LANES = 1 << 14
#: Copies of other stages' bodies that inlining may make of one read, and reads that inlining a block may make.
MAX_INLINED_COPIES = 1 << 16
#: Nodes in the text of one expression, in which a shared part is written out at each of its places.
MAX_PRINTED_NODES = 1 << 22
#: In a script: levels of indentation and of brackets, which Python's parser sets, and loops around a statement.
MAX_SCRIPT_INDENTS, MAX_SCRIPT_BRACKETS, MAX_SCRIPT_LOOPS = 99, 200, 256
#: In a script: items of a tuple or arguments of a call, the depth of macros, and their calls in one function.
MAX_SCRIPT_ITEMS, MAX_MACRO_DEPTH, MAX_MACRO_CALLS = 1 << 16, 32, 10_000
#: The product of the constant sizes that split one symbolic axis of a stage, and the steps of a fused loop.
MAX_SYMBOLIC_SPLIT, MAX_FUSED_STEPS = (1 << 31) - 1, 1 << 62
#: The factor of `storage_align`.
MAX_ALIGN_FACTOR = 1 << 20
#: Bytes that the constant sizes of a scratch buffer may multiply to. Far larger products would wrap around.
MAX_SCRATCH_BYTES = 1 << 50
#: Characters in a line of a tuning log.
MAX_LINE_LENGTH = 1 << 22
