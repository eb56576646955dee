/* Tells the stand-in SPE driver what a function's instructions are. Link with -rdynamic. */

#pragma once

#include "workload.h"

#include <dlfcn.h>
#include <link.h>

static void plant(void *function, const char *pattern)
{
	FILE *rules = fopen("/sys/module/spe_standin/parameters/plant", "w");
	unsigned long start = (unsigned long)function;
	const ElfW(Sym) *symbol;
	Dl_info info;

	CHECK(rules);
	CHECK(dladdr1(function, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol);
	fprintf(rules, "%lx %lx %s", start, start + symbol->st_size, pattern);
	CHECK(fclose(rules) == 0);
}
