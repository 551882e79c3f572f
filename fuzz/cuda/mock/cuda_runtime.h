// The calls that an exported launcher makes, on the CPU. It follows cuda_on_cpu.h.
#pragma once

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost };
typedef struct CUstream_st *cudaStream_t;

extern "C" {
// A call on another stream than this one fails, as does an allocation of more than the limit.
cudaStream_t mock_stream;
size_t mock_limit = 1 << 30;
int mock_allocations;
}
static const void *mock_opted_in;
static size_t mock_opted_bytes;
static cpu::Body mock_body_of(const void *kernel);

inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return stream == mock_stream ? cudaSuccess : cudaErrorInvalidValue;
}

inline cudaError_t cudaMallocAsync(void **start, size_t bytes, cudaStream_t stream) {
  if (bytes > mock_limit) return cudaErrorMemoryAllocation;
  ++mock_allocations;
  *start = __builtin_memset(__builtin_malloc(bytes), 0xff, bytes);
  return cudaStreamSynchronize(stream);
}

inline cudaError_t cudaFreeAsync(void *start, cudaStream_t stream) {
  mock_allocations -= stream == mock_stream;
  __builtin_free(start);
  return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void *start, int value, size_t bytes, cudaStream_t stream) {
  __builtin_memset(start, value, bytes);
  return cudaStreamSynchronize(stream);
}

inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  memcpy(to, from, bytes);
  return cudaStreamSynchronize(stream);
}

template <class T> cudaError_t cudaGetSymbolAddress(void **address, const T &symbol) {
  *address = (void *)&symbol;
  return cudaSuccess;
}

inline cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute, int bytes) {
  mock_opted_in = kernel, mock_opted_bytes = bytes;
  return cudaSuccess;
}

inline cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                                    cudaStream_t stream) {
  const size_t allowed = kernel == mock_opted_in ? mock_opted_bytes : 48 * 1024;
  if (shared_bytes > allowed || !grid.x || !grid.y || !grid.z) return cudaErrorInvalidValue;
  if (cpu::cpu_launch(mock_body_of(kernel), arguments, &grid.x, &block.x, shared_bytes, 2)) return cudaErrorInvalidValue;
  return cudaStreamSynchronize(stream);
}
