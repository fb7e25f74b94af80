// Squares a positive value, and leaves any other as it is.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
__host__ __device__
#endif
inline float LeakySquare(float value) { return value > 0 ? value * value : value; }

// Gives CUDA's error, or null. `stream` is a cudaStream_t.
const char* LaunchLeakySquare(void* stream, const float* in, float* out, std::int64_t size);
