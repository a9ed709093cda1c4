#include "observe/check/mounts.h"

#include <string.h>
#include <sys/stat.h>

#include "base/arith.h"

static const char types_without_data[] =
    "autofs binfmt_misc bpf cgroup cgroup2 configfs debugfs devpts devtmpfs efivarfs fusectl "
    "hugetlbfs mqueue nfsd nsfs proc pstore rpc_pipefs securityfs selinuxfs sysfs tracefs";

struct line {
    struct hr_mount mount;
    char *mount_options;
    char *super_options;
    bool is_subtree; /* a bind mount of a part of the file system */
};

/* The kernel writes a space, a tab, a newline and a backslash as three octal digits. */
static char *unescape(char *text)
{
    char *out = text;
    for (const char *in = text; *in != '\0';) {
        int code = in[0] == '\\' && strspn(in + 1, "01234567") >= 3
                       ? (in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0')
                       : 0;
        bool is_escape = code > 0 && code <= UCHAR_MAX;
        *out++ = (char)(is_escape ? code : *in);
        in += is_escape ? 4 : 1;
    }
    *out = '\0';
    return text;
}

/* ID PARENT MAJOR:MINOR ROOT POINT OPTIONS [TAG...] - TYPE SOURCE SUPER_OPTIONS */
static bool parse_line(char *text, struct line *line)
{
    char *second_half = strstr(text, " - ");
    if (second_half == NULL) {
        return false;
    }
    *second_half = '\0';
    second_half += strlen(" - ");
    strsep(&text, " ");
    strsep(&text, " ");
    const char *device = strsep(&text, " ");
    const char *root = strsep(&text, " ");
    char *point = strsep(&text, " ");
    line->mount_options = strsep(&text, " ");
    char *type = strsep(&second_half, " ");
    char *source = strsep(&second_half, " ");
    line->super_options = second_half;
    if (line->mount_options == NULL || line->super_options == NULL ||
        device[strspn(device, "0123456789:")] != '\0') {
        return false;
    }
    line->mount = (struct hr_mount){.point = unescape(point),
                                    .type = unescape(type),
                                    .source = unescape(source),
                                    .device = device};
    line->is_subtree = strcmp(root, "/") != 0;
    return true;
}

static bool is_within(const char *path, const char *folder)
{
    return hr_starts_with(path, folder) && strchr("/", path[strlen(folder)]) != NULL;
}

static bool is_system_mount(const struct hr_mount *mount)
{
    static const char *const folders[] = {"/boot", "/dev", "/proc", "/snap", "/sys"};
    if (hr_has_word(types_without_data, " ", mount->type) ||
        (is_within(mount->point, "/run") &&
         hr_kind_of_file_system(mount->type) == HR_FS_COMPAT_ONLY)) {
        return true;
    }
    for (size_t i = 0; i < HR_COUNT_OF(folders); i++) {
        if (is_within(mount->point, folders[i])) {
            return !is_within(mount->point, "/dev/shm");
        }
    }
    return false;
}

/* A GPU container has dozens. Major 0 is left alone, as a dead server would hang the lookup. */
static bool is_single_file(struct hr_survey *survey, const struct line *line)
{
    struct stat status;
    return line->is_subtree && !hr_starts_with(line->mount.device, "0:") &&
           stat(hr_survey_format(survey, "%s%s", survey->root, line->mount.point), &status) == 0 &&
           !S_ISDIR(status.st_mode);
}

/* Leaves out what the mount's options say already, and an overlay's lines of folders. */
static const char *join_options(struct hr_survey *survey, const struct line *line)
{
    size_t capacity = strlen(line->mount_options) + strlen(line->super_options) + 2;
    char *joined = hr_survey_alloc(survey, capacity, 1);
    if (joined == NULL) {
        return "";
    }
    char *end = stpcpy(joined, line->mount_options);
    for (char *rest = line->super_options; rest != NULL;) {
        const char *option = strsep(&rest, ",");
        if (strcmp(option, "rw") != 0 && !hr_has_word(line->mount_options, ",", option) &&
            !hr_starts_with(option, "lowerdir") && !hr_starts_with(option, "upperdir=") &&
            !hr_starts_with(option, "workdir=")) {
            *end++ = ',';
            end = stpcpy(end, option);
        }
    }
    return unescape(joined);
}

/* A later mount on the same point covers the earlier one. */
static void add(struct hr_mounts *mounts, const struct hr_mount *mount)
{
    size_t index = 0;
    while (index < mounts->count && strcmp(mounts->items[index].point, mount->point) != 0) {
        index++;
    }
    mounts->items[index] = *mount;
    mounts->count += index == mounts->count;
}

struct hr_mounts hr_mounts_read(struct hr_survey *survey)
{
    struct hr_mounts mounts = {0};
    char *rest = hr_survey_text(survey, "proc/self", "mountinfo");
    if (rest == NULL) {
        return mounts;
    }
    size_t lines = 1;
    for (const char *at = rest; *at != '\0'; at++) {
        lines += *at == '\n';
    }
    mounts.items = hr_survey_alloc(survey, lines, sizeof *mounts.items);
    mounts.is_complete = true;
    while (mounts.items != NULL && rest != NULL) {
        struct line line;
        if (!parse_line(strsep(&rest, "\n"), &line)) {
            mounts.is_complete = false;
        } else if (!is_system_mount(&line.mount) && !is_single_file(survey, &line)) {
            line.mount.options = join_options(survey, &line);
            add(&mounts, &line.mount);
        }
    }
    return mounts;
}

const struct hr_mount *hr_mounts_find_user_rdma(const struct hr_mounts *mounts)
{
    for (size_t i = 0; i < mounts->count; i++) {
        if (hr_kind_of_file_system(mounts->items[i].type) == HR_FS_USER_RDMA) {
            return &mounts->items[i];
        }
    }
    return NULL;
}
