/* Device memory that is allocated and freed in the order of a stream. `start` is null if there is none to be had. */
struct gpu_memory_t {
  void *start;
  cudaStream_t stream;
  gpu_memory_t(int64_t bytes, cudaStream_t stream) : start(NULL), stream(stream) {
    if (cudaMallocAsync(&start, bytes > 0 ? (size_t)bytes : 1, stream) != cudaSuccess) start = NULL;
  }
  ~gpu_memory_t() {
    if (start) cudaFreeAsync(start, stream);
  }
};

template <class T> struct gpu_given_t { typedef T type; };

template <class... T>
static int gpu_launch(
    void (*kernel)(T...), int64_t x, int64_t y, int64_t z, dim3 block, int shared_bytes, cudaStream_t stream,
    typename gpu_given_t<T>::type... values) {
  void *arguments[] = {(void *)&values..., NULL};
  if (x <= 0 || y <= 0 || z <= 0) return ${STATUS}OK;
  if (x > INT32_MAX || y > 65535 || z > 65535) return ${STATUS}BAD_ARGUMENT;
  if (shared_bytes > 48 * 1024 &&
      cudaFuncSetAttribute((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes))
    return ${STATUS}CUDA_ERROR;
  const dim3 grid((unsigned)x, (unsigned)y, (unsigned)z);
  const cudaError_t error = cudaLaunchKernel((const void *)kernel, grid, block, arguments, shared_bytes, stream);
  return error ? ${STATUS}CUDA_ERROR : ${STATUS}OK;
}
