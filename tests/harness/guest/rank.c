/* Usage: rank [SHELL-LINE]
 * An MPI rank that runs the line between two barriers. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    int failed = argc > 1 && system(argv[1]) != 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return failed;
}
