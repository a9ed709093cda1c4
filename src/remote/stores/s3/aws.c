#include "remote/stores/s3/aws.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "remote/stores/s3/profile.h"

#define ENDPOINT_KEY "endpoint_url"

static const char *either(const char *first, const char *second)
{
    return first != NULL ? first : second;
}

/* NULL if the setting is missing or empty. */
static const char *setting_of(const struct hr_profile *profile, const char *key)
{
    const char *value = hr_profile_value(profile, key);
    return value != NULL && *value != '\0' ? value : NULL;
}

/* For a nested value, which ends at a newline. */
static bool is_true(const char *value)
{
    return value != NULL && strcspn(value, "\n") == strlen("true") &&
           strncasecmp(value, "true", strlen("true")) == 0;
}

static bool is_on(const struct hr_profile *profile, const char *variable, const char *key)
{
    return strcasecmp(either(either(getenv(variable), hr_profile_value(profile, key)), ""),
                      "true") == 0;
}

/* AWS's tools ignore a misplaced endpoint, and send to AWS what was meant for another server. */
static bool has_stray_endpoint(const struct hr_profile *profile, const char *services)
{
    const struct hr_ini *config = &profile->config;
    const char *unprefixed =
        profile->in_config == NULL ? hr_ini_section(config, profile->name) : NULL;
    return hr_ini_mentions(config, profile->in_config, NULL, ENDPOINT_KEY) ||
           hr_ini_mentions(&profile->credentials, profile->in_credentials, NULL, ENDPOINT_KEY) ||
           hr_ini_mentions(config, services, "s3", ENDPOINT_KEY) ||
           hr_ini_value(config, services, ENDPOINT_KEY) != NULL ||
           hr_ini_value(config, unprefixed, ENDPOINT_KEY) != NULL ||
           hr_ini_value(config, unprefixed, "services") != NULL;
}

/* Sets the endpoint from the profile's [services] section, or else from the profile itself. */
static int take_profiles_endpoint(hr_remote *access, const struct hr_profile *profile)
{
    const char *name = hr_profile_value(profile, "services");
    const char *services = name != NULL ? hr_profile_section(profile, "services", name) : NULL;
    if (name != NULL && !hr_ini_mentions(&profile->config, services, NULL, "")) {
        return hr_fail_argument("AWS's config file has no section [services %.*s], or it is empty",
                                (int)strcspn(name, "\n"), name);
    }
    const char *block = hr_ini_value(&profile->config, services, "s3");
    const char *nested = hr_ini_nested_value(block, ENDPOINT_KEY);
    if (nested != NULL && strcspn(nested, "\n") > 0) {
        char *endpoint = strndup(nested, strcspn(nested, "\n"));
        int rc =
            endpoint != NULL ? hr_remote_set(access, "endpoint", endpoint) : hr_fail_no_memory();
        free(endpoint);
        return rc;
    }
    const char *endpoint = setting_of(profile, ENDPOINT_KEY);
    if ((block != NULL && *block != '\n') ||
        (endpoint == NULL && has_stray_endpoint(profile, services))) {
        return hr_fail_argument(
            "the profile '%.64s' has an endpoint where AWS's tools do not look. In the config "
            "file, "
            "endpoint_url belongs in [profile NAME] itself, or indented under 's3 =' in its "
            "[services NAME]",
            profile->name);
    }
    return hr_remote_set(access, "endpoint", endpoint);
}

