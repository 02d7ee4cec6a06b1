/* Stands in for libFuzzer, so that any compiler can replay a corpus: one input for each file. */
#include "fuzz.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static void replay(const char *path)
{
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &status) != 0)
        err(EXIT_FAILURE, "%s", path);

    /* No spare byte, so that a read past the input is caught. */
    size_t size = (size_t)status.st_size;
    uint8_t *data = malloc(size);
    if (!data || fread(data, 1, size, file) != size)
        err(EXIT_FAILURE, "%s", path);
    fclose(file);

    LLVMFuzzerTestOneInput(data, size);
    free(data);
}

int main(int argc, char **argv)
{
    if (argc < 2)
        errx(2, "name the files to replay");
    for (int i = 1; i < argc; i++)
        replay(argv[i]);
    return 0;
}
