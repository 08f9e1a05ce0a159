/* The job's client: one program that is installed as the wrapper and as each hook. It holds no policy.
 *
 *     client.c   takes its role from the name that it was run by, and finds the site's own programs
 *     channel.c  asks the daemon
 *     wrapper.c  the wrapper, which sshrc runs too
 *     hooks.c    the prepare, update and exit hooks
 *
 * It is linked statically, so a job's LD_* variables and address-space limit do not reach it. It sets no signal
 * handler, leaves no descriptor open, and goes on whatever the daemon does.
 */
#define _GNU_SOURCE
#include <stdbool.h>
#include <sys/socket.h>

#define RUN_DIR "/run/condor-tether"
#define KEPT_DIR "/var/lib/condor-tether"
#define SITE_FILE KEPT_DIR "/site-programs" /* lines of "ROLE PATH" */

enum { SIZE = 8192, LONGEST_FIELD = 256, RESTART_SECONDS = 10 };
enum outcome { ANSWERED, DOWN, DROPPED, HUNG };

/* client.c */
void read_start(const char *path, char *text, size_t size);
char *field(const char *lines, const char *name);
char *site_program(const char *role, char answer[SIZE]);
bool is_the_sites(const char *path);

/* channel.c */
long long now_ms(void);
bool switched_off(void);
bool was_up_lately(void);
enum outcome exchange(const struct sockaddr *address, socklen_t size, const char *request, char answer[SIZE]);
enum outcome ask(const char *const fields[], char answer[SIZE]);
bool ask_patiently(const char *const fields[], char answer[SIZE]);

/* wrapper.c and hooks.c. Each returns an exit status, unless it becomes another program. */
int wrapper(char **arguments);
int prepare_hook(char **arguments, bool in_place_of_the_sites);
int reporting_hook(const char *role, char **arguments);
int post_cmd(void);
