// The tensor core helpers of CUDA text, for cuda_on_cpu.h. Layouts are those of the PTX instructions.
#pragma once

namespace cpu {
inline float float16(uint16_t a) { return gpu_from_half(a); }
inline float bfloat16(uint16_t a) { return __uint_as_float((uint32_t)a << 16); }

// Lanes 8m to 8m + 7 name the rows of matrix m. Four lanes in a row then get a row of it, or a column.
inline void load_matrices(uint32_t *to, const void *row, bool transposes) {
  struct Row { uint16_t at[8]; };
  require_shared(row, sizeof(Row));
  const Offers &rows = exchange(~0u, row, sizeof(Row));
  const int line = lane() / 4, first = lane() % 4 * 2;
  for (int m = 0; m < 4; ++m) {
    to[m] = 0;
    for (int e = 0; e < 2; ++e) {
      const uint32_t value = transposes ? rows.of<Row>(m * 8 + first + e).at[line] : rows.of<Row>(m * 8 + line).at[first + e];
      to[m] |= value << 16 * e;
    }
  }
}

template <float widen(uint16_t)> void mma(float *sums, const uint32_t *a, const uint32_t *b) {
  struct Parts { uint16_t a[4][2], b[2][2]; } mine;
  memcpy(mine.a, a, sizeof mine.a);
  memcpy(mine.b, b, sizeof mine.b);
  const Offers &all = exchange(~0u, &mine, sizeof mine);
  const int own = lane();
  for (int at = 0; at < 4; ++at)
    for (int k = 0; k < 16; ++k) {
      const int row = own / 4, column = own % 4 * 2 + at % 2, holder = k % 8 / 2;
      sums[at] += widen(all.of<Parts>(row * 4 + holder).a[k / 8 * 2 + at / 2][k % 2]) *
                  widen(all.of<Parts>(column * 4 + holder).b[k / 8][k % 2]);
    }
}
}  // namespace cpu

inline void gpu_load_matrices(uint32_t *to, const void *row) { cpu::load_matrices(to, row, false); }
inline void gpu_load_matrices_transposed(uint32_t *to, const void *row) { cpu::load_matrices(to, row, true); }
inline void gpu_mma_float16(float *sums, const uint32_t *a, const uint32_t *b) { cpu::mma<cpu::float16>(sums, a, b); }
inline void gpu_mma_bfloat16(float *sums, const uint32_t *a, const uint32_t *b) { cpu::mma<cpu::bfloat16>(sums, a, b); }
