/* Linked into a program with --wrap, so that a test can count its waits and need not sit through them.
 *
 * With POLL_TAKES_MS set, each poll takes that long on the program's clock, or times out if it allows less. The
 * clock is appended to the file "waited".
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int __real_poll(struct pollfd *descriptors, nfds_t count, int timeout);
int __real_clock_gettime(clockid_t clock, struct timespec *now);

static long waited;

int __wrap_poll(struct pollfd *descriptors, nfds_t count, int timeout)
{
    const char *text = getenv("POLL_TAKES_MS");
    if (!text)
        return __real_poll(descriptors, count, timeout);
    int takes = atoi(text);
    waited += takes < timeout ? takes : timeout;
    FILE *file = fopen("waited", "a");
    if (file) { /* another user cannot write there */
        fprintf(file, "%ld\n", waited);
        fclose(file);
    }
    return takes < timeout ? __real_poll(descriptors, count, timeout) : 0;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    if (!getenv("POLL_TAKES_MS"))
        return __real_clock_gettime(clock, now);
    *now = (struct timespec){.tv_sec = waited / 1000, .tv_nsec = waited % 1000 * 1000000};
    return 0;
}
