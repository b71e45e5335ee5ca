// What nvcc gives a .cu file, declared so that clang-tidy can read one as C++. Nothing is ever compiled with this.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>

#define __launch_bounds__(...)
#define __builtin_assume(...)
#define asm(...)  // whose constraints are not those of any CPU

extern const uint3 threadIdx, blockIdx;
extern const dim3 blockDim, gridDim;

using std::isnan;

int min(int, int);
int max(int, int);
float rsqrtf(float);
float __fdividef(float, float);
int __float2int_rn(float);
float __int_as_float(int);
int __dp4a(int, int, int);
unsigned __byte_perm(unsigned, unsigned, unsigned);
__half2 __hfma2(__half2, __half2, __half2);
unsigned atomicAdd(unsigned*, unsigned);
unsigned atomicInc(unsigned*, unsigned);
size_t __cvta_generic_to_global(const void*);
size_t __cvta_generic_to_shared(const void*);
void __syncthreads();
void __syncwarp();
void __threadfence();

template <class T>
T __shfl_sync(unsigned, T, int);
template <class T>
T __shfl_xor_sync(unsigned, T, int);
template <class T>
T __ldg(const T*);
template <class T>
T __ldcg(const T*);
template <class T>
T __ldcv(const T*);
