/*
 * The order of a save's steps, on any store:
 *
 *   lease -> reclaim -> shards -> check -> commit -> delete the rival -> end the lease -> reclaim
 */
#include <string.h>

#include "base/thread.h"
#include "formats/tensors/packed.h"
#include "save/lease.h"
#include "save/reclaim.h"
#include "save/rival.h"

/* A larger object goes up in parts, which outlast a kill. */
#define LARGEST_SINGLE_UPLOAD (8 * HR_MIB)

struct hr_commit {
    uint64_t token;
    struct hr_lease lease;
    struct hr_saved_error listing_error;
    struct hr_marks earlier; /* those of the saves that were running when this one began */
    bool knows_earlier;
    struct hr_predecessor at_start;
    struct hr_predecessor at_end;
    size_t shards_started;
    struct hr_output list; /* the mark that lists the replaced shards, if it has a name */
};

static bool is_large_upload(const struct hr_save_job *job)
{
    const struct hr_output *output = hr_layout_outputs(&job->layout);
    uint64_t most = hr_output_size(output);
    most += output->is_packed ? hr_packed_front_size(0, output->block_count) : 0;
    return job->store->folder == NULL && most > LARGEST_SINGLE_UPLOAD;
}

static bool has_abandoned(const struct hr_marks *marks)
{
    for (size_t i = 0; i < marks->count; i++) {
        if (marks->items[i].is_abandoned) {
            return true;
        }
    }
    return false;
}

/* Leases are listed before the index is read, so an earlier save shows in one or the other. */
static int find_earlier_saves(struct hr_save_job *job, struct hr_commit *commit, bool wants_lease)
{
    struct hr_store *store = job->store;
    const struct hr_target *target = &job->target;
    if (wants_lease ||
        (store->folder != NULL ? hr_disk_is_due_for_listing(store) : target->rival[0] != '\0')) {
        int rc = hr_marks_find(store, &commit->earlier);
        commit->knows_earlier = rc == 0;
        store->refuses_listing = hr_listing_is_refused(rc);
        hr_error_save(&commit->listing_error);
    }
    return target->replaces && (wants_lease || job->began != 0)
               ? hr_predecessor_find(job, &commit->at_start)
               : 0;
}

static int take_lease(struct hr_save_job *job, struct hr_commit *commit, bool wants_lease)
{
    struct hr_store *store = job->store;
    const struct hr_target *target = &job->target;
    job->has_lease = wants_lease && !store->refuses_listing;
    commit->token = hr_token_new(store->id, job->has_lease);
    int rc = job->has_lease
                 ? hr_lease_begin(&commit->lease, store,
                                  hr_mark_new(HR_MARK_LEASE, target->name, commit->token))
                 : 0;
    /* The keys may be good for the one object alone, which can do without a lease. */
    if (rc == -EACCES && !target->is_sharded) {
        job->has_lease = false;
        rc = hr_lease_end(&commit->lease, false);
    }
    /* Reclaim first, since what dead saves left may take the room that this save needs. */
    if ((rc == 0 || rc == -ENOSPC || rc == -EDQUOT) && has_abandoned(&commit->earlier)) {
        hr_reclaim(job, NULL);
        rc = rc < 0 ? store->calls->touch(store, commit->lease.name, NULL) : 0;
    }
    return rc;
}

static int write_shards(struct hr_save_job *job, struct hr_commit *commit)
{
    char prefix[NAME_MAX + 1];
    hr_shard_prefix(job->target.name, prefix);
    int rc = hr_layout_name_shards(&job->layout, prefix, commit->token);
    if (rc == 0 && job->store->writer->add_shards != NULL) {
        return job->store->writer->add_shards(job, &commit->shards_started);
    }
    while (rc == 0 && commit->shards_started < job->layout.outputs.count) {
        rc = job->store->writer->add(job,
                                     hr_layout_outputs(&job->layout) + commit->shards_started++);
    }
    return rc;
}

static bool was_made_later(const struct hr_save_job *job, const struct hr_entry_status *at_start,
                           const struct hr_entry_status *now)
{
    return job->began != 0 && now->version != at_start->version && now->created > job->began &&
           now->modified > job->began;
}

/*
 * No two machines' clocks are compared. A save that was neither running nor committed when this one
 * began has started later. So has one whose file the store itself says was made later.
 */
static bool is_from_later_save(const struct hr_save_job *job, const struct hr_commit *commit,
                               const struct hr_predecessor *end)
{
    const struct hr_predecessor *start = &commit->at_start;
    uint64_t token = hr_index_token(&end->index);
    /* Only a native token shows a lease, but a local folder's id may differ between mounts. */
    bool had_lease = job->store->folder != NULL ? token != HR_NO_TOKEN
                                                : hr_token_is_native(token, job->store->id);
    bool has_later_index = job->has_lease && commit->knows_earlier && start->is_known &&
                           had_lease && token != commit->token &&
                           token != hr_index_token(&start->index) &&
                           hr_marks_lease(&commit->earlier, token) == NULL;
    return has_later_index || was_made_later(job, &start->status, &end->status) ||
           (end->rivals[0].name != NULL &&
            was_made_later(job, &start->rivals[0].status, &end->rivals[0].status));
}

/*
 * Records the old shards for the next save, in case this one is killed. Beside an index, native
 * shards need no record, since their names identify them.
 */
