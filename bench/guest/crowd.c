/* Usage: crowd COUNT FIFO [stubborn|awake]
 * Becomes COUNT sleeping processes that hold the FIFO open, and then writes one byte to it.
 * Stubborn ones ignore SIGTERM. Of a crowd that is awake, one uses a little CPU time ten times a second. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int fifo = argc > 2 ? open(argv[2], O_WRONLY) : -1;
    if (fifo < 0)
        return 1;
    const char *manner = argc > 3 ? argv[3] : "";
    if (!strcmp(manner, "stubborn"))
        signal(SIGTERM, SIG_IGN);
    pid_t child = 1;
    for (int left = atoi(argv[1]) - 1; left > 0 && child > 0; left--)
        child = fork();
    if (child < 0 || (child > 0 && write(fifo, "+", 1) != 1))
        return 1;
    while (child > 0 && !strcmp(manner, "awake"))
        usleep(100000);
    for (;;)
        pause();
}
