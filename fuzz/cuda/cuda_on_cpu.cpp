// Runs a kernel's threads as fibers, one at a time. A warp runs as far as it can before the next one starts, and
// a thread as far as it can before the next, so that whatever a barrier does not order comes out of order.
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "cuda_on_cpu.h"

char (*cpu_shared_memory)[];

namespace cpu {
dim3 thread_index, block_index, block_size, grid_size;

namespace {
const size_t STACK_BYTES = 1 << 20, GUARD_BYTES = 1 << 20, MAX_SHARED = 1 << 18;
const int MAX_THREADS = 1024, MAX_COPIES = 1024, POISON = 0xff;

enum State { READY, AT_BARRIER, AT_EXCHANGE, DONE };
struct Copy {
  void *to;
  char bytes[16];
  int size, group;
};
struct Thread {
  void *context[5];
  char *stack;
  bool is_parked;  // its fiber waits for the next block
  State state;
  dim3 index;
  int line, offered, copy_count, groups;
  uint32_t mask;
  char offer[OFFER_BYTES];
  Copy *copies;
};

Thread threads[MAX_THREADS], *current;
Offers offers;
void *scheduler[5];
sigjmp_buf on_failure;
char message[400], *shared_area;
Body body;
void **arguments;
int count, order;
size_t shared_bytes;
uint64_t seed;

char *between_guards(size_t bytes) {
  char *start = (char *)mmap(0, bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED || mprotect(start + GUARD_BYTES, bytes, PROT_READ | PROT_WRITE)) fail("out of memory");
  return start + GUARD_BYTES;
}

// Unlike swapcontext, these make no system call.
__attribute__((noipa)) void jump(void **to) { __builtin_longjmp(to, 1); }
__attribute__((noipa)) void wait_as(State state) {
  current->state = state;
  if (!__builtin_setjmp(current->context)) jump(scheduler);
}

void fiber() {
  for (;;) {
    current->is_parked = false;
    body(arguments);
    current->is_parked = true;
    wait_as(DONE);
  }
}

__attribute__((noipa)) void start_fiber() {
  static ucontext_t context;
  if (!current->stack) current->stack = between_guards(STACK_BYTES);
  getcontext(&context);
  context.uc_stack.ss_sp = current->stack;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fiber, 0);
  setcontext(&context);
}

__attribute__((noipa)) void resume(Thread &thread) {
  current = &thread;
  thread_index = thread.index;
  if (__builtin_setjmp(scheduler)) return;
  if (current->context[0]) jump(current->context);
  start_fiber();
}

void arrange(int *places, int size) {
  for (int at = 0; at < size; ++at) places[at] = order == 1 ? size - 1 - at : at;
  for (int at = size - 1; order > 1 && at > 0; --at) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    const int other = (seed >> 33) % (at + 1), moved = places[other];
    places[other] = places[at];
    places[at] = moved;
  }
}

// Completes one exchange that all its lanes have reached, if there is one.
bool release(Thread *warp, int lanes) {
  for (Thread *first = warp; first < warp + lanes; ++first) {
    if (first->state != AT_EXCHANGE) continue;
    uint32_t present = 0;
    bool is_complete = true;
    for (int at = 0; at < lanes; ++at) {
      if (!(first->mask >> at & 1) || warp[at].state == DONE) continue;
      is_complete &= warp[at].state == AT_EXCHANGE && warp[at].mask == first->mask && warp[at].offered == first->offered;
      present |= 1u << at;
    }
    if (!is_complete) continue;
    memset(&offers, POISON, sizeof offers);
    offers.present = present;
    for (int at = 0; at < lanes; ++at) {
      if (!(present >> at & 1)) continue;
      memcpy(offers.bytes[at], warp[at].offer, OFFER_BYTES);
      warp[at].state = READY;
    }
    return true;
  }
  return false;
}

void run_warp(Thread *warp, int lanes) {
  int places[32];
  arrange(places, lanes);
  do {
    for (int at = 0; at < lanes; ++at)
      if (warp[places[at]].state == READY) resume(warp[places[at]]);
  } while (release(warp, lanes));
  for (int at = 0; at < lanes; ++at) {
    thread_index = warp[at].index;
    if (warp[at].state == AT_EXCHANGE) fail("divergent shuffle: a lane in its mask never comes");
  }
}

void run_block() {
  const int warps = (count + 31) / 32;
  int places[MAX_THREADS / 32];
  memset(*cpu_shared_memory, POISON, shared_bytes);
  for (int at = 0; at < count; ++at) threads[at].copy_count = threads[at].groups = 0;
  do {
    for (int at = 0; at < count; ++at) threads[at].state = READY;
    arrange(places, warps);
    for (int at = 0; at < warps; ++at) {
      const int first = places[at] * 32;
      run_warp(threads + first, count - first < 32 ? count - first : 32);
    }
    for (Thread *thread = threads; thread < threads + count; ++thread) {
      thread_index = thread->index;
      if (thread->state != threads->state || (thread->state == AT_BARRIER && thread->line != threads->line))
        fail("divergent barrier: the threads of a block do not all reach the same one");
    }
  } while (threads->state != DONE);
}