static int list_replaced_shards(struct hr_save_job *job, struct hr_commit *commit)
{
    const struct hr_predecessor *old = &commit->at_end;
    const struct hr_array *placements = &old->index.placements;
    bool is_found_anyway =
        job->target.is_sharded && hr_token_is_native(hr_index_token(&old->index), job->store->id);
    if (job->store->refuses_listing || commit->list.name[0] != '\0' || old->index_is_link ||
        placements->count == 0 || is_found_anyway) {
        return 0;
    }
    struct hr_mark mark = hr_mark_new(HR_MARK_REPLACED, job->target.name, commit->token);
    hr_mark_name(&mark, commit->list.name);
    int rc = hr_index_write(&commit->list.frame, placements->items, placements->count, 0);
    return rc < 0 ? rc : job->store->writer->add(job, &commit->list);
}

int hr_commit_check(struct hr_save_job *job)
{
    struct hr_commit *commit = job->commit;
    if (!job->target.replaces) {
        return 0;
    }
    hr_predecessor_free(&commit->at_end);
    int rc = hr_predecessor_find(job, &commit->at_end);
    rc = rc < 0 ? rc : list_replaced_shards(job, commit);
    rc = rc == 0 && job->target.is_sharded ? hr_lease_confirm(&commit->lease) : rc;
    bool is_overtaken = job->turn.is_overtaken || is_from_later_save(job, commit, &commit->at_end);
    return rc == 0 && is_overtaken ? HR_OVERTAKEN : rc;
}

static void roll_back(struct hr_save_job *job, struct hr_commit *commit)
{
    struct hr_store *store = job->store;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < commit->shards_started; i++) {
        rc = store->calls->remove(store, hr_layout_outputs(&job->layout)[i].name, NULL);
    }
    if (rc == 0 && commit->list.name[0] != '\0') {
        rc = store->calls->remove(store, commit->list.name, NULL);
    }
    /* A lease that stays makes the next save look for what else is left. */
    if (hr_lease_end(&commit->lease, rc == 0) < 0 || rc < 0) {
        hr_store_warn(store,
                      "The files of an unfinished save could not be deleted from '%.150s': %s.",
                      job->target.folder_path, hr_last_error()->cause);
    }
}

/* A save of the other form may have committed between the check and the commit, and missed ours. */
static int remove_rivals(struct hr_save_job *job, struct hr_commit *commit, bool *had_rival)
{
    struct hr_predecessor since = {0};
    bool is_newcomer = hr_rival_has_changed(job, &commit->at_end) &&
                       hr_predecessor_find(job, &since) == 0 &&
                       !is_from_later_save(job, commit, &since);
    const struct hr_predecessor *old = is_newcomer ? &since : &commit->at_end;
    *had_rival = old->rivals[0].name != NULL;
    int rc = hr_rivals_remove(job, old);
    hr_predecessor_free(&since);
    return rc;
}

static int tidy(struct hr_save_job *job, struct hr_commit *commit)
{
    const struct hr_predecessor *old = &commit->at_end;
    bool had_rival;
    int rc = remove_rivals(job, commit, &had_rival);
    struct hr_saved_error error;
    hr_error_save(&error);
    /* The lease ends first, so of two saves that end together one reclaims the other's shards. */
    if (hr_lease_end(&commit->lease, true) < 0) {
        hr_store_warn(job->store, "The empty file '%.100s' could not be deleted: %s.",
                      commit->lease.name, hr_last_error()->cause);
    }
    job->has_lease = false;
    /* A link's shards are another checkpoint's. */
    struct hr_listing replaced = {0};
    if (!old->index_is_link) {
        hr_add_shards_of(&old->index, &replaced);
    }
    if (!job->store->refuses_listing &&
        (job->target.is_sharded || had_rival || has_abandoned(&commit->earlier))) {
        hr_reclaim(job, &replaced);
    } else if (rc == 0 && replaced.count > 0) {
        hr_reclaim_unlisted(job, &replaced);
        hr_store_warn(job->store,
                      "The folder '%.100s' cannot be listed, so only the old shards that Headrace "
                      "wrote were deleted, and no other index was looked for: %.150s.",
                      job->target.folder_path, commit->listing_error.cause);
    }
    hr_listing_free(&replaced);
    return rc < 0 ? hr_error_restore(&error) : 0;
}

static int write_and_commit(struct hr_save_job *job, struct hr_commit *commit)
{
    bool is_sharded = job->target.is_sharded;
    bool wants_lease = is_sharded || (is_large_upload(job) && !job->target.is_under_lease);
    int rc = find_earlier_saves(job, commit, wants_lease);
    rc = rc < 0 ? rc : take_lease(job, commit, wants_lease);
    rc = rc == 0 && is_sharded ? write_shards(job, commit) : rc;
    return rc < 0 ? rc
                  : job->store->writer->commit(job, is_sharded ? &job->layout.index
                                                               : hr_layout_outputs(&job->layout));
}

int hr_commit_run(struct hr_save_job *job)
{
    unsigned fork_generation = hr_fork_generation();
    struct hr_commit commit = {0};
    job->commit = &commit;
    int rc = write_and_commit(job, &commit);
    if (fork_generation != hr_fork_generation()) {
        return hr_fail_stranded();
    }
    struct hr_saved_error error;
    hr_error_save(&error);
    if (rc == 0) {
        rc = tidy(job, &commit);
        hr_error_save(&error);
    } else if (job->may_be_committed) {
        /* Both checkpoints must stay whole, until a later save can see which of them is there. */
        if (job->store->folder == NULL) {
            hr_lease_linger(&commit.lease);
        }
        hr_lease_end(&commit.lease, false);
    } else {
        roll_back(job, &commit);
    }
    if (rc == HR_OVERTAKEN) {
        hr_store_warn(job->store,
                      "A save to '%.200s' that started later ended first, so that one "
                      "stays.",
                      job->path);
    }
    hr_marks_free(&commit.earlier);
    hr_predecessor_free(&commit.at_start);
    hr_predecessor_free(&commit.at_end);
    free(commit.list.frame.data);
    return rc < 0 ? hr_error_restore(&error) : 0;
}
