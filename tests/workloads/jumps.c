/*
 * Tail calls to code of which the function itself does not tell. Each function is called 10 times.
 *
 *	to_library	1 mark, and 2 in libwork.so
 *	to_pointer	1 mark, and 3 behind a pointer; 10 more of its calls come from `relay`
 *	relay		2 marks, and then `to_pointer`
 *	by_pointer	as `to_pointer`, but half of its own calls are made through a pointer
 */

#include "workload.h"

void library_work(void);

TARGET void three_marks(void)
{
	mark(3);
}

TARGET void to_library(void)
{
	mark(1);
	library_work();
}

TARGET void to_pointer(void (*next)(void))
{
	mark(1);
	next();
}

TARGET void relay(void (*next)(void))
{
	mark(2);
	to_pointer(next);
}

TARGET void by_pointer(void (*next)(void))
{
	mark(1);
	next();
}

int main(void)
{
	void (*volatile pointer)(void (*)(void)) = by_pointer;

	REPEAT(10) {
		to_library();
		mark(1);
		to_pointer(three_marks);
		mark(1);
		relay(three_marks);
		mark(1);
	}
	REPEAT(5) {
		by_pointer(three_marks);
		mark(1);
		pointer(three_marks);
		mark(1);
	}
	puts("done");
}
