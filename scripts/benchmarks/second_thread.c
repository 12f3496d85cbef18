/* Preloaded, this gives a program a second thread, which only sleeps. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *sleep_forever(void *unused) {
    for (;;) pause();
    return unused;
}

/* It says so, because the loader only warns of a library that it cannot preload. */
__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, sleep_forever, NULL) == 0) fputs("second thread started\n", stderr);
}
