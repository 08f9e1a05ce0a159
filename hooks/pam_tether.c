/* The PAM session module: tell the daemon of a login, and apply its answer.
 *
 *     session [perm_denied=die default=ignore] /PATH/pam_tether.so
 *
 * It runs inside sshd, so it starts no process, sets no signal handler and keeps no descriptor. Only a whole and
 * well-formed answer from root counts. Anything else costs a bounded wait, and the login goes on as it is.
 *
 * The request is one line of JSON. The answer is lines, of which the last is "end":
 *
 *     wait                 the daemon is at work
 *     refuse TEXT          show the text, and deny the session
 *     set NAME=VALUE       put the variable into the login's environment
 *     mount TARGET SOURCE  show the login that folder in the target's place
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <security/pam_ext.h>
#include <security/pam_modules.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#define RUN_DIR "/run/condor-tether"
/* Made by the first login that finds the daemon so, and removed by the daemon. They spare later logins the wait. */
#define DOWN RUN_DIR "/down"
#define HUNG RUN_DIR "/hung"

enum { SILENCE_MS = 5000, SILENCE_IF_HUNG_MS = 100, RESTART_SECONDS = 10, LONGEST_MS = 20000 };
enum { LONGEST_FIELD = 256, SIZE = 16384 };
enum outcome { ANSWERED, GONE, SILENT, USELESS };

static long long now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static bool switched_off(void)
{
    return access(RUN_DIR "/off", F_OK) == 0 || access("/var/lib/condor-tether/off", F_OK) == 0;
}

