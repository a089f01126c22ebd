/* Linux's one accelerator, shared among the networks of a process. */
#ifndef LOOM_SHARING_H
#define LOOM_SHARING_H

#include "../convloom.h"

/* A network's part of the reserved memory. It has no device until it is taken. */
typedef struct loom_share {
    const convloom_device *device;
    uint8_t *memory;
    uint64_t address;
    size_t bytes;
    struct loom_share *next;
} loom_share;

/* The two calls after these, and all use of a share's device, go between them. */
void loom_lock(void);
void loom_unlock(void);

/* The first opens the accelerator, and the last closes it. */
const char *loom_take_share(loom_share *share, size_t bytes);
void loom_return_share(loom_share *share);

#endif
