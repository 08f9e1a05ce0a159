"""Known loads for the tests of accounting. They are known by the CPU time that they burn, however long that takes."""

from harness import in_parallel

# burn SECONDS [MB] prints its user and system time. Some of it is the kernel's.
BURN = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int main(int argc, char **argv) {
    struct rusage used;
    size_t size = (argc > 2 ? atol(argv[2]) : 1) << 20;
    char *held = memset(malloc(size), 1, size);
    while (clock() < atof(argv[1]) * CLOCKS_PER_SEC) {
        for (volatile int i = 0; i < 100000; i++);
        syscall(SYS_getrandom, held, 65536, 0); // glibc's own stays out of the kernel
    }
    getrusage(RUSAGE_SELF, &used);
    printf("%f %f\n", used.ru_utime.tv_sec + used.ru_utime.tv_usec / 1e6,
           used.ru_stime.tv_sec + used.ru_stime.tv_usec / 1e6);
}
"""


def install_burn(hosts):
    in_parallel(lambda host: host.run("gcc -x c -o /usr/local/bin/burn -", input=BURN), hosts)


def own_times(job, name="used"):
    """User and system time, as the job's `burn`s have written them down."""
    return [sum(map(float, column)) for column in zip(*map(str.split, job.read(name).splitlines()))] or [0, 0]


def made_up_history(model, clusters, owner_of, left_at):
    """Copies of a real job's record, one for each of the clusters."""
    changed = ("ClusterId ", "Owner ", "EnteredCurrentStatus ", "CompletionDate ", "QDate ")
    kept = "".join(f"{line}\n" for line in model.splitlines() if line and not line.startswith(changed))
    for cluster in clusters:
        own = [f"ClusterId = {cluster}", f'Owner = "{owner_of(cluster)}"', f"CompletionDate = {left_at(cluster)}"]
        times = [f"EnteredCurrentStatus = {left_at(cluster)}", f"QDate = {left_at(cluster) - 60}"]
        yield kept + "\n".join([*own, *times, f"*** Offset = 0 ProcId = 0 {' '.join(own)}\n"])
