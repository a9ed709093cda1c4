#include "remote/stores/s3/chain.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"
#include "remote/http/provider.h"
#include "remote/stores/s3/profile.h"

#define TOKEN_FILE_VARIABLE "AWS_WEB_IDENTITY_TOKEN_FILE"

/* What the options, the variables and the profile say. With neither keys nor a role, nothing. */
struct finding {
    struct hr_profile profile; /* owns the keys that are from a file */
    const char *id;
    const char *secret;
    const char *token;
    char role[128]; /* names the setting that calls for the provider, or is empty */
};

static bool take_keys(struct finding *found, const char *id, const char *secret, const char *token)
{
    found->id = id;
    found->secret = secret;
    found->token = token;
    return true;
}

/* All three come from one file. */
static bool find_in_section(struct finding *found, const struct hr_ini *file, const char *section)
{
    const char *id = hr_ini_value(file, section, "aws_access_key_id");
    const char *token = hr_ini_value(file, section, "aws_security_token");
    return id != NULL && *id != '\0' &&
           take_keys(found, id, hr_ini_value(file, section, "aws_secret_access_key"),
                     token != NULL ? token : hr_ini_value(file, section, "aws_session_token"));
}

static bool find_setting(struct finding *found, const char *key)
{
    return hr_profile_value(&found->profile, key) != NULL &&
           snprintf(found->role, sizeof found->role, "the %s of the profile '%.48s'", key,
                    found->profile.name) > 0;
}

static bool find_variable(struct finding *found, const char *name)
{
    return HR_FIRST_VARIABLE(name) != NULL &&
           snprintf(found->role, sizeof found->role, "the role in %s", name) > 0;
}

/* A profile that an option names shuts out the variables for keys and for a web identity. */
static bool find_in_profile(struct finding *found, bool heeds_variables)
{
    const struct hr_profile *profile = &found->profile;
    return find_setting(found, "role_arn") ||
           (heeds_variables && find_variable(found, TOKEN_FILE_VARIABLE)) ||
           find_setting(found, "web_identity_token_file") || find_setting(found, "sso_role_name") ||
           find_setting(found, "sso_account_id") ||
           find_in_section(found, &profile->credentials, profile->in_credentials) ||
           find_setting(found, "login_session") || find_setting(found, "credential_process") ||
           find_in_section(found, &profile->config, profile->in_config) ||
           find_variable(found, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") ||
           find_variable(found, "AWS_CONTAINER_CREDENTIALS_FULL_URI") ||
           find_setting(found, "sso_session") || find_setting(found, "sso_start_url") ||
           (heeds_variables && find_variable(found, "AWS_ROLE_ARN"));
}

/* Clear the profile in any case. */
static int find(const hr_remote *access, struct finding *found)
{
    *found = (struct finding){0};
    char *const *options = access->options;
    bool heeds_variables = options[HR_ACCESS_PROFILE] == NULL;
    const char *id = heeds_variables ? HR_FIRST_VARIABLE("AWS_ACCESS_KEY_ID") : NULL;
    int rc = 0;
    if (options[HR_ACCESS_KEY_ID] != NULL || options[HR_ACCESS_SECRET_KEY] != NULL) {
        take_keys(found, options[HR_ACCESS_KEY_ID], options[HR_ACCESS_SECRET_KEY],
                  options[HR_ACCESS_SESSION_TOKEN]);
    } else if (id != NULL) {
        take_keys(found, id, HR_FIRST_VARIABLE("AWS_SECRET_ACCESS_KEY"),
                  HR_FIRST_VARIABLE("AWS_SECURITY_TOKEN", "AWS_SESSION_TOKEN"));
    } else {
        rc = hr_profile_read(options[HR_ACCESS_PROFILE], &found->profile);
        rc = rc < 0 ? rc : hr_profile_check(&found->profile);
        if (rc == 0) {
            find_in_profile(found, heeds_variables);
        }
    }
    return rc;
}

/* A key that is too long is left without its final zero, so that the keyring refuses it. */
static void copy_key(char *key, size_t capacity, const char *value)
{
    memccpy(key, value != NULL ? value : "", '\0', capacity);
}

/* Finding no keys is no failure, unless a role was to give them. */
static bool fetch_static_keys(void *access, hr_credentials *keys)
{
    struct finding found;
    int rc = find(access, &found);
    if (rc == 0 && found.role[0] != '\0') {
        rc = hr_fail(HR_ERROR_SYSTEM, EACCES,
                     "%s needs an AWS SDK; call hr_set_key_provider or hr_remote_set_credentials",
                     found.role);
    }
    if (rc < 0) {
        snprintf(keys->failure, sizeof keys->failure, "%s", hr_last_error()->cause);
    }
    copy_key(keys->access_key_id, sizeof keys->access_key_id, found.id);
    copy_key(keys->secret_access_key, sizeof keys->secret_access_key, found.secret);
    copy_key(keys->session_token, sizeof keys->session_token, found.token);
    hr_profile_clear(&found.profile);
    return rc == 0;
}

/* Whether the chain's last links could hold keys: older tools' files, and an instance's role. */
static bool is_worth_a_look(void)
{
    const char *disabled = getenv("AWS_EC2_METADATA_DISABLED");
    const char *boto = getenv("BOTO_CONFIG");
    return disabled == NULL || strcasecmp(disabled, "true") != 0 ||
           getenv("AWS_CREDENTIAL_FILE") != NULL ||
           (boto != NULL ? hr_profile_has_file(boto)
                         : hr_profile_has_file("/etc/boto.cfg") || hr_profile_has_file("~/.boto"));
}

static int ask_provider(const hr_remote *access, const char *region, const struct finding *found,
                        struct hr_keyring **keyring)
{
    static const char *const variables[] = {"AWS_", "BOTO_", "HOME=", NULL};
    hr_key_request request = {.size = sizeof request,
                              .service = "s3",
                              .name = access->options[HR_ACCESS_PROFILE],
                              .region = region};
    struct hr_key_setup setup = {.variables = variables,
                                 .files = found->profile.text.data,
                                 .role = found->role[0] != '\0' ? found->role : NULL};
    return hr_provider_keyring(&request, &setup, keyring);
}

int hr_aws_keyring(hr_remote *access, const char *region, struct hr_keyring **keyring)
{
    *keyring = hr_keyring_retain(access->keyring);
    if (*keyring != NULL) {
        return 0;
    }
    /* A fault in the files is left to the first fetch, which finds it again. */
    struct finding found;
    int rc = find(access, &found);
    bool is_open = rc == 0 && found.id == NULL && found.secret == NULL;
    if (is_open && (found.role[0] != '\0' || is_worth_a_look())) {
        rc = ask_provider(access, region, &found, keyring);
    }
    hr_profile_clear(&found.profile);
    if (rc == -ENOMEM || *keyring != NULL) {
        return rc;
    }
    *keyring =
        hr_keyring_new((struct hr_key_source){.fetch = fetch_static_keys, .user_data = access});
    return *keyring != NULL ? 0 : hr_fail_no_memory();
}
