/* The runtime's handlers of forks. Each is registered once, at the latest when it is needed. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

void tw_pool_watch_forks(void);
void tw_gpu_watch_forks(void);

#ifdef __cplusplus
}
#endif
