#include "remote/aws.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"

enum field {
    KEY_ID,
    SECRET_KEY,
    SESSION_TOKEN,
    REGION,
    ENDPOINT,
    FIELD_COUNT
};

static const char *const field_names[FIELD_COUNT] = {"aws_access_key_id", "aws_secret_access_key",
                                                     "aws_session_token", "region", "endpoint_url"};

/* Ways to get keys that take an SDK. */
static const char *const indirect_names[] = {"role_arn", "credential_process", "sso_session",
                                             "sso_start_url"};

struct profile {
    const char *name;
    bool is_chosen; /* and not just the default */
    bool exists;
    bool is_indirect;
    char *values[FIELD_COUNT];
};

static char *trim(char *text)
{
    while (*text == ' ' || *text == '\t') {
        text++;
    }
    char *end = strchr(text, '\0');
    while (end > text && strchr(" \t\r\n", end[-1]) != NULL) {
        *--end = '\0';
    }
    return text;
}

static bool starts_profile(char *section, const char *name, bool is_config)
{
    *strchrnul(section, ']') = '\0';
    section = trim(section);
    size_t prefix = strlen("profile ");
    if (is_config && strncmp(section, "profile ", prefix) == 0) {
        return strcmp(trim(section + prefix), name) == 0;
    }
    return strcmp(section, name) == 0 && (!is_config || strcmp(name, "default") == 0);
}

static void take_value(struct profile *profile, const char *name, const char *value)
{
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        if (strcasecmp(name, field_names[i]) == 0 && *value != '\0') {
            free(profile->values[i]);
            profile->values[i] = strdup(value);
        }
    }
    for (size_t i = 0; i < HR_COUNT_OF(indirect_names); i++) {
        profile->is_indirect |= strcasecmp(name, indirect_names[i]) == 0;
    }
}

static FILE *open_profile_file(const char *variable, const char *usual)
{
    const char *given = HR_FIRST_VARIABLE(variable);
    const char *name = given != NULL ? given : usual;
    const char *home = strncmp(name, "~/", 2) == 0 ? HR_FIRST_VARIABLE("HOME") : NULL;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", home != NULL ? home : "", name + (home != NULL));
    return fopen(path, "re");
}

/* A name without a value opens an indented block of one service's settings. */
static void read_profile_file(FILE *file, bool is_config, struct profile *profile)
{
    if (file == NULL) {
        return;
    }
    char *line = NULL;
    size_t capacity = 0;
    bool is_inside = false;
    size_t block_indent = SIZE_MAX;
    while (getline(&line, &capacity, file) > 0) {
        char *text = trim(line);
        char *equals = strchr(text, '=');
        size_t indent = (size_t)(text - line);
        if (*text == '[') {
            is_inside = starts_profile(text + 1, profile->name, is_config);
            profile->exists |= is_inside;
            block_indent = SIZE_MAX;
        } else if (is_inside && equals != NULL && *text != '#' && *text != ';' &&
                   indent <= block_indent) {
            *equals = '\0';
            const char *value = trim(equals + 1);
            block_indent = *value == '\0' ? indent : SIZE_MAX;
            take_value(profile, trim(text), value);
        }
    }
    free(line);
    fclose(file);
}

static struct profile read_profile(const hr_remote *access)
{
    const char *name = access->options[HR_ACCESS_PROFILE];
    name = name != NULL ? name : HR_FIRST_VARIABLE("AWS_PROFILE", "AWS_DEFAULT_PROFILE");
    struct profile profile = {.name = name != NULL ? name : "default", .is_chosen = name != NULL};
    read_profile_file(open_profile_file("AWS_CONFIG_FILE", "~/.aws/config"), true, &profile);
    read_profile_file(open_profile_file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"), false,
                      &profile);
    return profile;
}

static void free_profile(const struct profile *profile)
{
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        free(profile->values[i]);
    }
}

static const char *either(const char *first, const char *second)
{
    return first != NULL ? first : second;
}

int hr_aws_complete(hr_remote *access)
{
    struct profile profile = read_profile(access);
    const char *region = HR_FIRST_VARIABLE("AWS_REGION", "AWS_DEFAULT_REGION");
    const char *endpoint = HR_FIRST_VARIABLE("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
    int rc = 0;
    if (access->options[HR_ACCESS_REGION] == NULL) {
        rc = hr_remote_set(access, "region",
                           either(either(region, profile.values[REGION]), "us-east-1"));
    }
    if (rc == 0 && access->options[HR_ACCESS_ENDPOINT] == NULL) {
        rc = hr_remote_set(access, "endpoint", either(endpoint, profile.values[ENDPOINT]));
    }
    free_profile(&profile);
    return rc;
}

/* One that is too long is left without its end, for the keyring to refuse. */
static void copy_key(char *key, size_t capacity, const char *value)
{
    memccpy(key, either(value, ""), '\0', capacity);
}

static bool copy_keys(hr_credentials *keys, const char *id, const char *secret, const char *token)
{
    copy_key(keys->access_key_id, sizeof keys->access_key_id, id);
    copy_key(keys->secret_access_key, sizeof keys->secret_access_key, secret);
    copy_key(keys->session_token, sizeof keys->session_token, token);
    return id != NULL || secret != NULL;
}

bool hr_aws_fetch_keys(void *argument, hr_credentials *keys)
{
    const hr_remote *access = argument;
    char *const *options = access->options;
    if (copy_keys(keys, options[HR_ACCESS_KEY_ID], options[HR_ACCESS_SECRET_KEY],
                  options[HR_ACCESS_SESSION_TOKEN]) ||
        (options[HR_ACCESS_PROFILE] == NULL &&
         copy_keys(keys, HR_FIRST_VARIABLE("AWS_ACCESS_KEY_ID"),
                   HR_FIRST_VARIABLE("AWS_SECRET_ACCESS_KEY"),
                   HR_FIRST_VARIABLE("AWS_SESSION_TOKEN")))) {
        return true;
    }
    struct profile profile = read_profile(access);
    const char *fault = NULL;
    if (profile.is_chosen && !profile.exists) {
        fault = "does not exist";
    } else if (profile.is_indirect) {
        fault =
            "needs an AWS SDK for its role, process or sign-in; give a callback or a boto3 session";
    } else {
        copy_keys(keys, profile.values[KEY_ID], profile.values[SECRET_KEY],
                  profile.values[SESSION_TOKEN]);
    }
    if (fault != NULL) {
        snprintf(keys->failure, sizeof keys->failure, "the profile '%.64s' %s", profile.name,
                 fault);
    }
    free_profile(&profile);
    return fault == NULL;
}
