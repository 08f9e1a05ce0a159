/* Opens PAM sessions as sshd does, with the service "sshd" of the current folder.
 *
 *     login USER CONNECTION COUNT  prints each one's messages, environment and result, and then runs $AFTERWARDS
 *     login USER MODULE            calls only the module, and dies of SIGSYS if that makes any system call
 *
 * It aborts if a session changes the process's descriptors or signals, or leaves it a child.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <security/pam_appl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

struct state {
    long descriptors[64], handlers[NSIG], blocked[NSIG];
};

static struct state look(void)
{
    struct state state = {0};
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    for (int number = 0; number < 64; number++)
        state.descriptors[number] = fcntl(number, F_GETFD);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        state.handlers[number] = (long)action.sa_handler;
        state.blocked[number] = sigismember(&mask, number);
    }
    return state;
}

static int converse(int count, const struct pam_message **messages, struct pam_response **responses, void *data)
{
    for (int i = 0; i < count; i++)
        printf("said %s\n", messages[i]->msg);
    *responses = calloc(count, sizeof **responses);
    return PAM_SUCCESS;
}

static pam_handle_t *start(const char *user)
{
    static const struct pam_conv conversation = {.conv = converse};
    pam_handle_t *pam;
    assert(pam_start_confdir("sshd", user, &conversation, ".", &pam) == PAM_SUCCESS);
    return pam;
}

static void log_in(const char *user, const char *connection)
{
    char variable[4096];
    pam_handle_t *pam = start(user);
    snprintf(variable, sizeof variable, "SSH_CONNECTION=%s", connection);
    if (*connection)
        pam_putenv(pam, variable);

    struct state before = look();
    int result = pam_open_session(pam, 0);
    struct state after = look();
    assert(memcmp(&before, &after, sizeof before) == 0);
    assert(waitpid(-1, NULL, WNOHANG) == -1);

    char **environment = pam_getenvlist(pam);
    for (char **entry = environment; *entry; free(*entry++))
        if (strcmp(*entry, variable) != 0)
            printf("has %s\n", *entry);
    free(environment);
    puts(result == PAM_SUCCESS ? "admitted" : result == PAM_PERM_DENIED ? "denied" : pam_strerror(pam, result));
    assert(result != PAM_SUCCESS || pam_close_session(pam, 0) == PAM_SUCCESS);
    pam_end(pam, result);
}

static void call_without_system_calls(const char *user, const char *module)
{
    pam_handle_t *pam = start(user);
    int (*open_session)(pam_handle_t *, int, int, const char **) =
        dlsym(dlopen(module, RTLD_NOW), "pam_sm_open_session");
    struct sock_filter only_exit[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    prctl(PR_SET_DUMPABLE, 0);
    assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, only_exit}) == 0);
    syscall(SYS_exit_group, open_session(pam, 0, 0, NULL) != PAM_IGNORE);
}

static void do_nothing(int number)
{
}

int main(int count, char **arguments)
{
    signal(SIGPIPE, SIG_DFL);
    if (count == 3)
        call_without_system_calls(arguments[1], arguments[2]);
    if (getenv("INTERRUPTED")) {
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = do_nothing}, NULL);
        ualarm(2000, 2000);
    }
    for (int left = atoi(arguments[3]); left > 0; left--)
        log_in(arguments[1], arguments[2]);
    ualarm(0, 0);
    fflush(stdout);
    return getenv("AFTERWARDS") && system(getenv("AFTERWARDS"));
}
