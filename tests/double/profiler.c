/* A stand-in for a profiler. NVTX loads it from NVTX_INJECTION64_PATH, and it prints each event. */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

static nvtxDomainHandle_t create_domain(const char *name)
{
    static char domain;
    dprintf(2, "domain %s\n", name);
    return (nvtxDomainHandle_t)&domain;
}

static nvtxRangeId_t start(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event)
{
    (void)domain;
    static _Atomic nvtxRangeId_t last_range;
    nvtxRangeId_t range = ++last_range;
    dprintf(2, "start %" PRIu64 " %" PRIu64 " %s\n", range, event->payload.ullValue,
            event->message.ascii);
    return range;
}

static void end(nvtxDomainHandle_t domain, nvtxRangeId_t range)
{
    (void)domain;
    dprintf(2, "end %" PRIu64 "\n", range);
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event)
{
    (void)domain;
    return dprintf(2, "push %" PRIu64 " %s\n", event->payload.ullValue, event->message.ascii) < 0;
}

static int pop(nvtxDomainHandle_t domain)
{
    (void)domain;
    return dprintf(2, "pop\n") < 0;
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size)) {
        return 0;
    }
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *table[NVTX_CBID_CORE2_DomainRangeStartEx] = (NvtxFunctionPointer)start;
    *table[NVTX_CBID_CORE2_DomainRangeEnd] = (NvtxFunctionPointer)end;
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