void on_signal(int number) {
  fail(number == SIGSEGV || number == SIGBUS ? "an access is out of bounds"
                                             : "undefined behaviour, such as an overflow or a bad index of a local array");
}

void run_grid(int *places, int blocks) {
  if (count < 1 || count > MAX_THREADS || block_size.z > 64 || shared_bytes > MAX_SHARED) fail("no GPU has such a block");
  if (!shared_area) shared_area = between_guards(MAX_SHARED);
  cpu_shared_memory = (char(*)[])(order == 1 ? shared_area : shared_area + MAX_SHARED - (shared_bytes + 15) / 16 * 16);
  for (int at = 0; at < count; ++at) {
    threads[at].index = dim3(at % block_size.x, at / block_size.x % block_size.y, at / block_size.x / block_size.y);
    if (!threads[at].is_parked) threads[at].context[0] = 0;
  }
  arrange(places, blocks);
  for (int at = 0; at < blocks; ++at) {
    const unsigned place = places[at];
    block_index = dim3(place % grid_size.x, place / grid_size.x % grid_size.y, place / grid_size.x / grid_size.y);
    run_block();
  }
}
}  // namespace

void fail(const char *why) {
  snprintf(message, sizeof message, "%s (block %u,%u,%u, thread %u,%u,%u)", why, block_index.x, block_index.y,
           block_index.z, thread_index.x, thread_index.y, thread_index.z);
  siglongjmp(on_failure, 1);
}

int lane() { return (current - threads) % 32; }

uint32_t live_lanes() {
  const int left = count - (current - threads - lane());
  return left < 32 ? (1u << left) - 1 : ~0u;
}

void barrier(int line) {
  current->line = line;
  wait_as(AT_BARRIER);
}

const Offers &exchange(uint32_t mask, const void *mine, int bytes) {
  if (!(mask >> lane() & 1)) fail("a lane is not in the mask of its own shuffle");
  if (bytes > OFFER_BYTES) fail("a lane offers too much");
  memcpy(current->offer, mine, bytes);
  current->mask = mask;
  current->offered = bytes;
  wait_as(AT_EXCHANGE);
  return offers;
}

void require_aligned(const void *address, int bytes) {
  if ((uintptr_t)address % bytes) fail("a vector access is misaligned");
}

void require_shared(const void *address, int bytes) {
  const size_t offset = (uintptr_t)address - (uintptr_t)cpu_shared_memory;
  if (offset > shared_bytes || offset + bytes > shared_bytes) fail("an address is not in shared memory");
  require_aligned(address, bytes);
}

// In reverse order a copy lands at once. Otherwise its place holds poison until the wait.
void copy_async(void *to, const void *from, int bytes, bool wanted) {
  require_shared(to, bytes);
  require_aligned(from, bytes);
  Copy copy = {to, {}, bytes, current->groups};
  if (wanted) memcpy(copy.bytes, from, bytes);
  if (order == 1) {
    memcpy(to, copy.bytes, bytes);
    return;
  }
  if (!current->copies) current->copies = (Copy *)malloc(MAX_COPIES * sizeof copy);
  if (current->copy_count == MAX_COPIES) fail("too many asynchronous copies are pending");
  current->copies[current->copy_count++] = copy;
  memset(to, POISON, bytes);
}

void commit_copies() { ++current->groups; }

void wait_for_copies(int pending) {
  int kept = 0;
  for (int at = 0; at < current->copy_count; ++at) {
    const Copy copy = current->copies[at];
    if (copy.group < current->groups - pending) memcpy(copy.to, copy.bytes, copy.size);
    else current->copies[kept++] = copy;
  }
  current->copy_count = kept;
}

const char *cpu_launch(Body given, void **values, const unsigned *grid, const unsigned *block, size_t shared, int way) {
  static char signal_stack[1 << 16];
  static const int caught[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
  body = given, arguments = values, shared_bytes = shared, seed = order = way, message[0] = 0;
  grid_size = dim3(grid[0], grid[1], grid[2]);
  block_size = dim3(block[0], block[1], block[2]);
  count = block[0] * block[1] * block[2];

  stack_t stack = {}, old_stack;
  stack.ss_sp = signal_stack, stack.ss_size = sizeof signal_stack;
  sigaltstack(&stack, &old_stack);
  struct sigaction action = {}, old_actions[5];
  action.sa_handler = on_signal, action.sa_flags = SA_ONSTACK;
  for (int at = 0; at < 5; ++at) sigaction(caught[at], &action, old_actions + at);

  const int blocks = grid[0] * grid[1] * grid[2];
  int *const places = (int *)malloc(blocks * sizeof(int));
  if (!sigsetjmp(on_failure, 1)) run_grid(places, blocks);
  free(places);

  for (int at = 0; at < 5; ++at) sigaction(caught[at], old_actions + at, 0);
  sigaltstack(&old_stack, 0);
  return message[0] ? message : 0;
}
}  // namespace cpu
