/* USER_JOB_WRAPPER: tell the daemon of the run, then become the job, or the site's own wrapper.
 * With --ssh-session, from /etc/ssh/sshrc: have the daemon place an ssh session before its command starts.
 *
 * It is linked statically, so the job's LD_* variables and address-space limit do not reach it. It sets no signal
 * handler, leaves no descriptor open, and starts the job whatever the daemon does. It never skips the site's wrapper.
 *
 * A request is one line of JSON. The answer is lines of "NAME VALUE" and then "end"; "wait" means not yet.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define RUN_DIR "/run/condor-tether"
#define MARKER "CONDOR_TETHER_RUN"
#define TICKET "CONDOR_TETHER_TICKET"
#define KEPT_DIR "/var/lib/condor-tether"
#define ERROR_FILE "_CONDOR_WRAPPER_ERROR_FILE"
#define SITE_FILE KEPT_DIR "/site-programs" /* lines of "ROLE PATH" */
#define JOB_PIDS "_CONDOR_JOB_PIDS" /* what the starter runs already, which its hooks are no part of */

enum { SILENCE_SECONDS = 5, RESTART_SECONDS = 10, LATELY_SECONDS = 14, LONGEST_SECONDS = 3600 };
enum { MOST_RESTARTS = 3 };
enum outcome { ANSWERED, DOWN, DROPPED, HUNG };
enum { SIZE = 8192, LONGEST_FIELD = 256 };

static long long now_ms(void)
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

/* The start of a file, or "". */
static void read_start(const char *path, char text[LONGEST_FIELD])
{
    int file = path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    ssize_t got = file >= 0 ? read(file, text, LONGEST_FIELD - 1) : 0;
    text[got > 0 ? got : 0] = '\0';
    if (file >= 0)
        close(file);
}

/* Fields are names and values by turns, up to the first NULL. Only a whole answer counts. */
static enum outcome ask(const char *const fields[], char answer[SIZE])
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
    end = stpcpy(end, "}\n");

    const struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = RUN_DIR "/socket"};
    const struct timeval limit = {.tv_sec = SILENCE_SECONDS};
    int daemon = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (daemon < 0)
        return DOWN;
    enum outcome outcome = DROPPED;
    if (setsockopt(daemon, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0 ||
        connect(daemon, (const struct sockaddr *)&address, sizeof address) != 0)
        outcome = errno == EAGAIN ? HUNG : DOWN;
    else if (send(daemon, request, (size_t)(end - request), MSG_NOSIGNAL) == end - request)
        outcome = read_all(daemon, answer);
    close(daemon);
    return outcome == ANSWERED && strcmp(answer, "end\n") != 0 && !strstr(answer, "\nend\n") ? DROPPED : outcome;
}

/* A daemon that is at work touches this file every few seconds. */
static bool was_up_lately(void)
{
    struct stat status;
    return stat(RUN_DIR "/lock", &status) == 0 && llabs(time(NULL) - status.st_mtime) < LATELY_SECONDS;
}

/* Later, a run could get no marker and a session no owner. So a restart is worth waiting for. A hang is not. */
static bool ask_patiently(const char *const fields[], char answer[SIZE])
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

/* The rest of the line that starts so, or NULL. */
static char *field(const char *lines, const char *start)
{
    for (const char *end; (end = strchr(lines, '\n')); lines = end + 1)
        if (strncmp(lines, start, strlen(start)) == 0)
            return strndup(lines + strlen(start), (size_t)(end - lines) - strlen(start));
    return NULL;
}

/* Whether other nodes are involved. It decides only if the daemon asks the startd before it lets us go. */
static const char *hint(void)
{
    const char *path = getenv("_CONDOR_JOB_AD"), *found = "";
    struct stat status;
    FILE *ad = path && stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    if (!ad)
        return found;
    for (char line[LONGEST_FIELD]; *found != 'p' && fgets(line, sizeof line, ad);)
        if (strncmp(line, "AllRemoteHosts = ", 17) == 0)
            found = "parallel";
        else if (strncmp(line, "LastRemoteHost = ", 17) == 0)
            found = "restart";
    fclose(ad);
    return found;
}

/* The path of the site's wrapper, or "" if it has none, or NULL if that is not known. Root writes the file, at the
 * latest when the daemon starts. HTCondor's config would not do: this user's own config file counts there.
 */
static char *recorded_chain(void)
{
    for (long long give_up = now_ms() + RESTART_SECONDS * 1000LL; now_ms() < give_up; poll(NULL, 0, 100)) {
        char text[SIZE] = "", *chain;
        int file = open(SITE_FILE, O_RDONLY | O_CLOEXEC);
        if (file >= 0) {
            ssize_t got = read(file, text, SIZE - 1);
            text[got > 0 ? got : 0] = '\0';
            close(file);
        }
        if ((chain = field(text, "wrapper ")))
            return chain;
    }
    return NULL;
}

static bool is_this_program(const char *path)
{
    struct stat ours, theirs;
    return stat("/proc/self/exe", &ours) == 0 && stat(path, &theirs) == 0 && ours.st_dev == theirs.st_dev &&
           ours.st_ino == theirs.st_ino;
}

/* A starter that finds the error file sends the job back to idle, and removes the scratch folder. It looks as the user
 * condor, who cannot enter that folder. So it is opened, after all that is in it has been moved into a private one.
 */