/* In the order of AWS's command line. */
static int choose_endpoint(hr_remote *access, const struct hr_profile *profile,
                           const struct hr_saved_error *fault, struct hr_aws_variant *variant)
{
    bool is_ignored =
        is_on(profile, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls");
    const char *endpoint = HR_FIRST_VARIABLE("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
    if (endpoint != NULL && !is_ignored) {
        return hr_remote_set(access, "endpoint", endpoint);
    }
    const char *for_s3 =
        hr_ini_nested_value(hr_profile_value(profile, "s3"), "use_dualstack_endpoint");
    variant->is_fips = is_on(profile, "AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint");
    variant->is_dual_stack =
        is_true(for_s3) || is_on(profile, "AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint");
    int rc = fault->code < 0 ? hr_error_restore(fault) : hr_profile_check(profile);
    return rc < 0 || is_ignored ? rc : take_profiles_endpoint(access, profile);
}

static int take_configured_endpoint(hr_remote *access, struct hr_aws_variant *variant)
{
    static const char *const names[] = {"aws", "aws-fips", "aws-dualstack", "aws-fips-dualstack"};
    const char *endpoint = access->options[HR_ACCESS_CONFIGURED_ENDPOINT];
    for (size_t i = 0; i < HR_COUNT_OF(names); i++) {
        if (strcmp(endpoint, names[i]) == 0) {
            *variant = (struct hr_aws_variant){.is_fips = i % 2 == 1, .is_dual_stack = i >= 2};
            return 0;
        }
    }
    return hr_remote_set(access, "endpoint", endpoint);
}

/* Some names stand for a region's FIPS host. */
static int choose_region(hr_remote *access, const char *configured, struct hr_aws_variant *variant)
{
    const char *name = either(access->options[HR_ACCESS_REGION],
                              HR_FIRST_VARIABLE("AWS_REGION", "AWS_DEFAULT_REGION"));
    variant->is_region_assumed = either(name, configured) == NULL;
    name = either(either(name, configured), "us-east-1");
    size_t start = hr_starts_with(name, "fips-") ? strlen("fips-") : 0;
    size_t end = strlen(name) - (hr_ends_with(name + start, "-fips") ? strlen("-fips") : 0);
    variant->is_fips |= end - start < strlen(name);
    char *region = strndup(name + start, end - start);
    int rc = region == NULL
                 ? hr_fail_no_memory()
                 : hr_remote_set(access, "region",
                                 strcmp(region, "aws-global") == 0 ? "us-east-1" : region);
    free(region);
    return rc;
}

/* AWS's tools take a style that they do not know for auto. */
static int take_addressing_style(hr_remote *access, const struct hr_profile *profile)
{
    static const char *const styles[] = {"path", "virtual"};
    const char *style = hr_ini_nested_value(hr_profile_value(profile, "s3"), "addressing_style");
    for (size_t i = 0; style != NULL && i < HR_COUNT_OF(styles); i++) {
        if (hr_starts_with(style, styles[i]) && strcspn(style, "\n") == strlen(styles[i])) {
            return hr_remote_set(access, "addressing_style", styles[i]);
        }
    }
    return 0;
}

int hr_aws_complete(hr_remote *access, struct hr_aws_variant *variant)
{
    /* Files that are forbidden or malformed are an error only if they decide the endpoint. */
    struct hr_profile profile;
    struct hr_saved_error fault = {.kind = HR_ERROR_SYSTEM};
    if (hr_profile_read(access->options[HR_ACCESS_PROFILE], &profile) < 0) {
        hr_error_save(&fault);
    }
    char *const *options = access->options;
    bool has_own_configuration = options[HR_ACCESS_CONFIGURED_ENDPOINT] != NULL;
    int rc =
        fault.kind == HR_ERROR_SYSTEM && fault.code < 0 && fault.code != -EACCES ? fault.code : 0;
    if (rc == 0 && options[HR_ACCESS_ENDPOINT] == NULL) {
        rc = has_own_configuration ? take_configured_endpoint(access, variant)
                                   : choose_endpoint(access, &profile, &fault, variant);
    }
    rc = rc < 0
             ? rc
             : choose_region(access, has_own_configuration ? NULL : setting_of(&profile, "region"),
                             variant);
    if (rc == 0 && options[HR_ACCESS_ENDPOINT] == NULL && variant->is_fips &&
        hr_starts_with(options[HR_ACCESS_REGION], "cn-")) {
        rc = hr_fail_argument("AWS has no FIPS endpoint in China");
    }
    if (rc == 0 && options[HR_ACCESS_ADDRESSING_STYLE] == NULL && !has_own_configuration) {
        rc = take_addressing_style(access, &profile);
    }
    if (rc == 0 && options[HR_ACCESS_CA_FILE] == NULL) {
        rc = hr_remote_set(
            access, "ca_file",
            either(HR_FIRST_VARIABLE("AWS_CA_BUNDLE"), setting_of(&profile, "ca_bundle")));
    }
    hr_profile_clear(&profile);
    return rc;
}

void hr_aws_add_host(struct hr_text *url, const char *region, struct hr_aws_variant variant)
{
    static const struct {
        const char *start; /* of its regions' names */
        const char *domain;
    } partitions[] = {
        {"cn-", ".amazonaws.com.cn"},    {"eusc-", ".amazonaws.eu"},
        {"us-iso-", ".c2s.ic.gov"},      {"us-isob-", ".sc2s.sgov.gov"},
        {"eu-isoe-", ".cloud.adc-e.uk"}, {"us-isof-", ".csp.hci.ic.gov"},
        {"", ".amazonaws.com"},
    };
    size_t i = 0;
    while (!hr_starts_with(region, partitions[i].start)) {
        i++;
    }
    hr_text_format(url, "s3%s.%s%s%s", variant.is_fips ? "-fips" : "",
                   variant.is_dual_stack ? "dualstack." : "", region, partitions[i].domain);
}
