#include "sharing.h"

#ifdef __linux__

#include <pthread.h>

#include "../convloom_linux.h"

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static convloom_linux board;
static loom_share *shares; /* In order of address. */

void loom_lock(void) { pthread_mutex_lock(&turn); }
void loom_unlock(void) { pthread_mutex_unlock(&turn); }

const char *loom_take_share(loom_share *share, size_t bytes) {
    loom_share **place = &shares;
    size_t offset = 0;
    if (!shares) {
        const char *const wrong = convloom_linux_open(&board);
        if (wrong) return wrong;
        /* Attaching then says how much is missing. */
        if (bytes > board.bytes) bytes = board.bytes;
    } else if (board.device.read(board.device.context, CONVLOOM_REG_STATUS)) {
        return "the accelerator is at a frame of another network: collect that first";
    }
    for (; *place && (*place)->address - board.address - offset < bytes; place = &(*place)->next) {
        offset = (size_t)((*place)->address - board.address) + (*place)->bytes;
    }
    if (bytes > board.bytes - offset) {
        return "the other networks leave too little reserved memory: close one, or reserve more";
    }
    *share = (loom_share){&board.device, (uint8_t *)board.memory + offset, board.address + offset,
                          bytes, *place};
    *place = share;
    return NULL;
}

void loom_return_share(loom_share *share) {
    loom_share **place = &shares;
    while (*place != share) place = &(*place)->next;
    *place = share->next;
    share->device = NULL;
    if (!shares) convloom_linux_close(&board);
}

#else

void loom_lock(void) {}
void loom_unlock(void) {}

const char *loom_take_share(loom_share *share, size_t bytes) {
    (void)share, (void)bytes;
    return "only Linux finds the accelerator by itself: attach a device, or export with --backend "
           "cpu";
}

void loom_return_share(loom_share *share) { (void)share; }

#endif
