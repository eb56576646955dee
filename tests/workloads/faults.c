/*
 * Two faults to find. Each tells the stand-in SPE driver what its loads are.
 *
 *	faults chase	handle_request walks a list on the heap, and each step goes to DRAM
 *	faults share	two threads count in one cache line, each in a word of its own
 */

#include "plant.h"

#include <pthread.h>
#include <sched.h>
#include <stdint.h>

#define ORDERS 20000

struct order {
	struct order *next;
	char customer[48];
	long amount;
};

static struct order *orders;
unsigned char request[1 << 16] __attribute__((aligned(64)));

static inline struct order *next_order(const struct order *order)
{
	return order->next; /* The chase. */
}

TARGET long sum_orders(void)
{
	long sum = 0;

	for (struct order *order = orders; order; order = next_order(order))
		sum += order->amount;
	return sum;
}

TARGET long checksum(void)
{
	long sum = 0;

	for (size_t index = 0; index < sizeof(request); index++)
		sum = sum * 31 + request[index];
	return sum;
}

TARGET long handle_request(void)
{
	return checksum() + sum_orders();
}

/* Finds `ldr xN, [xN]` without the help of debug information. */
static const uint32_t *load_into_own_base(const uint32_t *code)
{
	while ((*code & 0xfffffc00) != 0xf9400000 || (*code & 31) != (*code >> 5 & 31))
		code++;
	return code;
}

static void chase(void)
{
	const uint32_t *step = load_into_own_base((void *)sum_orders);

	REPEAT(ORDERS) {
		struct order *order = malloc(sizeof(*order));

		CHECK(order);
		*order = (struct order){ .next = orders, .amount = turn };
		orders = order;
	}
	plant_data(checksum, "111112", DATA(request, &request[sizeof(request) - 1]));
	plant_data(sum_orders, "1ooo", DATA(&orders->amount));
	plant_between(step, step + 1, "ddd3", DATA(orders, orders->next));
	REPEAT(100)
		handle_request();
}

struct {
	volatile long served, dropped;
} counters __attribute__((aligned(64)));

TARGET void count_served(void)
{
	REPEAT(200000)
		counters.served++;
}

TARGET void count_dropped(void)
{
	REPEAT(200000)
		counters.dropped++;
}

static pthread_barrier_t each_round;

static void *work(void *cpu)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET((long)cpu, &only);
	CHECK(sched_setaffinity(0, sizeof(only), &only) == 0);
	REPEAT(200) {
		checksum();
		(cpu ? count_dropped : count_served)();
		pthread_barrier_wait(&each_round);
	}
	return NULL;
}

static void share(void)
{
	pthread_t other;

	plant_data(checksum, "1", DATA(request));
	plant_data(count_served, "ps1s", DATA(&counters.served));
	plant_data(count_dropped, "ps1s", DATA(&counters.dropped));
	CHECK(pthread_barrier_init(&each_round, NULL, 2) == 0);
	CHECK(pthread_create(&other, NULL, work, (void *)1) == 0);
	work(NULL);
	CHECK(pthread_join(other, NULL) == 0);
}

int main(int argc, char **argv)
{
	if (is_mode(argc, argv, "share"))
		share();
	else
		chase();
	puts("done");
}
