/* Loads NVIDIA's cuFile for Headrace's own GDS route, behind this library of the same name. */
#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "front.h"

#define TOOLKITS_COPY "/usr/local/cuda/lib64/libcufile.so.0"

#ifdef __aarch64__
#define RELOCATION(kind) R_AARCH64_##kind
#else
#define RELOCATION(kind) R_X86_64_##kind
#endif

static uintptr_t dynamic_value(const struct link_map *module, Elf64_Sxword tag)
{
    for (const Elf64_Dyn *record = module->l_ld; record->d_tag != DT_NULL; record++) {
        if (record->d_tag == tag) {
            return record->d_un.d_val;
        }
    }
    return 0;
}

static bool rebind_table(const struct link_map *module, Elf64_Sxword table, Elf64_Sxword size)
{
    const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_value(module, DT_SYMTAB);
    const char *names = (const char *)dynamic_value(module, DT_STRTAB);
    const Elf64_Rela *relocations = (const Elf64_Rela *)dynamic_value(module, table);
    if (symbols == NULL || names == NULL) {
        return false;
    }
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < dynamic_value(module, size) / sizeof *relocations; i++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        uint64_t kind = ELF64_R_TYPE(relocations[i].r_info);
        if ((kind != RELOCATION(JUMP_SLOT) && kind != RELOCATION(GLOB_DAT)) ||
            symbol->st_shndx == SHN_UNDEF ||
            strncmp(names + symbol->st_name, "cuFile", strlen("cuFile")) != 0) {
            continue;
        }
        uintptr_t slot = module->l_addr + relocations[i].r_offset;
        uintptr_t own = module->l_addr + symbol->st_value;
        if (*(uintptr_t *)slot == own) {
            continue;
        }
        if (mprotect((void *)(slot - (slot % page_size)), page_size, PROT_READ | PROT_WRITE) < 0) {
            return false;
        }
        *(uintptr_t *)slot = own;
    }
    return true;
}

/*
 * cuFile calls its own public functions, and the loader would send those calls here. RTLD_DEEPBIND
 * would stop that, but also part it from the program's malloc and C++ streams.
 */
static bool bind_to_itself(void *library)
{
    struct link_map *module;
    return dlinfo(library, RTLD_DI_LINKMAP, (void *)&module) == 0 &&
           rebind_table(module, DT_JMPREL, DT_PLTRELSZ) && rebind_table(module, DT_RELA, DT_RELASZ);
}

void *hr_load_real_cufile(const char **cause)
{
    const char *path = secure_getenv("HEADRACE_REAL_CUFILE");
    /* Global, since its plug-in for RDMA needs symbols that we lack. Ours still come first. */
    void *library = plain_dlopen(path != NULL ? path : TOOLKITS_COPY, RTLD_LAZY | RTLD_GLOBAL);
    if (library == NULL) {
        *cause = dlerror();
    } else if (dlsym(library, __func__) != NULL) {
        *cause = "HEADRACE_REAL_CUFILE must be the path of NVIDIA's library, not of Headrace's";
    } else if (!bind_to_itself(library)) {
        *cause = "its calls to itself cannot be kept from Headrace's front end";
    } else {
        return library;
    }
    return NULL;
}
