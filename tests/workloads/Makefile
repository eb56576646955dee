# Builds the workloads into a guest's file system. `cargo xtask` sets ROOT, TRIPLET, GOARCH and
# NEWEST_GO.

BIN := $(ROOT)/usr/local/bin
LIB := $(ROOT)/usr/local/lib
DEBUG := $(ROOT)/usr/lib/debug

# Without the last flag, GCC splits off cold parts on x86 only.
FLAGS := -O2 -g -Wall -Wextra -Werror -pthread -freorder-blocks-and-partition
LINK := -L$(LIB) -Wl,-rpath,/usr/local/lib -Wl,--as-needed -lwork
C = $(TRIPLET)-gcc $(FLAGS) $< -o $@ $(LINK)
OBJCOPY := $(TRIPLET)-objcopy

PROGRAMS := escapes family faults loads loops requests shapes stacks threads throws timed \
	family-fixed requests-fixed requests-bare requests-by-id requests-by-link
PROGRAMS += callers callers-fixed callers-signed generations jumps long moves parks steps-1 steps-100 ticks
PROGRAMS += parks-newest stacks-newest sealed spans lots slow branchy jitted tracer

all: $(addprefix $(BIN)/,$(PROGRAMS))

$(LIB)/libwork.so: library.cpp
	mkdir -p $(BIN) $(LIB)
	$(TRIPLET)-g++ $(FLAGS) -shared -fPIC $< -o $@

$(BIN)/%: %.c $(LIB)/libwork.so
	$(C)

$(BIN)/%: %.cpp $(LIB)/libwork.so
	$(TRIPLET)-g++ $(FLAGS) $< -o $@

$(BIN)/%: %.go
	CGO_ENABLED=0 go build -o $@ $<

$(BIN)/%-newest: %.go
	CGO_ENABLED=0 GOROOT=$(NEWEST_GO) $(NEWEST_GO)/bin/go build -o $@ $<

# They look up the sizes of their own functions.
$(BIN)/branchy $(BIN)/family $(BIN)/family-fixed $(BIN)/faults $(BIN)/loads: LINK += -rdynamic

$(BIN)/%-fixed: %.c $(LIB)/libwork.so
	$(C) -fno-pie -no-pie

$(BIN)/%-signed: %.c $(LIB)/libwork.so
	$(C) $(if $(filter arm64,$(GOARCH)),-mbranch-protection=standard,-fcf-protection)

# Debian has one copy of `sys/sdt.h`, which suits every architecture.
$(BIN)/spans: FLAGS += -idirafter /usr/include/$(shell gcc -dumpmachine)
# From this version of the architecture on, GCC returns with `retaa`.
$(BIN)/sealed: FLAGS += $(if $(filter arm64,$(GOARCH)),-march=armv8.3-a -mbranch-protection=standard)

$(BIN)/steps-%: steps.c $(LIB)/libwork.so
	$(C) -DSTEP=$*

$(BIN)/requests-bare: requests.c $(LIB)/libwork.so
	$(C) -fno-pie -no-pie -s

# An id of its own, so that no other copy finds this debug file.
ID_TAIL := 23456789abcdef0123456789abcdef01234567
$(BIN)/requests-by-id: requests.c $(LIB)/libwork.so
	$(C) -Wl,--build-id=0x01$(ID_TAIL)
	mkdir -p $(DEBUG)/.build-id/01
	$(OBJCOPY) --only-keep-debug $@ $(DEBUG)/.build-id/01/$(ID_TAIL).debug
	$(OBJCOPY) --strip-all $@

$(BIN)/requests-by-link: requests.c $(LIB)/libwork.so
	$(C) -Wl,--build-id=none
	$(OBJCOPY) --only-keep-debug $@ $@.debug
	$(OBJCOPY) --strip-all --add-gnu-debuglink=$@.debug $@
