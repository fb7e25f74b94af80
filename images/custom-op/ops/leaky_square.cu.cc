#include "leaky_square.h"

__global__ void LeakySquareKernel(const float* in, float* out, std::int64_t size) {
  for (std::int64_t index = blockIdx.x * blockDim.x + threadIdx.x; index < size; index += blockDim.x * gridDim.x) {
    out[index] = LeakySquare(in[index]);
  }
}

const char* LaunchLeakySquare(void* stream, const float* in, float* out, std::int64_t size) {
  LeakySquareKernel<<<256, 256, 0, static_cast<cudaStream_t>(stream)>>>(in, out, size);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
