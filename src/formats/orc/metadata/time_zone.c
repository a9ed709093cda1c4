#include "formats/orc/metadata/time_zone.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

#define DEFAULT_FOLDER "/usr/share/zoneinfo"
#define MAX_FILE_SIZE HR_MIB

#define DIGITS "0123456789"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" DIGITS "_+-/"

struct known_zone {
    struct known_zone *next;
    struct hr_orc_time_zone zone;
    char key[]; /* its name and folder, or its fixed offset */
};

/* It only grows, so it needs no lock. Two threads may both add a zone, which does no harm. */
static struct known_zone *_Atomic known_zones;

/* Java's own abbreviations, which tzdata lacks. */
static const char *expand(const char *name)
{
    static const char *const names[][2] = {
        {"ACT", "Australia/Darwin"},
        {"AET", "Australia/Sydney"},
        {"AGT", "America/Argentina/Buenos_Aires"},
        {"ART", "Africa/Cairo"},
        {"AST", "America/Anchorage"},
        {"BET", "America/Sao_Paulo"},
        {"BST", "Asia/Dhaka"},
        {"CAT", "Africa/Harare"},
        {"CNT", "America/St_Johns"},
        {"CST", "America/Chicago"},
        {"CTT", "Asia/Shanghai"},
        {"EAT", "Africa/Addis_Ababa"},
        {"ECT", "Europe/Paris"},
        {"IET", "America/Indiana/Indianapolis"},
        {"IST", "Asia/Kolkata"},
        {"JST", "Asia/Tokyo"},
        {"MIT", "Pacific/Apia"},
        {"NET", "Asia/Yerevan"},
        {"NST", "Pacific/Auckland"},
        {"PLT", "Asia/Karachi"},
        {"PNT", "America/Phoenix"},
        {"PRT", "America/Puerto_Rico"},
        {"PST", "America/Los_Angeles"},
        {"SST", "Pacific/Guadalcanal"},
        {"VST", "Asia/Ho_Chi_Minh"},
    };
    for (size_t i = 0; i < HR_COUNT_OF(names); i++) {
        if (strcmp(name, names[i][0]) == 0) {
            return names[i][1];
        }
    }
    return name;
}

/* Takes UTC's many names, and Java's GMT+8, GMT-0330 and +08:00. */
static bool parse_fixed(const char *name, int32_t *offset)
{
    *offset = 0;
    const char *bare = hr_starts_with(name, "Etc/") ? name + strlen("Etc/") : name;
    if (*name == '\0' ||
        hr_has_word("UTC UCT UT Z Zulu Universal GMT GMT0 GMT+0 GMT-0 Greenwich", " ", bare)) {
        return true;
    }
    name += hr_starts_with(name, "GMT") || hr_starts_with(name, "UTC") ? 3 : 0;
    if (*name != '+' && *name != '-') {
        return false;
    }
    size_t digits = strspn(name + 1, DIGITS);
    const char *rest = name + 1 + digits;
    bool has_colon = *rest == ':' && digits <= 2 && strspn(rest + 1, DIGITS) == 2;
    if (digits < 1 || digits > 4 || rest[has_colon ? 3 : 0] != '\0') {
        return false;
    }
    long number = strtol(name + 1, NULL, 10);
    long hours = digits > 2 ? number / 100 : number;
    long minutes = digits > 2 ? number % 100 : (has_colon ? strtol(rest + 1, NULL, 10) : 0);
    *offset = (int32_t)((hours * 60) + minutes) * (*name == '-' ? -60 : 60);
    return hours < 24 && minutes < 60;
}

bool hr_time_zone_is_utc(const char *name)
{
    int32_t offset = 0;
    return parse_fixed(name, &offset) && offset == 0;
}

/* With no dot in it, a name cannot lead out of the folder. */
static bool is_plain_name(const char *name)
{
    return name[strspn(name, NAME_CHARACTERS)] == '\0' && *name != '/' &&
           strstr(name, "//") == NULL;
}

static int read_file(const char *folder, const char *name, struct hr_text *text)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX) {
        return ENAMETOOLONG;
    }
    return hr_text_read_file(text, path, MAX_FILE_SIZE);
}

