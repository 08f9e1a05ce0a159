/* USER_JOB_WRAPPER: tell the daemon of the run, then become the job, or the site's own wrapper.
 * With --ssh-session, from /etc/ssh/sshrc: have the daemon place an ssh session before its command starts.
 *
 * It starts the job whatever the daemon does, and never skips the site's wrapper.
 */
#include "client.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MARKER "CONDOR_TETHER_RUN"
#define TICKET "CONDOR_TETHER_TICKET"
#define ERROR_FILE "_CONDOR_WRAPPER_ERROR_FILE"
#define JOB_PIDS "_CONDOR_JOB_PIDS" /* what the starter runs already, which its hooks are no part of */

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

/* A starter that finds the error file sends the job back to idle, and removes the scratch folder. It looks as the user
 * condor, who cannot enter that folder. So it is opened, after all that is in it has been moved into a private one.
 */
static void give_back(char **arguments, const char *error_file, const char *text, const char *path, const char *cause)
{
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

/* The starter takes our start for the job's. So the daemon has it do what it would have done itself.
 * Failing that, the job goes back to idle and never counts as run. If the daemon stays down, its next starter has no
 * wrapper of ours, and holds it.
 */
static int report_failure(char **command, const char *error_file, int error, bool chained)
{
    const char *program = command[0];
    char number[16], first_line[LONGEST_FIELD], answer[SIZE];
    bool missing_here = chained && access(program, X_OK) != 0;
    snprintf(number, sizeof number, "%d", error);
    read_start(error == ENOENT ? program : NULL, first_line, sizeof first_line);
    const char *const fields[] = {"verb", "failed", "errno", number, "script", first_line,
                                  "culprit", chained ? "site" : "job", "job_pids", getenv(JOB_PIDS), NULL};
    if (missing_here || !(ask(fields, answer) == ANSWERED && strstr(answer, "told yes\n"))) {
        dprintf(STDERR_FILENO, "condor-tether: cannot execute %s: %s\n", program, strerror(error));
        give_back(command, error_file, "cannot execute", program, strerror(error));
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

/* Whether PAM has put this session's connection into the annex that its marker names, so that nothing is left to ask. */
static bool is_placed(const char *marker)
{
    char cgroups[SIZE], own[LONGEST_FIELD];
    read_start(marker ? "/proc/self/cgroup" : NULL, cgroups, sizeof cgroups);
    snprintf(own, sizeof own, "/tether_%.*s\n", marker ? (int)strcspn(marker, "@") : 0, marker ? marker : "");
    return strstr(cgroups, own) != NULL;
}

int wrapper(char **arguments)
{
    if (!arguments[0] || !arguments[1]) {
        fputs("usage: wrapper PROGRAM [ARGUMENT...]; HTCondor runs this as USER_JOB_WRAPPER\n", stderr);
        return 2;
    }
    char chirp[LONGEST_FIELD], answer[SIZE];
    bool off = switched_off();
    if (strcmp(arguments[1], "--ssh-session") == 0) {
        const char *marker = getenv(MARKER);
        const char *const session[] = {"verb", "sshrc", "marker", marker ? marker : "", "ticket", sole_ticket(), NULL};
        /* PAM has found the daemon hung, and it has not been heard from since. */
        if (!off && getuid() != 0 && !is_placed(marker) && was_up_lately() && access(RUN_DIR "/hung", F_OK) != 0)
            ask_patiently(session, answer);
        return 0;
    }
    /* It is read here, so that root never opens a path that the job chose. */
    read_start(getenv("_CONDOR_CHIRP_CONFIG"), chirp, sizeof chirp);
    const char *const fields[] = {"verb", "start", "hint", hint(), "chirp", chirp, "job_pids", getenv(JOB_PIDS), NULL};
    if (off || !ask_patiently(fields, answer))
        answer[0] = '\0';

    /* A job submitted with getenv from inside another job must not carry that job's marker. */
    char *run = field(answer, "run");
    unsetenv(MARKER);
    drop_tickets();
    if (run && setenv(MARKER, run, 1) == 0)
        give_ticket(run);
    free(run);

    const char *error_file = getenv(ERROR_FILE); /* its text outlives unsetenv, which only drops the pointer */
    char *chain = site_program("wrapper", answer);
    if (!chain) {
        dprintf(STDERR_FILENO, "condor-tether: cannot read " SITE_FILE "\n");
        give_back(arguments, error_file, "cannot read", SITE_FILE, "the site's wrapper is not known");
        return 126;
    }
    bool chained = is_the_sites(chain);
    if (chained)
        arguments[0] = chain;
    else
        unsetenv(ERROR_FILE); /* the starter sets it only where there is a wrapper */
    char **command = chained ? arguments : arguments + 1;
    execv(command[0], command);
    int status = report_failure(command, error_file, errno, chained);
    free(chain);
    return status;
}
