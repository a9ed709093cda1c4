/* Takes a read as far as its plan, and describes that. */
#include "headrace/explain.h"

#include <stdio.h>

#include "base/sized.h"
#include "cufile/registry.h"
#include "cufile/split.h"
#include "engine/accept.h"
#include "routes/cufile/cufile.h"

/* Stands for a buffer that is yet to be allocated: aligned to any page, and nobody's memory. */
#define NEW_BUFFER ((void *)(uintptr_t)(1ULL << 62))

static void describe_split(const struct hr_plan *plan, hr_cufile_split *split)
{
    struct hr_split_rules rules = hr_split_rules();
    split->parallelism = rules.parallelism;
    split->threshold = rules.threshold;
    split->slice_size = rules.slice_size;
    for (size_t i = 0; i < plan->chunk_count; i++) {
        if (plan->chunks[i].kind == HR_BY_CUFILE) {
            split->tasks++;
            split->task_size = hr_max(split->task_size, plan->chunks[i].length);
            split->operations += hr_split_count(&rules, plan->chunks[i].length);
        }
    }
    if (split->tasks > 0) {
        split->pieces = hr_split_count(&rules, split->task_size);
        split->piece_size = hr_divide_up(split->task_size, split->pieces);
    }
}

/* From the plan's own tasks for cuFile, or else from those that it would get if it had them all. */
static int predict_split(const struct hr_transfer *transfer, hr_cufile_split *split)
{
    if (transfer->plan.chunks_of[HR_BY_CUFILE] > 0) {
        describe_split(&transfer->plan, split);
        return 0;
    }
    struct hr_source source = *transfer->source;
    struct hr_extents extents = *transfer->extents;
    struct hr_plan_input input = hr_transfer_plan_input(transfer);
    struct hr_plan plan;
    source.facts = (struct hr_source_facts){.size = source.facts.size, .cufile = HR_CUFILE_ALWAYS};
    extents.sources = &source;
    input.extents = &extents;
    int rc = hr_plan_make(&input, &plan);
    describe_split(&plan, split);
    hr_plan_free(&plan);
    return rc;
}

static void describe_plan(const struct hr_transfer *transfer, hr_explanation *explanation)
{
    const struct hr_plan *plan = &transfer->plan;
    hr_route cufile_route = plan->chunks_of[HR_BY_CUFILE] > 0
                                ? hr_gds_predict(transfer, explanation->cufile.registered)
                                : HR_ROUTE_CUFILE_UNVERIFIED;
    for (size_t i = 0; i < plan->chunk_count; i++) {
        const struct hr_chunk *chunk = &plan->chunks[i];
        explanation->routes[chunk->kind == HR_BY_CUFILE ? cufile_route : chunk->route] +=
            chunk->kind == HR_BY_MIRRORS ? hr_plan_wanted(plan, chunk) : chunk->length;
        explanation->task_size = hr_max(explanation->task_size, chunk->length);
    }
    explanation->tasks = plan->chunk_count;
    explanation->threads = plan->workers;
}

/* A route's refusal is an answer, and not an error. */
static int describe_refusal(struct hr_transfer *transfer, hr_explanation *explanation)
{
    struct hr_source *source = transfer->source;
    explanation->refused = true;
    snprintf(explanation->reasons[explanation->reason_count++], HR_REASON_MAX,
             "The read would fail: %.*s.", HR_REASON_MAX - 32, hr_last_error()->cause);
    hr_plan_free(&transfer->plan);
    int rc = hr_file_measure(source->file, &source->facts.size);
    hr_extents_clip(transfer->extents, source);
    return rc;
}

static int explain(struct hr_accepted *accepted, hr_explanation *explanation)
{
    struct hr_transfer *transfer = &accepted->run.transfer;
    const struct hr_extents *extents = &accepted->extents;
    int rc = hr_run_init(&accepted->run, &accepted->call, &accepted->extents);
    transfer->is_explained = true;
    if (rc == 0 && !hr_run_prepare(&accepted->run)) {
        rc = hr_call_status(&accepted->call);
    }
    if (rc < 0 && hr_last_error()->kind == HR_ERROR_ROUTE) {
        rc = describe_refusal(transfer, explanation);
    }
    if (rc == 0) {
        explanation->device = extents->memory.device;
        explanation->nbytes = transfer->source->total;
        explanation->cufile.registered =
            explanation->nbytes > 0 && hr_registry_covers(extents->buffer, explanation->nbytes);
        describe_plan(transfer, explanation);
        rc = transfer->source->file->mirrors == NULL ? predict_split(transfer, &explanation->cufile)
                                                     : 0;
    }
    hr_run_finish(&accepted->run);
    if (rc == 0 && !explanation->refused) {
        explanation->reason_count =
            hr_tally_write_reasons(&accepted->call.tally, explanation->reasons);
    }
    return rc;
}

static int describe_memory(struct hr_extents *extents, const void *buffer, int device)
{
    if (buffer != NULL) {
        return hr_memory_identify(buffer, extents->buffer_size, &extents->memory);
    }
    if (device < 0) {
        return device >= HR_DEVICE_PINNED ? 0 : hr_fail_argument("there is no device %d", device);
    }
    extents->memory = (struct hr_memory){.kind = HR_MEMORY_GPU, .device = device};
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
    struct hr_accepted accepted;
    int rc = hr_describe(&accepted,
                         &(struct hr_arguments){HR_READ, file, buffer != NULL ? buffer : NEW_BUFFER,
                                                size, options, .offset = offset});
    rc = rc < 0 ? rc : describe_memory(&accepted.extents, buffer, device);
    rc = rc < 0 ? rc : explain(&accepted, &whole);
    hr_sized_write(&hr_sized_explanation, &whole, explanation);
    hr_extents_free(&accepted.extents);
    return rc < 0 ? hr_fail_during("explain", file->path) : 0;
}
