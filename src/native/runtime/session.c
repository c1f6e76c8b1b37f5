/* What a session needs beyond the driver. */

#ifdef __GLIBC__
#include <malloc.h>
#endif

/* The optimizer frees many small blocks, whose pages the GNU allocator keeps until it is told otherwise. */
EGGJA_ENTRY void eggja_trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
