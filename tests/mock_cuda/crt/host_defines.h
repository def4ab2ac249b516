// driver_types.h needs these from the compiler's own headers, which the wheels leave out.
#define __device_builtin__
#define __host__
#define __device__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define CUDARTAPI
#define CUDART_CB
