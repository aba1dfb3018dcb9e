//go:build linux

/* What the Go files cannot do without C. */
#include <inttypes.h>
#include <stdio.h>

#include "provider.h"

/* Only the pages that have held a handle take memory. */
struct registration **handle_words(void)
{
	static struct registration *words[1 << HANDLE_BITS];

	return words;
}

void call_agent(DAT_OS_WAIT_PROXY_AGENT agent, DAT_HANDLE evd)
{
	((void (*)(uintptr_t, DAT_HANDLE))agent.proxy_agent_func)(agent.instance_data, evd);
}

/* This goes through stdio, to keep its place among what the program prints. */
void print_counter(const char *name, uint64_t value)
{
	printf("%s = %" PRIu64 "\n", name, value);
}

char **program_environment(void)
{
	extern char **environ;

	return environ;
}
