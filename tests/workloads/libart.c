// Stands in for ART on x86_64: it publishes JIT code and DEX files in ART's lists, and interprets
// through a frame that is described as nterp's is.
#include "libart.h"

#include <elf.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct entry {
    struct entry *_Atomic next;
    struct entry *previous;
    const void *file;
    uint64_t size, registered;
    _Atomic uint32_t seqlock;
};

struct descriptor {
    uint32_t version, action;
    struct entry *relevant, *_Atomic head;
    char magic[8];
    uint32_t flags, descriptor_size, entry_size;
    _Atomic uint32_t seqlock;
    uint64_t changed;
};

#define EMPTY {1, 0, 0, 0, {'A', 'n', 'd', 'r', 'o', 'i', 'd', '2'}, 0, 56, 48, 0, 1}
struct descriptor __jit_debug_descriptor = EMPTY, __dex_debug_descriptor = EMPTY;

// The frame's end is found from rbx, and r12 is the dex pc.
__asm__(
    ".text; .globl ExecuteNterpImpl; .type ExecuteNterpImpl, @function\n"
    "ExecuteNterpImpl: .cfi_startproc\n"
    "push %rbx; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %rbx, 0\n"
    "push %r12; .cfi_adjust_cfa_offset 8; .cfi_rel_offset %r12, 0\n"
    "mov %rdi, %r12; mov %rsp, %rbx; .cfi_def_cfa_register %rbx\n"
    ".cfi_escape 0x16, 0, 9, 0x0c, 0x44, 0x45, 0x58, 0x31, 0x13, 0x92, 12, 0\n"
    "sub $200, %rsp; call *%rsi\n"
    "mov %rbx, %rsp; .cfi_def_cfa_register %rsp; .cfi_restore 0\n"
    "pop %r12; .cfi_adjust_cfa_offset -8\n"
    "pop %rbx; .cfi_adjust_cfa_offset -8\n"
    "ret; .cfi_endproc; .size ExecuteNterpImpl, . - ExecuteNterpImpl");

// Each list has one entry, which is freed and used again. A free entry's seqlock is odd.
static void publish(struct descriptor *list, const void *file, size_t size) {
    list->seqlock++;
    struct entry *entry = list->head ? list->head : calloc(1, sizeof *entry);
    require(entry != NULL, "calloc");
    entry->seqlock++;
    entry->file = file;
    entry->size = size;
    entry->registered = list->changed = (uint64_t)(seconds_on(CLOCK_MONOTONIC) * 1e9);
    entry->seqlock++;
    list->head = entry;
    list->seqlock++;
}

void publish_dex(const void *file, size_t size) { publish(&__dex_debug_descriptor, file, size); }

void make_jit_list_cyclic(void) {
    __jit_debug_descriptor.head->next = __jit_debug_descriptor.head;
    __jit_debug_descriptor.seqlock += 2;
}

// An ELF file with no segments, as ART's are.
struct file {
    Elf64_Ehdr header;
    Elf64_Shdr sections[5];
    char data[2048];
};

static void add_section(struct file *file, const char *name, uint32_t type, const void *bytes,
                        size_t size) {
    int index = file->header.e_shnum++;
    const Elf64_Shdr *last = &file->sections[index - 1];
    uint64_t at = last->sh_offset + last->sh_size;
    // Each section's name comes before its contents, and the whole file is the table of names.
    strcpy((char *)file + at, name);
    memcpy((char *)file + at + 16, bytes, size);
    file->sections[index] = (Elf64_Shdr){
        .sh_name = at, .sh_type = type, .sh_offset = at + 16, .sh_size = size, .sh_link = index + 1};
}

static struct file *new_file(void) {
    struct file *file = calloc(1, sizeof *file);
    require(file != NULL, "calloc");
    file->header = (Elf64_Ehdr){.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, 1},
                                .e_type = ET_DYN, .e_machine = EM_X86_64, .e_version = 1,
                                .e_shoff = sizeof(Elf64_Ehdr), .e_shentsize = sizeof(Elf64_Shdr),
                                .e_shnum = 1, .e_shstrndx = 4};
    file->sections[0].sh_offset = sizeof *file - sizeof file->data;
    file->sections[4] = (Elf64_Shdr){.sh_type = SHT_STRTAB, .sh_size = sizeof *file};
    return file;
}

static struct file *compressed(struct file *plain) {
    FILE *input = tmpfile();
    require(input && fwrite(plain, sizeof *plain, 1, input) && !fflush(input), "tmpfile");
    char command[64], packed[1024];
    snprintf(command, sizeof command, "xz -0 < /dev/fd/%d", fileno(input));
    FILE *xz = popen(command, "r");
    require(xz != NULL, "xz");
    struct file *file = new_file();
    size_t size = fread(packed, 1, sizeof packed, xz);
    add_section(file, ".gnu_debugdata", SHT_PROGBITS, packed, size);
    require(pclose(xz) == 0, "xz");
    fclose(input);
    free(plain);
    file->header.e_shnum = 5;
    return file;
}

compiled compile(const char *name, uint8_t frame_bytes, int compress) {
    static void *cache;
    if (!cache) {
        int memory = memfd_create("jit-cache", 0);
        require(memory >= 0 && ftruncate(memory, 4096) == 0, "memfd_create");
        cache = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_SHARED, memory, 0);
        require(cache != MAP_FAILED, "mmap");
    }
    // sub $frame_bytes, %rsp; call *%rdi; add $frame_bytes, %rsp; ret
    const uint8_t code[] = {0x48, 0x83, 0xec, frame_bytes, 0xff, 0xd7,
                            0x48, 0x83, 0xc4, frame_bytes, 0xc3};
    memcpy(cache, code, sizeof code);

    uint8_t frames[52] = {
        // The common entry: the frame ends at rsp + 8, under the return address; rbx is the same.
        16, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1, 0x08, 3,
        // The function's: its address and size, and the frame's size after 4 and 10 bytes.
        28, [36] = sizeof code, [44] = 0x44, 0x0e, frame_bytes + 8, 0x46, 0x0e, 8};
    memcpy(frames + 28, &cache, sizeof cache);
    const Elf64_Sym symbols[2] = {
        {0}, {.st_info = STT_FUNC, .st_shndx = 1, .st_value = (uintptr_t)cache, .st_size = sizeof code}};
    struct file *file = new_file();
    add_section(file, ".debug_frame", SHT_PROGBITS, frames, sizeof frames);
    add_section(file, ".symtab", SHT_SYMTAB, symbols, sizeof symbols);
    add_section(file, ".strtab", SHT_STRTAB, name, strlen(name) + 1);
    file->header.e_shnum = 5;
    publish(&__jit_debug_descriptor, compress ? compressed(file) : file, sizeof *file);
    return (compiled)cache;
}
