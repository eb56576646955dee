/* Tells where its code and its data lie, so that a recording of it can be planted. */

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Puts the address of an instruction of this line into `name`. */
#define HERE(name) \
    __asm__ volatile("1: nop\n.pushsection .data\n.balign 8\n.globl " #name "\n" #name ": .quad 1b\n.popsection")
#define TELL(name, address) printf(#name " %lx\n", (unsigned long)(address))

extern void *at_next, *at_sum, *at_count, *at_lock, *at_disk, *at_net;

struct node { struct node *next; };

/* Most of it lies past the end of the file. */
struct node nodes[1 << 16];
long weights[64] = {1};
const char greeting[64] = "hello";
_Alignas(64) struct { long left, right; } counters;
_Alignas(64) long lock;

static inline __attribute__((always_inline)) struct node *next(struct node *node)
{
    HERE(at_next); return node->next;
}

__attribute__((noipa)) long chase(struct node *node)
{
    long steps = 0;
    do
        steps++;
    while ((node = next(node)));
    return steps;
}

__attribute__((noipa)) long sum(int index)
{
    HERE(at_sum); return weights[index];
}

__attribute__((noipa)) void count(long *counter)
{
    HERE(at_count); ++*counter;
}

__attribute__((noipa)) void take(void)
{
    HERE(at_lock); __atomic_fetch_add(&lock, 1, __ATOMIC_ACQUIRE);
}

int main(void)
{
    int local = 0;
    TELL(at_next, at_next), TELL(at_sum, at_sum), TELL(at_count, at_count), TELL(at_lock, at_lock);
    TELL(at_disk, at_disk), TELL(at_net, at_net);
    TELL(nodes, &nodes[60000]), TELL(weights, weights), TELL(greeting, greeting);
    TELL(left, &counters.left), TELL(right, &counters.right), TELL(lock, &lock);
    TELL(stack, &local), TELL(heap, malloc(1));
    TELL(anonymous, mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    TELL(file, mmap(0, 4096, PROT_READ, MAP_PRIVATE, fileno(fopen("program.c", "r")), 0));
    putchar('\n');
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int letter; (letter = getc(maps)) != EOF;)
        putchar(letter);
}

#line 7 "disk/util.c"
void to_disk(void) { HERE(at_disk); }
#line 7 "net/util.c"
void to_net(void) { HERE(at_net); }
