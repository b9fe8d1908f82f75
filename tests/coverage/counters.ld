/* Gathers gcov's counters on pages of their own, for counters.c to map a file over. */
SECTIONS {
    .bss.counters (NOLOAD) : ALIGN(65536) {
        counters_start = .;
        *(.bss.__gcov0.*)
        . = ALIGN(65536);
        counters_end = .;
    }
} INSERT BEFORE .bss;
