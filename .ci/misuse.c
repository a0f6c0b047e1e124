/* Has two threads make the library write to the same freed memory. A sanitizer sees that only if Rust is instrumented. */

#include <pthread.h>
#include <stdlib.h>

#include "inlay.h"

static il_options *volatile freed;

static void *create(void *unused) {
    il_options_create(freed, NULL);
    return unused;
}

int main(void) {
    pthread_t other;
    freed = malloc(sizeof *freed);
    free(freed);
    if (pthread_create(&other, NULL, create, NULL) != 0) return 0;
    create(NULL);
    pthread_join(other, NULL);
    return 0;
}
