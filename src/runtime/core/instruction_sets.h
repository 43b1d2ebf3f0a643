/* Which instructions this processor and its operating system allow. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `name` is LLVM's. It is false for a set that compiled kernels never use, such as those that
 * virtual machines often hide. For a set of AMX, it asks the system for permission to use it. */
bool tw_lacks_instructions(const char* name);

#ifdef __cplusplus
}
#endif