/* Debian packs the files of old names such as US/Pacific apart, but lists them as "L NEW OLD". */
static int read_linked_file(const char *folder, const char *name, struct hr_text *text)
{
    struct hr_text list = {0};
    int errnum = ENOENT;
    bool has_list = read_file(folder, "tzdata.zi", &list) == 0 && list.length > 0;
    char *rest = has_list ? list.data : NULL;
    for (char *line; errnum == ENOENT && (line = strsep(&rest, "\n")) != NULL;) {
        const char *kind = strsep(&line, " ");
        const char *target = strsep(&line, " ");
        if (line != NULL && strcmp(kind, "L") == 0 && strcmp(line, name) == 0) {
            errnum = read_file(folder, target, text);
        }
    }
    free(list.data);
    return errnum;
}

static int read_zone(const char *folder, const char *name, struct hr_orc_time_zone *zone)
{
    struct hr_text text = {0};
    int errnum = read_file(folder, name, &text);
    errnum = errnum == ENOENT ? read_linked_file(folder, name, &text) : errnum;
    int rc = 0;
    if (errnum == 0) {
        rc = hr_tzif_parse((const uint8_t *)text.data, text.length, zone);
        rc = rc < 0 ? hr_fail_within("its writer's time zone", name) : 0;
    } else if (errnum == ENOENT || errnum == ENOTDIR || errnum == EINVAL) {
        rc = hr_fail_format("its writer's time zone '%s' is not in %s; install the package tzdata, "
                            "or set TZDIR to a folder that has it",
                            name, folder);
    } else {
        rc = hr_fail(HR_ERROR_SYSTEM, errnum, "cannot read its writer's time zone '%s' in %s: %s",
                     name, folder, hr_errno_text(errnum));
    }
    free(text.data);
    return rc;
}

static int make_fixed(int32_t offset, struct hr_orc_time_zone *zone)
{
    int64_t *times = malloc(sizeof *times);
    int32_t *offsets = malloc(sizeof *offsets);
    *zone = (struct hr_orc_time_zone){times, offsets, .count = 1, .cycle_start = INT64_MAX};
    if (times == NULL || offsets == NULL) {
        return hr_fail_no_memory();
    }
    *times = INT64_MIN;
    *offsets = offset;
    return 0;
}

static int32_t offset_at(const struct hr_orc_time_zone *zone, int64_t time)
{
    int32_t offset = 0;
    for (uint32_t i = 0; i < zone->count && zone->times[i] <= time; i++) {
        offset = zone->offsets[i];
    }
    return offset;
}

/* Takes the table over, unless it fails. */
static int remember(const char *key, struct hr_orc_time_zone table,
                    const struct hr_orc_time_zone **zone)
{
    size_t size = strlen(key) + 1;
    struct known_zone *known = malloc(sizeof *known + size);
    if (known == NULL) {
        return hr_fail_no_memory();
    }
    memcpy(known->key, key, size);
    known->zone = table;
    known->zone.epoch =
        HR_ORC_EPOCH - offset_at(&table, HR_ORC_EPOCH - offset_at(&table, HR_ORC_EPOCH));
    known->next = known_zones;
    while (!atomic_compare_exchange_weak(&known_zones, &known->next, known)) {
    }
    *zone = &known->zone;
    return 0;
}

int hr_time_zone_find(const char *name, const struct hr_orc_time_zone **zone)
{
    *zone = NULL;
    int32_t offset = 0;
    bool is_fixed = parse_fixed(name, &offset);
    if (is_fixed && offset == 0) {
        return 0;
    }
    if (!is_fixed && !is_plain_name(name)) {
        return hr_fail_format("the name of its writer's time zone is invalid");
    }
    const char *folder = secure_getenv("TZDIR");
    folder = folder != NULL && *folder != '\0' ? folder : DEFAULT_FOLDER;
    char key[PATH_MAX];
    if (is_fixed) {
        snprintf(key, sizeof key, "%d", offset);
    } else {
        snprintf(key, sizeof key, "%s in %s", name, folder);
    }
    for (const struct known_zone *known = known_zones; known != NULL; known = known->next) {
        if (strcmp(known->key, key) == 0) {
            *zone = &known->zone;
            return 0;
        }
    }
    struct hr_orc_time_zone table = {0};
    int rc = is_fixed ? make_fixed(offset, &table) : read_zone(folder, expand(name), &table);
    rc = rc < 0 ? rc : remember(key, table, zone);
    if (rc < 0) {
        free((void *)table.times);
        free((void *)table.offsets);
    }
    return rc;
}
