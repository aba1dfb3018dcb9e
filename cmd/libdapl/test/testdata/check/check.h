/*
 * A program that tests the provider through libdat2, on the entry "test" of its dat.conf.
 * "check NAME" runs one case, and "check --list KIND" names those of a kind.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <dat2/udat.h>
#include <dat2/dat_ib_extensions.h>
#include <dat2/dat_registry.h>

/*
 * The kinds are:
 *   like-c    holds for C uDAPL's provider too
 *   ours      does not, since that lacks the feature or crashes
 *   embedded  concerns only the embedded devices
 *   process   concerns the process, and no device
 *   helper    is run by a test that checks its output
 */
#define CASE(kind, name)                                            \
	static void case_##name(void);                              \
	__attribute__((constructor)) static void add_##name(void)   \
	{                                                           \
		add_case(kind, #name, case_##name);                 \
	}                                                           \
	static void case_##name(void)
void add_case(const char *kind, const char *name, void (*run)(void));

#define EQUAL(got, want) equal((uint64_t)(got), (uint64_t)(want), #got, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), true)
#define OK(call) EQUAL(call, DAT_SUCCESS)
#define FAILS(call, type, subtype) EQUAL(call, DAT_CLASS_ERROR | type | subtype)
#define FAILS_WITH(call, type) EQUAL(DAT_GET_TYPE(call), type)
void equal(uint64_t got, uint64_t want, const char *text, const char *file, int line);

/* Ends the case as skipped, unless the adapter has what it needs. */
void need(bool present, const char *what);
bool has_attribute(const char *name);

enum { PATIENCE = 50 * 1000 * 1000, BRIEFLY = 20 * 1000, MEMORY = 8192 };

/* open_adapter sets these. */
extern DAT_IA_HANDLE ia;
extern DAT_EVD_HANDLE async_evd;
extern DAT_PZ_HANDLE pz;
extern DAT_IA_ATTR ia_attr;
extern DAT_PROVIDER_ATTR provider_attr;
void open_adapter(void);

struct memory {
	char *bytes;
	DAT_LMR_HANDLE lmr;
	DAT_LMR_CONTEXT lmr_context;
	DAT_RMR_CONTEXT rmr_context;
};
struct memory register_memory(void *bytes, size_t length, DAT_MEM_PRIV_FLAGS privileges);
#define LOCAL(memory, offset, length) (&(DAT_LMR_TRIPLET){(uintptr_t)(memory).bytes + (offset), length, (memory).lmr_context})
#define REMOTE(memory, offset, length) (&(DAT_RMR_TRIPLET){(uintptr_t)(memory).bytes + (offset), length, (memory).rmr_context})
#define COOKIE(value) ((DAT_CONTEXT){.as_64 = value})

struct end {
	DAT_EP_HANDLE ep;
	DAT_EVD_HANDLE recvs, requests, connection;
	struct memory memory;
};
struct listener {
	DAT_PSP_HANDLE psp;
	DAT_EVD_HANDLE evd;
	DAT_CONN_QUAL qualifier;
};
DAT_EVD_HANDLE new_evd(DAT_EVD_FLAGS flags);
DAT_EP_ATTR small_attributes(void);
struct end new_end_without_endpoint(void);
struct end new_end(void);
struct listener new_listener(DAT_PSP_FLAGS flags);
void dial(struct end *from, DAT_CONN_QUAL qualifier, const char *private_data);
DAT_CR_HANDLE next_request(DAT_EVD_HANDLE evd);
void connect_ends(struct end *client, struct end *server);
void open_connection(struct end *client, struct end *server);
void post_recv(struct end *end, uint64_t cookie);
void post_send(struct end *end, uint64_t cookie, DAT_COMPLETION_FLAGS flags);
DAT_RETURN post_software(DAT_EVD_HANDLE evd, uintptr_t value);

DAT_EVENT next_event(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number);
DAT_DTO_COMPLETION_EVENT_DATA next_completion(DAT_EVD_HANDLE evd, uint64_t cookie, DAT_DTO_COMPLETION_STATUS status);

/* Debian's libdat2 exports no function for these entries, so they are called through the table. */
static inline DAT_IA_HANDLE providers_handle(DAT_IA_HANDLE number)
{
	extern DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE, DAT_IA_HANDLE *);
	DAT_IA_HANDLE handle;

	OK(dats_get_ia_handle(number, &handle));
	return handle;
}
#define THROUGH_TABLE(name, handle, ...) DAT_HANDLE_TO_PROVIDER(handle)->name##_func(handle, ##__VA_ARGS__)
