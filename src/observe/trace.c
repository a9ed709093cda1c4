#include "observe/trace.h"

#include <pthread.h>
#include <stdio.h>

#include <nvtx3/nvToolsExt.h>

/* NULL unless a profiler is attached. */
static nvtxDomainHandle_t domain;

static void create_domain(void)
{
    domain = nvtxDomainCreateA("headrace");
}

static nvtxEventAttributes_t describe(const char *name, uint64_t nbytes)
{
    return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64,
                                   .payload.ullValue = nbytes,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = name};
}

uint64_t hr_trace_start(const char *operation, const char *path, uint64_t nbytes)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_domain);
    if (domain == NULL) {
        return 0;
    }
    char name[512];
    snprintf(name, sizeof name, "%s %s", operation, path);
    nvtxEventAttributes_t attributes = describe(name, nbytes);
    return nvtxDomainRangeStartEx(domain, &attributes);
}

void hr_trace_end(uint64_t range)
{
    if (domain != NULL) {
        nvtxDomainRangeEnd(domain, range);
    }
}

void hr_trace_push(const char *name, uint64_t nbytes)
{
    if (domain != NULL) {
        nvtxEventAttributes_t attributes = describe(name, nbytes);
        nvtxDomainRangePushEx(domain, &attributes);
    }
}

void hr_trace_pop(void)
{
    if (domain != NULL) {
        nvtxDomainRangePop(domain);
    }
}
