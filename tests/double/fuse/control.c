/* Delays, holds and counts requests, as the test commands. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "fuse_double.h"

#define MAX_PAGES 4096

/* After a longer jump, Mountpoint for S3 starts its download anew. */
#define MAX_STEP_BACK (1 << 20)
#define MAX_STEP_AHEAD (16 << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t thawed = PTHREAD_COND_INITIALIZER;
static bool is_frozen;
static atomic_uint requests;
static unsigned held;
static unsigned restarts;
static off_t last_end;
static unsigned reads_by_pages[MAX_PAGES + 1]; /* by size, in units of 4 KiB rounded up */

void admit(void)
{
    requests++;
    if (options.latency_us > 0) {
        usleep((useconds_t)options.latency_us);
    }
}

void admit_write(void)
{
    pthread_mutex_lock(&lock);
    held++;
    while (is_frozen) {
        pthread_cond_wait(&thawed, &lock);
    }
    held--;
    pthread_mutex_unlock(&lock);
    admit();
}

void admit_read(off_t offset, size_t size)
{
    size_t pages = (size + 4095) / 4096;
    pthread_mutex_lock(&lock);
    reads_by_pages[pages < MAX_PAGES ? pages : MAX_PAGES]++;
    restarts += offset < last_end - MAX_STEP_BACK || offset > last_end + MAX_STEP_AHEAD;
    last_end = offset + (off_t)size;
    pthread_mutex_unlock(&lock);
    admit_write();
}

static void obey(const char *command)
{
    pthread_mutex_lock(&lock);
    if (strcmp(command, "freeze\n") == 0) {
        is_frozen = true;
    } else if (strcmp(command, "thaw\n") == 0) {
        is_frozen = false;
        pthread_cond_broadcast(&thawed);
    } else if (strcmp(command, "held\n") == 0) {
        printf("%u", held);
    } else if (strcmp(command, "requests\n") == 0) {
        printf("%u", atomic_exchange(&requests, 0));
    } else if (strcmp(command, "restarts\n") == 0) {
        printf("%u", restarts);
        restarts = 0;
        last_end = 0;
    } else if (strcmp(command, "reads\n") == 0) {
        for (size_t pages = 0; pages <= MAX_PAGES; pages++) {
            for (; reads_by_pages[pages] > 0; reads_by_pages[pages]--) {
                printf("%zu ", pages * 4096);
            }
        }
    }
    pthread_mutex_unlock(&lock);
}

void serve_commands(void)
{
    char command[32];
    while (fgets(command, sizeof command, stdin) != NULL) {
        obey(command);
        puts("");
        fflush(stdout);
    }
    obey("thaw\n");
}
