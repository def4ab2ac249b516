// What the parts of the mock share. __init__.py says what the mock is, and how to use it.
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "driver_types.h"  // from torch's CUDA wheels, for the layout of structs

#define MIB ((size_t)1 << 20)
#define MOST_GPUS 8
#define HOST (-1)  // in place of a GPU's number

// A call that has nothing to do. C lets the caller pass whatever arguments the real one takes.
#define SUCCEEDS(name) \
  int name() { return 0; }
// A call whose first argument receives a new handle.
#define CREATES(name) \
  int name(void **handle) { return new_handle(handle); }

int new_handle(void **handle);
int gpu_count(void);
size_t gpu_capacity(void);
size_t bytes_of_this_process(int gpu);
int current_gpu(void);
void start_context(void);
bool mock_has_context(int gpu);
int fail_with(cudaError_t error);
