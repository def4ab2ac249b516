// Device and pinned memory. A GPU's blocks are addresses alone: nothing is stored in them.
#include "mock.h"

#include <pthread.h>
#include <sys/mman.h>

#define CONTEXT_BYTES (512 * MIB)
#define DRIVER_PAGE (2 * MIB)  // the driver's figures move in these steps
#define POOL_PAGE (32 * MIB)   // and those of cudaMallocAsync's pool in these
#define MOST_BLOCKS (1 << 18)

// Static, so that the mock adds nothing to the heap that leakbench reads.
static struct block {
  char *start;
  size_t size;
  int gpu;
  bool is_pooled;
} blocks[MOST_BLOCKS];
static int block_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct usage {
  size_t in_blocks, of_others;
  size_t pooled, pooled_peak, pool_size;
} gpus[MOST_GPUS];

static size_t round_up(size_t size, size_t page) { return (size + page - 1) / page * page; }

size_t bytes_of_this_process(int gpu) {
  return mock_has_context(gpu) ? CONTEXT_BYTES + round_up(gpus[gpu].in_blocks, DRIVER_PAGE) : 0;
}

static size_t free_bytes(int gpu) {
  size_t used = bytes_of_this_process(gpu) + gpus[gpu].of_others;
  return used < gpu_capacity() ? gpu_capacity() - used : 0;
}

static void count(const struct block *block, int sign) {
  if (block->gpu == HOST) return;
  struct usage *usage = &gpus[block->gpu];
  usage->in_blocks += sign * block->size;
  if (!block->is_pooled) return;
  usage->pooled += sign * block->size;
  if (usage->pooled > usage->pooled_peak) usage->pooled_peak = usage->pooled;
  if (usage->pooled > usage->pool_size) usage->pool_size = round_up(usage->pooled, POOL_PAGE);
}

static int allocate(void **start, size_t size, int gpu, bool is_pooled) {
  start_context();
  *start = NULL;
  if (!size) return cudaSuccess;
  if (gpu != HOST && size > free_bytes(gpu)) return fail_with(cudaErrorMemoryAllocation);
  // Pinned pages count as shared memory. A GPU's crash the host if it touches them.
  *start = gpu == HOST ? mmap(NULL, size, PROT_READ | PROT_WRITE,
                              MAP_ANONYMOUS | MAP_SHARED | MAP_POPULATE, -1, 0)
                       : mmap(NULL, size, PROT_NONE, MAP_ANONYMOUS | MAP_PRIVATE, -1, 0);
  pthread_mutex_lock(&lock);
  if (*start == MAP_FAILED || block_count == MOST_BLOCKS) abort();
  blocks[block_count] = (struct block){*start, size, gpu, is_pooled};
  count(&blocks[block_count++], +1);
  pthread_mutex_unlock(&lock);
  return cudaSuccess;
}

static struct block *block_at(const char *address) {
  for (int index = block_count - 1; index >= 0; index--) {
    struct block *block = &blocks[index];
    if (block->start <= address && address < block->start + block->size) return block;
  }
  return NULL;
}

int cudaFree(void *start) {
  start_context();
  pthread_mutex_lock(&lock);
  struct block *block = block_at(start);
  if (block) {
    munmap(block->start, block->size);
    count(block, -1);
    *block = blocks[--block_count];
  }
  pthread_mutex_unlock(&lock);
  return cudaSuccess;
}

int cudaMalloc(void **start, size_t size) { return allocate(start, size, current_gpu(), false); }
int cudaMallocAsync(void **start, size_t size) { return allocate(start, size, current_gpu(), true); }
int cudaHostAlloc(void **start, size_t size) { return allocate(start, size, HOST, false); }
int cudaFreeAsync(void *start) { return cudaFree(start); }
int cudaFreeHost(void *start) { return cudaFree(start); }

int cudaMemGetInfo(size_t *free, size_t *total) {
  start_context();
  *free = free_bytes(current_gpu());
  *total = gpu_capacity();
  return cudaSuccess;
}

int cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address) {
  pthread_mutex_lock(&lock);
  struct block *block = block_at(address);
  *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
  if (block && block->gpu == HOST) {
    attributes->type = cudaMemoryTypeHost;
  } else if (block) {
    attributes->type = cudaMemoryTypeDevice;
    attributes->device = block->gpu;
  }
  pthread_mutex_unlock(&lock);
  return cudaSuccess;
}

int cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
  if (kind == cudaMemcpyDeviceToHost) memset(to, 0, size);
  return cudaSuccess;
}

int cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
  return cudaMemcpy(to, from, size, kind);
}

SUCCEEDS(cudaMemcpyPeerAsync)
SUCCEEDS(cudaMemset)
SUCCEEDS(cudaMemsetAsync)
SUCCEEDS(cudaHostRegister)
SUCCEEDS(cudaHostUnregister)

int cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle) {
  *handle = (cudaIpcMemHandle_t){0};
  return cudaSuccess;
}

// cudaMallocAsync's pools, one for each GPU.

int cudaDeviceGetDefaultMemPool(struct usage **pool, int gpu) {
  *pool = &gpus[gpu];
  return cudaSuccess;
}

int cudaMemPoolGetAttribute(struct usage *pool, enum cudaMemPoolAttr attribute, uint64_t *value) {
  switch (attribute) {
    case cudaMemPoolAttrUsedMemCurrent: *value = pool->pooled; break;
    case cudaMemPoolAttrUsedMemHigh: *value = pool->pooled_peak; break;
    default: *value = pool->pool_size;  // reserved now or at most: a pool never shrinks here
  }
  return cudaSuccess;
}

int cudaMemPoolSetAttribute(struct usage *pool, enum cudaMemPoolAttr attribute) {
  if (attribute == cudaMemPoolAttrUsedMemHigh) pool->pooled_peak = pool->pooled;
  return cudaSuccess;
}

int cudaDeviceGetGraphMemAttribute(int gpu, int attribute, uint64_t *value) {
  *value = 0;
  return cudaSuccess;
}

SUCCEEDS(cudaDeviceSetGraphMemAttribute)
SUCCEEDS(cudaMemPoolTrimTo)

// For tests: an allocator to plug into torch, or to call as another library would.

void *mock_malloc(size_t size) {
  void *start;
  cudaMalloc(&start, size);
  return start;
}

void mock_free(void *start) { cudaFree(start); }

void mock_another_process_takes(int gpu, size_t size) { gpus[gpu].of_others += size; }
