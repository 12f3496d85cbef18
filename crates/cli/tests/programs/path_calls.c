/* Reaches the device's files by the calls that shells, Python and C++ leave out, and checks the hooks' manners. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEVICE "/sys/class/infiniband/ghost0"

/* Runs before any library's constructor. */
static void before_constructors(void)
{
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert(page != MAP_FAILED);
	*page = 1;
	assert(madvise(page, 4096, MADV_DONTNEED) == 0 && *page == 0);
	assert((page = mremap(page, 4096, 1 << 20, MREMAP_MAYMOVE)) != MAP_FAILED);
	assert(munmap(page, 1 << 20) == 0);
	assert(munmap(page + 1, 1) == -1 && errno == EINVAL);
	assert(access("/dev/null", R_OK) == 0);
}
#ifndef __SANITIZE_ADDRESS__
__attribute__((used, section(".preinit_array"))) static void (*const early)(void) = before_constructors;
#endif

static int same_file(const char *one, const char *other)
{
	struct stat a, b;

	return !stat(one, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static int is_state(const char *path, const struct stat *status, int kind, struct FTW *at)
{
	return kind == FTW_F && status->st_size > 0 && !strcmp(path + at->base, "state");
}

static void errno_is_left_alone(void)
{
	struct stat status;

	assert(!dlerror());
	errno = EDOM;
	assert(stat(DEVICE, &status) == 0 && errno == EDOM);
	assert(stat("/usr/include/infiniband", &status) == 0 && errno == EDOM);
	DIR *classes = opendir("/sys/class");
	while (readdir(classes))
		;
	assert(errno == EDOM && closedir(classes) == 0);
}

static void other_calls_find_the_tree(void)
{
	struct dirent **names;
	struct statx extended;
	glob_t found;

	assert(scandir("/sys/class/infiniband", &names, NULL, alphasort) == 3 && !strcmp(names[2]->d_name, "ghost0"));
	for (int i = 0; i < 3; i++)
		free(names[i]);
	free(names);

	assert(glob("/sys/class/infini*/*/ports/1/state", 0, NULL, &found) == 0 && found.gl_pathc == 1);
	assert(!strcmp(found.gl_pathv[0], DEVICE "/ports/1/state") && !(found.gl_flags & GLOB_ALTDIRFUNC));
	globfree(&found);

	assert(nftw(DEVICE "/ports", is_state, 4, FTW_PHYS) == 1);
	assert(statx(AT_FDCWD, "/dev/infiniband/uverbs0", 0, STATX_TYPE, &extended) == 0 && S_ISCHR(extended.stx_mode));
	assert(!fopen(DEVICE "/node_desc", "r+") && errno == EACCES);

	/* What programs built against a glibc before 2.33 call, with their architecture's version of the struct. */
	int (*old_stat)(int, const char *, struct stat *) = dlsym(RTLD_DEFAULT, "__xstat");
	struct stat status;
	assert(old_stat(0, DEVICE, &status) == 0 && S_ISDIR(status.st_mode));
}

static void the_library_agrees_with_the_tree(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	char path[PATH_MAX];

	assert(devices && devices[0]);
	assert(same_file(devices[0]->ibdev_path, DEVICE));
	snprintf(path, sizeof path, "/sys/class/infiniband_verbs/%s", devices[0]->dev_name);
	assert(same_file(devices[0]->dev_path, path));
	snprintf(path, sizeof path, "/dev/infiniband/%s", devices[0]->dev_name);
	assert(access(path, R_OK | W_OK) == 0);
	assert(realpath(DEVICE "/../..", path) && same_file(path, DEVICE "/device"));
	ibv_free_device_list(devices);
}

static void *open_for_ever(void *fifo)
{
	open(fifo, O_RDONLY);
	return NULL;
}

static void a_thread_can_be_cancelled_inside_a_hook(void)
{
	char fifo[32];
	pthread_t thread;
	void *result;

	snprintf(fifo, sizeof fifo, "fifo-%d", getpid());
	assert(mkfifo(fifo, 0600) == 0 && pthread_create(&thread, NULL, open_for_ever, fifo) == 0);
	assert(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
}

static void created_files_get_their_mode(void)
{
	struct stat status;

	umask(0);
	assert(fstat(open(".", O_TMPFILE | O_WRONLY, 0642), &status) == 0 && (status.st_mode & 0777) == 0642);
}

int main(void)
{
	errno_is_left_alone();
	other_calls_find_the_tree();
	the_library_agrees_with_the_tree();
	a_thread_can_be_cancelled_inside_a_hook();
	created_files_get_their_mode();
	before_constructors();
	puts("done");
	return 0;
}