static void give_back(char **arguments, const char *text, const char *path, const char *cause)
{
    const char *error_file = getenv(ERROR_FILE);
    char scratch[SIZE], aside[] = "private.XXXXXX";
    /* For the sshd of condor_ssh_to_job, that would end the job that runs. */
    for (; *arguments; arguments++)
        if (strstr(*arguments, "/.condor_ssh_to_job_"))
            return;
    snprintf(scratch, sizeof scratch, "%s", error_file ? error_file : "");
    if (*scratch != '/' || chdir(dirname(scratch)) != 0)
        return;
    struct stat status;
    DIR *folder = stat(".", &status) == 0 && !(status.st_mode & S_IXOTH) && mkdtemp(aside) ? opendir(".") : NULL;
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        snprintf(scratch, sizeof scratch, "%s/%s", aside, entry->d_name);
        rename(entry->d_name, scratch);
    }
    if (folder) {
        closedir(folder);
        chmod(".", 0711);
    }
    int file = open(error_file, O_WRONLY | O_CREAT | O_NONBLOCK, 0644);
    if (file >= 0) {
        dprintf(file, "%s %s: %s\n", text, path, cause);
        close(file);
    }
}

/* The starter takes our start for the job's. So the daemon has it do what it would have done itself. */
static int report_failure(char **command, int error, bool chained)
{
    const char *program = command[0];
    char number[16], first_line[LONGEST_FIELD], answer[SIZE];
    bool missing_here = chained && access(program, X_OK) != 0;
    snprintf(number, sizeof number, "%d", error);
    read_start(error == ENOENT ? program : NULL, first_line);
    const char *const fields[] = {"verb", "failed", "errno", number, "script", first_line,
                                  "culprit", chained ? "site" : "job", "job_pids", getenv(JOB_PIDS), NULL};
    if (missing_here || !(ask(fields, answer) == ANSWERED && strstr(answer, "told yes\n"))) {
        dprintf(STDERR_FILENO, "condor-tether: cannot execute %s: %s\n", program, strerror(error));
        if (chained)
            give_back(command, "cannot execute", program, strerror(error));
    }
    return error == ENOENT ? 127 : 126;
}

/* The next variable of the environment whose name begins like a ticket's, or NULL. */
static char **next_ticket(char **entry)
{
    while (entry && *entry && (strncmp(*entry, TICKET, strlen(TICKET)) != 0 || !strchr(*entry, '=')))
        entry++;
    return entry && *entry ? entry : NULL;
}

/* Two come from a copy of a job's environment, or from a SendEnv pattern that is not ours. */
static const char *sole_ticket(void)
{
    char **first = next_ticket(environ);
    return first && !next_ticket(first + 1) ? strchr(*first, '=') + 1 : "";
}

static void drop_tickets(void)
{
    for (char **entry; (entry = next_ticket(environ));)
        do
            entry[0] = entry[1];
        while (*entry++);
}

/* ssh_config includes a file through this link, in a folder that only the job sees. That file sends the ticket.
 * ssh fails on an included file that is neither its user's nor root's, which root's is not in a user namespace. From
 * there, and for other users, the kernel hides the way through /proc.
 */
static void give_ticket(const char *run)
{
    char target[64], name[LONGEST_FIELD];
    snprintf(target, sizeof target, "/proc/%ld/root" KEPT_DIR, (long)getpid());
    snprintf(name, sizeof name, TICKET "_%.*s", (int)strcspn(run, "@="), run);
    /* A job that restarts from a checkpoint finds the link of its last run. */
    if (access(KEPT_DIR "/job-ssh/job/", F_OK) != 0)
        unlink(KEPT_DIR "/job-ssh/job");
    if (getuid() != 0 && (symlink(target, KEPT_DIR "/job-ssh/job") == 0 || errno == EEXIST)) {
        setenv(name, run, 1);
        setenv(TICKET, "", 1);
    }
}

int main(int count, char **arguments)
{
    if (count < 2) {
        fputs("usage: wrapper PROGRAM [ARGUMENT...]; HTCondor runs this as USER_JOB_WRAPPER\n", stderr);
        return 2;
    }
    char chirp[LONGEST_FIELD], answer[SIZE];
    bool off = access(RUN_DIR "/off", F_OK) == 0 || access(KEPT_DIR "/off", F_OK) == 0;
    if (strcmp(arguments[1], "--ssh-session") == 0) {
        const char *marker = getenv(MARKER);
        const char *const session[] = {"verb", "sshrc", "marker", marker ? marker : "", "ticket", sole_ticket(), NULL};
        /* PAM has found the daemon hung, and it has not been heard from since. */
        if (!off && getuid() != 0 && was_up_lately() && access(RUN_DIR "/hung", F_OK) != 0)
            ask_patiently(session, answer);
        return 0;
    }
    read_start(getenv("_CONDOR_CHIRP_CONFIG"), chirp); /* here, so that root never opens a path that the job chose */
    const char *const fields[] = {"verb", "start", "hint", hint(), "chirp", chirp, "job_pids", getenv(JOB_PIDS), NULL};
    bool answered = !off && ask_patiently(fields, answer);

    /* A job submitted with getenv from inside another job must not carry that job's marker. */
    char *run = answered ? field(answer, "run ") : NULL;
    unsetenv(MARKER);
    drop_tickets();
    if (run && setenv(MARKER, run, 1) == 0)
        give_ticket(run);
    free(run);

    char *chain = answered ? field(answer, "chain ") : NULL;
    if (!chain && !(chain = recorded_chain())) {
        dprintf(STDERR_FILENO, "condor-tether: cannot read " SITE_FILE "\n");
        give_back(arguments, "cannot read", SITE_FILE, "the site's wrapper is not known");
        return 126;
    }
    bool chained = *chain && strcmp(chain, arguments[0]) != 0 && !is_this_program(chain);
    if (chained)
        arguments[0] = chain;
    else
        unsetenv(ERROR_FILE); /* the starter sets it only where there is a wrapper */
    char **command = chained ? arguments : arguments + 1;
    execv(command[0], command);
    int status = report_failure(command, errno, chained);
    free(chain);
    return status;
}
