/* Threads that share one piece of work at a time. */
#ifndef LOOM_THREADS_H
#define LOOM_THREADS_H

#include "reader.h"

typedef struct loom_pool loom_pool;

/* It must be right however many threads call it. The caller's number is 0. */
typedef void loom_work(void *argument, uint32_t thread);

/* `count` includes the caller. For one, the pool is null. */
loom_pool *loom_start_pool(loom_reader *reader, uint32_t count);
void loom_share(loom_pool *pool, loom_work *work, void *argument);
void loom_stop_pool(loom_pool *pool);

#endif
