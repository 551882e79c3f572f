#ifndef ${P}RUNTIME_H
#define ${P}RUNTIME_H

/* Tagged values and buffer descriptors, version 1. There is nothing to link. */

#include <stdint.h>
#include <stdlib.h>

#define ${P}MAX_RANK $MAX_RANK

typedef enum {
  ${P}UNSET,
  $DTYPES
} ${p}dtype_t;

/* A compact, row-major array. Leave `memory` null in an output to have it allocated; leave the whole
 * descriptor zero to have its type and shape filled in as well. */
typedef struct {
  void *memory;
  ${p}dtype_t dtype;
  int32_t rank;
  int64_t shape[${P}MAX_RANK];
} ${p}buffer_t;

typedef enum { ${P}TAG_INTEGER = 1, ${P}TAG_REAL, ${P}TAG_BUFFER } ${p}tag_t;

typedef struct {
  ${p}tag_t tag;
  union {
    int64_t integer;
    double real;
    ${p}buffer_t *buffer;
  } as;
} ${p}value_t;

static inline ${p}value_t ${p}integer(int64_t integer) {
  ${p}value_t value;
  value.tag = ${P}TAG_INTEGER;
  value.as.integer = integer;
  return value;
}

static inline ${p}value_t ${p}real(double real) {
  ${p}value_t value;
  value.tag = ${P}TAG_REAL;
  value.as.real = real;
  return value;
}

static inline ${p}value_t ${p}buffer(${p}buffer_t *buffer) {
  ${p}value_t value;
  value.tag = ${P}TAG_BUFFER;
  value.as.buffer = buffer;
  return value;
}

/* Describes memory that the caller owns. A function refuses a rank past the limit. */
static inline ${p}buffer_t ${p}describe(void *memory, ${p}dtype_t dtype, int32_t rank, const int64_t *shape) {
  ${p}buffer_t buffer = {memory, dtype, rank, {0}};
  for (int32_t axis = 0; axis < rank && axis < ${P}MAX_RANK; ++axis) buffer.shape[axis] = shape[axis];
  return buffer;
}

/* Frees the memory of an output that a function allocated. */
static inline void ${p}buffer_free(${p}buffer_t *buffer) {
  free(buffer->memory);
  buffer->memory = NULL;
}

/* The bytes that a buffer's elements take, or -1 if its shape is impossible. */
static inline int64_t ${p}buffer_bytes(const ${p}buffer_t *buffer) {
  static const int64_t item_bytes[] = {0, $ITEM_BYTES};
  int64_t bytes = item_bytes[buffer->dtype];
  for (int32_t axis = 0; axis < buffer->rank; ++axis) {
    const int64_t extent = buffer->shape[axis];
    if (extent < 0 || (extent && bytes > PTRDIFF_MAX / extent)) return -1;
    bytes *= extent;
  }
  return bytes;
}

#endif