/* Makes the file unless it is there, and tells whether it is young enough for the daemon to be restarting. */
static bool stamp(const char *path)
{
    struct stat status;
    int file = open(path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (file < 0)
        return false;
    time_t age = fstat(file, &status) == 0 ? time(NULL) - status.st_mtime : RESTART_SECONDS;
    close(file);
    return -RESTART_SECONDS < age && age < RESTART_SECONDS;
}

static char *append_escaped(char *end, const char *text)
{
    for (size_t i = 0; i < LONGEST_FIELD && text[i]; i++) {
        unsigned byte = (unsigned char)text[i];
        end += snprintf(end, 7, "\\u%04x", byte < 0x80 ? byte : 0xdc00 | byte); /* as Python keeps any byte */
    }
    return end;
}

/* Reads to the end. What is left in `answer` is its lines, without the leading waits. */
static enum outcome receive(int daemon, char answer[SIZE], int silence_ms, long long give_up)
{
    struct pollfd input = {.fd = daemon, .events = POLLIN};
    long long heard = now_ms();
    for (size_t length = 0; length < SIZE - 1;) {
        long long left = (heard + silence_ms < give_up ? heard + silence_ms : give_up) - now_ms();
        if (left <= 0)
            return SILENT;
        if (poll(&input, 1, (int)left) < 0 && errno != EINTR)
            return USELESS;
        ssize_t got = recv(daemon, answer + length, SIZE - 1 - length, MSG_DONTWAIT);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (got <= 0)
            return length == 0 ? GONE : strlen(answer) == length ? ANSWERED : USELESS;
        answer[length += (size_t)got] = '\0';
        while (strncmp(answer, "wait\n", 5) == 0)
            memmove(answer, answer + 5, (length -= 5) + 1);
        heard = now_ms();
        silence_ms = SILENCE_MS;
    }
    return USELESS;
}

/* It blocks, so that a login waits its turn when a burst has filled the daemon's backlog. Returns an errno, or 0. */
static int connect_within(int daemon, int limit_ms)
{
    const struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = RUN_DIR "/root-socket"};
    for (long long left, give_up = now_ms() + limit_ms; (left = give_up - now_ms()) > 0;) {
        const struct timeval limit = {.tv_sec = (time_t)(left / 1000), .tv_usec = (suseconds_t)(left % 1000 * 1000)};
        if (setsockopt(daemon, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0 &&
            connect(daemon, (const struct sockaddr *)&address, sizeof address) == 0)
            return 0;
        if (errno != EINTR)
            return errno;
    }
    return EAGAIN;
}

static enum outcome ask(const char *request, char answer[SIZE], long long give_up)
{
    const int silence_ms = access(HUNG, F_OK) == 0 ? SILENCE_IF_HUNG_MS : SILENCE_MS;
    struct ucred peer;
    socklen_t size = sizeof peer;
    enum outcome outcome;
    int daemon = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (daemon < 0)
        return USELESS;
    int error = connect_within(daemon, silence_ms);
    if (error)
        outcome = error == ECONNREFUSED ? GONE : error == EAGAIN ? SILENT : USELESS;
    else if (getsockopt(daemon, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid())
        outcome = USELESS;
    else if (send(daemon, request, strlen(request), MSG_NOSIGNAL) != (ssize_t)strlen(request))
        outcome = GONE;
    else
        outcome = receive(daemon, answer, silence_ms, give_up);
    close(daemon);
    return outcome;
}

/* No control characters, since a refusal goes to a terminal, and "end" as the last line. */
static bool is_well_formed(const char *answer)
{
    size_t length = strlen(answer);
    for (size_t i = 0; i < length; i++)
        if (answer[i] != '\n' && (answer[i] < ' ' || answer[i] > '~'))
            return false;
    return length >= 4 && strcmp(answer + length - 4, "end\n") == 0 && (length == 4 || answer[length - 5] == '\n');
}

static void mount_for_login(pam_handle_t *pam, char *target, bool *own_namespace)
{
    char *source = strchr(target, ' ');
    if (!source)
        return;
    *source++ = '\0';
    /* Nothing is mounted unless it is certain that it cannot reach the node's own namespace. */
    *own_namespace = *own_namespace || (unshare(CLONE_NEWNS) == 0 && !mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL));
    if (!*own_namespace || mount(source, target, NULL, MS_BIND, NULL) != 0)
        pam_syslog(pam, LOG_WARNING, "cannot give the login its job's %s: %s", target, strerror(errno));
}

/* A line of a later release is passed over. */
static int apply(pam_handle_t *pam, char *answer)
{
    bool own_namespace = false;
    if (!is_well_formed(answer))
        return PAM_IGNORE;
    for (char *line = answer, *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        if (strncmp(line, "refuse ", 7) == 0) {
            pam_error(pam, "%s", line + 7);
            return PAM_PERM_DENIED;
        }
        if (strncmp(line, "set ", 4) == 0 && strchr(line, '='))
            pam_putenv(pam, line + 4);
        else if (strncmp(line, "mount ", 6) == 0)
            mount_for_login(pam, line + 6, &own_namespace);
    }
    return PAM_IGNORE;
}

int pam_sm_open_session(pam_handle_t *pam, int flags, int count, const char **options)
{
    (void)flags, (void)count, (void)options;
    const void *user = NULL;
    if (pam_get_item(pam, PAM_USER, &user) != PAM_SUCCESS || !user || strcmp(user, "root") == 0)
        return PAM_IGNORE;

    const char *connection = pam_getenv(pam, "SSH_CONNECTION");
    char request[2 * 6 * LONGEST_FIELD + 100], answer[SIZE] = "";
    char *end = stpcpy(request, "{\"v\":1,\"lines\":\"yes\",\"verb\":\"session\",\"user\":\"");
    end = stpcpy(append_escaped(end, user), "\",\"connection\":\"");
    strcpy(append_escaped(end, connection ? connection : ""), "\"}\n");

    for (long long give_up = now_ms() + LONGEST_MS; !switched_off() && now_ms() < give_up; poll(NULL, 0, 100)) {
        enum outcome outcome = ask(request, answer, give_up);
        if (outcome == ANSWERED)
            return apply(pam, answer);
        if (outcome == SILENT)
            stamp(HUNG);
        /* What a missed login detaches cannot be traced later, so a restart is worth waiting for. */
        if (outcome != GONE || !stamp(DOWN))
            break;
    }
    return PAM_IGNORE;
}

int pam_sm_close_session(pam_handle_t *pam, int flags, int count, const char **options)
{
    (void)pam, (void)flags, (void)count, (void)options;
    return PAM_IGNORE;
}
