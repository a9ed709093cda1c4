#include "remote/stores/s3/profile.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "remote/http/access.h"
#include "remote/stores/expand.h"

static int read_text(const char *path, struct hr_text *text)
{
    int errnum = hr_text_read_file(text, path, SIZE_MAX);
    /* A container's user often may not look into the home folder, which then has nothing for it. */
    if (errnum == ENOENT || errnum == ENOTDIR || errnum == EINVAL ||
        (errnum == EACCES && faccessat(AT_FDCWD, path, F_OK, AT_EACCESS) < 0)) {
        return 0;
    }
    if (errnum != 0) {
        return hr_fail_errno(errnum);
    }
    return strlen(text->data) < text->length ? hr_fail_argument("it is not text") : 0;
}

static int read_file(const char *variable, const char *usual, struct hr_ini *ini,
                     struct hr_text *both)
{
    const char *given = HR_FIRST_VARIABLE(variable);
    struct hr_text path = {0};
    struct hr_text text = {0};
    int rc = hr_expand_path(given != NULL ? given : usual, &path);
    if (rc == 0 && (read_text(path.data, &text) < 0 ||
                    (text.length > 0 && hr_ini_parse(ini, text.data) < 0))) {
        rc = hr_fail_within("AWS's file", path.data);
    }
    hr_text_format(both, "%zu\n%s", text.length, text.length > 0 ? text.data : "");
    free(path.data);
    free(text.data);
    return rc < 0 ? rc : hr_text_check(both);
}

bool hr_profile_has_file(const char *given)
{
    struct hr_text path = {0};
    struct stat status;
    bool is_file = hr_expand_path(given, &path) == 0 && stat(path.data, &status) == 0 &&
                   S_ISREG(status.st_mode);
    free(path.data);
    return is_file;
}

/* Whether the text is that one word, once a shell has taken its quotes off. */
static bool is_quoted_word(const char *text, const char *word)
{
    char quote = '\0';
    for (; *text != '\0' && (quote != '\0' || (*text != ' ' && *text != '\t')); text++) {
        if (quote == '\0' ? *text == '"' || *text == '\'' : *text == quote) {
            quote = (char)(quote == '\0' ? *text : '\0');
            continue;
        }
        bool is_escape = *text == '\\' && text[1] != '\0' &&
                         (quote == '\0' || (quote == '"' && strchr("\"\\", text[1]) != NULL));
        text += is_escape;
        if (*text != *word++) {
            return false;
        }
    }
    return quote == '\0' && *word == '\0' && text[strspn(text, " \t")] == '\0';
}

/* Without quotes, a name that has spaces means nothing to AWS's tools, so it is taken as meant. */
static bool is_bare_name(const char *text, const char *name)
{
    size_t length = strlen(name);
    return strncmp(text, name, length) == 0 && text[length + strspn(text + length, " \t")] == '\0';
}

const char *hr_profile_section(const struct hr_profile *profile, const char *kind, const char *name)
{
    char *const *sections = (char *const *)profile->config.sections.items;
    bool is_default = strcmp(kind, "profile") == 0 && strcmp(name, "default") == 0;
    const char *found = NULL;
    for (size_t i = 0; i < profile->config.sections.count; i++) {
        const char *section = sections[i];
        const char *rest = section + strcspn(section, " \t");
        rest += strspn(rest, " \t");
        bool is_named = hr_starts_with(section, kind) &&
                        (is_quoted_word(rest, name) || is_bare_name(rest, name));
        found = is_named || (is_default && strcmp(section, name) == 0) ? section : found;
    }
    return found;
}

int hr_profile_read(const char *name, struct hr_profile *profile)
{
    name = name != NULL ? name : HR_FIRST_VARIABLE("AWS_PROFILE", "AWS_DEFAULT_PROFILE");
    *profile =
        (struct hr_profile){.name = name != NULL ? name : "default", .is_chosen = name != NULL};
    int rc = read_file("AWS_CONFIG_FILE", "~/.aws/config", &profile->config, &profile->text);
    rc = rc < 0 ? rc
                : read_file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials",
                            &profile->credentials, &profile->text);
    if (rc == 0) {
        profile->in_config = hr_profile_section(profile, "profile", profile->name);
        profile->in_credentials = hr_ini_section(&profile->credentials, profile->name);
    }
    return rc;
}

void hr_profile_clear(struct hr_profile *profile)
{
    hr_ini_clear(&profile->config);
    hr_ini_clear(&profile->credentials);
    free(profile->text.data);
}

int hr_profile_check(const struct hr_profile *profile)
{
    return profile->is_chosen && profile->in_config == NULL && profile->in_credentials == NULL
               ? hr_fail(HR_ERROR_SYSTEM, EACCES, "the profile '%.64s' does not exist",
                         profile->name)
               : 0;
}

const char *hr_profile_value(const struct hr_profile *profile, const char *key)
{
    const char *value = hr_ini_value(&profile->credentials, profile->in_credentials, key);
    return value != NULL ? value : hr_ini_value(&profile->config, profile->in_config, key);
}
