/* The rest of cuFile's calls. They are here so that programs load, and never reach NVIDIA's. */
#include "front.h"

/* It reads no argument, so one signature does for all. */
#define UNSUPPORTED(name)                                                                          \
    CUfileError_t refuse_##name(void) EXPORTED_AS(name);                                           \
    CUfileError_t refuse_##name(void)                                                              \
    {                                                                                              \
        return refuse(CU_FILE_PLATFORM_NOT_SUPPORTED, #name " is not supported");                  \
    }

/* `headrace stats` has the counters. */
UNSUPPORTED(cuFileGetStatsL1)
UNSUPPORTED(cuFileGetStatsL2)
UNSUPPORTED(cuFileGetStatsL3)
UNSUPPORTED(cuFileGetStatsLevel)
UNSUPPORTED(cuFileSetStatsLevel)
UNSUPPORTED(cuFileStatsReset)
UNSUPPORTED(cuFileStatsStart)
UNSUPPORTED(cuFileStatsStop)

/* `headrace check` describes the platform. */
UNSUPPORTED(cuFileDriverGetP2PFlags)
UNSUPPORTED(cuFileDriverSetP2PFlags)
UNSUPPORTED(cuFileExportPCIeTopology)
UNSUPPORTED(cuFileGetBARSizeInKB)
