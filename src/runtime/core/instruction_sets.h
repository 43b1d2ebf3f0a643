/* Which instructions this processor and its operating system allow. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `name` is LLVM's. It is false for a set that compiled kernels never use, such as those that
 * virtual machines often hide. */
bool tw_lacks_instructions(const char* name);

#ifdef __cplusplus
}
#endif
