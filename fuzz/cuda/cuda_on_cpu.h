// What CUDA text needs in order to compile as plain C++. cuda_on_cpu.cpp runs its threads.
// It is compiled for every kernel, so it stays clear of the C++ library.
#pragma once
#include <stddef.h>
#include <stdint.h>

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

namespace cpu {
typedef void (*Body)(void **arguments);
extern dim3 thread_index, block_index, block_size, grid_size;

// The most that a lane can offer in one exchange.
const int OFFER_BYTES = 64;
struct Offers {
  uint32_t present;  // the lanes that took part
  alignas(16) char bytes[32][OFFER_BYTES];
  template <class T> const T &of(int lane) const { return *(const T *)bytes[lane]; }
};

[[noreturn]] void fail(const char *why);
int lane();
uint32_t live_lanes();
void barrier(int line);
// Waits for the lanes in `mask`, and gives what each offered. That is valid until this thread next waits.
const Offers &exchange(uint32_t mask, const void *mine, int bytes);
void require_aligned(const void *address, int bytes);
void require_shared(const void *address, int bytes);
void copy_async(void *to, const void *from, int bytes, bool wanted);
void commit_copies();
void wait_for_copies(int pending);

// Gives null, or why the launch failed. `order` is 0 for forward, 1 for reverse, and else a seed to shuffle by.
extern "C" const char *cpu_launch(Body body, void **arguments, const unsigned *grid, const unsigned *block,
                                  size_t shared_bytes, int order);

template <class... P> void unpack(void (*kernel)(P...), void **arguments) {
  size_t next = 0;
  struct Call {  // braces evaluate from left to right
    Call(void (*kernel)(P...), P... values) { kernel(values...); }
  } call{kernel, *(P *)arguments[next++]...};
}

template <class T> T shuffle(uint32_t mask, T value, int source) {
  const Offers &offers = exchange(mask, &value, sizeof value);
  if (offers.present >> source & 1) return offers.of<T>(source);
  __builtin_memset(&value, 0xff, sizeof value);
  return value;
}

// The first lane of this thread's group of `width`.
inline int group(int width) {
  if (width < 1 || width > 32 || (width & (width - 1))) fail("the width of a shuffle is no power of two up to 32");
  return lane() & -width;
}

template <class To, class From> To bits(From value) { return __builtin_bit_cast(To, value); }

#ifdef __aarch64__
typedef __fp16 Half;
#else
typedef _Float16 Half;
#endif
}  // namespace cpu

#define __global__
#define __device__
#define __host__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx cpu::thread_index
#define blockIdx cpu::block_index
#define blockDim cpu::block_size
#define gridDim cpu::grid_size
#define shared_memory (*cpu_shared_memory)
#define __syncthreads() cpu::barrier(__LINE__)
#define memcpy __builtin_memcpy
#define isnan __builtin_isnan

#define CPU_ONE(name) extern "C" float name##f(float) noexcept; extern "C" double name(double) noexcept;
#define CPU_TWO(name, F, D) extern "C" float name##f(float, F) noexcept; extern "C" double name(double, D) noexcept;
CPU_ONE(acos) CPU_ONE(acosh) CPU_ONE(asin) CPU_ONE(asinh) CPU_ONE(atan) CPU_ONE(atanh) CPU_ONE(cbrt) CPU_ONE(ceil)
CPU_ONE(cos) CPU_ONE(cosh) CPU_ONE(erf) CPU_ONE(erfc) CPU_ONE(exp) CPU_ONE(exp10) CPU_ONE(exp2) CPU_ONE(expm1)
CPU_ONE(fabs) CPU_ONE(floor) CPU_ONE(lgamma) CPU_ONE(log) CPU_ONE(log10) CPU_ONE(log1p) CPU_ONE(log2) CPU_ONE(logb)
CPU_ONE(nearbyint) CPU_ONE(rint) CPU_ONE(round) CPU_ONE(sin) CPU_ONE(sinh) CPU_ONE(sqrt) CPU_ONE(tan) CPU_ONE(tanh)
CPU_ONE(tgamma) CPU_ONE(trunc)
CPU_TWO(atan2, float, double) CPU_TWO(copysign, float, double) CPU_TWO(fdim, float, double) CPU_TWO(fmax, float, double)
CPU_TWO(fmin, float, double) CPU_TWO(fmod, float, double) CPU_TWO(hypot, float, double) CPU_TWO(pow, float, double)
CPU_TWO(nextafter, float, double) CPU_TWO(remainder, float, double) CPU_TWO(ldexp, int, int) CPU_TWO(scalbn, int, int)
extern "C" float fmaf(float, float, float) noexcept;
extern "C" double fma(double, double, double) noexcept;
inline float rsqrtf(float a) { return 1 / sqrtf(a); }
inline double rsqrt(double a) { return 1 / sqrt(a); }
inline float __expf(float a) { return expf(a); }
inline float __logf(float a) { return logf(a); }

