// mover copy|remap program|library|unloaded, beside itself built as ./libmover.so
//
// Prints the address of `hot` in the program or the library. After a line of input, it puts anonymous
// code there, calls it and prints again. With `unloaded`, the library has gone by then.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define LARGEST_PAGE 65536

__attribute__((section("alone"), aligned(LARGEST_PAGE))) int hot(void) { return 42; }
__asm__(".pushsection alone, \"ax\"\n.subsection 1\n.balign 65536\n.popsection");

static void *anonymous(void *at, int flags) {
    return mmap(at, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

int main(int count, char **words) {
    void *library = dlopen("./libmover.so", RTLD_NOW);
    char *code = strcmp(words[2], "program") ? dlsym(library, "hot") : (void *)hot;
    size_t size = getpagesize();
    setlinebuf(stdout);
    printf("%lx\n", (unsigned long)code);
    getchar();

    void *copy = memcpy(anonymous(NULL, 0), code, size);
    if (!strcmp(words[2], "unloaded"))
        dlclose(library);
    if (!strcmp(words[1], "remap"))
        mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, code);
    else
        memcpy(anonymous(code, MAP_FIXED), copy, size);
    mprotect(code, size, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(code, code + size);
    printf("%x\n", ((int (*)(void))code)());
    getchar();
}
