// Futhark 0.25 calls cuCtxCreate as it was before CUDA 13 gave it a further parameter.
#include <cuda.h>
#if CUDA_VERSION >= 13000
#undef cuCtxCreate
#define cuCtxCreate(context, flags, device) cuCtxCreate_v4(context, NULL, flags, device)
#endif
