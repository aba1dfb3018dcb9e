/* What the provider's C files and its Go files share. */
#ifndef UDAPL_PROVIDER_H
#define UDAPL_PROVIDER_H

#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>

#include "abi.h"

/* libdat2 loads a provider into the program's own name space. */
#pragma GCC visibility push(hidden)

typedef void (*table_function)(void);

typedef struct {
	const char *device_name;
	void *extension;
#define IN_C(name) table_function name##_func;
#define UNIMPLEMENTED IN_C
#define ENTRY(name, ...) IN_C(name)
#include "table.h"
#undef IN_C
#undef UNIMPLEMENTED
#undef ENTRY
} DAT_PROVIDER;

/* A registration is one entry of dat.conf. It is never freed, since stale handles point to it. */
struct registration {
	DAT_PROVIDER table;
	DAT_PROVIDER_INFO info;
	char *parameters;
	struct registration *next;
};

extern const DAT_PROVIDER provider_table;
struct registration *find_registration(const char *name);

/* A handle is the address of an element of handle_words, which points to its provider's table. */
enum { HANDLE_BITS = 22 };
struct registration **handle_words(void);

/* Returns the number by which the program knows an adapter, which libdat2 gave it in place of our handle. */
DAT_HANDLE public_ia_handle(DAT_HANDLE ia);

void call_agent(DAT_OS_WAIT_PROXY_AGENT agent, DAT_HANDLE evd);
void print_counter(const char *name, uint64_t value);
char **program_environment(void);

void call_keeping_signal_mask(void (*first_call)(void));
void move_handlers_to_signal_stack(void);

#pragma GCC visibility pop

#endif
