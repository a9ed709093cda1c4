/*
 * fuse_double BACKING MOUNT [-o OPTIONS]
 *
 * Prints "mounted", and answers each line of input with one. It unmounts when its input ends, so
 * also when the test that started it dies.
 */
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fuse_double.h"

/* Each request that a freeze holds takes a thread. */
#define MAX_THREADS 4096

#define OPTION(name) {#name "=%d", offsetof(struct options, name), 0}

struct options options;

static const struct fuse_opt option_table[] = {
    OPTION(latency_us),   OPTION(attribute_ms), OPTION(rename_errno), OPTION(link_errno),
    OPTION(unlink_errno), OPTION(lock_errno),   OPTION(sequential),   OPTION(overwrite),
    OPTION(streaming),    FUSE_OPT_END};

static void *start(struct fuse_conn_info *connection, struct fuse_config *config)
{
    (void)connection;
    config->entry_timeout = config->attr_timeout = options.attribute_ms / 1000.0;
    config->nullpath_ok = 1;
    /* Otherwise libfuse renames an open file in place of deleting it. */
    config->hard_remove = options.sequential || options.rename_errno != 0;
    return NULL;
}

static void *serve_requests(void *fuse)
{
    struct fuse_loop_config *config = fuse_loop_cfg_create();
    fuse_loop_cfg_set_max_threads(config, MAX_THREADS);
    fuse_loop_mt(fuse, config);
    fuse_loop_cfg_destroy(config);
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("usage: fuse_double BACKING MOUNT [-o OPTIONS]\n", stderr);
        return 2;
    }
    const char *backing = argv[1];
    const char *mount = argv[2];
    argv[2] = argv[0];
    struct fuse_args arguments = FUSE_ARGS_INIT(argc - 2, argv + 2);
    if (fuse_opt_parse(&arguments, &options, option_table, NULL) != 0 || chdir(backing) != 0) {
        return 2;
    }
    if (options.sequential) {
        fuse_opt_add_arg(&arguments, "-ofsname=mountpoint-s3");
    }
    umask(0);
    signal(SIGINT, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    struct fuse_operations operations = options.sequential  ? sequential_operations()
                                        : options.streaming ? streaming_operations()
                                                            : passthrough_operations();
    operations.init = start;
    struct fuse *fuse = fuse_new(&arguments, &operations, sizeof operations, NULL);
    if (fuse == NULL) {
        return 2;
    }
    if (fuse_mount(fuse, mount) != 0) {
        return 1;
    }
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve_requests, fuse) == 0) {
        puts("mounted");
        fflush(stdout);
        serve_commands();
    }
    /* Exiting fails whatever is still open on the mount. */
    fuse_unmount(fuse);
    _exit(0);
}
