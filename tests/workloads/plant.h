/* Tells the stand-in SPE driver what a function's instructions are. Link with -rdynamic. */

#pragma once

#include "workload.h"

#include <dlfcn.h>
#include <link.h>

/* The data addresses for a rule to go through in turn. */
#define DATA(...) ((const volatile void *[]){ __VA_ARGS__, NULL })

static inline void plant_between(const void *start, const void *end, const char *pattern,
				 const volatile void **data)
{
	FILE *rules = fopen("/sys/module/spe_standin/parameters/plant", "w");

	CHECK(rules);
	fprintf(rules, "%lx %lx %s", (unsigned long)start, (unsigned long)end, pattern);
	while (data && *data)
		fprintf(rules, " %lx", (unsigned long)*data++);
	CHECK(fclose(rules) == 0);
}

static inline void plant_data(void *function, const char *pattern, const volatile void **data)
{
	const ElfW(Sym) *symbol;
	Dl_info info;

	CHECK(dladdr1(function, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol);
	plant_between(function, (char *)function + symbol->st_size, pattern, data);
}

static inline void plant(void *function, const char *pattern)
{
	plant_data(function, pattern, NULL);
}
