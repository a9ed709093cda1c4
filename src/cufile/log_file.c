#include "cufile/log_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sysfile.h"

#define VARIABLE "CUFILE_LOGFILE_PATH"

static struct {
    pthread_mutex_t lock;
    int fd;
    struct stat identity;
    off_t consumed;
    char assignment[96];
    char **environment; /* never freed, since any thread may be in getenv */
} capture = {.lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1};

/* setenv may free the array under another thread's getenv, so this publishes a new one whole. */
static void add_to_environment(char *assignment)
{
    size_t count = 0;
    while (environ != NULL && environ[count] != NULL) {
        count++;
    }
    capture.environment = (char **)calloc(count + 2, sizeof(char *));
    if (capture.environment == NULL) {
        return;
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(environ[i], VARIABLE "=") != 0) {
            capture.environment[kept++] = environ[i];
        }
    }
    capture.environment[kept] = assignment;
    __atomic_store_n(&environ, capture.environment, __ATOMIC_RELEASE);
}

static bool is_configured(const struct hr_cufile_config *config)
{
    const struct hr_cufile_entry *level = hr_cufile_config_find(config, "logging.level");
    const char *file = getenv(VARIABLE);
    return (file != NULL && *file != '\0') ||
           hr_cufile_config_find(config, "logging.dir") != NULL ||
           (level != NULL && strcmp(level->value, "ERROR") != 0);
}

/* Uses a variable, since 1.15 to 1.20 accept their API's log parameters but ignore them. */
void hr_cufile_log_redirect(const struct hr_cufile_config *config)
{
    if (is_configured(config)) {
        return;
    }
    /* By number, because a program spawned meanwhile inherits the path and has its own "self". */
    char process[24] = "";
    int fd = readlink("/proc/self", process, sizeof process - 1) > 0
                 ? memfd_create("cufile-log", MFD_CLOEXEC)
                 : -1;
    if (fd >= 0) {
        snprintf(capture.assignment, sizeof capture.assignment, VARIABLE "=/proc/%s/fd/%d", process,
                 fd);
    } else {
        snprintf(capture.assignment, sizeof capture.assignment, VARIABLE "=/dev/null");
    }
    capture.fd = fd >= 0 && fstat(fd, &capture.identity) == 0 ? fd : -1;
    add_to_environment(capture.assignment);
}

void hr_cufile_log_restore(void)
{
    if (getenv(VARIABLE) == capture.assignment + sizeof VARIABLE) {
        unsetenv(VARIABLE);
    }
}

/* A line reads "DATE TIME [pid=1 tid=1] ERROR  source:67 text". */
static void take_line(const char *line, char *complaint, size_t capacity)
{
    const char *level = strstr(line, "] ");
    hr_log(HR_LOG_DEBUG, "cuFile: %s", level != NULL ? level + 2 : line);
    int text = 0;
    if (level != NULL && capacity > 0 && *complaint == '\0' &&
        sscanf(level, "] ERROR %*s %n", &text) == 0 && text > 0) {
        snprintf(complaint, capacity, "%s", level + text);
    }
}

static void take_new_lines(char *complaint, size_t capacity)
{
    /* The program may have closed the descriptor and reused its number for its own file. */
    if (!hr_is_same_file(capture.fd, &capture.identity)) {
        capture.fd = -1;
    }
    char text[4096];
    ssize_t length;
    while (capture.fd >= 0 &&
           (length = pread(capture.fd, text, sizeof text - 1, capture.consumed)) > 0) {
        char *end = memrchr(text, '\n', (size_t)length);
        if (end == NULL && (size_t)length < sizeof text - 1) {
            break; /* the rest of the line is yet to come */
        }
        end = end != NULL ? end : text + length - 1;
        *end = '\0';
        for (char *rest = text; rest != NULL;) {
            take_line(strsep(&rest, "\n"), complaint, capacity);
        }
        capture.consumed += end + 1 - text;
        fallocate(capture.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, capture.consumed);
    }
}

void hr_cufile_log_begin(void)
{
    pthread_mutex_lock(&capture.lock);
    take_new_lines(NULL, 0);
}

void hr_cufile_log_end(char *complaint, size_t capacity)
{
    if (capacity > 0) {
        *complaint = '\0';
    }
    take_new_lines(complaint, capacity);
    pthread_mutex_unlock(&capture.lock);
}

void hr_cufile_log_flush(void)
{
    hr_cufile_log_begin();
    hr_cufile_log_end(NULL, 0);
}
