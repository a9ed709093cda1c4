/*
 * What a wheel puts on the PATH. It becomes the command in the package, which lies beside the
 * libraries that it needs. A Python script would start slowly, and would change the signals and the
 * locale that `headrace run` passes on.
 */
#include <errno.h>
#include <glob.h>
#include <headrace/common.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define CANNOT_RUN 126
#define NOT_FOUND 127

/*
 * From the launcher's folder: in an environment, after `pip install --target`, and in an unpacked
 * wheel, to which uv may link.
 */
#define PACKAGES "/../{lib*/python3*/*-packages,.,..}/"

/* Several Pythons may share that folder, so one that has this release's metadata comes first. */
#define COMMAND PACKAGES "{headrace-" HR_VERSION ".dist-info/../,}headrace/_bin/headrace"

int main(int argc, char **argv)
{
    (void)argc;
    char self[PATH_MAX];
    if (realpath("/proc/self/exe", self) == NULL &&
        realpath((const char *)getauxval(AT_EXECFN), self) == NULL) {
        perror("headrace: cannot find where this command is installed");
        return NOT_FOUND;
    }
    /* The folder may have a pattern's characters in its name. */
    char pattern[(2 * PATH_MAX) + sizeof COMMAND];
    char *end = pattern;
    for (const char *at = self, *name = strrchr(self, '/'); at < name; *end++ = *at++) {
        if (strchr("*?[{},\\", *at) != NULL) {
            *end++ = '\\';
        }
    }
    memcpy(end, COMMAND, sizeof COMMAND);

    glob_t found;
    if (glob(pattern, GLOB_BRACE, NULL, &found) != 0) {
        fprintf(stderr, "headrace: its package is not beside '%s'; use `python -m headrace`\n",
                self);
        return NOT_FOUND;
    }
    /* NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): they are the caller's own. */
    execv(found.gl_pathv[0], argv);
    fprintf(stderr, "headrace: cannot run '%s': %s\n", found.gl_pathv[0], strerror(errno));
    globfree(&found);
    return CANNOT_RUN;
}
