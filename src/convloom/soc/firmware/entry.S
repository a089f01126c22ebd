/* The firmware's first bytes: they call run_job on a stack in DRAM, since the boot ROM's is small. */
    .section .entry, "ax"
    .global entry
entry:
    la t0, stack_top - 16
    sw ra, 0(t0)
    sw sp, 4(t0)
    sw tp, 8(t0)
    mv sp, t0
    la tp, thread_data
    call run_job
    lw ra, 0(sp)
    lw tp, 8(sp)
    lw sp, 4(sp)
    ret
