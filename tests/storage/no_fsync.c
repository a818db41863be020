/* With this library preloaded, every file system is one that cannot sync, like some FUSE and CIFS mounts. */
#include <errno.h>
#include <stdlib.h>

int fsync(int fd) {
    errno = atoi(getenv("FSYNC_ERRNO"));
    return -1;
}
