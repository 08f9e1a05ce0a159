/* The starter's hooks. Each asks the daemon once, applies its answer, and then becomes the site's own hook. */
#include "client.h"

#include <arpa/inet.h>
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BACK_TO_IDLE = 300 }; /* a lower status would hold the job */

/* The answer is left empty if there is none. */
static void ask_once(const char *verb, char answer[SIZE])
{
    const char *const fields[] = {"verb", verb, NULL};
    if (switched_off() || ask(fields, answer) != ANSWERED)
        answer[0] = '\0';
}

/* The job ad is still unread on standard input. */
static int become(char *path, const char *role, char **arguments)
{
    arguments[0] = path;
    execv(path, arguments);
    dprintf(STDERR_FILENO, "condor-tether: cannot execute the site's %s hook %s: %s\n", role, path, strerror(errno));
    return 1;
}

/* Reads the job ad to its end, since the starter writes all of it. Tells whether the job asks for a container. */
static bool read_job_ad(void)
{
    bool in_container = false;
    for (char line[LONGEST_FIELD]; fgets(line, sizeof line, stdin);)
        in_container |= !strcasecmp(line, "WantDocker = true\n") || !strcasecmp(line, "WantContainer = true\n");
    return in_container;
}

static bool is_writable_by_everyone(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && status.st_mode & S_IWOTH;
}

/* A starter makes these checks before it starts a job, but sees only our programs in the place of the site's. */
static bool is_unusable(const char *role, const char *programs, char reason[SIZE])
{
    char *path = field(programs, role);
    const char *fault = NULL;
    if (path && *path) {
        if (access(path, X_OK) != 0)
            fault = "cannot be executed on this node";
        else if (strcmp(role, "wrapper") != 0 &&
                 (is_writable_by_everyone(path) || is_writable_by_everyone(dirname(strdupa(path)))))
            fault = "or its folder is writable by everyone";
    }
    if (fault)
        snprintf(reason, SIZE, "the site's %s program %s %s", role, path, fault);
    free(path);
    return fault != NULL;
}

static void send_back_to_idle(const char *reason)
{
    printf("HookStatusCode = %d\nHookStatusMessage = \"", BACK_TO_IDLE);
    for (; *reason; reason++)
        putchar(*reason < ' ' || *reason > '~' || *reason == '"' || *reason == '\\' ? '?' : *reason);
    puts("\"");
}

/* HOOK_PREPARE_JOB, or HOOK_PREPARE_JOB_BEFORE_TRANSFER where the starter runs the site's prepare hook itself. */
int prepare_hook(char **arguments, bool in_place_of_the_sites)
{
    char answer[SIZE], reason[SIZE];
    int status = 0;
    ask_once("prepare", answer);
    char *refusal = field(answer, "refuse"), *hook = site_program("prepare", answer);
    if (refusal)
        send_back_to_idle(refusal);
    else if (!hook)
        send_back_to_idle("the site's wrapper and hooks are not known: cannot read " SITE_FILE);
    else if (in_place_of_the_sites && is_the_sites(hook))
        status = become(hook, "prepare", arguments);
    /* A job that Docker runs has no wrapper. For any other container, ours finds out soon enough. */
    else if ((!read_job_ad() && is_unusable("wrapper", answer, reason)) || is_unusable("update", answer, reason) ||
             is_unusable("exit", answer, reason))
        send_back_to_idle(reason);
    free(refusal);
    free(hook);
    return status;
}

/* Passes the answer's "chirp" lines to the starter's Chirp port. A failure costs only the figures in the job ad. */
static void relay_to_starter(const char *answer)
{
    char config[LONGEST_FIELD], host[LONGEST_FIELD], cookie[LONGEST_FIELD];
    char requests[SIZE + LONGEST_FIELD], replies[SIZE];
    unsigned short port;
    read_start(getenv("_CONDOR_CHIRP_CONFIG"), config, sizeof config);
    if (sscanf(config, "%s %hu %s", host, &port, cookie) != 3)
        return;
    char *first = requests + sprintf(requests, "cookie %s\n", cookie), *next = first;
    for (const char *end; (end = strchr(answer, '\n')); answer = end + 1)
        if (strncmp(answer, "chirp ", 6) == 0)
            next = mempcpy(next, answer + 6, (size_t)(end - answer) - 5);
    *next = '\0';
    if (next == first)
        return;

    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    if (inet_pton(AF_INET, host, &v4.sin_addr) == 1)
        exchange((struct sockaddr *)&v4, sizeof v4, requests, replies);
    else if (inet_pton(AF_INET6, host, &v6.sin6_addr) == 1)
        exchange((struct sockaddr *)&v6, sizeof v6, requests, replies);
}

/* HOOK_UPDATE_JOB_INFO and HOOK_JOB_EXIT. The daemon holds its answer to the second until the attempt is gone.
 *
 * The job ad is left unread. A starter that is exiting never sends it, and a hook that outlives its starter keeps the
 * slot from its next job for a second.
 */
int reporting_hook(const char *role, char **arguments)
{
    char answer[SIZE];
    int status = 0;
    ask_once(role, answer);
    relay_to_starter(answer);
    char *hook = site_program(role, answer);
    if (is_the_sites(hook))
        status = become(hook, role, arguments);
    free(hook);
    return status;
}

/* The job's PostCmd has no ad to read and no hook of the site's to run. The daemon hands the figures over itself. */
int post_cmd(void)
{
    char answer[SIZE];
    ask_once("exit", answer);
    return 0;
}
