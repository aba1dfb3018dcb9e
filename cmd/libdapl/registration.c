//go:build linux

/* What libdat2 calls when it loads and unloads an entry of dat.conf. None of it enters Go. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "provider.h"

typedef DAT_RETURN registry_function(const DAT_PROVIDER *, const DAT_PROVIDER_INFO *);

static registry_function *add_provider, *remove_provider;
static DAT_RETURN (*translate_ia_handle)(DAT_HANDLE, DAT_HANDLE *);

/* The list only grows, at its head, so it is read with no lock. */
static _Atomic(struct registration *) registrations;

/* The registry is not linked, so that the library builds where it is not installed. */
static void find_registry(void)
{
	void *registry = dlopen("libdat2.so.2", RTLD_NOW | RTLD_NOLOAD);

	if (!registry)
		registry = RTLD_DEFAULT;
	add_provider = dlsym(registry, "dat_registry_add_provider");
	remove_provider = dlsym(registry, "dat_registry_remove_provider");
	translate_ia_handle = dlsym(registry, "dats_get_ia_handle");
}

struct registration *find_registration(const char *name)
{
	struct registration *r = registrations;

	while (r && strcmp(r->info.ia_name, name) != 0)
		r = r->next;
	return r;
}

static struct registration *new_registration(const DAT_PROVIDER_INFO *info, const char *parameters)
{
	struct registration *r = malloc(sizeof(*r) + strlen(parameters) + 1);

	if (!r)
		return NULL;
	r->info = *info;
	r->table = provider_table;
	r->table.device_name = r->info.ia_name;
	r->parameters = strcpy((char *)(r + 1), parameters);
	r->next = registrations;
	registrations = r;
	return r;
}

/* libdat2 holds its lock around this call. If it fails, the open gets DAT_PROVIDER_NOT_FOUND. */
void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *parameters)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct registration *r = find_registration(info->ia_name);

	pthread_once(&once, find_registry);
	if (!r || r->info.is_thread_safe != info->is_thread_safe)
		r = new_registration(info, parameters ? parameters : "");
	if (r && add_provider)
		add_provider(&r->table, info);
}

void dat_provider_fini(const DAT_PROVIDER_INFO *info)
{
	struct registration *r = find_registration(info->ia_name);

	if (r && remove_provider)
		remove_provider(&r->table, info);
}

DAT_HANDLE public_ia_handle(DAT_HANDLE ia)
{
	DAT_HANDLE number;

	if (translate_ia_handle && translate_ia_handle(ia, &number) == DAT_SUCCESS)
		return number;
	return ia;
}
