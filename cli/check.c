/* headrace check */

#include "check_probe.h"
#include "check_text.h"
#include "json_output.h"
#include "options.h"

static const char usage[] =
    "usage: headrace check [OPTIONS]\n\n"
    "Says whether GPUDirect Storage (GDS) can work on this machine, and what to mend if not.\n"
    "It needs no privileges, and a GPU only to probe. The exit status is 0 whatever the "
    "verdict.\n\n"
    "  --probe FILE  let cuFile read the start of FILE into GPU 0, and take the verdict from that\n"
    "  --root DIR    look up /proc, /sys, /dev, /run and /etc under DIR\n"
    "  --json        print the findings and the verdict as JSON\n";

struct checking {
    const char *root;
    const char *probed_path;
    bool json;
};

static enum status parse_arguments(int argc, char **argv, struct checking *checking)
{
    const struct command_option options[] = {
        {"--root", parse_text, (void *)&checking->root},
        {"--probe", parse_text, (void *)&checking->probed_path},
        {"--json", NULL, &checking->json},
        {0},
    };
    enum status status = parse_options(argc, argv, usage, options);
    if (status == SUCCESS && optind < argc) {
        complain("check takes only options; see `headrace check --help`");
        return BAD_USAGE;
    }
    return status;
}

static json_object *finding_to_json(const hr_finding *finding)
{
    json_object *json = new_object();
    put(json, "topic", new_string(finding->topic));
    put(json, "subject", new_string(finding->subject));
    put(json, "status", new_string(hr_finding_status_name(finding->status)));
    put(json, "value", new_string(finding->value));
    put(json, "meaning", new_string(finding->meaning));
    put(json, "remedy", new_string(finding->remedy));
    put(json, "gpu", new_string(finding->gpu));
    put(json, "origin", new_string(finding->origin));
    return json;
}

static void print_as_json(const hr_check_result *result, const hr_verdict *verdict)
{
    static const char *const outlooks[] = {[HR_GDS_UNKNOWN] = "unknown",
                                           [HR_GDS_IMPOSSIBLE] = "impossible",
                                           [HR_GDS_POSSIBLE] = "possible"};
    json_object *json = new_object();
    json_object *summary = put(json, "verdict", new_object());
    put(summary, "gds", new_string(outlooks[verdict->gds]));
    put(summary, "reason", new_string(verdict->reason));
    put(summary, "first", verdict->first != NULL ? finding_to_json(verdict->first) : NULL);
    json_object *findings = put(json, "findings", new_array());
    const hr_finding *finding;
    for (size_t i = 0; (finding = hr_check_finding(result, i)) != NULL; i++) {
        append(findings, finding_to_json(finding));
    }
    print_json(json, "\n");
}

enum status run_check(int argc, char **argv)
{
    struct checking checking = {0};
    enum status status = parse_arguments(argc, argv, &checking);
    if (status != SUCCESS) {
        return status;
    }
    hr_check_result *result;
    if (hr_check(checking.root, &result) < 0) {
        return library_failure(NULL);
    }
    hr_verdict verdict = *hr_check_verdict(result);
    if (checking.probed_path != NULL) {
        status = probe_file(checking.probed_path, &verdict);
    }
    if (status == SUCCESS) {
        (checking.json ? print_as_json : print_check_text)(result, &verdict);
    }
    hr_check_free(result);
    return status;
}
