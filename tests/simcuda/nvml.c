/* NVML for the simulated GPUs. It lists this process, and a neighbour if there is one.
 *
 * SIMCUDA_NVML=container lists both under the pids that the host would know them by, and
 * SIMCUDA_NVML=confused also gives the neighbour this process's pid. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device.h"

enum { NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, HOST_PIDS = 5000000 };

typedef struct {
  unsigned pid;
  unsigned long long used_bytes;
} process;

int nvmlInit_v2(void) {
  return SIM_OK;
}

/* A handle is its device's number, plus one. */
int nvmlDeviceGetHandleByUUID(const char *uuid, uintptr_t *device) {
  *device = strlen(uuid) > 2 ? strtoul(uuid + strlen(uuid) - 2, NULL, 16) : 0;
  return *device >= 1 && *device <= (uintptr_t)sim_device_count ? SIM_OK : NOT_FOUND;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, uintptr_t *device) {
  const char *colon = strchr(bus, ':');
  *device = (colon ? strtoul(colon + 1, NULL, 16) : 0) + 1;
  return *device <= (uintptr_t)sim_device_count ? SIM_OK : NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo(uintptr_t device, unsigned long long total_free_used[3]) {
  total_free_used[0] = sim_capacity_bytes;
  total_free_used[2] = sim_used_bytes((int)device - 1) + sim_neighbour_bytes;
  total_free_used[1] = total_free_used[0] - total_free_used[2];
  return SIM_OK;
}

int nvmlDeviceGetComputeRunningProcesses(uintptr_t device, unsigned *count, process *processes) {
  const char *mode = getenv("SIMCUDA_NVML");
  unsigned pid = (unsigned)getpid();
  process all[] = {{mode ? pid + HOST_PIDS : pid, sim_used_bytes((int)device - 1)},
                   {mode && strcmp(mode, "confused") == 0 ? pid : HOST_PIDS, sim_neighbour_bytes}};
  unsigned room = *count;
  *count = sim_neighbour_bytes ? 2 : 1;
  if (room < *count) return INSUFFICIENT_SIZE;
  memcpy(processes, all, *count * sizeof *all);
  return SIM_OK;
}
