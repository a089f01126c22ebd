/* The boot ROM: trains the DRAM, then does what the PC asks in the mailbox. */
#include <generated/csr.h>
#include <generated/mem.h>
#include <liblitedram/sdram.h>
#include <stdint.h>
#include <stdio.h>
#include <system.h>

#include "memory_map.h"

static volatile uint32_t *const mailbox = (volatile uint32_t *)MAILBOX_BASE;

__attribute__((aligned(4))) static void on_trap(void) {
    printf("trap %lu at %#lx: restarting\n", csrr(mcause), csrr(mepc));
    __asm__ volatile("j _start");
}

static uint32_t sum(const uint32_t *words, uint32_t count) {
    uint32_t running = 0, total = 0;
    while (count--) total += running += *words++;
    return total;
}

static uint32_t operate(uint32_t operation, uint32_t first, uint32_t second) {
    uint32_t result;
    if (operation == OPERATION_STORE) return *(volatile uint32_t *)first = second;
    flush_cpu_dcache();
    flush_cpu_icache();
    if (operation == OPERATION_SUM) result = sum((const uint32_t *)first, second);
    else result = ((uint32_t(*)(uint32_t))first)(second);
    flush_cpu_dcache();
    flush_l2_cache();
    return result;
}

static void serve(void) {
    for (uint32_t answered = 0;; mailbox[MAILBOX_ANSWERED] = ++answered) {
        while (mailbox[MAILBOX_REQUESTED] != answered + 1) continue;
        timer0_en_write(0);
        timer0_load_write(UINT32_MAX);
        timer0_en_write(1);
        mailbox[MAILBOX_RESULT] =
            operate(mailbox[MAILBOX_OPERATION], mailbox[MAILBOX_FIRST], mailbox[MAILBOX_SECOND]);
        timer0_update_value_write(1);
        mailbox[MAILBOX_CYCLES] = ~timer0_value_read();
    }
}

int main(void) {
    csrw(mtvec, (uint32_t)on_trap);
    for (uint32_t at = 0; at < MAILBOX_SIZE / 4; ++at) mailbox[at] = at ? 0 : STATE_STARTING;
    mailbox[MAILBOX_CLOCK_HZ] = CONFIG_CLOCK_FREQUENCY;
    mailbox[MAILBOX_STATE] = sdram_init() ? STATE_READY : STATE_NO_DRAM;
    if (mailbox[MAILBOX_STATE] == STATE_READY) {
        puts("convloom is ready");
        serve();
    }
}
