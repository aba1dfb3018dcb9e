/*
 * The kernel takes a command on an RDMA descriptor only from a thread that shares
 * the very credentials under which it was opened. Threads share them until the
 * process changes its user or group, which gives each thread its own copy. From
 * then on, calls are forwarded to one thread, or to threads that it starts.
 */
#pragma once

#include <stdint.h>

/* Reports whether the user or group differs from those that the process started with. */
_Bool udapl_credentials_changed(void);

/* Starts forwarding, for the life of the process. It returns 0 or an errno value. */
int udapl_start_forwarding(void);

/* Makes a call whose arguments and result each fit a register. It passes errno back. */
uintptr_t udapl_call(_Bool blocking, void *function, const uintptr_t arguments[6]);

extern _Bool udapl_forwarding;

#define FORWARDING() __builtin_expect(__atomic_load_n(&udapl_forwarding, __ATOMIC_ACQUIRE), 0)

/* Adding 0 makes an argument of an empty list, too. */
#define WORD(argument) (uintptr_t)(argument + 0)
#define SIX_WORDS(a, b, c, d, e, f, ...) ((const uintptr_t[]){WORD(a), WORD(b), WORD(c), WORD(d), WORD(e), WORD(f)})
#define WORDS(...) SIX_WORDS(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

/* The arguments come in parentheses. */
#define CALL(type, function, arguments) (FORWARDING() ? (type)udapl_call(0, function, WORDS arguments) : function arguments)
#define CALL_BLOCKING(function, arguments) ((int)udapl_call(1, function, WORDS arguments))
