/* The simulated GPUs, under both the driver API and the runtime API.
 *
 * Memory is modelled: capacity, running out, virtual memory. Kernels do nothing, and device memory
 * has no contents. Addresses are handed out once and in order, so a run repeats exactly.
 *
 * SIMCUDA_MEMORY_MIB is each GPU's capacity (81920), and SIMCUDA_DEVICES is their number (1).
 * SIMCUDA_NEIGHBOUR_MIB is what another process holds on each (0). */
#ifndef SIMCUDA_DEVICE_H
#define SIMCUDA_DEVICE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIM_GRANULE_BYTES ((size_t)2 << 20)

enum { SIM_MAX_DEVICES = 16 };

/* The same numbers in both APIs. */
enum { SIM_OK = 0, SIM_INVALID_VALUE = 1, SIM_OUT_OF_MEMORY = 2 };

extern size_t sim_capacity_bytes;
extern size_t sim_neighbour_bytes;
extern int sim_device_count;
extern _Thread_local int sim_current_device;
extern atomic_bool sim_is_busy;

/* On the current device. */
int sim_allocate(size_t size_bytes, uintptr_t *address);
int sim_free(uintptr_t address);
size_t sim_free_bytes(void);

/* By this process. */
size_t sim_used_bytes(int device);

/* Physical memory and address space, each on its own. */
bool sim_charge(int device, size_t size_bytes);
void sim_refund(int device, size_t size_bytes);
uintptr_t sim_reserve(size_t size_bytes);

/* Whether the bytes lie in one live allocation. */
bool sim_is_allocated(uintptr_t address, size_t size_bytes);

bool sim_is_on_device(const void *pointer);

/* A new value for a graph. */
void *sim_new_handle(void);

/* For tests. While busy, events and streams are "not ready", so frees after record_stream wait. */
void simcuda_set_busy(int is_busy);

#endif
