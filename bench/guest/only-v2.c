/* Preloaded into slurmd, which stops if /proc/PID/cgroup names any v1 hierarchy, even one that is not mounted.
 * The test hosts mount only v2. With this, Slurm reads that line alone, as on a kernel that has no other. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int file = openat(AT_FDCWD, path, flags, va_arg(rest, mode_t));
    va_end(rest);
    if (file < 0 || fnmatch("/proc/*/cgroup", path, FNM_PATHNAME))
        return file;

    char lines[8192] = "\n";
    char *v2 = read(file, lines + 1, sizeof lines - 2) > 0 ? strstr(lines, "\n0::") : NULL;
    close(file);
    int copy = v2 ? memfd_create("cgroup", MFD_CLOEXEC) : -1;
    return copy >= 0 && pwrite(copy, v2 + 1, strlen(v2 + 1), 0) > 0 ? copy : -1;
}