inline float __int_as_float(int32_t a) { return cpu::bits<float>(a); }
inline float __uint_as_float(uint32_t a) { return cpu::bits<float>(a); }
inline uint32_t __float_as_uint(float a) { return cpu::bits<uint32_t>(a); }
inline int __popc(uint32_t a) { return __builtin_popcount(a); }
inline int __popcll(uint64_t a) { return __builtin_popcountll(a); }
inline int __clz(int32_t a) { return a ? __builtin_clz(a) : 32; }
inline int __clzll(int64_t a) { return a ? __builtin_clzll(a) : 64; }
inline unsigned long long atomicCAS(unsigned long long *place, unsigned long long expected, unsigned long long value) {
  return __sync_val_compare_and_swap(place, expected, value);
}

inline uint32_t __activemask() { return cpu::live_lanes(); }
inline void __syncwarp(uint32_t mask = ~0u) { cpu::exchange(mask, &mask, 0); }
template <class T> T __shfl_sync(uint32_t mask, T value, int lane, int width = 32) {
  return cpu::shuffle(mask, value, cpu::group(width) + (lane & (width - 1)));
}
template <class T> T __shfl_up_sync(uint32_t mask, T value, unsigned by, int width = 32) {
  const int own = cpu::lane(), source = own - (int)(by & 31);
  return cpu::shuffle(mask, value, source < cpu::group(width) ? own : source);
}
template <class T> T __shfl_down_sync(uint32_t mask, T value, unsigned by, int width = 32) {
  const int own = cpu::lane(), source = own + (int)(by & 31);
  return cpu::shuffle(mask, value, source >= cpu::group(width) + width ? own : source);
}
template <class T> T __shfl_xor_sync(uint32_t mask, T value, int flipped, int width = 32) {
  const int own = cpu::lane(), source = own ^ (flipped & 31);
  return cpu::shuffle(mask, value, source >= cpu::group(width) + width ? own : source);
}

// The helpers that the text defines for CUDA's compilers alone.
inline float gpu_from_half(uint16_t a) { return cpu::bits<cpu::Half>(a); }
inline uint16_t gpu_to_half(float a) { return a != a ? 0x7fff : cpu::bits<uint16_t>((cpu::Half)a); }
inline uint16_t gpu_double_to_half(double a) { return a != a ? 0x7fff : cpu::bits<uint16_t>((cpu::Half)a); }
inline uint16_t gpu_to_bfloat(float a) {
  const uint32_t bits = __float_as_uint(a), kept = bits >> 16, lost = bits & 0xffff;
  return a != a ? 0x7fff : kept + (lost > 0x8000 || (lost == 0x8000 && (kept & 1)));
}
inline float gpu_min(float a, float b) { return b < a || b != b || (a == b && __builtin_signbit(b)) ? b : a; }
inline float gpu_max(float a, float b) { return b > a || b != b || (a == b && __builtin_signbit(a)) ? b : a; }

#define CPU_COPIES(size)                                                     \
  inline void gpu_copy_##size(void *to, const void *from) {                  \
    cpu::require_aligned(to, size);                                          \
    cpu::require_aligned(from, size);                                        \
    __builtin_memmove(to, from, size);                                       \
  }                                                                          \
  inline void gpu_fill_##size(void *to, uint32_t a, uint32_t b) {            \
    __align__(16) const uint32_t words[] = {a, b, a, b};                     \
    gpu_copy_##size(to, words);                                              \
  }                                                                          \
  inline void gpu_copy_async_##size(void *to, const void *from, bool wanted) { cpu::copy_async(to, from, size, wanted); }
CPU_COPIES(4) CPU_COPIES(8) CPU_COPIES(16)
inline void gpu_commit_copies() { cpu::commit_copies(); }
template <int pending> void gpu_wait_for_copies() { cpu::wait_for_copies(pending); }

#include "tensor_cores_on_cpu.h"
