#include "formats/tensors/choice.h"

#include <stdio.h>
#include <string.h>

#include "formats/tensors/names.h"

/* Which of a folder's files is taken for its checkpoint, best last. */
enum preference {
    NOT_A_CHECKPOINT,
    OTHER_FILE,
    OTHER_INDEX,
    USUAL_FILE,
    USUAL_INDEX
};

static enum preference preference_of(const char *name)
{
    if (name[0] == '.' || strlen(name) > NAME_MAX) {
        return NOT_A_CHECKPOINT;
    }
    if (hr_ends_with(name, HR_INDEX_SUFFIX)) {
        return strcmp(name, HR_USUAL_INDEX) == 0 ? USUAL_INDEX : OTHER_INDEX;
    }
    if (hr_ends_with(name, HR_SAFETENSORS_SUFFIX)) {
        return strcmp(name, HR_USUAL_FILE) == 0 ? USUAL_FILE : OTHER_FILE;
    }
    return NOT_A_CHECKPOINT;
}

/* Taking a shard for the whole checkpoint would silently leave tensors out. */
static bool is_named_like_a_shard(const char *name)
{
    const char *of = strstr(name, "-of-");
    return of != NULL && of > name && strchr("0123456789", of[-1]) != NULL && of[4] >= '0' &&
           of[4] <= '9';
}

int hr_choice_consider(void *argument, const char *name)
{
    struct hr_choice *choice = argument;
    enum preference preference = preference_of(name);
    if (preference > choice->best) {
        *choice = (struct hr_choice){.best = preference};
        snprintf(choice->name, sizeof choice->name, "%s", name);
    }
    choice->count += preference == choice->best;
    return 0;
}

int hr_choice_check(const struct hr_choice *choice)
{
    if (choice->best == NOT_A_CHECKPOINT) {
        return hr_fail(HR_ERROR_SYSTEM, ENOENT, "the folder has no safetensors file or index");
    }
    if (choice->best == OTHER_FILE && is_named_like_a_shard(choice->name)) {
        return hr_fail_format("the folder has shards such as '%s', but no index", choice->name);
    }
    return choice->count == 1
               ? 0
               : hr_fail_argument(
                     "the folder has %zu checkpoints, such as '%s'; give the path of one",
                     choice->count, choice->name);
}
