/* The share of the processors that a container grants. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The tightest CPU quota on this process's control group or any above it, in processors, rounded
 * up; INT32_MAX if there is none. /proc and the mounts are sought under `root`: "" but in tests. */
int32_t tw_cpu_quota(const char* root);

#ifdef __cplusplus
}
#endif
