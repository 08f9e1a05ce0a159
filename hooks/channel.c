/* How the client asks the daemon.
 *
 * A request is one line of JSON. The answer is lines of "NAME VALUE" and then "end"; "wait" means not yet.
 */
#include "client.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { SILENCE_SECONDS = 5, LATELY_SECONDS = 14, LONGEST_SECONDS = 3600, MOST_RESTARTS = 3 };

long long now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

/* Reads to the end, without any leading "wait" lines. */
static enum outcome read_all(int descriptor, char text[SIZE])
{
    long long give_up = now_ms() + LONGEST_SECONDS * 1000LL;
    struct pollfd input = {.fd = descriptor, .events = POLLIN};
    enum outcome outcome = DROPPED;
    for (size_t length = 0; length < SIZE - 1;) {
        if (now_ms() >= give_up || poll(&input, 1, SILENCE_SECONDS * 1000) != 1) {
            outcome = HUNG;
            break;
        }
        ssize_t got = read(descriptor, text + length, SIZE - 1 - length);
        if (got < 0)
            break;
        text[length += (size_t)got] = '\0';
        if (got == 0)
            return ANSWERED;
        while (strncmp(text, "wait\n", 5) == 0)
            memmove(text, text + 5, (length -= 5) + 1);
    }
    text[0] = '\0';
    return outcome;
}

/* Sends the request, and reads until the other side hangs up. */
enum outcome exchange(const struct sockaddr *address, socklen_t size, const char *request, char answer[SIZE])
{
    const struct timeval limit = {.tv_sec = SILENCE_SECONDS};
    int peer = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (peer < 0)
        return DOWN;
    enum outcome outcome = DROPPED;
    if (setsockopt(peer, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0 || connect(peer, address, size) != 0)
        outcome = errno == EAGAIN ? HUNG : DOWN;
    else if (send(peer, request, strlen(request), MSG_NOSIGNAL) == (ssize_t)strlen(request)) {
        if (address->sa_family != AF_UNIX) /* a starter would wait for more */
            shutdown(peer, SHUT_WR);
        outcome = read_all(peer, answer);
    }
    close(peer);
    return outcome;
}

/* Fields are names and values by turns, up to the first NULL. Only a whole answer counts. */
enum outcome ask(const char *const fields[], char answer[SIZE])
{
    char request[SIZE] = "{\"v\":1,\"lines\":\"yes\"", *end = strchr(request, '\0');
    for (; fields[0] && fields[1]; fields += 2) {
        end += sprintf(end, ",\"%s\":\"", fields[0]);
        for (size_t i = 0; i < LONGEST_FIELD && fields[1][i]; i++) {
            unsigned byte = (unsigned char)fields[1][i];
            end += sprintf(end, "\\u%04x", byte < 0x80 ? byte : 0xdc00 | byte); /* as Python keeps any byte */
        }
        end = stpcpy(end, "\"");
    }
    strcpy(end, "}\n");

    const struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = RUN_DIR "/socket"};
    enum outcome outcome = exchange((const struct sockaddr *)&address, sizeof address, request, answer);
    return outcome == ANSWERED && strcmp(answer, "end\n") != 0 && !strstr(answer, "\nend\n") ? DROPPED : outcome;
}

/* A daemon that is at work touches this file every few seconds. */
bool was_up_lately(void)
{
    struct stat status;
    return stat(RUN_DIR "/lock", &status) == 0 && llabs(time(NULL) - status.st_mtime) < LATELY_SECONDS;
}

/* Later, a run could get no marker and a session no owner. So a restart is worth waiting for. A hang is not. */
bool ask_patiently(const char *const fields[], char answer[SIZE])
{
    int restarts = 0;
    for (long long since = now_ms(); now_ms() < since + RESTART_SECONDS * 1000LL; usleep(50000)) {
        enum outcome outcome = ask(fields, answer);
        if (outcome == ANSWERED)
            return true;
        if (outcome == HUNG || !was_up_lately())
            break;
        if (outcome == DROPPED && restarts++ < MOST_RESTARTS) /* it has died at work, so its restart begins only now */
            since = now_ms();
    }
    return false;
}

bool switched_off(void)
{
    return access(RUN_DIR "/off", F_OK) == 0 || access(KEPT_DIR "/off", F_OK) == 0;
}
