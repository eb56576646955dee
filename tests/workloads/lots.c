/* Calls each of lots_000 to lots_999 (its number modulo 3) times, and one_more once. */

#include "workload.h"

#define TEN(each, high) \
	each(high##0) each(high##1) each(high##2) each(high##3) each(high##4) \
	each(high##5) each(high##6) each(high##7) each(high##8) each(high##9)
#define HUNDRED(each, high) \
	TEN(each, high##0) TEN(each, high##1) TEN(each, high##2) TEN(each, high##3) TEN(each, high##4) \
	TEN(each, high##5) TEN(each, high##6) TEN(each, high##7) TEN(each, high##8) TEN(each, high##9)
#define ALL(each) \
	HUNDRED(each, 0) HUNDRED(each, 1) HUNDRED(each, 2) HUNDRED(each, 3) HUNDRED(each, 4) \
	HUNDRED(each, 5) HUNDRED(each, 6) HUNDRED(each, 7) HUNDRED(each, 8) HUNDRED(each, 9)

#define DEFINE(number) TARGET void lots_##number(void) { mark(1); }
/* The 1 in front keeps a number with a leading 0 from being octal. */
#define CALL(number) REPEAT((1##number - 1000) % 3) lots_##number();

ALL(DEFINE)

TARGET void one_more(void)
{
	mark(1);
}

int main(void)
{
	ALL(CALL)
	one_more();
	puts("done");
}
