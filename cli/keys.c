#include "keys.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define PYTHON_VARIABLE "HEADRACE_KEYS_PYTHON"

/* The descriptor on which Python answers, so that nothing which it prints is taken for keys. */
#define CHANNEL 3

struct python {
    char program[2 * PATH_MAX];
    char script[2 * PATH_MAX]; /* empty if this command is not a wheel's */
};

/* Cuts off the path's last name, and returns that. */
static const char *go_up(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash == NULL) {
        return "";
    }
    *slash = '\0';
    return slash + 1;
}

/* `packages` is PREFIX/lib/python3.N/site-packages, unless pip was given --target. */
static void find_owner(char *packages, struct python *python)
{
    go_up(packages);
    const char *version = go_up(packages);
    go_up(packages);
    if (strncmp(version, "python3.", strlen("python3.")) != 0) {
        return;
    }
    const char *const names[] = {version, "python3"};
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        snprintf(python->program, sizeof python->program, "%s/bin/%.32s", packages, names[i]);
        if (access(python->program, X_OK) == 0) {
            return;
        }
    }
    /* ~/.local and Debian's /usr/local have packages for a Python that is elsewhere. */
    snprintf(python->program, sizeof python->program, "%.32s", version);
}

/* A wheel's command is headrace/_bin/headrace among its packages. */
static void find_python(struct python *python)
{
    *python = (struct python){.program = "python3"};
    char path[PATH_MAX];
    if (realpath("/proc/self/exe", path) != NULL) {
        go_up(path);
        if (strcmp(go_up(path), "_bin") == 0) {
            snprintf(python->script, sizeof python->script, "%s/_keys/__main__.py", path);
            go_up(path);
            find_owner(path, python);
        }
    }
    const char *chosen = getenv(PYTHON_VARIABLE);
    if (chosen != NULL && *chosen != '\0') {
        snprintf(python->program, sizeof python->program, "%s", chosen);
    }
}

/* Gives 0 or an errno. -P keeps the current folder's modules out. */
static int start(struct python *python, const hr_key_request *request, int channel, pid_t *pid)
{
    char *arguments[] = {python->program,
                         "-P",
                         python->script[0] != '\0' ? python->script : "-mheadrace._keys",
                         (char *)request->service,
                         (char *)(request->name != NULL ? request->name : ""),
                         (char *)(request->region != NULL ? request->region : ""),
                         NULL};
    /* This thread blocks every signal, and Ctrl-C should reach the child. */
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int errnum = posix_spawn_file_actions_adddup2(&actions, channel, CHANNEL);
    for (int fd = STDOUT_FILENO; errnum == 0 && fd <= STDERR_FILENO; fd++) {
        errnum = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_WRONLY, 0);
    }
    if (errnum == 0) {
        errnum = posix_spawnp(pid, python->program, &actions, &attributes, arguments, environ);
    }
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return errnum;
}

/* One that is too long is left without its final zero, so that the library refuses it. */
static bool read_field(FILE *channel, char *field, size_t capacity)
{
    int byte;
    for (size_t i = 0; (byte = getc(channel)) > 0; i++) {
        if (i < capacity) {
            field[i] = (char)byte;
        }
    }
    return byte == 0;
}

/* Without a Python that has the package there may still be a public bucket to read. */
static bool cannot_look(const struct python *python, const char *fault, hr_credentials *keys)
{
    snprintf(keys->failure, sizeof keys->failure, "set " PYTHON_VARIABLE ", since %.120s %.80s",
             python->program, fault);
    return true;
}

static bool read_answer(const struct python *python, FILE *channel, hr_credentials *keys)
{
    if (!read_field(channel, NULL, 0)) {
        return cannot_look(python, "cannot import headrace", keys);
    }
    char has_succeeded = '0';
    char expires_at[24] = "";
    bool is_whole = read_field(channel, &has_succeeded, 1) &&
                    read_field(channel, expires_at, sizeof expires_at - 1) &&
                    read_field(channel, keys->access_key_id, sizeof keys->access_key_id) &&
                    read_field(channel, keys->secret_access_key, sizeof keys->secret_access_key) &&
                    read_field(channel, keys->session_token, sizeof keys->session_token) &&
                    read_field(channel, keys->region, sizeof keys->region - 1) &&
                    read_field(channel, keys->failure, sizeof keys->failure - 1);
    keys->expires_at = strtoll(expires_at, NULL, 10);
    if (!is_whole) {
        snprintf(keys->failure, sizeof keys->failure, "%.200s ended without an answer",
                 python->program);
    }
    return is_whole && has_succeeded == '1';
}

static bool ask_python(const hr_key_request *request, hr_credentials *keys)
{
    struct python python;
    find_python(&python);
    int ends[2] = {-1, -1};
    FILE *channel =
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? fdopen(ends[0], "r") : NULL;
    if (channel == NULL) {
        snprintf(keys->failure, sizeof keys->failure, "cannot talk to Python: %s", strerror(errno));
        close(ends[0]);
        close(ends[1]);
        return false;
    }
    pid_t pid = 0;
    int errnum = start(&python, request, ends[1], &pid);
    close(ends[1]);
    bool has_succeeded = errnum == 0 ? read_answer(&python, channel, keys)
                                     : cannot_look(&python, "cannot be run", keys);
    fclose(channel);
    if (errnum == 0) {
        waitpid(pid, NULL, 0);
    }
    return has_succeeded;
}

/* A refusal makes the library ask again, and a look that finds nothing may take seconds. */
bool provide_keys(void *user_data, const hr_key_request *request, hr_credentials *keys)
{
    (void)user_data;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static char last_miss[128];
    char question[sizeof last_miss];
    snprintf(question, sizeof question, "%s %s", request->service,
             request->name != NULL ? request->name : "");
    pthread_mutex_lock(&lock);
    bool has_missed = strcmp(question, last_miss) == 0;
    pthread_mutex_unlock(&lock);
    bool has_succeeded = has_missed || ask_python(request, keys);
    if (has_succeeded && keys->access_key_id[0] == '\0' && keys->session_token[0] == '\0' &&
        keys->failure[0] == '\0') {
        pthread_mutex_lock(&lock);
        memcpy(last_miss, question, sizeof question);
        pthread_mutex_unlock(&lock);
    }
    return has_succeeded;
}
