/* One image, which holds its zeroed variables too. The stack and the heap follow it. */
ENTRY(entry)
SECTIONS {
    . = image_start;
    .text : { KEEP(*(.entry)) *(.text .text.* .rodata .rodata.* .srodata .srodata.*) }
    .tdata : ALIGN(8) { thread_data = .; *(.tdata .tdata.* .tbss .tbss.*) LONG(0) }
    .data : { *(.data .data.* .sdata .sdata.* .sbss .sbss.* .bss .bss.* COMMON) . = ALIGN(16); }
    stack_top = . + 256K;
    __heap_start = stack_top;
    __heap_end = heap_end;
    /DISCARD/ : { *(.eh_frame .init_array*) }
}
