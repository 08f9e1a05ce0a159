/* The client's entrance, and the one way in which it finds the site's own wrapper and hooks. */
#include "client.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

/* The start of a file, or "". */
void read_start(const char *path, char *text, size_t size)
{
    int file = path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    ssize_t got = file >= 0 ? read(file, text, size - 1) : 0;
    text[got > 0 ? got : 0] = '\0';
    if (file >= 0)
        close(file);
}

/* A copy of the value in the first whole line of "NAME VALUE" that has this name, or NULL. */
char *field(const char *lines, const char *name)
{
    size_t length = strlen(name);
    for (const char *end; (end = strchr(lines, '\n')); lines = end + 1)
        if (strncmp(lines, name, length) == 0 && lines[length] == ' ')
            return strndup(lines + length + 1, (size_t)(end - lines) - length - 1);
    return NULL;
}

/* The path of the site's program for this role, or "" if it has none, or NULL if that is not known.
 *
 * If the daemon's answer does not tell, the lines of the site's file take its place. Root writes that file, at the
 * latest when the daemon starts. HTCondor's config would not do: this user's own config file counts there.
 */
char *site_program(const char *role, char answer[SIZE])
{
    char *path = field(answer, "chain");
    for (long long give_up = now_ms() + RESTART_SECONDS * 1000LL; !path && now_ms() < give_up;) {
        read_start(SITE_FILE, answer, SIZE);
        if (!(path = field(answer, role)))
            poll(NULL, 0, 100);
    }
    return path;
}

/* The kernel's record of the path that was executed, since the first argument can be anything. */
static const char *own_path(void)
{
    return (const char *)getauxval(AT_EXECFN);
}

/* Whether there is a program to run next: a site's knob can name this one, whose file an upgrade may have replaced. */
bool is_the_sites(const char *path)
{
    struct stat ours, theirs;
    if (!path || !*path || strcmp(path, own_path()) == 0)
        return false;
    return stat("/proc/self/exe", &ours) != 0 || stat(path, &theirs) != 0 || ours.st_dev != theirs.st_dev ||
           ours.st_ino != theirs.st_ino;
}

int main(int count, char **arguments)
{
    const char *name = basename(own_path());
    if (strcmp(name, "prepare") == 0 || strcmp(name, "prepare-early") == 0)
        return prepare_hook(arguments, strcmp(name, "prepare") == 0);
    if (strcmp(name, "exit") == 0 && count == 2 && strcmp(arguments[1], "--post-cmd") == 0)
        return post_cmd();
    if (strcmp(name, "update") == 0 || strcmp(name, "exit") == 0)
        return reporting_hook(name, arguments);
    return wrapper(arguments);
}
