/* Takes a transfer as far as its plan, and describes that. */
#include "headrace/explain.h"

#include <stdio.h>

#include "base/arith.h"
#include "base/sized.h"
#include "cufile/registry.h"
#include "cufile/split.h"
#include "engine/transfer.h"

/* From the plan's own tasks for cuFile, or else from those that it would get if it had them all. */
static int predict_split(struct hr_transfer *transfer, hr_cufile_split *split)
{
    struct hr_plan *plan = &transfer->plan;
    if (plan->cufile_chunk_count == 0) {
        hr_plan_free(plan);
        transfer->facts.resident = HR_RESIDENT_NEVER;
        transfer->facts.cufile = HR_CUFILE_ALWAYS;
        int rc = hr_transfer_make_plan(transfer);
        if (rc < 0) {
            return rc;
        }
    }
    struct hr_split_rules rules = hr_split_rules();
    split->parallelism = rules.parallelism;
    split->threshold = rules.threshold;
    split->slice_size = rules.slice_size;
    for (size_t i = 0; i < plan->chunk_count; i++) {
        if (hr_chunk_is_for_cufile(&plan->chunks[i])) {
            split->tasks++;
            split->task_size = hr_max(split->task_size, plan->chunks[i].length);
            split->operations += hr_split_count(&rules, plan->chunks[i].length);
        }
    }
    if (split->tasks > 0) {
        split->pieces = hr_split_count(&rules, split->task_size);
        split->piece_size = hr_divide_up(split->task_size, split->pieces);
    }
    return 0;
}

/* The route that cuFile's bytes should be found to have taken. */
static hr_route expect_verdict(struct hr_transfer *transfer, bool is_registered)
{
    struct hr_gds *gds = &transfer->gds;
    if (gds->obstacle[0] == '\0') {
        transfer->reasons |= is_registered ? HR_BECAUSE(REGISTERED) : HR_BECAUSE(UNREGISTERED);
    }
    if (gds->before.obstacle != NULL) {
        gds->verdict.doubt = gds->before.obstacle;
        transfer->reasons |= HR_BECAUSE(CUFILE_UNVERIFIED);
        return HR_ROUTE_CUFILE_UNVERIFIED;
    }
    transfer->reasons |= HR_BECAUSE(ONLY_EXPECTED);
    return gds->obstacle[0] != '\0' ? HR_ROUTE_CUFILE_COMPAT : HR_ROUTE_GDS;
}

static void describe_plan(struct hr_transfer *transfer, hr_explanation *explanation)
{
    const struct hr_plan *plan = &transfer->plan;
    hr_route cufile_route = plan->cufile_chunk_count > 0
                                ? expect_verdict(transfer, explanation->cufile.registered)
                                : HR_ROUTE_CUFILE_UNVERIFIED;
    for (size_t i = 0; i < plan->chunk_count; i++) {
        const struct hr_chunk *chunk = &plan->chunks[i];
        explanation->routes[hr_chunk_is_for_cufile(chunk) ? cufile_route : chunk->route] +=
            plan->parts != NULL ? hr_plan_wanted(plan, chunk) : chunk->length;
        explanation->task_size = hr_max(explanation->task_size, chunk->length);
    }
    explanation->tasks = plan->chunk_count;
    explanation->threads = plan->workers;
    hr_transfer_collect_reasons(transfer);
    explanation->reason_count = hr_transfer_write_reasons(transfer, explanation->reasons);
}

static int explain(struct hr_transfer *transfer, hr_explanation *explanation)
{
    transfer->gds.is_explained = true;
    int rc = hr_gds_check(transfer);
    if (rc == 0) {
        rc = hr_transfer_plan(transfer);
    }
    if (rc < 0 && hr_last_error()->kind == HR_ERROR_ROUTE) {
        explanation->refused = true;
        snprintf(explanation->reasons[explanation->reason_count++], HR_REASON_MAX,
                 "The read would fail: %.*s.", HR_REASON_MAX - 32, hr_last_error()->cause);
        rc = hr_file_measure(transfer->file, &transfer->facts.size);
    }
    if (rc < 0) {
        return rc;
    }
    explanation->device = transfer->memory.device;
    explanation->nbytes = hr_plan_length(HR_READ, &transfer->extent);
    explanation->cufile.registered =
        explanation->nbytes > 0 &&
        hr_registry_covers(transfer->extent.address, explanation->nbytes);
    if (!explanation->refused) {
        describe_plan(transfer, explanation);
    }
    return transfer->file->sources == NULL ? predict_split(transfer, &explanation->cufile) : 0;
}

/* Stands for a buffer that is yet to be allocated: aligned to any page, and nobody's memory. */
#define NEW_BUFFER ((void *)(uintptr_t)(1ULL << 62))

static int describe_memory(struct hr_transfer *transfer, const void *buffer, int device)
{
    if (buffer != NULL) {
        return hr_memory_identify(buffer, transfer->extent.length, &transfer->memory);
    }
    if (device < 0) {
        return device >= HR_DEVICE_PINNED ? 0 : hr_fail_argument("there is no device %d", device);
    }
    transfer->memory = (struct hr_memory){.kind = HR_MEMORY_GPU, .device = device};
    char name[8];
    return hr_device_name(device, name, sizeof name);
}

int hr_explain(hr_file *file, void *buffer, size_t size, uint64_t offset, int device,
               const hr_options *options, hr_explanation *explanation)
{
    if (file == NULL || hr_sized_check(&hr_sized_explanation, explanation) < 0) {
        return hr_fail_argument("cannot explain: the file is NULL, or the explanation was not "
                                "started with HR_EXPLANATION_INIT");
    }
    hr_explanation whole = HR_EXPLANATION_INIT;
    struct hr_transfer_arguments arguments =
        hr_arguments_at(HR_READ, file, buffer != NULL ? buffer : NEW_BUFFER, size, offset, options);
    struct hr_transfer transfer;
    int rc = hr_transfer_describe(&transfer, &arguments);
    if (rc == 0) {
        rc = describe_memory(&transfer, buffer, device);
    }
    if (rc == 0) {
        rc = explain(&transfer, &whole);
    }
    hr_sized_write(&hr_sized_explanation, &whole, explanation);
    hr_plan_free(&transfer.plan);
    hr_window_release(transfer.resident.window);
    return rc < 0 ? hr_fail_during("explain", file->path) : 0;
}
